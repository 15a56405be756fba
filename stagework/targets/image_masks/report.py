"""Draw the worst photos and a typical one, each with its true and its predicted mask."""

from pathlib import Path

import numpy as np
from matplotlib.patches import Patch
from PIL import Image

from stagework.inputs.image.files import to_image
from stagework.report.pictures import picture, short
from stagework.store.masks import VOID_CLASS, unpacked_mask
from stagework.targets.image_masks.target import ImageMaskTarget
from stagework.task import Evaluation

_WORST_SHOWN, _MOST_NAMED, _SIDE = 4, 24, 600


def draw_masks(evaluation: Evaluation, target: ImageMaskTarget, plots: Path) -> None:
    results, examples, labels = evaluation.results, evaluation.examples, target.labels
    tested, places, sizes = np.unique(results["example"], return_inverse=True, return_counts=True)
    scores = np.bincount(places, target.example_scores(results)) / sizes
    ranked = np.argsort(scores, kind="stable").tolist()
    titles = {ranked[len(ranked) // 2]: "median"} | dict.fromkeys(ranked[:_WORST_SHOWN], "worst")
    aspect = np.clip(np.divide(*np.median(examples["own_shape"][tested], 0)), 0.4, 1.2)
    seen = set[int]()
    with picture(plots / "masks.png", 10, 0.8 + len(titles) * (0.3 + 2.4 * aspect)) as figure:
        lines = figure.subplots(len(titles), 4, squeeze=False)
        for line, (place, title) in zip(lines, titles.items(), strict=True):
            example, rows = tested[place], results["row"][places == place]
            shape, answers = examples["own_shape"][example], target.answers_in(evaluation, rows)
            predicted = labels.joined(answers, evaluation.chunks.table, rows).reshape(shape)
            truth = labels.numbers_in(examples)[unpacked_mask(examples["mask"][example], shape)]
            photo = to_image(examples["pixels"][example].reshape(examples["shape"][example]))
            wrong = (truth != predicted) & (truth != VOID_CLASS)
            seen.update(np.union1d(truth, predicted).tolist())
            panels = {
                f"{title}: {short(examples['id'][example][::-1], 26)[::-1]}": photo.convert("RGB"),
                "truth": labels.overlay(photo, truth),
                f"prediction (mean IoU {scores[place]:.2f})": labels.overlay(photo, predicted),
                "wrong pixels, in white": Image.fromarray(wrong).convert("RGB"),
            }
            for axes, (name, image) in zip(line, panels.items(), strict=True):
                image.thumbnail((_SIDE, _SIDE))
                axes.imshow(np.asarray(image))
                axes.set_title(name, fontsize=8)
                axes.set_axis_off()
        named = sorted(seen - {VOID_CLASS, *[0] * labels.has_background})[:_MOST_NAMED]
        keys = [
            Patch(color=labels.colours[n] / 255, label=short(labels.names[n], 16)) for n in named
        ]
        keys += [Patch(color="black", label="void")] * (VOID_CLASS in seen)
        figure.legend(handles=keys, loc="outside lower center", ncols=6, frameon=False)
