"""A command's findings, as aligned tables or as Markdown."""

from collections.abc import Sequence

from stagework.core.log import say, say_table
from stagework.evaluation.markdown import escaped, markdown_table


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
