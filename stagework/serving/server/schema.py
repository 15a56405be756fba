"""Describe a model's requests and answers for OpenAPI."""

from typing import Any

from stagework.supervised.predictor import TargetPredictor

FILE_KINDS = ("image", "audio", "scan")
_FILE = {"type": "string", "contentEncoding": "base64"}
_OF_KIND: dict[str, dict[str, Any]] = {
    "number": {"type": ["number", "string", "null"]},
    "category": {"type": ["string", "number", "boolean", "null"]},
    "date": {"type": ["string", "null"], "examples": ["2025-03-14"]},
    "text": {"type": ["string", "null"]},
    "image": _FILE | {"type": ["string", "null"], "description": "An image file's content"},
    "audio": _FILE | {"type": ["string", "null"], "description": "A sound file's content"},
    "scan": _FILE | {"description": "The content of a .nii or .nii.gz file"},
}


def upload_field(predictor: TargetPredictor) -> str | None:
    """Name the model's input, if that is one file."""
    (name, kind), *others = predictor.fields.items()
    return name if kind in FILE_KINDS and not others else None


def predict_schema(predictor: TargetPredictor, most_rows: int) -> dict[str, Any]:
    fields = {name: _OF_KIND[kind] for name, kind in predictor.fields.items()}
    record = {"type": "object", "properties": fields, "required": list(fields)}
    body = {"application/json": {"schema": _list_of(record) | {"maxItems": most_rows}}}
    if name := upload_field(predictor):
        files = {name: _list_of({"type": "string", "format": "binary"})}
        body["multipart/form-data"] = {"schema": {"type": "object", "properties": files}}
    answers = {
        name: {"type": ["number" if hasattr(column, "dtype") else "string", "null"]}
        for name, column in predictor.network.labels.no_answers().items()
    }
    answers |= {"spans": {"type": ["array", "null"]}} if "spans" in answers else {}
    error = {"type": "string", "description": "Why the row has no answer. Otherwise it is empty"}
    row = {"type": "object", "properties": {"id": {}, **answers, "error": error}}
    return {
        "requestBody": {"required": True, "content": body},
        "responses": {
            "200": {"content": {"application/json": {"schema": _list_of(row)}}},
            "413": {"description": "The body or the number of records is above its limit"},
        },
    }


def _list_of(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item}
