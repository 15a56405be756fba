"""Tell from a column's name whether it holds a person, another id, or a time."""

import re
import unicodedata

# Where a table has several of these, the first decides.
_PEOPLE = (
    *("patient", "pt", "subject", "subj", "participant", "speaker", "spk", "customer", "cust"),
    *("client", "user", "person", "author", "reviewer", "member"),
)
_ID = "id|ids|uid|uuid|guid|no|nr|num|number|key|code|ref|hash"
_PERSON = re.compile(
    rf"(?:.* )?({'|'.join(_PEOPLE)}) ?({_ID}|name|email)|(?:id )?({'|'.join(_PEOPLE)})"
)
_ABBREVIATIONS = ("pt", "subj", "spk", "cust")  # which count only with an id's ending
_TIME = re.compile(r"date|time|\b(ts|day|created|posted|sent|received|submitted|utc)\b")
# Dates that describe a person or a thing, or that were set long before or after the row's event.
_ATTRIBUTE = re.compile(
    r"birth|geburt|naissance|nacim|nasc|expir|sign ?up|regist|modif|updat|deadline|death|"
    r"\b(dob|dod|born|bday|last|latest|first|prev|previous|next|since|until|due|end|valid|join|"
    r"joined|joining|hire|hired|founded|built|release|released|enrol+(ed|ment)?|anniversary|"
    r"closed|resolved|cancel+(ed|ation)|churn|renewal|manufactured?)\b|"
    rf"\b({'|'.join(_PEOPLE)}|account|profile) (creat|open|start)"
)


def words(name: str) -> str:
    """Spell a name as lower-case words, so that `customerID` becomes `customer id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def person_rank(name: str) -> int | None:
    """Return how surely the column names a person, 0 being the surest, or None if it does not."""
    match = _PERSON.fullmatch(words(name))
    if not match or match[3] in _ABBREVIATIONS:
        return None
    return 2 * _PEOPLE.index(match[1] or match[3]) + (match[2] in (None, "name"))


def is_id_name(name: str) -> bool:
    return bool(re.fullmatch(rf"(.* )?({_ID})|[a-z]+(?<![aeiou]l)id", words(name)))


def is_time_name(name: str) -> bool:
    return bool(_TIME.search(words(name)))


def is_attribute_date(name: str) -> bool:
    return bool(_ATTRIBUTE.search(words(name)))


def may_steer_split(name: str) -> bool:
    is_group = words(name) == "group"
    return is_group or person_rank(name) is not None or is_id_name(name) or is_time_name(name)
