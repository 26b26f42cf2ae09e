"""From the checkpoint of any released format to today's, one named step for each version.

These steps concern the catalog alone. `annidx.engine.components` meets old arrays.
"""

from typing import Any

from annidx.storage.codec import FORMAT_VERSION


def _from_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    # A format 1 cluster tree has a calibration, but one that copies and deletions mislead.
    layouts = {"kind": 1, "column": 1}
    segments = [{**entry, "layouts": layouts} for entry in checkpoint["segments"]]
    return {**checkpoint, "segments": segments, "sample_queries": None, "had_gaps": False}


_STEPS = {1: _from_format_1}


def upgraded(checkpoint: dict[str, Any], version: int) -> dict[str, Any]:
    for older in range(version, FORMAT_VERSION):
        checkpoint = _STEPS[older](checkpoint)
    return checkpoint
