"""Text and tables as Markdown, in which users' text stays text."""

import re
from collections.abc import Sequence

from stagework.core.log import cell_text, printable


def escaped(text: str) -> str:
    """An underscore inside a word is left, so that names stay readable."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace("@", "@\u200b")
    return re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def markdown_table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    lines = [[escaped(cell_text(cell)) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
