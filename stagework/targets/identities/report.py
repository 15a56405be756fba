"""The DET curve, and the probes that were taken for someone else."""

from pathlib import Path

import numpy as np
from scipy.special import ndtri

from stagework.core.files import write_csv
from stagework.report.pictures import picture
from stagework.store.columns import Table
from stagework.targets.identities.measures import probes, trials, verification_measures
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_DET_TICKS = np.array([0.001, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8])


def report_identities(evaluation: Evaluation, plots: Path, details: Path, most: int) -> Mistakes:
    baselines = {f"{name} (baseline)": results for name, results in evaluation.baselines.items()}
    _draw_det(plots / "det.png", {"model": evaluation.results, **baselines})
    return _mistaken_probes(evaluation, most, details / "mistakes.csv")


def _mistaken_probes(evaluation: Evaluation, most: int, path: Path) -> Mistakes:
    results, examples = evaluation.results, evaluation.examples
    scores = trials(results).scores
    people, first = np.unique(results["identity"], return_index=True)
    enrolled = np.isin(people, results["identity"][results["enrols"]])
    names = evaluation.labels(first[enrolled])
    rows = probes(results)
    lead = scores.max(1, initial=-1) - trials(results).genuine
    worst = np.argsort(-lead, kind="stable")[: min(most, np.count_nonzero(lead))]
    answers = [names[scores[probe].argmax()] for probe in worst]
    shown = results["example"][rows[worst]]
    lines = zip(
        examples["id"].take(shown),
        evaluation.labels(rows[worst]),
        answers,
        lead[worst].round(4),
        strict=True,
    )
    write_csv(path, ["id", "label", "predicted", "cosine_lead"], lines)
    return rows[worst], answers


def _draw_det(path: Path, curves: dict[str, Table]) -> None:
    with picture(path, 5.5, 5.5) as figure:
        axes = figure.subplots()
        for name, results in curves.items():
            if np.isfinite(rate := verification_measures()["eer"].compute(results)):
                accepts, rejects = ndtri(trials(results).error_curve().clip(5e-4, 0.99))
                style = "-" if name == "model" else "--"  # a baseline's may lie on the model's
                axes.plot(accepts, rejects, style, label=f"{name} (EER {rate:.1%})")
                axes.legend()
        ticks, names = ndtri(_DET_TICKS), [f"{100 * rate:g}" for rate in _DET_TICKS]
        limits = (ndtri(4e-4), ticks[-1])
        axes.plot(limits, limits, color="0.7", linestyle=":")
        axes.set_xticks(ticks, names)
        axes.set_yticks(ticks, names)
        axes.set(
            xlim=limits,
            ylim=limits,
            xlabel="false accepts (%)",
            ylabel="false rejects (%)",
            title="Detection error trade-off",
        )
        axes.grid(color="0.9")
