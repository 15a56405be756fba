"""Add a picture of the attention to the target's report."""

from pathlib import Path

import numpy as np
import torch

from stagework.report.pictures import picture, short
from stagework.supervised import reporter
from stagework.supervised.candidates.blend import first_network
from stagework.supervised.reporter import answer_titles
from stagework.supervised.text.learner import Learner
from stagework.supervised.text.models import Aligner
from stagework.targets.target import Mistakes
from stagework.task import Evaluation

_MOST_TOKENS_DRAWN = 30


class Reporter(reporter.Reporter):
    learner: Learner

    def draw(self, evaluation: Evaluation, mistakes: Mistakes, plots: Path) -> None:
        """Draw the attention for the first test example of each of up to three labels."""
        if not isinstance(model := first_network(evaluation.model), Aligner):
            return
        results, examples = evaluation.results, evaluation.examples
        vocabulary = self.learner.text.vocabulary
        shown = np.unique(results["label"], return_index=True, axis=0)[1][:3]
        titles = answer_titles(evaluation, self.learner.target, shown, 24)
        with picture(plots / "attention.png", 4.2 * len(shown), 5) as figure:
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
