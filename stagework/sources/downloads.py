"""Public files, checked against their checksums. A broken download goes on where it stopped."""

import fcntl
import os
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest
from stagework.core.log import progress, say

_WAITS_BEFORE_ATTEMPTS = (0.0, 1.0, 2.0)
_PIECE_BYTES = 1 << 16  # the most that a broken connection loses


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "algorithm:digest"

    @property
    def name(self) -> str:
        return Path(urlsplit(self.url).path).name

    def fetch(self) -> Path:
        """The file, from `STAGEWORK_MIRROR`, the user's cache or the network, in that order."""
        from platformdirs import user_cache_path

        mirror = os.environ.get("STAGEWORK_MIRROR")
        if mirror and (mirrored := Path(mirror).expanduser() / self.name).is_file():
            if (found := self._checksum_of(mirrored)) != self.checksum:
                raise StageworkError(
                    f"{mirrored} has the wrong checksum ({found}, not {self.checksum}). "
                    f"Download it again from {self.url}"
                )
            return mirrored
        cached = user_cache_path("stagework", ensure_exists=True) / self.name
        if not self._is_right(cached):
            with cached.with_name(f"{self.name}.lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # queued experiments may want the same file
                if not self._is_right(cached):
                    self._download(cached, mirror)
        return cached

    def _checksum_of(self, path: Path) -> str:
        algorithm = self.checksum.partition(":")[0]
        return f"{algorithm}:{file_digest(path, algorithm)}"

    def _is_right(self, path: Path) -> bool:
        return path.is_file() and self._checksum_of(path) == self.checksum

    def _download(self, cached: Path, mirror: str | None) -> None:
        import requests

        partial = cached.with_name(f"{self.name}.partial")
        for wait in _WAITS_BEFORE_ATTEMPTS:
            time.sleep(wait)
            try:
                with partial.open("ab") as file:
                    self._append_the_rest(file)
            except requests.HTTPError as error:
                cause = f"the server said: {error}"
            except requests.RequestException as error:
                cause = f"the connection failed with {type(error).__name__}"
            else:
                if self._is_right(partial):
                    partial.replace(cached)
                    return
                partial.unlink()
                cause = "what arrived has the wrong checksum"
        place = mirror or "a folder, and set STAGEWORK_MIRROR to that folder"
        again = "Run the same command to go on from there, or get"
        has_part = partial.is_file() and partial.stat().st_size
        raise StageworkError(
            f"{self.name} could not be downloaded in {len(_WAITS_BEFORE_ATTEMPTS)} attempts "
            f"({cause}). {f'What arrived is kept. {again}' if has_part else 'Get'} {self.url} on a "
            f"machine with a network and put it, as {self.name}, in {place}."
        )

    def _append_the_rest(self, file: BinaryIO) -> None:
        import requests

        # A range counts the bytes as they are sent, so they must not be packed on the way.
        headers = {"Accept-Encoding": "identity"}
        if done := file.tell():
            headers["Range"] = f"bytes={done}-"
        with requests.get(self.url, headers=headers, stream=True, timeout=(10, 60)) as answer:
            if answer.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # nothing is missing
            answer.raise_for_status()
            if answer.status_code != HTTPStatus.PARTIAL_CONTENT:
                done = file.truncate(0)
            total = done + int(answer.headers.get("Content-Length", 0))
            start = f", from {done / 1e6:,.1f} MB on" if done else ""
            say(f"Downloading {self.name} ({total / 1e6:,.0f} MB{start})")
            with progress(self.name, total, done) as advance:
                for piece in answer.iter_content(_PIECE_BYTES):
                    done += file.write(piece)
                    advance(min(done, total), "bytes")
