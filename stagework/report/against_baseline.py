"""Say whether the model beats the strongest baseline."""

import math
from collections.abc import Mapping
from typing import Any

from stagework.config.encoder import BLEND, ENCODERS
from stagework.core.log import SMALLEST_FIGURE, figure
from stagework.evaluation.differences import Difference, differences, verdict
from stagework.evaluation.measures import Measure
from stagework.evaluation.stored_results import StoredResults
from stagework.store.columns import Table

_RESAMPLES = 400
_WITHIN_NOISE = " That is within the noise."


def against_baselines(
    record: StoredResults,
    baselines: Mapping[str, Table],
    measures: Mapping[str, Measure],
    settings: dict[str, Any],
    input_kind: str | None,
) -> list[str]:
    """Return the verdict on the strongest baseline, and a second line if there is more to say.

    That line has the verdict on the linear baseline, if it is not the strongest, and what to try.
    """
    name, measure = next(iter(measures.items()))
    values = {baseline: measure.compute(results) for baseline, results in baselines.items()}
    defined = [baseline for baseline in baselines if math.isfinite(values[baseline])]
    if not defined or not math.isfinite(measure.compute(record.results)):
        return []
    strongest = (max if measure.maximise else min)(defined, key=values.__getitem__)
    sentences, beats_all = [], True
    for baseline in dict.fromkeys([strongest, *({"linear"} & set(defined))]):
        theirs, ours = [(baselines[baseline], {name: measure})], [(record.results, {name: measure})]
        gap = differences(theirs, ours, record.units(), _RESAMPLES)[name]
        outcome = verdict(gap.value, gap.p_value, measure)
        claim = f"{'beats' if outcome == 'better' else 'does not beat'} the {baseline} baseline"
        if baseline == strongest:
            reason = {"better": "", "worse": " It is worse."}.get(outcome, _WITHIN_NOISE)
            sentence = f"The model ({settings['model']}) {claim}: {_figures(name, gap)}.{reason}"
        else:
            sentence = f"It {claim} ({figure(gap.a)})."
        if outcome != "better":
            beats_all = False
        elif baselines[baseline].meta.get("is_sample"):
            sentence += " That baseline was fitted on only part of the data."
        sentences.append(sentence)
    if not beats_all:
        sentences.append(_advice(settings, input_kind))
    first, *rest = sentences
    return [first, " ".join(rest)] if rest else [first]


def _figures(measure_name: str, gap: Difference) -> str:
    figures = f"test {measure_name} {figure(gap.b)} against {figure(gap.a)}"
    if SMALLEST_FIGURE < (width := gap.half_width()) < math.inf:
        figures += f", a difference of {figure(gap.value, '+')} ± {figure(width)}"
    return figures


def _advice(settings: dict[str, Any], input_kind: str | None) -> str:
    if input_kind is None and (settings["model"] == BLEND or not settings.get("epochs", 1)):
        return "More rows, or columns that tell more, may help."
    if input_kind is None:
        return "Try more epochs, another lr, or more data."
    if not settings.get("encoder"):
        return (
            "Try a pretrained encoder, with model left empty: "
            f"-S encoder={ENCODERS[input_kind].usual}"
        )
    if settings["model"] in (BLEND, "linear"):
        advice = "a higher effort, " * (settings.get("effort") != "best")
        return f"Try {advice}a more specialised encoder, or more data."
    if settings["model"] != "probe":
        return "Try more epochs, another lr, or a larger or more specialised encoder."
    tie = "A probe is linear too, so a tie is expected. " if input_kind == "image" else ""
    return f"{tie}Try -S model=finetune, or a larger or more specialised encoder."
