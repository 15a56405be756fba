"""Stopping `ingest` when what it could not use would change the data."""

import re
from collections import Counter

from stagework.core.errors import StageworkError
from stagework.io.sources.skips import Loss, Skips
from stagework.store.labels import canonical_label

_USUAL_SHARE = 0.02
_FEW = 3  # examples, which a small set may lose too
_TABLE = re.compile(r"(?i)\.(csv|tsv|xlsx|jsonl|parquet|npz|zip)(\.\w+)?$")


def check_losses(
    skips: Skips, examples: int, labels: Counter[str], data: str, share: float | None, key: str
) -> None:
    """`labels` counts the examples of each. `share` is the setting `key`."""
    losses = skips.losses
    if not examples:
        listed = (Loss(skips.place(file, line), why) for file, line, why in skips.entries)
        causes = _causes(losses or list(listed))
        raise StageworkError(f"data: {data} gave no examples. {' '.join(causes)}")
    lost = sum(loss.examples for loss in losses)
    found = examples + lost
    allowed = max(_USUAL_SHARE * found, min(_FEW, found // 3)) if share is None else share * found
    if lost > allowed:
        raise StageworkError(
            f"data: {lost:,} of the {found:,} inputs in {data} cannot be used, such as "
            f"{_causes(losses)[0]} Fix them, or to go on without them set {key} to "
            f"{-(-100 * lost // found) / 100:g}."
        )
    if share == 1:
        return
    way_out = f"or to go on without it set {key} to 1."
    for loss in losses:
        if _TABLE.search(loss.place):  # a whole file, which may hold any number of examples
            raise StageworkError(f"data: {loss.place}: {loss.reason}. Fix it, {way_out}")
    kept = Counter[str]()
    for label, count in labels.items():
        kept[canonical_label(label)] += count
    for label, own in _by_label(losses, kept).items() if kept else ():
        # One faulty row proves nothing: it may be a footer.
        if len(own) > kept[label] and (len(own) > 1 or own[0].is_label_sure):
            raise StageworkError(
                f"data: {len(own):,} of the {len(own) + kept[label]:,} examples of '{label[:60]}' "
                f"cannot be used, such as {_causes(own)[0]} Fix that label's examples, {way_out}"
            )


def _by_label(losses: list[Loss], kept: Counter[str]) -> dict[str, list[Loss]]:
    """Where a row's cells have shifted, a label that the other rows have goes before the rest."""
    grouped: dict[str, list[Loss]] = {}
    for loss in losses:
        labels = [label for label in dict.fromkeys(map(canonical_label, loss.labels)) if label]
        known = [label for label in labels if label in kept and not loss.is_label_sure]
        for label in known[:1] or labels:
            grouped.setdefault(label, []).append(loss)
    return grouped


def _causes(losses: list[Loss]) -> list[str]:
    """The commonest reasons, each with its first place."""
    counts, first = Counter[str](), dict[str, str]()
    for loss in losses:
        counts[loss.reason] += loss.examples
        first.setdefault(loss.reason, loss.place)
    return [f"{first[reason]}: {reason}." for reason, _ in counts.most_common(3)]
