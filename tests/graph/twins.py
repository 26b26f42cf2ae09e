"""A graph's nodes and kernels in plain NumPy, written from the description of the layout."""

import numpy as np

DEGREE = 32


def point(space, row, *, is_ip_query=False):
    values = row.astype(float) - (0 if is_ip_query else space.origin)
    for axis, stretch in zip(space.shared, space.stretches, strict=True):
        values += axis * (axis @ values) * ((1 / stretch if is_ip_query else stretch) - 1)
    values /= np.linalg.norm(values) if is_ip_query else space.unit[0]
    matrix = np.pad(values, (0, -len(values) % 64)).reshape(-1, 64)
    return (space.left @ matrix @ space.right).ravel()


def _code(words, scale):
    runs = words.view(np.uint8).reshape(-1, 32)
    return scale * (np.hstack([runs & 15, runs >> 4]).ravel() - 7.5)


def decoded(node, dim):
    return _code(node[16 : 16 + dim // 8], node[:8].view(np.float32)[0])


def between(nodes, dim, *, by_angle=False):
    """The scores among these nodes, by their codes."""
    scales, biases = nodes[:, :2].view(np.float32).T
    runs = np.ascontiguousarray(nodes[:, 16 : 16 + dim // 8]).view(np.uint8).reshape(-1, 32)
    points = scales[:, None] * (np.hstack([runs & 15, runs >> 4]).reshape(-1, dim) - 7.5)
    if by_angle:
        points, biases = points / np.sqrt(biases)[:, None], np.ones(len(nodes))
    return biases + biases[:, None] - 2 * points @ points.T


def neighbours(node, dim):
    return node[-dim - DEGREE : -dim] & 0xFFFFFF


def edge_scores(node, query):
    dim = len(query)
    *_, anchor_scale, base, offset_unit, length_unit = node[:8].view(np.float32)
    anchor = _code(node[16 : 16 + dim // 8], anchor_scale)
    lengths = (node[-dim - DEGREE : -dim] >> 24) * length_unit
    runs = node[-dim:].view(np.uint8).reshape(-1, DEGREE)
    signs = 2.0 * np.unpackbits(runs.T, axis=1, bitorder="little") - 1
    offsets = base + offset_unit * node[8:16].view(np.int8)
    return query @ query + offsets - 2 * query @ anchor - 2 * lengths * (signs @ query)


def sketch(nodes, dim):
    """Of 32 nodes: the bytes of their signs, and their biases followed by their length factors."""
    points = np.array([decoded(node, dim) for node in nodes])
    factors = (points**2).sum(axis=1) / np.abs(points).sum(axis=1)
    signs = np.packbits(points >= 0, axis=1, bitorder="little").T.ravel()
    return signs, np.append(nodes[:, 1].view(np.float32), factors)


def signs(walk, budget, novelty):
    state = walk.progress[0]
    floors, last, k = walk.floors[: state["taken"]], np.float32(state["last"]), state["k"]
    counts = [state["counted"], *((floors <= last * times).sum() for times in (1, 1.08, 1.22))]
    first, square = np.sqrt(max(state["best"], 0) / last), state["bias"] + 1e-3
    in_doubt, queued = (
        walk.taken[: state["taken"]][floors <= last],
        walk.queue.rows[1 : state["queued"]],
    )
    ways = np.mean([(queued == node).sum() for node in in_doubt[:: 1 + len(in_doubt) // 24]])
    return [
        *np.log([budget, *np.divide(counts, k)]),
        first,
        np.log(ways),
        state["aside"] > 0,
        *np.log([last, square, max(novelty, 0.5)]),
        1,
    ]


def residual(point, nearest):
    mean = nearest.mean(axis=0)
    rest = point - 0.7 * (point @ mean) / (mean @ mean) * mean
    return rest * np.linalg.norm(point) / np.linalg.norm(rest)


def novelty(guide, points):
    whole = (points**2).sum(axis=1) + 1e-3
    along = ((points @ guide[:-1].T) ** 2).sum(axis=1) / whole
    signs = [np.log(whole), np.log(along + 1e-3), np.log(1 - along + 1e-3), np.ones(len(points))]
    return np.linalg.norm(guide[-1, :12].reshape(3, 4) @ signs, axis=0)


def choose(scores, between, margins):
    """The places of the candidates that become neighbours, in the order of their choosing."""
    chosen = []
    for margin in margins:
        for at in np.argsort(scores):
            nearer = [other for other in chosen if scores[other] < scores[at]]
            is_clear = all(between[other, at] >= scores[at] * (1 - margin) for other in nearer)
            if is_clear and at not in chosen and len(chosen) < DEGREE:
                chosen.append(at)
    return chosen


def reachable(lists, starts):
    reached, waiting = set(), list(starts)
    while waiting:
        if (row := waiting.pop()) not in reached:
            reached.add(row)
            waiting += lists[row].tolist()
    return reached
