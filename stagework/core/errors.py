"""Errors that reach the user as one message, without a traceback."""

import difflib
import errno
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stagework.core.log import printable, shortened

PAUSE_FILE = "_STAGEWORK_PAUSE_FILE"  # names the file by which `stagework job` learns of a pause
_EXTRAS = {
    "tune": ["optuna"],
    "export": ["onnx", "onnxruntime", "onnxscript"],
    "an export": ["onnxruntime"],
    "serve": ["fastapi", "uvicorn", "python_multipart"],
}


class StageworkError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""

    heading = "error"
    exit_code = 1


class Paused(StageworkError):
    """Training saved its state and stopped. A non-zero exit keeps DVC from caching it."""

    heading = "paused"
    exit_code = 75  # EX_TEMPFAIL


class Unreadable(StageworkError):
    """One input cannot be used. A reader may skip it and go on."""


class Unsuitable(Unreadable):
    """The input can be read, but gives no example."""


def listing(names: Iterable[object], most: int = 40) -> str:
    shown = [shortened(str(name), 500) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def choices(given: object, known: Iterable[str]) -> str:
    """Suggest the nearest known name, and list them all."""
    names = list(known)
    if not names:
        return "There are none to choose from."
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1)
    guess = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{guess}Choose from: {listing(names, 80)}."


@contextmanager
def explained() -> Iterator[None]:
    """Turn the failures that are not bugs into a message and an exit code."""
    try:
        yield
    except StageworkError as error:
        if isinstance(error, Paused) and PAUSE_FILE in os.environ:
            with suppress(OSError):
                Path(os.environ[PAUSE_FILE]).touch()
        _leave(f"{error.heading}: {error}", error.exit_code)
    except KeyboardInterrupt:
        _leave("interrupted. Run the same command to resume.", 130)
    except MemoryError:
        _leave("error: the machine ran out of memory. Use less data, or smaller settings.", 1)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _leave(
                f"error: the disk is full ({error.strerror}). Free some space, then run the "
                "same command. Any finished stages and checkpoints are kept.",
                1,
            )
        if error.filename is None:
            raise
        _leave(f"error: {error.filename}: {error.strerror}.", 1)


def _leave(message: str, code: int) -> None:
    print(f"\nstagework {printable(message)}\n", file=sys.stderr, flush=True)
    raise SystemExit(code)


def require_extra(command: str) -> None:
    if missing := [name for name in _EXTRAS[command] if importlib.util.find_spec(name) is None]:
        raise StageworkError(
            f"{command} needs {listing(missing)}. Run: pip install {' '.join(missing)}"
        )
