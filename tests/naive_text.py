"""BM25 and groups, one item at a time."""

import math
from collections import Counter

from annidx.text.words import stems, words
from tests.naive_filter import fields_of, spread


def counted(payload, fields, language):
    values = [
        v for path, value in fields_of(payload or {}) if path in fields for v in spread(value)
    ]
    return Counter(stems(words(" ".join(v for v in values if isinstance(v, str))), language))


def bm25(payloads, fields, query, language=None):
    """The score of each id that holds a word of the query."""
    documents = {id_: counted(payload, fields, language) for id_, payload in payloads.items()}
    documents = {id_: counts for id_, counts in documents.items() if counts}
    mean = sum(counts.total() for counts in documents.values()) / max(1, len(documents))
    scores = Counter()
    for word in dict.fromkeys(stems(words(query), language)):
        holders = {id_: counts for id_, counts in documents.items() if word in counts}
        weight = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        for id_, counts in holders.items():
            tf = counts[word]
            scores[id_] += weight * tf / (tf + 1.2 * (0.25 + 0.75 * counts.total() / mean))
    return scores


def first_of_each_group(ids, group_of):
    """`group_of` gives None for an item that is alone."""
    firsts = {}
    for id_ in ids:
        firsts.setdefault(("alone", id_) if group_of(id_) is None else group_of(id_), id_)
    return list(firsts.values())
