"""Explain the worst mistakes for the report, with the model that ships."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from stagework.config import registry
from stagework.core import paths
from stagework.core.log import shortened
from stagework.inputs.input import Columns
from stagework.report.pictures import picture, short
from stagework.serving.card import member_folders
from stagework.serving.networks import Member, make_predictor, open_network
from stagework.serving.saved import SavedModel
from stagework.store.columns import Table
from stagework.supervised.occlusion import REASONS
from stagework.supervised.predictor import TargetPredictor
from stagework.supervised.reporter import Reporter
from stagework.targets.report_tables import write_examples
from stagework.task import Evaluation

_MOST_CHARACTERS = 5000  # of all explained texts together, since each takes dozens of predictions


def explain_mistakes(
    saved: SavedModel,
    folder: Path,
    trust_code: bool,
    reporter: object,
    tested: Evaluation,
    root: Path,
) -> None:
    if not (isinstance(reporter, Reporter) and saved.supervised and saved.supervised.input_set):
        return
    if "explain" not in saved.supervised.target.labels.extras:
        return
    rows, answers = reporter.mistakes
    rows = rows[: getattr(registry.task_part(saved.task, "Predictor"), "explained_in_report", 0)]
    if not len(rows):
        return
    examples = tested.examples.take(tested.results["example"][rows])
    texts = (name for name in examples.columns if name.endswith(("text", "text_pair")))
    sizes = sum((examples[name].lengths for name in texts), np.zeros(len(rows)))
    rows = rows[: max(np.searchsorted(sizes.cumsum(), _MOST_CHARACTERS), 1)]
    examples = examples.take(np.arange(len(rows)))
    examples = Table({name: examples[name] for name in examples.columns if name != "label"})

    # The evaluated model may lack its encoder, having read cached embeddings.
    members = [Member(path, tested.chunks.device, trust_code) for path in member_folders(folder)]
    predictor = make_predictor(members, open_network(members))
    assert isinstance(predictor, TargetPredictor)
    with TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{row}.png") for row in rows]
        reasons = predictor.reasons(
            examples, predictor.network.predictions(examples.columns), files
        )
        if "heat_map" in reasons:
            _draw(root / paths.PLOTS / "reasons.png", files, tested.labels(rows), answers)
            return
    columns = {"predicted": answers[: len(rows)], "reasons": _in_words(reasons, len(rows))}
    shown = reporter.shown[:-1] if "" in saved.supervised.input_set else ()
    write_examples(tested, root / paths.DETAILS / "reasons.csv", rows, shown, columns)


def _in_words(reasons: Columns, count: int) -> list[str]:
    ranks = [(reasons[f"reason_{n}"], reasons[f"effect_{n}"]) for n in range(1, REASONS + 1)]
    return [
        ", ".join(
            f"{shortened(names[row], 60)} ({_rounded(effects[row])})"
            for names, effects in ranks
            if names[row]
        )
        for row in range(count)
    ]


def _rounded(effect: float) -> str:
    return np.format_float_positional(effect, 3, fractional=False, trim="-", sign=True)


def _draw(path: Path, files: list[Path], truths: list[str], answers: list[str]) -> None:
    with picture(path, 10, 2.5) as figure:
        figure.suptitle("The worst mistakes, true above predicted. Red supports the wrong answer")
        for place, (file, *labels) in enumerate(zip(files, truths, answers, strict=False), 1):
            axes = figure.add_subplot(1, max(len(files), 4), place)
            with Image.open(file) as image:
                axes.imshow(np.asarray(image))
            axes.set_title("\n".join(short(label or "(none)", 20) for label in labels), fontsize=8)
            axes.set_axis_off()
