"""The settings of text search, and its queries."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

from annidx.engine.limits import (
    MAX_QUERY_CHARACTERS,
    MAX_QUERY_WORDS,
    MAX_TEXT_FIELDS,
    MAX_TEXT_QUERIES,
)
from annidx.engine.settings import Settings
from annidx.errors import InputError
from annidx.search.options import bounded, check_field, must_be
from annidx.search.results import TextStatistics
from annidx.text.words import stems, words


def with_text(settings: Settings, fields: Any, language: Any, name: str) -> Settings:
    """The settings under which these fields, given as the argument `name`, are an item's text."""
    if isinstance(fields, str | bytes | Mapping) or not isinstance(fields, Iterable | None):
        raise must_be(name, 'a list of field names, such as ["title", "body"]', fields)
    given = [] if fields is None else list(islice(fields, MAX_TEXT_FIELDS + 1))
    if len(given) > MAX_TEXT_FIELDS:
        raise InputError(f"{name} names more than {MAX_TEXT_FIELDS} fields", argument=name)
    named = tuple(dict.fromkeys(check_field(name, field) for field in given))
    if language is not None and not named:
        raise InputError(f"language has no effect without {name}", argument="language")
    stems([], language)  # Refuses an unknown one.
    return replace(settings, text_fields=named, language=language and str(language))


def check_texts(text: object, settings: Settings) -> list[list[str]]:
    """The distinct words of one query, or of each of several."""
    if not settings.text_fields:
        remedy = "name its fields with index_text, or with text_fields when it is built"
        raise InputError("the index has no text to search", argument="text", remedy=remedy)
    if isinstance(text, str):
        return [_query_words(text, settings, "the query")]
    if isinstance(text, bytes | Mapping) or not isinstance(text, Iterable):
        raise must_be("text", "a string or a list of strings", text)
    texts = bounded("text", text, MAX_TEXT_QUERIES)
    return [_query_words(one, settings, row, " of the queries") for row, one in enumerate(texts)]


def check_statistics(given: object) -> TextStatistics | None:
    if given is None:
        return None
    if isinstance(given, TextStatistics) and isinstance(given.frequencies, Mapping):
        counts = [given.documents, *given.frequencies.values()]
        is_whole = all(isinstance(count, Integral) for count in [given.length, *counts])
        if is_whole and 0 <= min(counts) <= max(counts) == counts[0] <= given.length < 2**63:
            return given
    raise must_be("statistics", "what text_statistics returns, or a sum of those", given)


def _query_words(text: object, settings: Settings, *subject: str | int) -> list[str]:
    if not isinstance(text, str):
        fault = f"must be a string, not {type(text).__name__}"
    elif len(text) > MAX_QUERY_CHARACTERS:
        fault = f"has {len(text):,} characters, and the limit is {MAX_QUERY_CHARACTERS:,}"
    elif len(found := dict.fromkeys(stems(words(text), settings.language))) > MAX_QUERY_WORDS:
        fault = f"has {len(found):,} distinct words, and the limit is {MAX_QUERY_WORDS:,}"
    else:
        return list(found)
    raise InputError.at_row(*subject, f" {fault}", argument="text")
