"""Class labels, which are the same whatever their case and spacing."""

import re
import unicodedata

from stagework.core.errors import StageworkError, choices


def canonical_label(text: str) -> str:
    label = " ".join(unicodedata.normalize("NFKC", text).replace("\u2212", "-").lower().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)  # a spreadsheet's 1.0 is the label 1


def label_index(label: str, labels: list[str], key: str) -> int:
    if canonical_label(label) not in labels:
        raise StageworkError(f"{key}: there is no label '{label}'. {choices(label, labels)}")
    return labels.index(canonical_label(label))
