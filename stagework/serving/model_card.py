"""Write the model card: a page of Markdown that says what a model is, and how good."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stagework.config.settings import flattened
from stagework.core.errors import listing
from stagework.core.hashing import file_digest
from stagework.core.log import figure
from stagework.core.markdown import escaped, markdown_table
from stagework.serving.card import CARD, read_card
from stagework.store.input_keys import by_input
from stagework.store.normaliser import SAVED_ENCODER, read_facts
from stagework.targets.labels import labels_type

MODEL_CARD = "README.md"
# A commit's hash would make equal inputs give different bytes, and the commit comes later anyway.
COMMIT_UNKNOWN = (
    "It is made after this page, which 'stagework export' completes with it. In the project, "
    "'git log dvc.lock' lists the commits that hold models."
)

Rows = Sequence[Sequence[object]]  # the first is the header


def identity(folder: Path) -> str:
    """Hash `card.json`, which covers the weights, the data and the settings."""
    return file_digest(folder / CARD)[:16]


def validation_section(folder: Path, table: Rows | None = None) -> list[str]:
    """Write the validation measures. Without a table, those in `card.json` are shown."""
    card = read_card(folder)
    values = card.get("validation", {})
    place = (
        f"{card['held_out']:,} held-out examples" if "shares" in card else "the validation split"
    )
    rows = table or [["measure", "value"], *([name, figure(values[name])] for name in values)][:13]
    doubt = " The intervals take its examples as independent." if table else ""
    about = (
        f"These are on {place}, which chose the model, so they flatter it.{doubt} "
        "The project's reports/details/model_card.md has the test split and every baseline."
    )
    return measures_section([about], rows)


def measures_section(paragraphs: Sequence[str], table: Rows) -> list[str]:
    shown = [markdown_table(table[0], table[1:])] if table[1:] else []
    return ["## Measures", *map(escaped, paragraphs), *shown]


def model_card(folder: Path, measures: list[str]) -> str:
    card, facts = read_card(folder), read_facts(folder)
    settings = card["settings"]
    counts = [f"{count:,} for {name}" for name, count in card.get("examples", {}).items()]
    counts += ["and a member was refitted on both"] * card.get("refitted", False)
    hashes = [f"{name} {digest[:16]}" for name, digest in card["chunks_sha256"].items()]
    recipe = [f"{key} {settings[key]}" for key in ("lr", "batch_size", "seed")]
    source = settings["tasks"][settings["task"]]["train"].get("continue_from")
    custom = flattened(settings.get("custom", {}))
    inputs = by_input(facts)
    encoders = {key: inputs[key]["encoder"] for key in inputs if "encoder" in inputs[key]}
    rows = {
        "Predicts": _prediction(facts),
        "Labels": listing(card["labels"], 100),
        "Data": settings["data"] + (f", fold {settings['fold']}" * (settings["fold"] is not None)),
        "Examples": listing(counts),
        "SHA-256 of the chunks": listing(hashes),
        "Blend": listing(f"{share:.0%} {name}" for name, share in card.get("shares", {}).items()),
        "Training": f"{card['step']:,} steps, with {listing(recipe)}" if card["step"] else None,
        "Own settings": listing(f"{key} {value}" for key, value in custom.items()),
        "Continued from": source,
        "Encoder": listing({encoder["name"] for encoder in encoders.values()}) or "none",
        "The encoder's licence": listing(
            {_licence(folder / SAVED_ENCODER / key) for key in encoders}
        ),
        "Made by": f"stagework {card['stagework']}",
        "Identity": identity(folder),
        "Commit": COMMIT_UNKNOWN,
    }
    title = escaped(f"{settings['task']}: {settings['model']} on {settings['data']}")
    table = markdown_table(["", ""], [[name, value] for name, value in rows.items() if value])
    return "\n\n".join([f"# {title}", *measures, "## The model", table]) + "\n"


def _prediction(facts: dict[str, Any]) -> str | None:
    """Say what the model predicts, or return None for a task without a target."""
    has_target = {"label_kind", "label_counts"} & facts.keys()
    return labels_type(facts).noun if has_target else None


def _licence(encoder: Path) -> str:
    """Read the licence from the header of the encoder's model card."""
    try:
        text = (encoder / "README.md").read_text("utf-8-sig", "replace")
        header = next(YAML(typ="safe").load_all(text.partition("\n---")[0]))
        stated = header.get("license_name") or header["license"]
    except (OSError, YAMLError, KeyError, AttributeError, StopIteration):
        return "its files state none, so ask its publisher"
    return listing(stated) if isinstance(stated, list) else str(stated)
