"""Messages, tables and progress. Users' text is never read as markup or terminal codes."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
VERBOSE = "STAGEWORK_VERBOSE"
_LONGEST_MESSAGE = 200  # characters
_SECONDS_BETWEEN_LINES, _MOST_SECONDS_BETWEEN_LINES = 10.0, 600.0
SMALLEST_FIGURE = 1e-12  # anything less is taken for a rounding error

Advance = Callable[[int, str], None]


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def shortened(text: str, most: int = 2000) -> str:
    """Truncate a user's text for display."""
    return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"


def say(message: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    # A run whose terminal has gone must still get to save its state.
    with suppress(OSError):
        print(printable(message).encode(encoding, "replace").decode(encoding), flush=True)


def is_verbose() -> bool:
    return os.environ.get(VERBOSE, "").lower() not in ("", "0", "false", "no")


def detail(message: str) -> None:
    """Print a message only in the verbose log."""
    if is_verbose():
        say(message)


def say_briefly(message: str) -> None:
    """Print a message that grows with the data. Only the verbose log has all of a long one."""
    if len(message) > _LONGEST_MESSAGE and not is_verbose():
        ending = f" ... ({VERBOSE}=1 prints all)"
        message = message[: _LONGEST_MESSAGE - len(ending)].rsplit(" ", 1)[0] + ending
    say(message)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table at its full width, so that no cell is cut or wrapped."""
    from rich.box import Box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    header_rule = Box("    \n    \n -  \n" + "    \n" * 5, ascii=True)
    columns = (Column(Text(cell_text(name))) for name in header)
    table = Table(*columns, box=header_rule, show_edge=False, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*(Text(cell_text(value)) for value in row))
    lines = Console(width=1_000_000, height=1).render_lines(table, pad=False)
    say("\n".join("".join(part.text for part in line).rstrip() for line in lines))


def figure(value: float, sign: str = "", is_stored: bool = False) -> str:
    """Format a measure with four decimals, or with as many as suit a very large or small one."""
    size = abs(value)
    digits = ".4f" if is_stored or size < 10 else ".2f" if size < 1000 else ".0f"
    return format(value, sign + (".3g" if SMALLEST_FIGURE < size < 1e-3 else digits))


def cell_text(value: object) -> str:
    return figure(value) if isinstance(value, float) else printable(" ".join(str(value).split()))


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Yield `advance(done, note)`: a bar on a terminal, and ever rarer lines elsewhere."""
    started = last_line = time.monotonic()
    interval = _SECONDS_BETWEEN_LINES

    def status(reached: int, note: str) -> str:
        pace = (time.monotonic() - started) / max(reached - done, 1)
        return f"{reached:,}/{total:,}  ETA {clock(pace * (total - reached))}  {note}".rstrip()

    def write_line(reached: int, note: str) -> None:
        nonlocal last_line, interval
        if time.monotonic() - last_line >= interval:
            last_line = time.monotonic()
            if not is_verbose():
                interval = min(3 * interval, _MOST_SECONDS_BETWEEN_LINES)
            say(f"{title} {status(reached, note)}")

    if not sys.stdout.isatty():
        yield write_line
        return

    from rich.progress import BarColumn, Progress, TextColumn

    text = TextColumn("{task.description}", markup=False)
    with Progress(BarColumn(20), text, transient=True, refresh_per_second=4) as display:
        bar = display.add_task(title, total=total, completed=done)
        yield lambda reached, note: display.update(
            bar, completed=reached, description=f"{title} {status(reached, note)}"
        )


def say_skipped(name: str, reason: str) -> None:
    """Name an input that is left out, in a command that writes no `skipped.csv`."""
    say(f"Skipped {name}: {reason}")
