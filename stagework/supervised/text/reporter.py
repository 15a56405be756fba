"""The target's report, and what the attention looks at."""

from pathlib import Path

import numpy as np
import torch

from stagework import task
from stagework.inputs.text.vocabulary import Vocabulary
from stagework.report.pictures import picture, short
from stagework.supervised.reporter import answer_titles
from stagework.supervised.text.models import Aligner
from stagework.supervised.text.settings import Settings

_MOST_TOKENS_DRAWN = 30


class Reporter(task.Reporter[Settings]):
    shown = ("text", "text_pair", "label")

    def write(self, evaluation: task.Evaluation, plots: Path, details: Path) -> dict[str, float]:
        texts = ["text", "text_pair"] if evaluation.examples.meta["pairs"] else ["text"]
        self.learner.target.report(
            evaluation, plots, details, self.settings.evaluate.mistakes, texts
        )
        if isinstance(evaluation.model, Aligner):
            self._draw_attention(plots / "attention.png", evaluation, evaluation.model)
        return {}

    def _draw_attention(self, path: Path, evaluation: task.Evaluation, model: Aligner) -> None:
        """The first test example of each of up to three labels, the same in every run."""
        results, examples = evaluation.results, evaluation.examples
        vocabulary = Vocabulary(self.learner.normaliser.facts)
        shown = np.unique(results["label"], return_index=True, axis=0)[1][:3]
        titles = answer_titles(evaluation, self.learner.target, shown, 24)
        with picture(path, 4.2 * len(shown), 5) as figure:
            for axes, row, title in zip(
                figure.subplots(1, len(shown), squeeze=False)[0], shown, titles, strict=True
            ):
                with torch.no_grad():
                    batch = self.learner.batch(evaluation.chunks, results["row"][[row]], None)
                    attention = (
                        model.read(batch)[1][0, :_MOST_TOKENS_DRAWN, :_MOST_TOKENS_DRAWN]
                        .cpu()
                        .numpy()
                    )
                first, second = (
                    examples[name][results["example"][row]] for name in ("text", "text_pair")
                )
                down, across = (
                    [short(token, 14) for token in vocabulary.tokens(text)]
                    for text in (first, second or first)
                )
                axes.imshow(attention, cmap="Blues", vmin=0, vmax=1, aspect="auto")
                axes.set_yticks(range(attention.shape[0]), down[: attention.shape[0]])
                axes.set_xticks(
                    range(attention.shape[1]), across[: attention.shape[1]], rotation=60, ha="right"
                )
                axes.set_title(title)
            figure.suptitle("Where each word of the first text (rows) attends")
