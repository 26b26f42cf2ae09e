"""What the name of a column says about its contents."""

import re

LABEL_NAMES = ("label", "labels", "class", "target")
VECTOR_NAMES = ("vector", "embedding", "embeddings", "vectors")

_VECTOR_WORDS = {*VECTOR_NAMES, "vec", "emb", "embed"}
_ID_WORDS = {"id", "ids", "identifier", "uid", "uuid", "guid", "pk"}
# These name a row only in a column whose numbers all differ.
_KEY_WORDS = re.compile(
    "(?!.*(acid|lipid|paid|humid|valid|grid|solid|liquid|fluid|oid)$).*id|#|no|nr|num|number"
    "|index|idx|row|rownum|serial|key|code|ref|sku|mrn|isbn|account|case|customer|invoice|order"
    "|participant|patient|record|respondent|sample|subject|ticket|user"
)
_DATE_WORDS = {"created", "date", "datetime", "dob", "modified", "timestamp", "updated"}
_TIME_WORDS = _DATE_WORDS | {"at", "day", "epoch", "time", "ts"}


def words(name: str) -> list[str]:
    """The words of a name in lower case, such as patient and id for `PatientID`."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+|\d+|#", spaced) or [""]


def names_a_vector(name: str) -> bool:
    return words(name)[-1] in _VECTOR_WORDS


def names_an_id(name: str) -> bool:
    own = words(name)
    return own[-1] in _ID_WORDS or (own[0] == "id" and not own[-1].isdigit())


def may_name_a_key(name: str) -> bool:
    return bool(_KEY_WORDS.fullmatch(words(name)[-1]))


def names_a_date(name: str) -> bool:
    return words(name) == ["day"] or not _DATE_WORDS.isdisjoint(words(name))


def names_a_time(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words(name))


def series_of(name: str) -> str | None:
    """What stands before the number in a name such as `pixel12`, or None if it has no number."""
    stem = name.rstrip("0123456789")
    return None if stem == name else stem
