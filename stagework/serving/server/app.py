"""The server's routes, its limits and its check of who may call."""

import asyncio
import hmac
import ipaddress
import json
import sys
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from stagework.core.errors import StageworkError
from stagework.serving.extras import Extras
from stagework.serving.loading import LoadedModel
from stagework.serving.server.lingering import LingeringClose
from stagework.serving.server.schema import predict_schema, upload_field
from stagework.serving.server.worker import Records, Worker
from stagework.supervised.predictor import TargetPredictor
from stagework.version import __version__


class Options(Extras, defer_build=False):
    """FastAPI needs the schema at once."""


@dataclass(frozen=True)
class Limits:
    rows: int
    megabytes: int


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def make_app(
    model: LoadedModel, predictor: TargetPredictor, limits: Limits, token: str | None
) -> FastAPI:
    app = FastAPI(
        title=f"stagework: {model.task}",
        version=__version__,
        openapi_url=None,
        telemetry={"logs": False},
    )
    app.add_middleware(LingeringClose)
    worker = Worker(model)

    async def has_token(
        given: Annotated[
            HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))
        ],
    ) -> None:
        if not (
            given and token and hmac.compare_digest(given.credentials.encode(), token.encode())
        ):
            advice = "the token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})

    async def is_local(request: Request) -> None:
        """A web page can point its own name at this machine, so the name is checked too."""
        if not is_loopback(request.url.hostname or ""):
            raise HTTPException(403, "without STAGEWORK_TOKEN, call it as 127.0.0.1 or localhost.")

    guarded = [Depends(has_token if token else is_local)]

    @app.exception_handler(RequestValidationError)
    async def bad_option(_: Request, error: RequestValidationError) -> Response:
        causes = (f"the option {cause['loc'][-1]}: {cause['msg']}." for cause in error.errors())
        return JSONResponse({"detail": " ".join(causes)}, 422)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/openapi.json", dependencies=guarded, include_in_schema=False)
    async def description() -> dict[str, Any]:
        return app.openapi()

    @app.get("/docs", dependencies=guarded, include_in_schema=False)
    async def page() -> Response:
        return get_swagger_ui_html(openapi_url="/openapi.json", title=app.title)

    @app.post(
        "/predict", dependencies=guarded, openapi_extra=predict_schema(predictor, limits.rows)
    )
    async def predict(request: Request, extras: Annotated[Options, Query()]) -> Response:
        """Give one row for each record, in order, as `stagework predict` does."""
        records = await _records(request, upload_field(predictor), limits)
        if len(records) > limits.rows:
            raise HTTPException(413, _too_many(limits))
        try:
            options = extras.model_dump(exclude_defaults=True)
            rows = await asyncio.wrap_future(worker.submit(records, options))
        except StageworkError as error:
            raise HTTPException(422, str(error).encode(errors="replace").decode()) from None
        except Exception as error:  # its message and its traceback may quote the inputs
            print(f"A request failed with {type(error).__name__}.", file=sys.stderr, flush=True)
            raise HTTPException(500, "it failed. 'stagework predict' shows why.") from None
        return Response(json.dumps(rows, default=str), media_type="application/json")

    return app


def _too_many(limits: Limits) -> str:
    return f"the request has more than the limit of {limits.rows:,} records (--max-rows)."


async def _body(request: Request, limits: Limits) -> AsyncGenerator[bytes, None]:
    size = 0
    async for piece in request.stream():
        if (size := size + len(piece)) > limits.megabytes * 1_000_000:
            raise HTTPException(
                413, f"the body is above the limit of {limits.megabytes} MB (--max-mb)."
            )
        yield piece


async def _records(request: Request, upload: str | None, limits: Limits) -> Records:
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        if not upload:
            raise HTTPException(422, "this model takes a JSON list of records, and no form.")
        return await _files(request, upload, limits)
    try:
        records = json.loads(b"".join([piece async for piece in _body(request, limits)]))
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, f"the body is not valid JSON: {error}.") from None
    if not (isinstance(records, list) and all(isinstance(record, dict) for record in records)):
        raise HTTPException(422, 'the body must be a JSON list of records, such as [{"a": 1}].')
    return records


async def _files(request: Request, field: str, limits: Limits) -> Records:
    """Make a record of each uploaded file. Its name is only an id."""
    try:
        parser = MultiPartParser(request.headers, _body(request, limits), max_files=limits.rows)
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        if str(error).startswith("Too many files"):
            raise HTTPException(413, _too_many(limits)) from None
        raise HTTPException(422, f"the form cannot be read: {error}") from None
    try:
        files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
        if len(files) < len(form.multi_items()):
            raise HTTPException(422, f"every part must be a file, as in curl -F {field}=@NAME.")
        return [{"id": file.filename, field: await file.read()} for file in files]
    finally:
        await form.close()
