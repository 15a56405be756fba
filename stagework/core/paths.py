"""Where the stages read and write, from the project's root. `dvc.yaml` names the same paths."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
LOCK = Path("dvc.lock")
STAGE_LOCKS = Path("stagework.locks")
ENCODER_LOCK = Path("encoder.lock")
CUSTOM = Path("custom")

RAW = Path("data/raw")
INGESTED = Path("data/ingested")
EXAMPLES = INGESTED / "examples.h5"
DRAFT_MANIFEST = INGESTED / "draft-manifest.csv"
SKIPPED = INGESTED / "skipped.csv"
INGEST_NOTES = INGESTED / "inferred.csv"
TOY = INGESTED / "toy"
SPLIT = Path("data/split")
ASSIGNMENT = SPLIT / "assignment.h5"
LISTED_ASSIGNMENT = SPLIT / "assignment.csv"
LEAKS = SPLIT / "leaks.csv"
CONFLICTS = SPLIT / "conflicts.csv"
SPLIT_NOTES = SPLIT / "inferred.csv"
ENCODER = Path("data/encoder")
EMBEDDED = Path("data/embedded")
EMBEDDINGS = EMBEDDED / "embeddings.h5"
NORMALISER = Path("data/normaliser")
CHUNKS = Path("data/chunks")
BASELINE = Path("data/baseline")
LINEAR_RESULTS = BASELINE / "linear.h5"
TERMS = BASELINE / "terms.safetensors"
BLEND = Path("data/blend")  # each candidate's test results
SUSPECTS = BASELINE / "suspects.h5"  # training examples whose label looks wrong
IMPORTANCE = BLEND / "columns.csv"

PRETRAINED = Path("models/pretrained")
TRAINED = Path("models/trained")  # what `train` writes, and `blend` passes on
TRAINED_BEST = TRAINED / "best"
TRAINED_LAST = TRAINED / "last"
TRAINED_VALIDATION = TRAINED / "validation.json"
MODELS = Path("models/current")
BEST_MODEL = MODELS / "best"
LAST_MODEL = MODELS / "last"

VALIDATION = Path("reports/validation.json")
CURVES = Path("reports/curves.csv")
METRICS = Path("reports/metrics.json")
PLOTS = Path("reports/plots")
DETAILS = Path("reports/details")
TESTED_CARD = DETAILS / "model_card.md"
REPORT = Path("reports/report.html")


def fitted_candidate(name: str, is_unseen: bool = False) -> Path:
    """Locate a candidate's arrays, or those of its version that has not seen validation rows."""
    return BASELINE / f"{name}{'-unseen' * is_unseen}.safetensors"


def held_out(name: str) -> Path:
    """Locate a fitted candidate's logits for the rows that it was not fitted to."""
    return BASELINE / f"{name}-held-out.h5"


def trained_seed(number: int) -> Path:
    """Locate the best model of a run's first, second or later seed."""
    return TRAINED_BEST if number == 1 else TRAINED / f"seed_{number}"


def scratch() -> Path:
    """Return the git-ignored folder of the real workspace, which outlives `--temp` runs."""
    return Path(os.environ.get("DVC_ROOT", ".")).absolute() / ".stagework"


def make_scratch() -> Path:
    """Make the scratch folder. It ignores itself, since a user's `.gitignore` may not name it."""
    scratch().mkdir(parents=True, exist_ok=True)
    (scratch() / ".gitignore").write_text("*\n")
    return scratch()


def shipped(name: str) -> Path:
    """Locate one of the repository's pipeline files, which a wheel carries inside the package."""
    package = Path(__file__).parents[1]
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent) / name
