"""Whether the model beats the linear baseline, in plain words."""

from collections.abc import Mapping
from typing import Any

from stagework.config.encoder import DEFAULT_ENCODERS
from stagework.core.log import figure
from stagework.evaluation.intervals import half_widths, verdict
from stagework.evaluation.measures import Measure
from stagework.evaluation.record import Record
from stagework.store.columns import Table

_RESAMPLES = 400


def against_linear(
    record: Record,
    linear: Table,
    measures: Mapping[str, Measure],
    settings: dict[str, Any],
    input_kind: str | None,
) -> list[str]:
    """Paragraphs for the top of the log and the report. `settings` are the model's."""
    model, advice = settings["model"], _advice(settings, input_kind)
    name, measure = next(iter(measures.items()))
    own, theirs = measure.compute(record.results), measure.compute(linear)
    runs = [(results, {name: measure}) for results in (linear, record.results)]
    width = half_widths(runs, record.units(), _RESAMPLES)[name]
    figures = (
        f"test {name} {figure(own)} against {figure(theirs)}, "
        f"a difference of {figure(own - theirs, '+')} ± {figure(width)}"
    )
    found = verdict(own - theirs, width, measure.maximise)
    if found == "better":
        answer = f"The model ({model}) beats the linear baseline: {figures}."
        if linear.meta["is_sample"]:
            answer += " The baseline saw only a sample of the training split."
    else:
        why = "It is worse" if found == "worse" else "The difference is within the noise"
        answer = (
            f"The model ({model}) does not beat the linear baseline: {figures}. {why}. {advice}"
        )
    return [answer, f"The linear baseline is {linear.meta['about']}."]


def _advice(settings: dict[str, Any], input_kind: str | None) -> str:
    if input_kind is None:
        return "Try more epochs, another lr, or more data."
    if not settings.get("encoder"):
        return (
            "Try a pretrained encoder, with model left empty: "
            f"-S ++encoder={DEFAULT_ENCODERS[input_kind]}"
        )
    if settings["model"] != "probe":
        return "Try more epochs, another lr, or an encoder that is larger or nearer to your data."
    tie = (
        "A probe is the same kind of model, so a tie is expected. " if input_kind == "image" else ""
    )
    return f"{tie}Try -S model=finetune, or an encoder that is larger or nearer to your data."
