"""The latency, the rate and the memory of `stagework serve`, beside `stagework predict` in bulk.

python -m benchmarks.serving MODEL TABLE.csv [--requests 100000]
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import pandas as pd
import psutil

from stagework.core.log import say_table

_STAGEWORK = [sys.executable, "-m", "stagework.cli"]
_CLIENTS, _ALONE, _ROUNDS = 16, 300, 10


def _bulk_rate(model: str, table: pd.DataFrame) -> float:
    """Return the command's rows a second, without the time that it takes to start."""
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (table[:1], table):
            rows.to_csv(path := Path(scratch, "rows.csv"), index=False)
            started = time.perf_counter()
            subprocess.run([*_STAGEWORK, "predict", model, path], check=True, capture_output=True)
            seconds.append(time.perf_counter() - started)
    return len(table) / (seconds[1] - seconds[0])


async def _client(port: int, bodies: Iterator[bytes], latencies: list[float]) -> int:
    """Send one record at a time, and count the failures. A bare socket leaves the cores free."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    failed = 0
    for body in bodies:
        started = time.perf_counter()
        start = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(start.encode() + body)
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        answer = await reader.readexactly(int(re.findall(r"content-length: (\d+)", head)[0]))
        latencies.append(time.perf_counter() - started)
        failed += not head.startswith("http/1.1 200") or bool(json.loads(answer)[0]["error"])
    writer.close()
    return failed


async def _load(port: int, bodies: Iterator[bytes], clients: int) -> tuple[int, list[float]]:
    latencies: list[float] = []
    failed = await asyncio.gather(*(_client(port, bodies, latencies) for _ in range(clients)))
    return sum(failed), latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("table")
    parser.add_argument("--requests", type=int, default=100_000)
    options = parser.parse_args()
    table = pd.read_csv(options.table, dtype=str, keep_default_na=False).sample(
        frac=1, random_state=0
    )
    bulk = _bulk_rate(options.model, table)
    bodies = cycle([json.dumps([record]).encode() for record in table.to_dict("records")])
    command = [*_STAGEWORK, "serve", options.model, "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[0])
            failed, alone = asyncio.run(_load(port, islice(bodies, _ALONE), 1))
            memory, started = [], time.perf_counter()
            for _ in range(_ROUNDS):
                some = islice(bodies, options.requests // _ROUNDS)
                failed += asyncio.run(_load(port, some, _CLIENTS))[0]
                memory.append(server.memory_info().rss >> 20)
            rate = options.requests / (time.perf_counter() - started)
        finally:
            server.terminate()
    rows = [
        ["one client, median", f"{1000 * median(alone):.1f} ms"],
        ["the command in bulk", f"{bulk:.0f} rows a second"],
        [f"{_CLIENTS} clients", f"{rate:.0f} rows a second, {rate / bulk:.0%} of that"],
        ["failed requests", failed],
        ["MB after each tenth", " ".join(map(str, memory))],
    ]
    say_table(["", options.model], rows)


if __name__ == "__main__":
    main()
