from tests.storage.soak import soak


def test_a_short_soak(tmp_path):
    steps, reads = soak(tmp_path, kills=25, kind="flat")
    assert steps > 0
    assert reads > 0
