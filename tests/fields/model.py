"""Items with several vectors as plain dicts, and their true distances."""

import numpy as np

from tests import naive


def plain(vector):
    return vector.tolist() if isinstance(vector, np.ndarray) else vector


def held(index):
    """For each id, its payload and a dict of the vectors that it has."""
    found = {}
    for batch in index.items():
        for at, (id_, payload) in enumerate(zip(batch.ids.tolist(), batch.payloads, strict=True)):
            columns = batch.named_vectors.items()
            assert id_ not in found
            found[id_] = payload, {n: plain(own[at]) for n, own in columns if own[at] is not None}
    return found


def distance(field, vector, query):
    if field.type == "multi":
        return -float((np.array(query) @ np.array(vector).T).max(axis=1).sum())
    if field.type == "sparse":
        vector, query = ([own.get(at, 0) for at in range(field.dim)] for own in (vector, query))
    return float(naive.distances(np.array([vector], float), query, field.metric)[0])
