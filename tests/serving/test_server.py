"""`stagework serve`, as a real process with a real client on the loopback address."""

import base64
import io
import json
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import stagework
from stagework.cli.main import main
from stagework.inputs.volume.scans import read_scan
from tests.projects import environment
from tests.released.fixtures import SECOND
from tests.serving.models import loans, patched, tickets
from tests.supervised.test_table import BEST, use_table

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serving(model, *flags, **variables):
    """Yields a function that calls the server. It must end cleanly, having logged nothing."""
    command = [sys.executable, "-m", "stagework.cli", "serve", str(model), "--port", "0", *flags]
    process = subprocess.Popen(
        command,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    def call(path, body=None, **headers):
        data = (
            body if body is None or not isinstance(body, list | dict) else json.dumps(body).encode()
        )
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            answer = OPENER.open(urllib.request.Request(address + path, data, named), timeout=60)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, json.load(answer)

    try:
        line = process.stdout.readline()
        assert line.startswith("Serving"), line + process.stdout.read()
        address = re.search(r"http://127\.0\.0\.1:\d+", line)[0]
        yield call
    finally:
        process.send_signal(signal.SIGINT)
        log = process.communicate(timeout=30)[0]
    assert (log, process.returncode) == ("", 0)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def encoded(content):
    return base64.b64encode(content).decode()


def assert_same_rows(rows, expected):
    found = pd.DataFrame(rows).astype(expected.dtypes)
    pd.testing.assert_frame_equal(
        found, expected.reset_index(drop=True), check_dtype=False, atol=1e-5
    )


def test_clients_at_once_get_the_answers_of_predict(saved):
    folder, records = saved("text"), tickets(96, 1).to_dict("records")
    records[4]["Body"] = None
    model, requests = stagework.load(folder), [records[n : n + 3] for n in range(0, 96, 3)]
    with serving(folder) as call, ThreadPoolExecutor(16) as pool:
        assert call("/health") == (200, {"status": "ok"})
        mixed = [*requests, [{"text": "a secret"}], [{"Body": "broken"}]]
        *answers, refused, plain = pool.map(lambda body: call("/predict", body), mixed)
        for request, (status, rows) in zip(requests, answers, strict=True):
            assert status == 200
            assert_same_rows(rows, model.predict(request))
        assert refused[0] == 422
        assert "no column 'Body'" in refused[1]["detail"]
        assert "ticket_id" not in plain[1][0]
        rows = call("/predict?explain=true&top_k=2&keep=label", records[:2])[1]
        assert_same_rows(rows, model.predict(records[:2], explain=True, top_k=2, keep="label"))
        assert call("/predict", []) == (200, [])
        assert call("/predict", records[:1], Host="elsewhere.example")[0] == 403


def test_limits_and_the_token_name_the_cause(saved):
    record, flags = loans(1, 1).to_dict("records"), ("--max-rows", "5", "--max-mb", "1")
    with serving(saved("cost"), *flags, STAGEWORK_TOKEN="s3cret") as open_call:
        assert open_call("/health")[0] == 200
        for path, body in (
            ("/predict", record),
            ("/predict", b" " * 50_000_000),
            ("/openapi.json", None),
        ):
            assert open_call(path, body)[0] == 401
            assert open_call(path, body, Authorization="Bearer s3cre\xe9")[0] == 401

        def call(path, body=None):
            return open_call(path, body, Authorization="Bearer s3cret")

        assert call("/predict", record * 5)[0] == 200
        refused = [
            ("/predict", record * 6, 413, "limit of 5 records"),
            ("/predict", b" " * 1_000_001, 413, "limit of 1 MB"),
            ("/predict", b" " * 50_000_000, 413, "limit of 1 MB"),  # refused while it is being sent
            ("/predict", iter([b" " * 600_000] * 2), 413, "limit of 1 MB"),  # of no stated length
            ("/predict", b"[{", 422, "not valid JSON"),
            ("/predict", b"[" * 100_000, 422, "not valid JSON"),
            ("/predict", ["rows.csv"], 422, "list of records"),
            ("/predict", record[0], 422, "list of records"),
            ("/predict?confidence=true", record, 422, "for a model of classes"),
            ("/predict?output=elsewhere", record, 422, "output"),
        ]
        for path, body, status, cause in refused:
            answer = call(path, body)
            assert (answer[0], cause in str(answer[1])) == (status, True), answer
        described = call("/openapi.json")[1]["paths"]["/predict"]["post"]
        schema = described["requestBody"]["content"]["application/json"]["schema"]["items"]
        assert schema["required"] == ["age", "town", "debt", "rate"]
        assert "number" in schema["properties"]["age"]["type"]


def test_another_host_needs_a_token_before_anything_listens(saved, capsys, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listens"))
    for host in ("0.0.0.0", "", "::", "name.example"):
        with pytest.raises(SystemExit):
            main(["serve", saved("cost"), "--host", host])
        assert "Set STAGEWORK_TOKEN" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["serve", str(SECOND / "own_task/model"), "--trust-code"])
    assert "reads files in a way of its own" in capsys.readouterr().err


@pytest.mark.slow
def test_an_export_takes_uploads_and_reads_no_path(saved):
    folder, (pixels, labels, _) = saved("photos"), patched(2, 1)
    main(["export", folder, "-o", "exported"])
    Path("exported/predict.py").write_text("raise SystemExit('the code of the export ran')")
    Path("here").write_bytes(png(pixels[0]))  # a name that is also valid base64
    with serving("exported") as call:
        rows = call("/predict?explain=true", [{"file": encoded(png(one))} for one in pixels])[1]
        assert Image.open(io.BytesIO(base64.b64decode(rows[0]["heat_map"]))).format == "PNG"
        expected = stagework.load(folder).predict(pixels)
        assert_same_rows(pd.DataFrame(rows)[expected.columns], expected)

        start = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="../a.png"\r\n\r\n'
        form = start + png(pixels[1]) + b"\r\n--cut--\r\n"
        (row,) = call("/predict", form, Content_Type="multipart/form-data; boundary=cut")[1]
        assert (row["id"], row["label"]) == ("../a.png", labels[1])
        for key in ("file", "Path"):
            assert call("/predict", [{key: "./here"}])[0] == 422
            assert "not an image" in call("/predict", [{key: "here"}])[1][0]["error"]


@pytest.mark.slow
def test_a_tables_photo_is_uploaded_and_never_named(project):
    pixels, labels, _ = patched(60)
    for number, image in enumerate(pixels):
        project.write(f"data/raw/{number}.png", png(image))
    table = pd.DataFrame(
        {"photo": [f"{n}.png" for n in range(60)], "size": range(60), "paid": labels}
    )
    columns = {"photo": "image", "size": "number"}
    use_table(project, table, columns, data="data/raw", epochs=1, model="tabm")
    project.run("ingest", "split", "pin", "embed", "normalise", "chunk", "baseline", "train")
    expected = stagework.load(BEST).predict({"photo": [pixels[0], None], "size": [1, 2]})
    with serving(BEST) as call:
        records = [{"photo": encoded(png(pixels[0])), "size": 1}, {"photo": None, "size": 2}]
        assert_same_rows(call("/predict", records)[1], expected)
        for key in ("photo", "PHOTO"):
            assert call("/predict", [{key: "data/raw/0.png", "size": 1}])[0] == 422


@pytest.mark.slow
def test_a_scan_is_uploaded_and_its_mask_comes_back(tmp_path):
    model, scan = SECOND / "masks/model", next((SECOND / "inputs").rglob("*.nii.gz"))
    loaded = stagework.load(model)
    expected = read_scan(Path(loaded.predict(scan, tmp_path)["output"][0])).voxels
    from_array = loaded.predict([read_scan(scan).voxels, None], tmp_path)
    assert from_array["error"].ne("").tolist() == [False, True]
    header = f"NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = {scan}\n"
    with serving(model) as call:
        records = [{"file": encoded(content)} for content in (scan.read_bytes(), header.encode())]
        row, refused = call("/predict", records)[1]
    (tmp_path / "got.nii.gz").write_bytes(base64.b64decode(row["output"]))
    assert np.array_equal(read_scan(tmp_path / "got.nii.gz").voxels, expected)
    assert "not a whole NIfTI file" in refused["error"]
