"""BM25F, phrases and groups, one item at a time, over the analyzer's terms."""

import math
from collections import Counter

from annidx.text.analyzer import CLUSTER, PAIR, stemmer, terms_of
from tests.naive_filter import fields_of, spread


def strings_of(payload, fields):
    """Each string of the item's text, with its weight."""
    weights = fields if isinstance(fields, dict) else dict.fromkeys(fields, 1)
    return [
        (text, weights[path])
        for path, value in fields_of(payload or {})
        if path in weights
        for text in spread(value)
        if isinstance(text, str)
    ]


def analyzed(text, language):
    return [term[0] for term in terms_of(text, stemmer(language))]


def counted(payload, fields, language):
    counts = Counter()
    for text, weight in strings_of(payload, fields):
        for term in analyzed(text, language):
            counts[term] += weight
    return counts


def spellings(query, language):
    """Every way to cover the query: lists of a term, and whether the next one overlaps it."""
    terms = [term for term in terms_of(query, stemmer(language)) if term[3] != CLUSTER]
    pairs = {position for _, position, _, role, *_ in terms if role == PAIR}

    def from_position(start):
        here = [term for term in terms if term[1] == start]
        if start == max((term[1] + term[2] for term in terms), default=0):
            yield []
        for text, _, span, role, *_ in here:
            overlap = role == PAIR and start + 1 in pairs
            for rest in from_position(start + span - overlap):
                yield [(text, overlap), *rest]

    return list(from_position(0))


def has_phrase(text, spelling, language):
    terms, ends = list(terms_of(text, stemmer(language))), None
    for wanted, overlap in spelling:
        ends = {
            position + span - overlap
            for term, position, span, *_ in terms
            if term == wanted and (ends is None or position in ends)
        }
    return bool(ends)


def bm25(payloads, fields, query, language=None, match="any"):
    """The score of each id that matches the query."""
    documents = {id_: counted(payload, fields, language) for id_, payload in payloads.items()}
    documents = {id_: counts for id_, counts in documents.items() if counts}
    mean = sum(counts.total() for counts in documents.values()) / max(1, len(documents))
    scores = Counter()
    for term in dict.fromkeys(analyzed(query, language)):
        holders = {id_: counts for id_, counts in documents.items() if term in counts}
        weight = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        for id_, counts in holders.items():
            tf = counts[term]
            scores[id_] += weight * tf / (tf + 1.2 * (0.25 + 0.75 * counts.total() / mean))
    if match == "any":
        return scores

    def admits(id_, spelling):
        if not all(term in documents[id_] for term, _ in spelling):
            return False
        strings = strings_of(payloads[id_], fields)
        return match == "all" or any(has_phrase(text, spelling, language) for text, _ in strings)

    ways = spellings(query, language)
    return {id_: score for id_, score in scores.items() if any(admits(id_, way) for way in ways)}


def first_of_each_group(ids, group_of):
    """`group_of` gives None for an item that is alone."""
    firsts = {}
    for id_ in ids:
        firsts.setdefault(("alone", id_) if group_of(id_) is None else group_of(id_), id_)
    return list(firsts.values())
