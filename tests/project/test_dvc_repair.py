"""Going on after a kill that cut dvc.lock off. DVC's own schema says what it can read."""

import fcntl

import pytest
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from ruamel.yaml import YAML

from stagework.project.job import drop_half_recorded_stage
from tests.projects import Project

STAGE = """  {}:
    cmd: touch made
    params:
      params.yaml:
        lr: 0.1
    outs:
    - path: made
      hash: md5
      md5: d41d8cd98f00b204e9800998ecf8427e
      size: 0
"""
FIRST = "schema: '2.0'\nstages:\n" + STAGE.format("first")
WHOLE = FIRST + STAGE.format("second")


@pytest.fixture
def lock(tmp_path):
    (tmp_path / ".dvc/tmp").mkdir(parents=True)
    (tmp_path / ".dvc/tmp/lock").touch()
    return tmp_path / "dvc.lock"


def test_no_guard_is_created_which_a_hard_link_lock_would_take_for_held(lock):
    (guard := lock.parent / ".dvc/tmp/lock").unlink()
    lock.write_text(WHOLE)
    drop_half_recorded_stage(lock.parent)
    assert not guard.exists()


def test_wherever_it_is_cut_off_dvc_can_read_what_is_left(lock):
    for length in range(len(WHOLE)):
        lock.write_text(WHOLE[:length])
        drop_half_recorded_stage(lock.parent)
        if lock.exists():
            COMPILED_LOCKFILE_SCHEMA(YAML(typ="safe").load(lock))
        if length > len(FIRST) + 2:
            assert lock.read_text().startswith(FIRST)


@pytest.mark.parametrize("content", [WHOLE, WHOLE + "<<<<<<< ours\n=======\n>>>>>>> theirs\n"])
def test_a_whole_file_is_left_alone(lock, content):
    lock.write_text(content)
    assert not drop_half_recorded_stage(lock.parent)
    assert lock.read_text() == content


def test_a_file_that_dvc_may_be_writing_is_left_alone(lock):
    lock.write_text(WHOLE[:-5])
    with (lock.parent / ".dvc/tmp/lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert not drop_half_recorded_stage(lock.parent)
    assert lock.read_text() == WHOLE[:-5]


@pytest.mark.slow
def test_a_job_goes_on_and_records_the_same(tmp_path):
    project, lock = Project(tmp_path), tmp_path / "dvc.lock"
    project.shell("dvc init -q --no-scm && dvc stage add -n first -o one touch one")
    project.shell("dvc stage add -n second -d one -o two touch two && dvc repro")
    whole = lock.read_text()
    lock.write_text(whole[: whole.rindex(" two\n      hash")])
    assert "validation failed" in project.shell("dvc repro", fails=True)
    assert "dvc.lock was cut off" in project.shell("stagework job dvc repro")
    assert lock.read_text() == whole
