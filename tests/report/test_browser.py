"""The report in Chromium, on a desk and on a phone."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from stagework.core import paths
from stagework.core.log import figure
from tests.projects import STAGES

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")]
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
MARKUP = "<img src=x onerror=alert(1)></script>"


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith("file:") or faults.append(sent.url))
        yield page
        assert not faults


def write_report(project, classes):
    """A word gives the class, but one label in twelve is that of the next class."""
    rng, count = np.random.default_rng(0), max(1200, 8 * classes)
    names = [MARKUP, *(f"a_rather_long_name_of_class_number_{n}" for n in range(1, classes))]
    rows = (
        f"message {n} is about{f' word{n % classes}' * 6} and goes on for a while {MARKUP},"
        f"{names[(n + (rng.random() < 1 / 12)) % classes]}\n"
        for n in range(count)
    )
    project.write("data/raw/own.csv", "text,label\n" + "".join(rows) + "no label,\n")
    more = {"tasks.text.normalise.vectors": "none", "tasks.text.model.hidden": 96, "lr": 0.01}
    more |= {"tasks.text.model.dropout": 0.0}
    project.set({"task": "text", "data": "data/raw/own.csv", "model": "bag", "epochs": 4, **more})
    project.run(*STAGES)
    return project.root / paths.REPORT


def cells(page, table, name):
    return page.locator(f'#{table} tr:visible td[data-name="{name}"]').all_text_contents()


@pytest.mark.parametrize("classes", [2, 77, 1000])
def test_the_report_can_be_read_sorted_and_filtered(project, page, classes, monkeypatch):
    # With character n-grams, the linear baseline of 1,000 classes would take minutes.
    monkeypatch.setattr("stagework.supervised.candidates.baseline._MOST_CHARACTERS", 500_000)
    report = write_report(project, classes)
    assert report.stat().st_size < 4e6
    pairs, mistakes = (
        project.table(paths.DETAILS / f"{name}.csv") for name in ("confused_pairs", "mistakes")
    )
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 740})
        page.goto(report.as_uri())
        answer = page.locator(".answer")
        assert (
            f"accuracy is {figure(project.metrics()['accuracy'])} (95% interval"
            in answer.inner_text()
        )
        assert "the linear baseline" in answer.inner_text()
        assert page.locator(".warning").first.bounding_box()["y"] < 740
        assert page.locator("h2").all_text_contents()[1:7] == [
            "Most confused pairs",
            "Each label",
            "Mistakes, the worst first",
            "Reasons for the worst mistakes",
            "Suspect training labels",
            "Likely wrong labels",
        ]
        too_wide = "box => box.scrollWidth > box.clientWidth + 1"
        assert not page.locator("html").evaluate(too_wide)
        assert not page.locator(".scroll").evaluate_all(f"boxes => boxes.filter({too_wide}).length")
        assert page.locator("img").evaluate_all("images => images.every(img => img.naturalWidth)")
        assert page.locator("#mistakes td.prose").first.bounding_box()["width"] > 0.3 * min(
            width, 1100
        )

        assert len(recalls := cells(page, "labels", "recall")) == classes
        assert all(" to " in cell for cell in recalls)
        for is_falling in (False, True):
            page.get_by_role("button", name="recall").click()
            values = [float(cell.split()[0]) for cell in cells(page, "labels", "recall")]
            assert values == sorted(values, reverse=is_falling)

        assert cells(page, "mistakes", "text") == mistakes["text"].tolist()
        page.locator("#mistakes-filters input").fill(sought := mistakes["id"][0].upper())
        expected = [name for name in mistakes["id"] if sought in name.upper()]
        assert cells(page, "mistakes", "id") == expected
        page.locator("#pairs tbody tr").first.click()
        label, predicted = pairs.iloc[0, :2]
        listed = mistakes[(mistakes["label"] == label) & (mistakes["predicted"] == predicted)]
        assert cells(page, "mistakes", "id") == listed["id"].tolist()
        sure = mistakes["id"][mistakes["probability"] >= 0.9]
        assert cells(page, "wrong-labels", "id") == sure.tolist()
