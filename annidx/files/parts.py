"""The files of a folder that Spark, Hive or Dask wrote as one table."""

import re
from collections.abc import Iterator
from pathlib import Path

from annidx.errors import InputError

# Their folders keep the files of deleted and uncommitted rows, which only their logs tell apart.
_LOGGED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}


def find_parts(folder: Path) -> Iterator[Path]:
    """Those that are not empty, in the order of their names and the numbers in them."""
    entries = {entry.name: entry for entry in folder.iterdir()}
    for log in _LOGGED.keys() & entries.keys():
        raise InputError(
            f"it is a {_LOGGED[log]} table, whose files may hold rows that are not part of it: "
            "have Spark write it as plain Parquet"
        )
    if "_temporary" in entries and "_SUCCESS" not in entries:
        raise InputError("the job that writes it has not finished: it has _temporary, no _SUCCESS")
    for name in sorted(entries, key=lambda name: re.sub("[0-9]+", lambda n: n[0].zfill(20), name)):
        entry = entries[name]
        if name.startswith(".") or (name.startswith("_") and "=" not in name):
            continue
        if not entry.is_dir():
            if entry.stat().st_size:
                yield entry
        elif "=" in name:
            yield from find_parts(entry)
        else:
            raise InputError(
                f"it is a folder, but not of one table's parts: {name} is not named as column=value"
            )
