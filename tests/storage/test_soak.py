from tests.storage.soak import soak
from tests.stores import CAN_FORK


def test_a_short_soak(tmp_path):
    steps, reads = soak(tmp_path, kills=25 if CAN_FORK else 1, kind="flat")
    assert steps > 0
    assert reads > 0
