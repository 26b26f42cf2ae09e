import pytest

from tests.storage.soak import soak
from tests.stores import CAN_FORK


@pytest.mark.parametrize(("fields", "kills"), [(False, 20), (True, 8)])
def test_a_short_soak(fields, kills, tmp_path):
    steps, reads = soak(tmp_path, kills=kills if CAN_FORK else 1, kind="flat", fields=fields)
    assert steps > 0
    assert reads > 0
