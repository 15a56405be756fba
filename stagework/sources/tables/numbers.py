"""Parse numbers as people save them: with decimal commas, thousands separators and units."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

UNIT = (
    r"%|(?:US|AU|CA|NZ|HK|[ACRS])?\$|[€£¥₹₩₽₺₪฿₫₴¢]"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč"
)
_MEASURE = r"[kmµμ]g|[kcmµμn]m|ml|ms|min|lbs?|years|days|°[CF]?|(?<= )[gmlsh]"
_WRITTEN = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<before>{UNIT}) ?(?P<later_sign>[-+]?))?"
    rf"(?P<digits>[0-9.,' ]*[0-9][.,]?)(?P<exponent>[eE][-+]?[0-9]+)? ?"
    rf"(?P<after>{UNIT}|{_MEASURE})?"
)
DECIMAL_MARKS = {
    "point": (".", ","),
    "comma": (",", "."),
}  # each with its mark for thousands
# Groups of two are India's.
_DIGITS = {
    name: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})([{mark}]\d*)?"
    )
    for name, (mark, group) in DECIMAL_MARKS.items()
}
_MISSING = re.compile(r"|-+|[?.]|#?n[/.]?a\.?|<na>|[-+]?nan|null|none|missing|unknown|#\S+[!?]")
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)")
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2019": "'"})


class Written(NamedTuple):
    values: dict[str, float]  # for each decimal mark with which the cell is a number
    unit: str


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).translate(_PLAIN).strip()


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(text := _plain(cell).lower()) or _INFINITE.fullmatch(text))


@lru_cache(1024)
def parse_number(cell: str) -> Written:
    text = _plain(cell)
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        text = f"-{text[1:-1]}"
    match = _WRITTEN.fullmatch(text)
    if not match or (match["sign"] and match["later_sign"]):
        return Written({}, "")
    sign = match["sign"] or match["later_sign"] or ""
    values = {}
    for name, (mark, _) in DECIMAL_MARKS.items():
        if _DIGITS[name].fullmatch(match["digits"]):
            digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
            values[name] = float(sign + digits + (match["exponent"] or ""))
    return Written(values, match["before"] or match["after"] or "")
