"""Makes Ray read files, and the rows in each, in order, so that row numbers mean something.

It hands over blocks as they finish unless told otherwise. Even then its readers deal files and row
groups out to tasks by size, and no public setting stops that once the dataset exists.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray

_REORDERING = ("OnlineBinPacker", "RoundRobinPartitioner")


class _OneByOne:
    """A `FilePartitioner` of Ray's that gives each file or row group a task, as it comes."""

    requires_global_input = True

    def __init__(self) -> None:
        self._waiting: deque[Any] = deque()

    def add_input(self, manifest: Any) -> None:
        listing = manifest.as_block()
        self._waiting.extend(type(manifest)(listing.slice(at, 1)) for at in range(len(listing)))

    def has_partition(self) -> bool:
        return bool(self._waiting)

    def next_partition(self) -> Any:
        return self._waiting.popleft()

    def finalize(self) -> None:
        """Nothing is held back."""


@contextmanager
def in_order(dataset: "ray.data.Dataset") -> Iterator[None]:
    options = dataset.context.execution_options
    with ExitStack() as undo:
        undo.callback(setattr, options, "preserve_order", options.preserve_order)
        options.preserve_order = True
        for listing in dataset._logical_plan.sources():
            partitioner = getattr(listing, "file_partitioner", None)
            if type(partitioner).__name__ in _REORDERING:
                undo.callback(vars(listing).update, file_partitioner=partitioner)
                vars(listing).update(file_partitioner=_OneByOne())
        yield
