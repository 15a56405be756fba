"""Start-up and the latency of one text: `stagework predict` beside an export of the same model.

python -m benchmarks.first_answer MODEL
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from stagework.core.log import say_table

_TEXT = "I ordered a new card last week, and it has not arrived yet."
_STARTS = 7
_LATENCY = """
import statistics, sys, timeit
{load}
print(statistics.median(timeit.repeat(lambda: model.predict([sys.argv[1]]), number=1, repeat=200)))
"""


def _run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout.decode()


def _seconds(*command: object) -> float:
    started = time.perf_counter()
    _run(*command)
    return time.perf_counter() - started


def main(model: str) -> None:
    stagework = [sys.executable, "-m", "stagework.cli"]
    loading = f"import stagework; model = stagework.load({model!r})"
    ways = {"stagework predict": ([*stagework, "predict", model], loading)}
    with tempfile.TemporaryDirectory() as scratch:
        (text := Path(scratch, "one.txt")).write_text(_TEXT)
        for name, flags in (("export", []), ("export, int8", ["--quantize"])):
            folder = Path(scratch, name)
            print(_run(*stagework, "export", model, "-o", folder, *flags))
            loading = f"sys.path.append({str(folder)!r}); import predict; model = predict.Model()"
            ways[name] = ([sys.executable, folder / "predict.py"], loading)
        rows = []
        for name, (command, loading) in ways.items():
            first = median(_seconds(*command, text) for _ in range(_STARTS))
            latency = float(_run(sys.executable, "-c", _LATENCY.format(load=loading), _TEXT))
            rows.append([name, f"{first:.2f}", f"{1000 * latency:.1f}"])
    say_table(["", "first answer, s", "each further text, ms"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
