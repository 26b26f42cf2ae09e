import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from annidx import InputError, KNNClassifier
from tests.classify.data import PEOPLE, SEXES, STRANGERS


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, None), ("float16", "standard")])
def test_a_model_keeps_its_dtype_through_saving_and_adding(dtype, scale, tmp_path):
    wide = KNNClassifier(3, scale=scale).fit(PEOPLE, SEXES)
    KNNClassifier(3, scale=scale, dtype=dtype).fit(PEOPLE, SEXES).save(tmp_path / "model")
    narrow = KNNClassifier.load(tmp_path / "model")
    for model in wide, narrow:
        model.add([[200, 90]], SEXES[:1])
    assert narrow.index.dtype == narrow.dtype == np.dtype(dtype)
    rows = range(len(wide.index))
    assert_array_equal(narrow.index.get(rows).vectors, wide.index.get(rows).vectors.astype(dtype))
    queries = np.add(STRANGERS, 0.3)
    assert_allclose(narrow.decide(queries).distances, wide.decide(queries).distances, atol=2e-3)
    assert_array_equal(narrow.predict(queries), wide.predict(queries))


def test_what_a_dtype_cannot_hold_is_refused():
    with pytest.raises(InputError, match="scale='minmax' makes fractions, which int8 cannot"):
        KNNClassifier(scale="minmax", dtype=np.int8).fit(PEOPLE, SEXES)
    with pytest.raises(InputError, match="dtype must be"):
        KNNClassifier(dtype="narrow").fit(PEOPLE, SEXES)
    with pytest.raises(InputError, match="row 2 holds 300 in column 0"):
        KNNClassifier(dtype="uint8").fit([[1], [2], [300]], [*"abc"], among=[1, 2])
