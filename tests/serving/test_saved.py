import json
from pathlib import Path

import pytest
import torch

from stagework.core.errors import StageworkError
from stagework.serving.saved import SavedModel


def test_a_model_folder_stands_alone_and_a_newer_one_is_refused(text, tmp_path, monkeypatch):
    weights = text.train(model="best")
    folder = Path("models/current/best").rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    loaded = SavedModel.load(folder, torch.device("cpu"))
    assert all(
        torch.equal(weights[name], value) for name, value in loaded.model.state_dict().items()
    )
    card = json.loads((folder / "card.json").read_text())
    assert card["labels"] == ["contradiction", "entailment", "neutral"]
    (folder / "card.json").write_text(json.dumps({**card, "format_version": 99}))
    with pytest.raises(StageworkError, match="Upgrade stagework"):
        SavedModel.load(folder, torch.device("cpu"))
