"""Rows and columns that are taken or stacked in Rust are those that NumPy gives."""

import numpy as np
import pytest
import scipy.sparse as sp

from rankfold._core.data import InMemory
from rankfold._rankfold import Matrix
from suite import COUNTS, assert_same_bits, large

FORMS = [np.array, np.asfortranarray, sp.csr_array]


def dense(data):
    return data.to_array().toarray() if data.is_sparse else data.to_array()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("threads", [1, 3])
def test_any_rows_and_columns_are_taken(form, dtype, threads):
    X, random = large(is_sparse=True)[:, :400].toarray().astype(dtype), np.random.default_rng(0)
    first = 0 if threads == 1 else 7
    data, X = InMemory.of(form(X), threads).rows(first, len(X)), X[first:]
    for chosen in (np.arange(0, 400, 3), random.integers(400, size=900), np.arange(0)):
        rows, columns = data.take_rows(chosen), data.take_columns(chosen)
        assert rows.is_sparse == columns.is_sparse == data.is_sparse
        assert_same_bits(dense(rows), X[chosen])
        assert_same_bits(dense(columns), X[:, chosen])


def test_stored_zeros_stay_stored():
    data = InMemory.of(sp.csr_array(([0.0, 2.0], [0, 1], [0, 2])), 1)
    assert data.take_columns(np.array([1, 0])).matrix.values.tolist() == [2, 0]
    assert data.take_rows(np.array([0])).matrix.values.tolist() == [0, 2]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("position", [-1, 60, 2**62])
def test_a_position_outside_the_matrix_is_refused(form, position):
    data = InMemory.of(form(COUNTS), 1)
    for take in (data.take_rows, data.take_columns):
        with pytest.raises(ValueError, match="has shape"):
            take(np.array([0, position]))


@pytest.mark.parametrize("first", FORMS)
@pytest.mark.parametrize("second", FORMS)
def test_a_stack_is_sparse_or_float64_if_any_part_is(first, second):
    parts = [InMemory.of(part, 1) for part in (first(COUNTS.astype("f4")), second(COUNTS[:9] / 3))]
    stack = InMemory(Matrix.stack([part.matrix for part in parts], 2), 1)
    assert stack.is_sparse == any(part.is_sparse for part in parts)
    assert_same_bits(dense(stack), np.vstack([COUNTS, COUNTS[:9] / 3]))
    with pytest.raises(ValueError, match="has shape"):
        Matrix.stack([stack.matrix, Matrix.dense(COUNTS[:, 1:])], 1)
