"""A sheet of the worst mistakes, with the confusion matrix or the DET curve."""

from pathlib import Path

import numpy as np
from scipy.special import ndtri

from stagework import task
from stagework.core.files import write_csv
from stagework.engine.results import score_rows
from stagework.scoring import verification
from stagework.scoring.class_reports import report_classes
from stagework.scoring.classes import confident_mistakes
from stagework.scoring.pictures import picture, short
from stagework.store.columns import Table
from stagework.tasks.images.settings import Settings

_SHEET_COLUMNS, _MOST_ON_SHEET = 8, 24
_DET_TICKS = np.array([0.001, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8])


class Reporter(task.Reporter[Settings]):
    shown = ("label",)

    def write(self, evaluation: task.Evaluation, plots: Path, details: Path) -> dict[str, float]:
        results, labels, most = (
            evaluation.results,
            self.learner.labels,
            self.settings.evaluate.mistakes,
        )
        if self.learner.verifies:
            pixels = score_rows(
                self.learner,
                self.learner.build("pixels").to(evaluation.chunks.device),
                evaluation.chunks,
            )
            _draw_det(plots / "det.png", {"model": results, "raw pixels": pixels})
            rows, answers = _mistaken_probes(evaluation, most, details / "mistakes.csv")
        else:
            report_classes(evaluation, labels, plots, details, most)
            rows = confident_mistakes(results, most)
            answers = [labels[index] for index in results["probabilities"][rows].argmax(1)]
        _draw_sheet(plots / "mistakes.png", evaluation, rows[:_MOST_ON_SHEET], answers)
        return {}


def _mistaken_probes(
    evaluation: task.Evaluation, most: int, path: Path
) -> tuple[np.ndarray, list[str]]:
    results, examples = evaluation.results, evaluation.examples
    scores, is_genuine = verification.trials(results)
    people, first = np.unique(results["identity"], return_index=True)
    enrolled = np.isin(people, results["identity"][results["enrols"]])
    names = [examples["label"][example] for example in results["example"][first[enrolled]]]
    probes = verification.probes(results)
    lead = scores.max(1, initial=-1) - scores[is_genuine]
    worst = np.argsort(-lead, kind="stable")[: min(most, np.count_nonzero(lead))]
    answers = [names[scores[probe].argmax()] for probe in worst]
    shown = results["example"][probes[worst]]
    rows = zip(
        examples["id"].take(shown),
        examples["label"].take(shown),
        answers,
        lead[worst].round(4),
        strict=True,
    )
    write_csv(path, ["id", "label", "predicted", "cosine_lead"], rows)
    return probes[worst], answers


def _draw_sheet(
    path: Path, evaluation: task.Evaluation, rows: np.ndarray, answers: list[str]
) -> None:
    lines = max(1, -(-len(rows) // _SHEET_COLUMNS))
    with picture(path, 10, 0.4 + 1.6 * lines) as figure:
        figure.suptitle(
            "The worst mistakes: the true label above the predicted one"
            if len(rows)
            else "No mistakes"
        )
        for place, (row, answer) in enumerate(zip(rows, answers, strict=False), 1):
            axes = figure.add_subplot(lines, _SHEET_COLUMNS, place)
            pixels = evaluation.chunks.table["pixels"][evaluation.results["row"][row]]
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
            true = evaluation.examples["label"][evaluation.results["example"][row]]
            axes.set_title(f"{short(true, 16)}\n{short(answer, 16)}", fontsize=8)
            axes.set_axis_off()


def _draw_det(path: Path, curves: dict[str, Table]) -> None:
    with picture(path, 5.5, 5.5) as figure:
        axes = figure.subplots()
        for name, results in curves.items():
            if np.isfinite(rate := verification.verification_measures()["eer"].compute(results)):
                accepts, rejects = ndtri(np.clip(verification.error_rates(results), 5e-4, 0.99))
                axes.plot(accepts, rejects, label=f"{name} (EER {rate:.1%})")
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
