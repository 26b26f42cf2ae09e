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
    return {**checkpoint, "segments": segments, "text_fields": weights}, files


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
        if entry["kind"][0] == "graph" and layouts["recall"]:
            field["graph"] = [file, [1, sample if checkpoint["metric"] == "ip" else None]]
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
