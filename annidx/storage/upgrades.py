"""From the catalog of any released format to today's, with one named step for each version.

The files stay as they are, until a writer's merge copies them into today's.
"""

import zlib
from typing import Any, TypeAlias

from annidx.storage.codec import FORMAT_VERSION

Record: TypeAlias = dict[str, Any]
_Catalog: TypeAlias = tuple[Record, list[Record]]
"""A checkpoint, and for each of its files a record whose "arrays" are by name."""


def _from_format_1(checkpoint: Record, files: list[Record]) -> _Catalog:
    # A format 1 cluster tree has a calibration, but one that copies and deletions mislead.
    layouts = {"kind": 1, "column": 1}
    segments = [{**entry, "layouts": layouts} for entry in checkpoint["segments"]]
    return {**checkpoint, "segments": segments, "sample_queries": None, "had_gaps": False}, files


def _from_format_2(checkpoint: Record, files: list[Record]) -> _Catalog:
    """Each segment had one file, which all its components now share."""
    checkpoint = {"text_fields": [], "language": None, **checkpoint, "created": {}}
    files = [{**file, "arrays": _with_own_graph(file["arrays"])} for file in files]
    segments = [
        _segment_of_format_2(checkpoint, entry, number, file["arrays"])
        for number, (entry, file) in enumerate(zip(checkpoint["segments"], files, strict=True))
    ]
    weights = dict.fromkeys(checkpoint["text_fields"], 1)
    graphs = {}
    if segments and "nodes" in segments[0]["fields"]["vector"]["components"]:
        graphs["vector"] = _graph_of_format_2(checkpoint, files[0]["arrays"]["vectors"])
    return {**checkpoint, "segments": segments, "text_fields": weights, "graphs": graphs}, files


def _graph_of_format_2(checkpoint: Record, vectors: Any) -> Record:
    """Each segment had a graph. The largest one's becomes the index's, for the others to join."""
    shape = vectors["shape"] if isinstance(vectors, dict) else vectors.shape  # A pickle has arrays.
    sample = checkpoint["sample_queries"] if checkpoint["metric"] == "ip" else None
    return {
        "epoch": 0,
        "recipe": [1, sample and zlib.crc32(sample[1])],
        "layers": [0],
        **dict.fromkeys(("base_size", "base_keys", "next_key", "calibrated_at"), shape[0]),
        "number_bits": 24,
        "calibration": [None, None],  # So a reader makes one in memory, for all the nodes.
    }


def _with_own_graph(arrays: Record) -> Record:
    return {name.replace("recall/graph", "graph/graph"): place for name, place in arrays.items()}


def _segment_of_format_2(checkpoint: Record, entry: Record, file: int, arrays: Record) -> Record:
    layouts, sample = entry["layouts"], checkpoint["sample_queries"]
    sample = sample and zlib.crc32(sample[1])
    own: Record = {"items": [file, 1]}
    field: Record = {"rows": [file, 1]}
    if "payload_text" in arrays:
        own["payloads"] = [file, 1]
        if "column" in layouts:
            own["column"] = [file, layouts["column"]]
    if "text" in layouts and checkpoint["text_fields"]:
        own["text"] = [file, [layouts["text"], checkpoint["text_fields"], checkpoint["language"]]]
    if "kind" in layouts:
        field["kind"] = [file, layouts["kind"]]
    if "recall" in layouts:  # A layout of 0 was one that a merge had put off.
        field["recall"] = [file, layouts["recall"] and [layouts["recall"], sample]]
        if file == 0 and layouts["recall"] and "graph/graph" in arrays:
            field["nodes"] = [None, [0, 0]]
    return {
        "components": own,
        "fields": {"vector": {"kind": entry["kind"], "components": field}},
        "deleted": ["live", entry["live"]] if entry["live"] else ["rows", b""],
    }


_STEPS = {1: _from_format_1, 2: _from_format_2}


def upgraded(version: int, checkpoint: Record, files: list[Record]) -> _Catalog:
    for older in range(version, FORMAT_VERSION):
        checkpoint, files = _STEPS[older](checkpoint, files)
    return checkpoint, files
