"""Read what a model's or an ensemble's folder says about itself. This needs no torch."""

from pathlib import Path
from typing import Any

from stagework.core.errors import StageworkError
from stagework.core.files import check_version, read_json
from stagework.core.hashing import file_digest
from stagework.store.migrations import MODEL_FORMAT, migrate_settings
from stagework.store.normaliser import read_facts

WEIGHTS = "weights.safetensors"
CARD = "card.json"
ENSEMBLE = "ensemble.json"
ENSEMBLE_FORMAT = 1


def read_card(folder: Path) -> dict[str, Any]:
    """Read `card.json` and migrate its settings. `stored_format` is the format that it had."""
    if (folder / ENSEMBLE).is_file():
        raise StageworkError(f"{folder} is an ensemble. Here, give one of the models inside it.")
    if not (folder / CARD).is_file():
        raise StageworkError(f"{folder} is not a model's folder: it has no {CARD}.")
    card = read_json(folder / CARD)
    version = card.get("format_version") if isinstance(card, dict) else None
    check_version(folder / CARD, version, MODEL_FORMAT)
    settings = migrate_settings(card, read_facts(folder) if version != MODEL_FORMAT else {})
    return card | {"format_version": MODEL_FORMAT, "stored_format": version, "settings": settings}


def check_files(folder: Path, card: dict[str, Any]) -> None:
    """Raise if a file does not match its checksum. An earlier release's card has none."""
    for name, digest in card.get("files_sha256", {}).items():
        if not (folder / name).is_file() or file_digest(folder / name) != digest:
            raise StageworkError(
                f"{folder / name} is missing or damaged: it does not match its checksum in {CARD}. "
                "Copy it again, or get it with 'dvc pull'."
            )


def member_folders(folder: Path) -> list[Path]:
    """List an ensemble's folders, or the one folder of a single model."""
    if not (folder / ENSEMBLE).is_file():
        return [folder]
    described = read_json(folder / ENSEMBLE)
    described = described if isinstance(described, dict) else {}
    check_version(folder / ENSEMBLE, described.get("format_version"), ENSEMBLE_FORMAT)
    if not isinstance(names := described.get("members"), list) or not names:
        raise StageworkError(f"{folder / ENSEMBLE} is damaged: it lists no members.")
    return [folder / Path(str(name)).name for name in names]
