"""The contract of `CsrMatrix`."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import cross_val_score

from rankfold import PCA, CsrMatrix
from suite import COUNTS, assert_same_bits

GOOD = {"data": [1.0, 2.0, 3.0], "indices": [0, 2, 1], "indptr": [0, 2, 3], "shape": (2, 3)}


def build(**changes):
    parts = {**GOOD, **changes}
    return CsrMatrix((parts["data"], parts["indices"], parts["indptr"]), shape=parts["shape"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"shape": (-2, 3)}, r"shape\[0\] is -2"),
        ({"shape": (2, -3)}, r"shape\[1\] is -3"),
        ({"shape": (2, 2**32)}, r"shape\[1\] is 4294967296"),
        ({"shape": (2, -(10**30))}, r"shape\[1\]"),
        ({"shape": (2, 3, 1)}, "two dimensions"),
        ({"indptr": [0, 3]}, "indptr has length 2, but the shape needs length 3"),
        ({"indptr": []}, "indptr has length 0"),
        ({"indptr": [1, 2, 3]}, r"indptr\[0\] is 1"),
        ({"indptr": [0, 4, 3]}, r"indptr\[2\] is 3, below the 4"),
        ({"indptr": [0, -1, 3]}, r"indptr\[1\] is -1"),
        ({"indptr": [0, 1, 2]}, r"indptr\[2\] is 2, but it must end at the stored count, 3"),
        ({"indptr": [0, 2, 4]}, r"indptr\[2\] is 4"),
        ({"data": [1.0, 2.0]}, "data has length 2, but indices has length 3"),
        ({"indices": [0, 3, 1]}, r"indices\[1\] is 3"),
        ({"indices": [0, 2, -1]}, r"indices\[2\] is -1"),
        ({"indices": [0, 2**32 + 1, 1]}, r"indices\[1\] is 4294967297"),
        ({"indices": np.array([0, 2**64 - 1, 1], "u8")}, r"indices\[1\] is"),
        ({"indices": [0.0, 2.5, 1.0]}, "indices must hold integers"),
        ({"indptr": [[0, 2, 3]]}, "indptr must be one-dimensional"),
        ({"data": [1j, 2, 3]}, "Complex"),
        ({"data": ["1", "2", "3"]}, "must hold numbers"),
        ({"data": np.ma.masked_equal([1, 2, 3], 2)}, "data has masked entries"),
    ],
)
def test_a_broken_triple_is_refused_with_its_place(changes, words):
    with pytest.raises(ValueError, match=words):
        build(**changes)


def test_the_first_bad_index_of_a_large_matrix_is_the_one_named():
    indices = np.tile(np.arange(1000), 1000)
    indices[[700_001, 123_456, 999_999]] = 1000
    with pytest.raises(ValueError, match=r"indices\[123456\]"):
        CsrMatrix((np.ones(10**6), indices, np.arange(1001) * 1000), shape=(1000, 1000))


def test_rows_are_sorted_duplicates_add_up_and_stored_zeros_stay():
    X = CsrMatrix(([1, 0, 2, 5], [2, 0, 2, 1], [0, 3, 3, 4]))
    assert (X.shape, X.nnz, X.dtype, X.ndim) == ((3, 3), 3, np.float64, 2)
    rows = X.tocsr()
    assert (rows.data.tolist(), rows.indices.tolist()) == ([0, 3, 5], [0, 2, 1])
    assert repr(X) == "<CsrMatrix of shape (3, 3) with 3 stored float64 values>"


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (2, 0), (2, 3)])
def test_a_matrix_may_be_empty(shape):
    X = CsrMatrix(([], [], [0] * (shape[0] + 1)), shape=shape)
    assert_same_bits(X.toarray(), np.zeros(shape))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize(("given", "kept"), [("f4", "f4"), ("f8", "f8"), ("i2", "f8")])
def test_it_is_built_from_any_scipy_format(form, given, kept):
    X = CsrMatrix(sp.csr_array(COUNTS.astype(given)).asformat(form))
    assert_same_bits(X.toarray(), COUNTS.astype(kept))
    assert_same_bits(CsrMatrix(X, shape=(60, 25)).toarray(), X.toarray())


def test_other_arguments_are_refused():
    with pytest.raises(TypeError, match="Got ndarray"):
        CsrMatrix(COUNTS)
    with pytest.raises(ValueError, match=r"shape is \(60, 26\)"):
        CsrMatrix(sp.csr_array(COUNTS), shape=(60, 26))


@pytest.mark.parametrize("as_argument", [lambda S: S, lambda S: (S.data, S.indices, S.indptr)])
def test_it_shares_no_memory_with_what_it_takes_or_gives(as_argument):
    given = sp.csr_array(COUNTS)
    X = CsrMatrix(as_argument(given))
    for S in (given, X.tocsr()):
        S.data[:], S.indices[:], S.indptr[:] = -1, 10**6, 7
    assert_same_bits(X.toarray(), COUNTS)


def test_a_copy_made_in_steps_is_whole(monkeypatch):
    monkeypatch.setattr("rankfold._core.sparse.BRIEF_ENTRIES", 100)
    assert_same_bits(CsrMatrix(sp.csr_array(COUNTS)).toarray(), COUNTS)


def test_it_pickles():
    X = CsrMatrix(sp.csr_array(COUNTS.astype("f4")))
    assert_same_bits(pickle.loads(pickle.dumps(X)).toarray(), X.toarray())


def test_cross_validation_can_split_it():
    S = sp.csr_array(COUNTS)
    assert_same_bits(cross_val_score(PCA(2), CsrMatrix(S), cv=3), cross_val_score(PCA(2), S, cv=3))
