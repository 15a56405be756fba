import hashlib
import http.server
import shutil
import subprocess
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from stagework.core.errors import StageworkError
from stagework.core.tracking import tracked_path
from stagework.sources import downloads
from stagework.sources.files import open_source

CONTENT = b"some content" * 1000
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Gives a download from a loopback server that sends these answers in turn."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    answers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def start(*given):
            answers.extend(given)
            return downloads.Download(
                f"http://127.0.0.1:{server.server_port}/set.zip?x=1", CHECKSUM
            )

        yield start
        server.shutdown()


def test_a_download_is_cached(serve, capsys):
    download = serve((200, CONTENT))
    assert download.fetch().read_bytes() == CONTENT
    assert download.fetch().read_bytes() == CONTENT  # the server has no answer left
    assert "Downloading set.zip" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("answer", "cause"),
    [((200, CONTENT[::-1]), "wrong checksum"), ((503, CONTENT), "503"), ((200, b"so"), "broken")],
    ids=["other content", "refused", "cut off"],
)
def test_a_failed_download_says_which_file_to_put_where_and_leaves_nothing(
    serve, tmp_path, answer, cause
):
    with pytest.raises(StageworkError, match=rf"{cause}.*as set\.zip.*STAGEWORK_MIRROR"):
        serve(answer).fetch()
    assert not list(tmp_path.rglob("cache/stagework/*"))
    assert serve((200, CONTENT)).fetch().read_bytes() == CONTENT


def test_the_mirror_comes_first_and_is_checked(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("STAGEWORK_MIRROR", str(tmp_path))
    (tmp_path / "set.zip").write_bytes(CONTENT)
    assert serve().fetch() == tmp_path / "set.zip"
    (tmp_path / "set.zip").write_bytes(b"other")
    with pytest.raises(StageworkError, match="wrong checksum"):
        serve().fetch()


def test_an_archive_reads_like_its_folder_without_the_clutter(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.ZIP", "w") as archive:
        for name in (
            "test_set/a.csv",
            "test_set/b/c.csv",
            "test_set/.DS_Store",
            "__MACOSX/._a.csv",
            "../up.csv",
        ):
            archive.writestr(name, name)
    source = open_source(tmp_path / "set.ZIP")
    assert {file.name: file.path.read_text() for file in source.files} == {
        "a.csv": "test_set/a.csv",
        "b/c.csv": "test_set/b/c.csv",
    }
    (tmp_path / "cut.zip").write_bytes((tmp_path / "set.ZIP").read_bytes()[:100])
    with pytest.raises(StageworkError, match="cannot be unpacked"):
        open_source(tmp_path / "cut.zip")


def test_an_untracked_path_is_refused_with_a_link_command_that_works(project, tmp_path):
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data/a.csv").write_text("a")
    with pytest.raises(StageworkError, match="outside data/raw") as refusal:
        tracked_path(str(tmp_path / "my data"), "data")
    subprocess.run(str(refusal.value).split("with: ")[1].split(", then")[0], shell=True, check=True)
    assert (tracked_path("data/raw/my data", "data") / "a.csv").read_text() == "a"

    shutil.rmtree("data/raw/my data")
    Path("data/raw/linked").symlink_to(tmp_path / "my data")
    with pytest.raises(StageworkError, match="link to a folder"):
        tracked_path("data/raw/linked/a.csv", "data")


def test_a_tars_hard_links_are_files(tmp_path):
    (tmp_path / "a.csv").write_text("a")
    (tmp_path / "b.csv").hardlink_to(tmp_path / "a.csv")
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.add(tmp_path / name, name)
    source = open_source(tmp_path / "set.tar")
    assert [file.path.read_text() for file in source.files] == ["a", "a"]
