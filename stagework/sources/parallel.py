"""Parse files in other processes."""

import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from multiprocessing.connection import Connection
from typing import TypeVar

from stagework.core.errors import StageworkError, Unreadable
from stagework.core.interrupts import stop_when_orphaned
from stagework.core.log import progress

Job = TypeVar("Job")
Result = TypeVar("Result")

_SENT_TOGETHER = 200
_CAN_FORK = sys.platform == "linux"  # macOS's own libraries may crash in a forked process


def parse_all(
    parse: Callable[[Job], Result], jobs: Sequence[Job], ahead: int = 8
) -> Generator[Result | Unreadable, None, None]:
    """Yield the results in the order of the jobs, or a job's error if it is `Unreadable`.

    Each worker runs at most `ahead` jobs in front, which bounds the results that wait in memory.
    """
    import loky

    workers = max(1, min(loky.cpu_count(), len(jobs), 16))
    pool = (
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), stop_when_orphaned)
        if _CAN_FORK
        # Unlike `spawn`, it does not run the user's script again.
        else loky.ProcessPoolExecutor(workers, initializer=stop_when_orphaned)
    )
    running: deque[Future[Result]] = deque()
    try:
        submitted = (pool.submit(parse, job) for job in jobs)
        running.extend(islice(submitted, workers * ahead))
        with progress("Reading", len(jobs)) as advance:
            for done in range(len(jobs)):
                running.extend(islice(submitted, 1))
                try:
                    yield running.popleft().result()
                except Unreadable as error:
                    yield error
                advance(done + 1, "")
    finally:
        for future in running:
            future.cancel()
        pool.shutdown()


def parse_here(
    parse: Callable[[Job], Result], jobs: Sequence[Job]
) -> Generator[Result | Unreadable, None, None]:
    """Like `parse_all`, but one at a time in this process, for results that fill the memory."""
    with progress("Reading", len(jobs)) as advance:
        for done, job in enumerate(jobs, 1):
            try:
                yield parse(job)
            except Unreadable as error:
                yield error
            advance(done, "")


def read_ahead(items: Iterator[Result]) -> Iterator[Result]:
    """Produce the items in a background process, and raise its error here if it fails."""
    if not _CAN_FORK:
        yield from items
        return
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_all, args=(items, sender), daemon=True)
    process.start()
    sender.close()
    try:
        while message := receiver.recv():
            if isinstance(message, Exception):
                raise message
            yield from message
    except EOFError:
        raise StageworkError("the process that reads the file was killed. Try again.") from None
    finally:
        process.kill()
        process.join()
        receiver.close()


def _send_all(items: Iterator[Result], sender: Connection) -> None:
    stop_when_orphaned()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    while True:
        some: list[Result] = []
        try:
            some.extend(islice(items, _SENT_TOGETHER))
        except Exception as error:
            for message in filter(None, (some, error)):
                sender.send(message)
            return
        sender.send(some)
        if not some:
            return
