"""A command's findings, as aligned tables or as Markdown."""

import re
from collections.abc import Sequence

from stagework.core.log import cell_text, say, say_table


def show(
    style: str, text: str, header: Sequence[str] = (), rows: Sequence[Sequence[object]] = ()
) -> None:
    """Print a sentence, and then the table if it has any rows."""
    say(_escaped(text) if style == "markdown" else text)
    if rows and style == "markdown":
        lines = [[_escaped(cell_text(cell)) for cell in row] for row in (header, *rows)]
        lines.insert(1, ["---"] * len(header))
        say("\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines))
    elif rows:
        say_table(header, rows)
    say("")


def _escaped(text: str) -> str:
    """Escape Markdown. An underscore inside a word is left, so that names stay readable."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@\u200b")
    return re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
