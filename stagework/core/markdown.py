"""Format text and tables as Markdown, escaping users' text."""

import re
from collections.abc import Sequence

from stagework.core.log import cell_text, printable, say, say_table


class Bold(str):
    """A cell to show in bold."""


def escaped(text: str) -> str:
    """Escape Markdown, except for underscores inside words, so that names stay readable."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace("@", "@\u200b")
    return re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _cell(value: object) -> str:
    text = escaped(cell_text(value))
    return f"**{text}**" if isinstance(value, Bold) else text


def markdown_table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    lines = [list(map(_cell, row)) for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def show(
    style: str, text: str, header: Sequence[str] = (), rows: Sequence[Sequence[object]] = ()
) -> None:
    """Print a sentence, and then the table if it has any rows."""
    say(escaped(text) if style == "markdown" else text)
    if rows and style == "markdown":
        say("\n" + markdown_table(header, rows))
    elif rows:
        say_table(header, rows)
    say("")
