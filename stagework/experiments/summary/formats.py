"""Print rankings as text, Markdown, CSV, JSON or LaTeX."""

import csv
import json
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from stagework.core.errors import listing
from stagework.core.files import inert
from stagework.core.log import cell_text, figure, say, say_table
from stagework.core.markdown import Bold, escaped, show

Ranking = dict[str, Any]
_LATEX = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # which would join the \\ of the line before
}
_LATEX_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")


def show_rankings(rankings: list[Ranking], style: str) -> None:
    if style == "json":
        print(json.dumps(rankings, indent=2))
        return
    if style == "csv":
        _show_csv(rankings)
    for number, ranking in enumerate(rankings, 1):
        if style == "latex":
            sys.stdout.buffer.write(_latex(ranking, number).encode())
        elif style == "markdown":
            show(style, ranking["caption"], *_cells(ranking))
        elif style != "csv":
            _show_text(ranking)
        # What goes into a paper holds only the table.
        with redirect_stdout(sys.stderr if style in ("csv", "latex") else sys.stdout):
            for line in _remarks(ranking, style == "markdown"):
                say(line)
        if style in ("text", "table") and number < len(rankings):
            say("")


def _remarks(ranking: Ranking, is_markdown: bool) -> Iterator[str]:
    for note in ranking["notes"]:
        yield escaped(note) + "\n" if is_markdown else note
    if ranking["missing"]:
        yield "These commands make the missing runs:" + "\n" * is_markdown
    for missing in ranking["missing"]:
        yield f"    {missing['command']}  # {cell_text(missing['row'])}"


def _rows(ranking: Ranking) -> list[dict[str, Any]]:
    return [*ranking["groups"], *ranking["baselines"]]


def _spread(values: dict[str, Any]) -> str:
    if values["mean"] is None:
        return "-"
    text = figure(values["mean"])
    text += "" if values["deviation"] is None else f" ± {figure(values['deviation'])}"
    return Bold(text) if values.get("bold") else text


def _cells(ranking: Ranking) -> tuple[list[str], list[list[str]]]:
    rows = _rows(ranking)
    tests = (f"test {name}" for name in rows[0]["measures"])
    return ["settings", "runs", f"validation {ranking['measure']}", *tests], [
        [
            row["name"],
            str(len(row["experiments"])),
            *map(_spread, [row["valid"], *row["measures"].values()]),
        ]
        for row in rows
    ]


def _show_text(ranking: Ranking) -> None:
    header, rows = _cells(ranking)
    say(ranking["caption"].replace("Bold marks", "A star marks"))
    names = [listing(row["experiments"], 3) for row in ranking["groups"]]
    names += [""] * len(ranking["baselines"])
    marked = [[f"{cell} *" if isinstance(cell, Bold) else cell for cell in row] for row in rows]
    say_table([*header, "from"], [[*row, name] for row, name in zip(marked, names, strict=True)])
    say("")


def _show_csv(rankings: list[Ranking]) -> None:
    """Write a line for each row and measure."""
    records = [
        {
            "table": number,
            **{key: ranking[key] for key in ("task", "data", "tested_on")},
            "settings": row["name"],
            "runs": len(row["experiments"]),
            "measure": name,
            **{
                f"valid_{key}": value if name == ranking["measure"] else None
                for key, value in row["valid"].items()
            },
            **{f"test_{key}": cell[key] for key in ("mean", "deviation")},
            **{key: cell[key] for key in ("bold", "p_value")},
            "experiments": " ".join(row["experiments"]),
        }
        for number, ranking in enumerate(rankings, 1)
        for row in _rows(ranking)
        for name, cell in row["measures"].items()
    ]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([records[0], *(map(inert, record.values()) for record in records)])


def latex_text(text: str) -> str:
    """Escape text. A character that plain pdfLaTeX would stop at becomes its code point."""

    def character(sign: str) -> str:
        letter, *accents = list(unicodedata.normalize("NFD", sign))
        is_latin = letter.isascii() and ord(sign) < 0x180 and _LATEX_ACCENTS.issuperset(accents)
        return _LATEX.get(sign) or (sign if is_latin or sign in "ßæÆøØłŁ" else f"U+{ord(sign):04X}")

    written = "".join(map(character, unicodedata.normalize("NFC", cell_text(text))))
    return rf"\textbf{{\boldmath {written}}}" if isinstance(text, Bold) else written


def _latex(ranking: Ranking, number: int) -> str:
    header, rows = _cells(ranking)
    header = [name.capitalize()[0] + name[1:] for name in header]
    first, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in (header, *rows))
    # A page is about 70 characters wide. Beyond that, the names wrap and the type is smaller.
    width, *others = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    is_wide = width + sum(others) > 62
    names = f"p{{{max(0.95 - 0.0135 * sum(others), 0.2):.2f}\\linewidth}}" if is_wide else "l"
    if is_wide:
        body = [rf"\raggedright\hangindent=1em {line}" for line in body]
    if ranking["baselines"]:
        body.insert(len(ranking["groups"]), r"\midrule")
    table = [r"\toprule", first, r"\midrule", *body, r"\bottomrule"]
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{latex_text(ranking['caption'])}}}",
        rf"  \label{{tab:results-{number}}}",
        r"  \smallskip" + r"\footnotesize\setlength{\tabcolsep}{3pt}" * is_wide,
        rf"  \begin{{tabular}}{{{names}r{'c' * (len(header) - 2)}}}",
        *(f"    {line}" for line in table),
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
