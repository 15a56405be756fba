"""Generate a new project's README, requirements and GitHub workflow."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement

from stagework.core.commands import run_in
from stagework.core.errors import StageworkError
from stagework.core.markdown import escaped
from stagework.version import __version__

STARTER = Path(__file__).with_name("starter")
_EXTRAS = ("export", "tune")
_PUBLIC_HOSTS = r"github\.com|gitlab\.com|bitbucket\.org|codeberg\.org"


def team_files(name: str) -> dict[str, str]:
    """Return each file's text, by its path in the project."""
    readme, workflow = (
        (STARTER / file_name).read_text("utf-8") for file_name in ("README.md", "reproduce.yml")
    )
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {
        "README.md": readme.replace("$name", escaped(name)),
        "requirements.txt": "\n".join([*_stagework_lines(), *sorted(set(_pins())), ""]),
        ".github/workflows/reproduce.yml": workflow.replace("$python", python),
    }


def _stagework_lines() -> list[str]:
    """Require stagework from where it was installed, since it is not on PyPI."""
    name = f"stagework[{','.join(_EXTRAS)}]"
    origin = {}
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("stagework").read_text("direct_url.json") or "{}")
    address, is_pushed = origin.get("url", Path(__file__).parents[2].as_uri()), True
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        address = f"git+{address}@{commit}"
    elif "dir_info" in origin:
        checkout = Path(url2pathname(urlsplit(address).path))
        address, is_pushed = _published(checkout) or (address, True)
    # A runner has no SSH key, and these hosts serve the same repository over HTTPS.
    address = re.sub(rf"^git\+ssh://git@({_PUBLIC_HOSTS})/", r"git+https://\1/", address)
    lines = [f"{name} @ {re.sub(r'(?<=https://)[^/]*@|(?<=http://)[^/]*@', '', address)}"]
    if not address.startswith(("http", "git+http")):
        lines.insert(0, f"# stagework {__version__}. Give an address that others can reach.")
    elif not is_pushed:
        lines.insert(0, "# Push this commit of stagework, or others cannot install it.")
    return lines


def _published(checkout: Path) -> tuple[str, bool] | None:
    """Return the address of the checkout's commit on a server, and whether it was pushed."""
    with suppress(StageworkError, OSError):
        if (checkout / ".git").exists():
            remote = run_in(checkout, "git", "remote", "get-url", "origin").strip()
            remote = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", remote)
            if remote.startswith(("http://", "https://", "ssh://")):
                commit = run_in(checkout, "git", "rev-parse", "HEAD").strip()
                branches = run_in(checkout, "git", "branch", "-r", "--contains", commit)
                return f"git+{remote}@{commit}", bool(branches.strip())
    return None


def _pins() -> Iterator[str]:
    """Pin stagework's direct dependencies, whose versions the stages' locks record."""
    for package in metadata.distributions(name="stagework"):
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or any(
                needed.marker.evaluate({"extra": name}) for name in _EXTRAS
            ):
                with suppress(metadata.PackageNotFoundError):
                    # The build's suffix, such as +cpu, is left to the machine.
                    yield f"{needed.name}=={metadata.version(needed.name).partition('+')[0]}"
