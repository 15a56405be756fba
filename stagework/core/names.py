"""Compare columns' names and ids as people mean them."""

import re
import unicodedata


def column_key(name: str) -> str:
    """Reduce a column's name so that case, spacing and punctuation do not matter."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", folded) or folded.strip()


def plain_id(cell: str) -> str:
    """Reduce an id so that `P1`, `p1` and `p-001` are equal, and so are `1` and `1.0`."""
    folded = re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", cell).casefold())
    parts = re.findall(r"\d+|[^\W\d_]+", folded)
    return " ".join(part.lstrip("0") or "0" for part in parts) or folded
