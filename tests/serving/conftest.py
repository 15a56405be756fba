import pytest

from tests.serving.models import trained


@pytest.fixture
def saved(prepared_folders, tmp_path_factory, tmp_path, monkeypatch):
    """Gives the folder of one of the models in `models.py`, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda name: trained(name, prepared_folders, tmp_path_factory)
