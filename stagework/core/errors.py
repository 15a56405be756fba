"""Errors that reach the user as one message, without a traceback."""

import difflib
import errno
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stagework.core.log import VERBOSE, is_verbose, printable, shortened

PAUSE_FILE = "_STAGEWORK_PAUSE_FILE"  # names the file by which `stagework job` learns of a pause
CUSTOM_MODULE = "stagework_custom_"  # what the module name of a file in `custom/` starts with
_LIBRARY_FOLDERS = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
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


class UnknownLayout(StageworkError):
    """The files' names do not say what their labels are. `ingest` then drafts a manifest."""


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


def mistake_in_custom_code(error: Exception) -> str | None:
    """Describe an error by the lines of the project's own code that led to it, if any did."""
    places: list[traceback.FrameSummary] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        is_helper = places and not file.startswith((*_LIBRARY_FOLDERS, "<"))
        if is_helper or str(frame.f_globals.get("__name__")).startswith(CUSTOM_MODULE):
            places.append(traceback.FrameSummary(file, line, function))
    cause = str(error)
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        places.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
        cause = error.msg
    if not places:
        return None
    last, *callers = (f"{os.path.relpath(at.filename)}, line {at.lineno}" for at in places[::-1])
    lines = [f"{last}: {type(error).__name__}: {cause}", f"    {places[-1].line}"]
    lines += (f"  called from {caller}" for caller in dict.fromkeys(callers))
    return "\n".join(lines + [f"{VERBOSE}=1 shows the whole traceback."] * (not is_verbose()))


@contextmanager
def explained() -> Iterator[None]:
    """Turn the failures that are not bugs into a message and an exit code."""
    try:
        yield
    except StageworkError as error:
        if error.__cause__ and is_verbose():
            traceback.print_exception(error.__cause__)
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
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _leave(
                f"error: the disk is full ({error.strerror}). Free some space, then run the "
                "same command. Any finished stages and checkpoints are kept.",
                1,
            )
        if type(error).__name__ == "BdbQuit":
            _leave("stopped in the debugger.", 1)
        if mistake := mistake_in_custom_code(error):
            if is_verbose():
                traceback.print_exception(error)
            _leave(f"error: {mistake}", 1)
        if not isinstance(error, OSError) or error.filename is None:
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
