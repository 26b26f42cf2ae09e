"""The write buffer: the few newest rows, which the catalog stores and a plain scan searches."""

from annidx.engine.ids import last_of_each
from annidx.engine.rows import Rows, join
from annidx.engine.segment import Segment
from annidx.engine.segment_building import record_in_one_file
from annidx.engine.settings import Settings
from annidx.kernels.pieces import whole
from annidx.storage.arrays import Arrays, NewArrays


class WriteBuffer(Segment):
    """It changes too often for any component to be worth making before it is needed."""

    def __init__(self, pieces: list[Rows], settings: Settings) -> None:
        self.rows = join(pieces, settings.field_type)
        super().__init__(
            record_in_one_file(self.rows, settings, self._in_memory),
            settings.field_type.scan,
            settings,
        )

    def _in_memory(self, arrays: NewArrays) -> Arrays:
        # Unlike other segments, this can hold an id many times. Only the last may be live.
        order = whole(arrays["id_order"])
        return Arrays({**arrays, "id_order": order[last_of_each(self.rows.ids)[order]]})
