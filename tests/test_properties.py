"""What must hold for any matrix. `--hypothesis-profile=thorough` tries many more."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rankfold import CsrMatrix
from suite import SUBJECTS, assert_close, assert_finite, each, ignore_convergence, own_solvers

pytestmark = ignore_convergence

seeds = st.integers(0, 2**32 - 1)


@st.composite
def awkward(draw, is_signed=False):
    """A small matrix with ties, zeros and entries of very different sizes, and a rank."""
    shape = draw(st.tuples(st.integers(1, 12), st.integers(1, 12)))
    sizes = st.sampled_from([0, 0, 1, 2, 1e-8, 1e8]) | st.floats(2**-10, 2**10, width=32)
    entries = sizes | sizes.map(lambda size: -size) if is_signed else sizes
    X = draw(arrays(np.float64, shape, elements=entries)).astype(
        draw(st.sampled_from(["f8", "f4"]))
    )
    return draw(st.sampled_from([np.array, sp.csr_array]))(X), draw(st.integers(1, min(shape)))


@st.composite
def generic(draw):
    """A matrix with no ties, whose best fit is therefore well defined, and a rank to ask for."""
    rows, columns, rng = draw(st.integers(8, 70)), draw(st.integers(8, 40)), draw(seeds)
    rng = np.random.default_rng(rng)
    X = rng.gamma(1, 1, (rows, columns)) * (rng.random((rows, columns)) < draw(st.floats(0.4, 1)))
    return X * 10.0 ** draw(st.integers(-2, 2)), draw(st.integers(1, 5))


def stepwise(make, k):
    """Few iterations, in which rounding has no time to grow; or else the exact answer."""
    limits = {"max_iter": 3, "tol": 0} if make.is_non_negative else {"tol": 1e-12}
    return make(k, **{name: value for name, value in limits.items() if make.takes(name)})


@each()
@given(generic())
def test_sparse_equals_dense(make, problem):
    X, k = problem
    dense, sparse = stepwise(make, k), stepwise(make, k)
    if make.name == "NMF" and not make.is_replayed:
        # It starts from a deliberately rough decomposition, so only where it ends is defined.
        dense, sparse = (make(k, tol=1e-9, max_iter=5000) for _ in range(2))
    # A stream of NMF starts from the same, and cannot be run to such a tolerance.
    share = 2e-2 if make.is_non_negative and make.streams else 1e-3
    assert_close(sparse.fit_transform(sp.csr_array(X)), dense.fit_transform(X), share)
    assert_close(sparse.components_, dense.components_, share)


@own_solvers
@given(generic(), seeds)
def test_permuting_new_rows_permutes_their_scores(make, problem, seed):
    X, k = problem
    order, model = np.random.default_rng(seed).permutation(len(X)), stepwise(make, k).fit(X)
    assert_close(model.transform(X[order]), model.transform(X)[order], 1e-9)


# The other solvers draw random numbers for the rows, or depend on the order of a stream.
@each(lambda s: s.name == "NMF" or not (s.is_non_negative or s.is_replayed))
@given(generic(), seeds)
def test_permuting_the_rows_of_a_fit_permutes_its_scores(make, problem, seed):
    X, k = problem
    rng = np.random.default_rng(seed)
    order, model, start = rng.permutation(len(X)), stepwise(make, k), {}
    if make.is_non_negative:
        start = {"H": rng.random((k, X.shape[1]))}
        model.set_params(init="custom")
    expected = model.fit_transform(X, **start)[order]
    assert_close(model.fit_transform(X[order], **start), expected, 1e-3)


@each(lambda subject: subject.is_non_negative)
@given(awkward())
def test_factors_are_finite_and_non_negative(make, problem):
    X, k = problem
    model = make(k)
    for factor in (model.fit_transform(X), model.components_, model.transform(X)):
        assert factor.dtype == X.dtype
        assert np.isfinite(factor).all()
        assert factor.min() >= 0
    assert_finite(model)


@each(lambda subject: not subject.is_non_negative)
@given(awkward(is_signed=True))
def test_components_are_orthonormal_and_in_order(make, problem):
    X, k = problem
    model = make(k).fit(X)
    assert_finite(model)
    assert_close(model.components_ @ model.components_.T, np.eye(k), 1e3 * np.finfo(X.dtype).eps)
    assert (np.diff(model.singular_values_) <= 0).all()
    assert model.explained_variance_ratio_.min() >= 0
    assert model.explained_variance_ratio_.sum() <= 1 + 1e-4


@st.composite
def triples(draw):
    """A valid CSR triple and its shape, with perhaps a few of their numbers then changed."""
    rows, columns = draw(st.integers(1, 5)), draw(st.integers(1, 5))
    lists = [draw(st.lists(st.integers(0, columns - 1), max_size=6)) for _ in range(rows)]
    indices = [column for row in lists for column in row]
    data = [draw(st.integers(0, 9)) for _ in indices]
    parts = [data, indices, np.cumsum([0, *map(len, lists)]).tolist(), [rows, columns]]
    wild = st.integers(-2, 8) | st.sampled_from([2**31, 2**32, -(2**31), 2**63 - 1, -(2**63)])
    for number in draw(st.lists(st.integers(0, 3), max_size=2)):
        part = parts[number]
        if part and number < 3 and draw(st.booleans()):
            part.pop()
        elif part:
            part[draw(st.integers(0, len(part) - 1))] = draw(
                wild if number in (1, 2) else st.integers(-2, 8)
            )
    return parts


def naive_matrix(data, indices, indptr, shape):
    """The dense matrix that a triple stands for, or None."""
    is_valid = (
        min(shape) >= 0
        and len(indptr) == shape[0] + 1
        and indptr == sorted(indptr)
        and (indptr[0], indptr[-1], len(data)) == (0, len(indices), len(indices))
        and all(0 <= column < shape[1] for column in indices)
    )
    if not is_valid:
        return None
    X = np.zeros(shape)
    np.add.at(X, (np.repeat(np.arange(shape[0]), np.diff(indptr)), np.array(indices, int)), data)
    return X


@settings(max_examples=12 * settings().max_examples)
@given(triples(), st.sampled_from(SUBJECTS))
def test_any_triple_gives_a_result_or_a_value_error(parts, make):
    expected = naive_matrix(*parts)
    if expected is None:
        with pytest.raises(ValueError, match=r"shape|indptr|indices"):
            CsrMatrix(tuple(parts[:3]), shape=parts[3])
        return
    X = CsrMatrix(tuple(parts[:3]), shape=parts[3])
    np.testing.assert_array_equal(X.toarray(), expected)
    if expected.size == 0 or (make.is_non_negative and expected.min() < 0):
        with pytest.raises(ValueError, match=r"minimum of 1|Negative values"):
            make(1).fit(X)
    else:
        assert np.isfinite(make(1).fit_transform(X)).all()
