"""Name the columns that a model of texts reads in new tables."""

from collections.abc import Mapping
from typing import Any

from stagework.supervised.text.data_settings import Ingest


def trained_columns(ingest: Ingest, facts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys `text` and `text_pair`. One is None if the model does not know its name."""
    if not (names := facts.get("columns")):  # it learnt from documents, or in an earlier release
        return {
            "text": ingest.text,
            "text_pair": ingest.text_pair if facts.get("pairs") else "none",
        }
    texts, pair = (names[:-1], names[-1]) if facts["pairs"] else (names, "none")
    return {"text": texts if len(texts) > 1 else texts[0], "text_pair": pair}
