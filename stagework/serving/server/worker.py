"""Run the model in one thread, on all the requests that are waiting at once."""

import base64
from collections import defaultdict
from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from stagework.core.names import column_key
from stagework.serving.answer_tables import plain_records
from stagework.serving.loading import LoadedModel
from stagework.supervised.new_inputs import Uploads

Records = list[dict[str, Any]]
_PATIENCE = 0.01  # seconds
_OF_FILES = ("output", "overlay", "heat_map")


@dataclass(frozen=True)
class _Job:
    records: Records
    options: dict[str, Any]
    answers: Future[Records] = field(default_factory=Future)

    @property
    def layout(self) -> Hashable:
        """Jobs are joined only if that cannot change their columns."""
        return repr(self.options), tuple(dict.fromkeys(chain.from_iterable(self.records)))


class Worker:
    def __init__(self, model: LoadedModel) -> None:
        self._model, self._queue = model, SimpleQueue[_Job]()
        self._reads_id = "id" in map(column_key, getattr(model.predictor, "fields", ()))
        Thread(target=self._run, daemon=True).start()

    def submit(self, records: Records, options: dict[str, Any]) -> Future[Records]:
        self._queue.put(job := _Job(records, options))
        return job.answers

    def _run(self) -> None:
        waiting: list[_Job] = []
        while True:
            waiting, groups = self._gather(len(waiting)), defaultdict[Hashable, list[_Job]](list)
            for job in waiting:
                if job.answers.set_running_or_notify_cancel():
                    groups[job.layout].append(job)
            for jobs in groups.values():
                self._answer(jobs)

    def _gather(self, answered: int) -> list[_Job]:
        """Take the waiting jobs. Clients that were answered together get a moment to ask again."""
        expected = answered + self._queue.qsize() if answered > 1 else 0
        jobs = [self._queue.get()]
        with suppress(Empty):
            while len(jobs) < expected:
                jobs.append(self._queue.get(timeout=_PATIENCE))
        return jobs + [self._queue.get() for _ in range(self._queue.qsize())]

    def _answer(self, jobs: list[_Job]) -> None:
        try:
            rows = iter(self._predict([record for job in jobs for record in job.records], jobs[0]))
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].answers.set_exception(error)
            for job in jobs if len(jobs) > 1 else ():  # so that only the faulty request fails
                self._answer([job])
            return
        for job in jobs:
            own = list(islice(rows, len(job.records)))
            if self._reads_id or not any("id" in record for record in job.records):
                own = [row | {"id": place} for place, row in enumerate(own)]  # within the request
            job.answers.set_result(own)

    def _predict(self, records: Records, job: _Job) -> Records:
        with TemporaryDirectory() as folder:
            blocks = self._model.predict_blocks(Uploads(records), folder, **job.options)
            rows = list(chain.from_iterable(map(plain_records, blocks)))
            # A record may have such a key too, which must not be opened.
            written = {str(path): path for path in Path(folder).rglob("*")}
            for row in rows if written else ():
                for name in (name for name in _OF_FILES if str(row.get(name)) in written):
                    row[name] = base64.b64encode(written[row[name]].read_bytes()).decode()
        return rows
