"""The write buffer: the few newest rows, which the catalog stores and a plain scan searches."""

from annidx.engine.ids import last_of_each
from annidx.engine.rows import Rows, join
from annidx.engine.segment import Segment, row_arrays
from annidx.engine.settings import Settings
from annidx.kinds.contract import Scan
from annidx.storage.arrays import Arrays


class WriteBuffer(Segment):
    """It changes too often for any component to be worth making before it is needed."""

    def __init__(self, pieces: list[Rows], settings: Settings) -> None:
        self.rows = join(pieces)
        arrays = row_arrays(self.rows)
        # Unlike other segments, this can hold an id many times. Only the last may be live.
        order = arrays["id_order"]
        arrays["id_order"] = order[last_of_each(self.rows.ids)[order]]
        super().__init__(Arrays(arrays), Scan, {}, settings)
