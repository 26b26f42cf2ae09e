import annidx
from tests.stores import contents, points


def test_a_backup_holds_what_is_committed_and_waits_for_no_writer(run):
    index = annidx.build(points(5), path="live", kind="flat")
    index.add(points(2))
    before = contents(index)
    with index.transaction():
        index.delete([0])
        assert "Copied 7 items" in run("backup live copy").err
    assert contents(annidx.open("copy")) == before
    assert "--overwrite" in run("backup live copy", 1).err
    run("backup live copy --overwrite")
    assert contents(annidx.open("copy")) == contents(index)
