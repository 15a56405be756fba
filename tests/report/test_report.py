from html.parser import HTMLParser
from pathlib import Path

from tests.projects import STAGES


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + " "


def test_the_report_stands_alone_and_shows_markup_as_text(project):
    labels = ["<script>alert(1)</script>", "=a&b $x_$"]
    rows = "".join(
        f"<img src=x onerror=alert({n})> {{{{7*7}}}},{labels[n % 2]}\n" for n in range(60)
    )
    project.write("data/raw/<i>/train.csv", f"text,label\n{rows}<b>no label,\n")
    project.write(
        "data/raw/<i>/test.csv", f"text,label\n{rows[: rows.index('<img src=x onerror=alert(20)')]}"
    )
    project.set(
        {
            "task": "text",
            "data": "data/raw/<i>",
            "model": "majority",
            "tasks.text.normalise.vectors": "none",
        }
    ).run(*STAGES)

    page = Page(Path("reports/report.html"))
    assert [tag for tag, _ in page.tags if tag in ("script", "i", "b", "link")] == ["script"]
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 2  # a model without steps has no curves
    assert all(source.startswith("data:image/png") for source in sources)
    expected = [
        *labels,
        "<img src=x onerror=alert(",
        "{{7*7}}",
        "accuracy is 0.5000 (95% interval 0.2",
        "Warning: 1 of the data's files and rows were skipped",
        "majority (baseline)",
        "the label is empty train.csv:62",
        "example train test",
        "tasks.text.chunk.max_tokens 256",
    ]
    assert [words for words in expected if words not in page.text] == []
    assert "'=a" not in page.text
