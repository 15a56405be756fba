"""Download public files into the user's cache, and check their checksums."""

import os
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest
from stagework.core.log import say


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "algorithm:digest"

    @property
    def name(self) -> str:
        return Path(urlsplit(self.url).path).name

    def fetch(self) -> Path:
        """Get the file from `STAGEWORK_MIRROR`, the user's cache or the network, in that order."""
        mirror = os.environ.get("STAGEWORK_MIRROR")
        if mirror and (mirrored := Path(mirror).expanduser() / self.name).is_file():
            algorithm = self.checksum.partition(":")[0]
            if (actual := f"{algorithm}:{file_digest(mirrored, algorithm)}") != self.checksum:
                raise StageworkError(
                    f"{mirrored} has the wrong checksum ({actual}, not {self.checksum}). "
                    f"Download it again from {self.url}"
                )
            return mirrored

        import pooch
        from platformdirs import user_cache_path

        cache = user_cache_path("stagework", ensure_exists=True)
        if not (cache / self.name).is_file():
            say(f"Downloading {self.name}")
        pooch.get_logger().setLevel("WARNING")
        try:
            pooch.retrieve(
                self.url, self.checksum, self.name, cache, progressbar=sys.stderr.isatty()
            )
        except OSError as error:  # network errors are among these
            cause = textwrap.shorten(str(error), 150, placeholder="…")
        except ValueError:
            cause = "what arrived has the wrong checksum"
        else:
            return cache / self.name
        place = mirror or "a folder, and set STAGEWORK_MIRROR to that folder"
        raise StageworkError(
            f"{self.name} could not be downloaded ({cause}). Try again, or get {self.url} on a "
            f"machine with a network and put it, as {self.name}, in {place}."
        )
