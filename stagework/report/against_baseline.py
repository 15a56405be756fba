"""Whether the model beats the strongest baseline, in plain words."""

import math
from collections.abc import Mapping
from typing import Any

from stagework.config.encoder import DEFAULT_ENCODERS
from stagework.core.log import SMALLEST_FIGURE, figure
from stagework.evaluation.differences import differences, verdict
from stagework.evaluation.measures import Measure
from stagework.evaluation.stored_results import StoredResults
from stagework.store.columns import Table

_RESAMPLES = 400


def against_baselines(
    record: StoredResults,
    baselines: Mapping[str, Table],
    measures: Mapping[str, Measure],
    settings: dict[str, Any],
    input_kind: str | None,
) -> list[str]:
    """A paragraph on the strongest baseline, and one on the linear if that is another.

    `settings` are the model's.
    """
    name, measure = next(iter(measures.items()))
    values = {baseline: measure.compute(results) for baseline, results in baselines.items()}
    defined = [baseline for baseline in baselines if math.isfinite(values[baseline])]
    if not defined or not math.isfinite(measure.compute(record.results)):
        return []
    strongest = (max if measure.maximise else min)(defined, key=values.__getitem__)
    paragraphs, advice = [], f" {_advice(settings, input_kind)}"
    for baseline in dict.fromkeys([strongest, *({"linear"} & set(defined))]):
        theirs, ours = ([(own, {name: measure})] for own in (baselines[baseline], record.results))
        found = differences(theirs, ours, record.units(), _RESAMPLES)[name]
        figures = f"test {name} {figure(found.b)} against {figure(found.a)}"
        if SMALLEST_FIGURE < (width := found.half_width()) < math.inf:
            figures += f", a difference of {figure(found.value, '+')} ± {figure(width)}"
        model, rival = f"The model ({settings['model']})", f"the {baseline} baseline"
        if (outcome := verdict(found.value, found.p_value, measure)) == "better":
            is_sample = baselines[baseline].meta.get("is_sample")
            caveat = " The baseline saw only a sample of the training split." if is_sample else ""
            paragraphs.append(f"{model} beats {rival}: {figures}.{caveat}")
        else:
            why = "It is worse" if outcome == "worse" else "The difference is within the noise"
            paragraphs.append(f"{model} does not beat {rival}: {figures}. {why}.{advice}")
            advice = ""
    return paragraphs


def _advice(settings: dict[str, Any], input_kind: str | None) -> str:
    if input_kind is None:
        return "Try more epochs, another lr, or more data."
    if not settings.get("encoder"):
        return (
            "Try a pretrained encoder, with model left empty: "
            f"-S encoder={DEFAULT_ENCODERS[input_kind]}"
        )
    if settings["model"] != "probe":
        return "Try more epochs, another lr, or an encoder that is larger or nearer to your data."
    tie = (
        "A probe is the same kind of model, so a tie is expected. " if input_kind == "image" else ""
    )
    return f"{tie}Try -S model=finetune, or an encoder that is larger or nearer to your data."
