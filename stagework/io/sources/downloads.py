"""Public files, checked against their checksums."""

import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest
from stagework.core.log import Advance, progress, say

_WAITS_BEFORE_ATTEMPTS = (0.0, 1.0, 2.0)


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "algorithm:digest"

    @property
    def name(self) -> str:
        return Path(urlsplit(self.url).path).name

    def fetch(self) -> Path:
        """The file, from `STAGEWORK_MIRROR`, the user's cache or the network, in that order."""
        mirror = os.environ.get("STAGEWORK_MIRROR")
        if mirror and (mirrored := Path(mirror).expanduser() / self.name).is_file():
            algorithm, expected = self.checksum.split(":")
            if (found := file_digest(mirrored, algorithm)) != expected:
                raise StageworkError(
                    f"{mirrored} has the wrong checksum ({algorithm} {found}, not {expected}). "
                    f"Download it again from {self.url}"
                )
            return mirrored
        return self._download(mirror)

    def _download(self, mirror: str | None) -> Path:
        import pooch
        import requests

        pooch.get_logger().setLevel("WARNING")
        cache = pooch.os_cache("stagework")
        for wait in _WAITS_BEFORE_ATTEMPTS:
            time.sleep(wait)
            with _Bar(self.name) as bar:
                downloader = pooch.HTTPDownloader(
                    progressbar=bar, timeout=(10, 60), chunk_size=1 << 18
                )
                try:
                    return Path(
                        pooch.retrieve(
                            self.url, self.checksum, self.name, cache, downloader=downloader
                        )
                    )
                except requests.HTTPError as error:
                    cause = f"the server said: {error}"
                except requests.RequestException as error:
                    cause = f"the connection failed with {type(error).__name__}"
                except ValueError:
                    cause = "what arrived has the wrong checksum"
        place = mirror or "a folder, and set STAGEWORK_MIRROR to that folder"
        raise StageworkError(
            f"{self.name} could not be downloaded in {len(_WAITS_BEFORE_ATTEMPTS)} attempts "
            f"({cause}). Get {self.url} on a machine with a network and put it, as {self.name}, "
            f"in {place}."
        )


class _Bar(ExitStack):
    """Our progress display, in the shape that pooch drives."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.total, self._done = name, 0, 0
        self._advance: Advance | None = None

    def update(self, count: int) -> None:
        if self._advance is None:
            say(f"Downloading {self.name} ({self.total / 1e6:,.0f} MB)")
            self._advance = self.enter_context(progress(self.name, self.total))
        self._done = min(self._done + count, self.total)
        self._advance(self._done, "bytes")

    def reset(self) -> None:
        self._done = 0
