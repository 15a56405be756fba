"""Check how the server may listen, and start it."""

import os
import socket
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import uvicorn

from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.serving.loading import load_model
from stagework.serving.server.app import Limits, is_loopback, make_app
from stagework.store.columns import Table
from stagework.supervised.predictor import TargetPredictor

TOKEN = "STAGEWORK_TOKEN"
_MOST_CONNECTIONS = 256  # each may hold a whole body in memory


def serve(model: Path, trust_code: bool, host: str, port: int, max_rows: int, max_mb: int) -> None:
    if not (token := os.environ.get(TOKEN, "").strip() or None) and not is_loopback(host):
        raise StageworkError(
            f"on {host or 'every address'}, other machines can call the model. Set {TOKEN} to a "
            f"secret that they must send, as in: export {TOKEN}=$(openssl rand -hex 16)"
        )
    loaded = load_model(model, trust_code)
    if not (isinstance(predictor := loaded.predictor, TargetPredictor) and predictor.fields):
        raise StageworkError(
            f"serve is for tables, texts, images and scans. The task {loaded.task} reads files in "
            "a way of its own, so a request could make it open others. Call it by stagework.load."
        )
    with loaded.running():  # so that the first request is as quick as the others
        examples = Table(predictor.network.inputs.synthetic_examples(np.random.default_rng(0)))
        predictor.network.predictions(examples.take(np.arange(1)).columns)
    app = make_app(loaded, predictor, Limits(max_rows, max_mb), token)
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, limit_concurrency=_MOST_CONNECTIONS
    )
    with _listening(host, port) as listener, open(os.devnull, "w") as nowhere:
        name = f"[{host}]" if ":" in host else host
        say(f"Serving {model} on http://{name}:{listener.getsockname()[1]}")
        # A predictor's warnings name its inputs.
        with redirect_stdout(nowhere), suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_MOST_CONNECTIONS)
    except (OSError, OverflowError) as error:
        raise StageworkError(
            f"{host}:{port} cannot be listened on ({error}). Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer waits 40 ms
    return listener
