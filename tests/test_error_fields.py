import errno
import pickle

import numpy as np
import pytest

import annidx
from annidx import errors

ROWS = np.ones((2, 2), np.float32)
CLASSES = [c for c in vars(errors).values() if isinstance(c, type) and issubclass(c, Exception)]


@pytest.mark.parametrize(
    ("call", "argument", "row", "remedy"),
    [
        (lambda index: index.add([[1, 2], [3, np.nan]]), "vectors", 1, None),
        (lambda index: index.add([[1, 2], [3]]), "vectors", 1, None),
        (lambda index: index.add([[1, 2, 3]]), "vectors", None, None),
        (lambda index: index.add(ROWS, ids=[7, 7]), "ids", 1, None),
        (lambda index: index.add(ROWS, ids=[7, 0]), "ids", 1, "upsert replaces it"),
        (lambda index: index.add(ROWS, payloads=[{}, {"row 0": object()}]), "payloads", 1, None),
        (lambda index: index.search([1, 2, 3]), "q", None, None),
        (lambda index: index.search([1, 2], k=0), "k", None, None),
        (lambda index: index.search([1, 2], among=["a"]), "among", 0, None),
        (lambda index: index.count({"a": {"$near": 1}}), "where", None, None),
    ],
)
def test_an_error_names_its_argument_row_and_remedy(call, argument, row, remedy):
    with pytest.raises(annidx.InputError) as caught:
        call(annidx.build(ROWS, kind="flat"))
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.argument, error.row, error.remedy) == (argument, row, remedy)
        assert error.args == (str(caught.value),)


@pytest.mark.parametrize("kind", CLASSES)
def test_rows_can_be_named_otherwise_after_pickling_and_text_is_left_alone(kind):
    made = kind.at_row("'row 1' of ", 0, " is in ", np.int64(2), argument="ids", remedy="drop it")
    error = pickle.loads(pickle.dumps(made))
    assert (type(error), str(error)) == (kind, "'row 1' of row 0 is in row 2; drop it")
    assert error.problem("line {}".format) == "'row 1' of line 0 is in line 2"
    moved = error.renumbered([30, 20, 10].__getitem__)
    assert (str(moved), moved.row) == ("'row 1' of row 30 is in row 10; drop it", 30)
    assert moved.argument == "ids"


def test_the_fields_of_the_built_in_bases_survive_pickling():
    full = pickle.loads(pickle.dumps(annidx.StorageError(errno.ENOSPC, "full", remedy="free some")))
    assert (full.errno, full.strerror, full.remedy) == (
        errno.ENOSPC,
        "full; free some",
        "free some",
    )
    assert pickle.loads(pickle.dumps(annidx.MissingExtraError("no", name="ray"))).name == "ray"


def test_a_bad_option_and_a_bad_kind_are_told_apart():
    with pytest.raises(annidx.InputError) as option:
        annidx.create(kind="flat", options={"leaf_size": 3})
    with pytest.raises(annidx.InputError) as kind:
        annidx.create().compact(kind="nonesuch")
    assert (option.value.argument, kind.value.argument) == ("options", "kind")
