"""The settings of text search, and its queries."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any, TypeAlias

from annidx.engine.limits import (
    MAX_FIELD_WEIGHT,
    MAX_PHRASE_WORDS,
    MAX_QUERY_CHARACTERS,
    MAX_QUERY_WORDS,
    MAX_TEXT_FIELDS,
    MAX_TEXT_QUERIES,
    MIN_FIELD_WEIGHT,
)
from annidx.engine.settings import Settings
from annidx.errors import InputError
from annidx.payloads.values import MAX_PAYLOAD_BYTES
from annidx.search.options import bounded, check_field, must_be, real_number
from annidx.search.results import TextStatistics
from annidx.text.analyzer import Stem, stemmer
from annidx.text.query import TextQuery, parse_query

TextFields: TypeAlias = Iterable[str] | Mapping[str, float]

_FIELDS = 'a list of field names, such as ["title", "body"], or a dict of their weights'
_ROUNDING = 1e-6


def with_text(settings: Settings, fields: Any, language: Any, name: str) -> Settings:
    """The settings under which these fields, given as the argument `name`, are an item's text."""
    if isinstance(fields, str | bytes) or not isinstance(fields, Iterable | None):
        raise must_be(name, _FIELDS, fields)
    given = [] if fields is None else list(islice(fields, MAX_TEXT_FIELDS + 1))
    if len(given) > MAX_TEXT_FIELDS:
        raise InputError(f"{name} names more than {MAX_TEXT_FIELDS} fields", argument=name)
    weights = {
        check_field(name, field): _weight(name, field, fields) if isinstance(fields, Mapping) else 1
        for field in given
    }
    if language is not None and not weights:
        raise InputError(f"language has no effect without {name}", argument="language")
    stemmer(language)  # Refuses an unknown one.
    return replace(settings, text_fields=weights, language=language and str(language))


def _weight(name: str, field: str, weights: Mapping[str, object]) -> float:
    if not MIN_FIELD_WEIGHT <= (weight := real_number(weights[field])) <= MAX_FIELD_WEIGHT:
        wanted = f"a number from {MIN_FIELD_WEIGHT} to {MAX_FIELD_WEIGHT:,}"
        problem = must_be(f"the weight of {field!r} in {name}", wanted, weights[field])
        raise InputError(str(problem), argument=name)
    return int(weight) if weight.is_integer() else weight


def check_texts(text: object, settings: Settings, match: str | None = None) -> list[TextQuery]:
    """One query, or each of several."""
    if not settings.text_fields:
        remedy = "name its fields with index_text, or with text_fields when it is built"
        raise InputError("the index has no text to search", argument="text", remedy=remedy)
    stem, match = stemmer(settings.language), match or "any"
    if isinstance(text, str):
        return [check_query(text, stem, match, "the query")]
    if isinstance(text, bytes | Mapping) or not isinstance(text, Iterable):
        raise must_be("text", "a string or a list of strings", text)
    texts = enumerate(bounded("text", text, MAX_TEXT_QUERIES))
    return [check_query(one, stem, match, row, " of the queries") for row, one in texts]


def check_query(
    text: object, stem: Stem, match: str, *subject: str | int, argument: str = "text"
) -> TextQuery:
    if not isinstance(text, str):
        fault = f"must be a string, not {type(text).__name__}"
    elif len(text) > MAX_QUERY_CHARACTERS:
        fault = f"has {len(text):,} characters, and the limit is {MAX_QUERY_CHARACTERS:,}"
    elif (query := parse_query(text, stem, match)).words > MAX_QUERY_WORDS:
        fault = f"has {query.words:,} distinct words, and the limit is {MAX_QUERY_WORDS:,}"
    elif (length := len(query.condition.lanes) - 1) > MAX_PHRASE_WORDS:
        fault = f"is a phrase of {length:,} words, and the limit is {MAX_PHRASE_WORDS:,}"
    else:
        return query
    raise InputError.at_row(*subject, f" {fault}", argument=argument)


def check_passage(text: object) -> str:
    """A text to analyze or highlight, which can be as long as any that is stored."""
    if not isinstance(text, str):
        raise must_be("text", "a string", text)
    if len(text) > MAX_PAYLOAD_BYTES:
        problem = f"the text has {len(text):,} characters, and the limit is {MAX_PAYLOAD_BYTES:,}"
        raise InputError(problem, argument="text")
    return text


def check_statistics(given: object, settings: Settings) -> TextStatistics | None:
    if given is None:
        return None
    if isinstance(given, TextStatistics) and isinstance(given.frequencies, Mapping):
        counts = [given.documents, *given.frequencies.values()]
        is_whole = all(isinstance(count, Integral) for count in counts)
        if is_whole and 0 <= min(counts) <= max(counts) == given.documents < 2**63:
            shortest = min(settings.text_fields.values()) * (1 - _ROUNDING)
            if shortest * given.documents <= real_number(given.length) < 2**63:
                return given
    raise must_be("statistics", "what text_statistics returns, or a sum of those", given)
