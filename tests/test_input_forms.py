"""Every form of a matrix gives the result of its clean twin, or a clear error."""

import collections
import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator
from sklearn.exceptions import NotFittedError

from rankfold import NMF, PCA, CsrMatrix, TruncatedSVD, load
from suite import (
    COUNTS,
    B,
    assert_close,
    assert_same_bits,
    each,
    every_estimator,
    every_solver,
    ignore_convergence,
)

pytestmark = ignore_convergence


def misaligned(X):
    moved = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    moved[...] = X
    assert not moved.flags.aligned
    return moved


def field_of_records(X):
    """Its strides are no multiple of its item size."""
    records = np.zeros(X.shape, [("value", X.dtype), ("flag", "i4")])
    records["value"] = X
    return records["value"]


def with_arrays(X, **changes):
    """X as CSR, with arrays replaced behind the back of SciPy's checks and cached flags."""
    S = sp.csr_array(X)
    assert S.has_canonical_format
    for name, change in changes.items():
        setattr(S, name, change(getattr(S, name)))
    return S


def stored_zeros(X):
    S = sp.csr_array(X + 1)
    S.data -= 1
    return S


def duplicates(X):
    halves, twice = (lambda a: np.repeat(a / 2, 2)), (lambda a: np.repeat(a, 2))
    return with_arrays(X, data=halves, indices=twice, indptr=lambda a: 2 * a)


def unsorted(X):
    return with_arrays(X[:, ::-1], indices=lambda a: X.shape[1] - 1 - a)


def read_only(S):
    for array in (S.data, S.indices, S.indptr):
        array.flags.writeable = False
    return S


def diagonals(X, kind):
    rows, columns = np.indices(X.shape)
    data = np.zeros((sum(X.shape) - 1, X.shape[1]))
    data[columns - rows + len(X) - 1, columns] = X
    return kind((data, np.arange(1 - len(X), X.shape[1])), shape=X.shape)


def arrow(X, *kinds):
    """A table whose first columns are cast to these types."""
    columns = [pa.array(column) for column in X.T]
    columns[: len(kinds)] = map(pa.Array.cast, columns, kinds)
    return pa.table(columns, names=[f"c{j}" for j in range(X.shape[1])])


def sparse_frame(X, *kinds, fill=0):
    """Its first columns are of these types."""
    return pd.DataFrame(X).astype(pd.SparseDtype(float, fill)).astype(dict(enumerate(kinds)))


DENSE = {
    "misaligned": misaligned,
    "field of records": field_of_records,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda X: X.astype(">f8"),
    "float16": lambda X: X.astype("f2"),
    "long double": lambda X: X.astype(np.longdouble),
    "int8": lambda X: X.astype("i1"),
    "int32": lambda X: X.astype("i4"),
    "uint64": lambda X: X.astype("u8"),
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "tuple of rows": tuple,
    "np.matrix": lambda X: X.view(np.matrix),
    "nothing masked": lambda X: np.ma.array(X, mask=False),
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "pandas, mixed": lambda X: pd.DataFrame(X).astype({0: "i1", 1: "f4", 2: object}),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "pandas, categories": lambda X: pd.DataFrame(X).astype({0: "category"}),
    "pandas, of Arrow": lambda X: pd.DataFrame(X).astype("int16[pyarrow]"),
    "pandas, filled with ones": lambda X: sparse_frame(X, fill=1),
    "pandas, a sparse column": lambda X: pd.DataFrame(X).astype({0: pd.SparseDtype(int, 0)}),
    "Arrow": arrow,
    "Arrow, mixed": lambda X: arrow(X, pa.int8(), pa.float32(), pa.decimal128(9, 2), pa.uint64()),
    "Arrow batch": lambda X: arrow(X).to_batches()[0],
    "polars, mixed": lambda X: pl.from_arrow(arrow(X, pa.int8(), pa.decimal128(9, 2))),
    "deque of series": lambda X: collections.deque(map(pd.Series, X)),
    "polars, integers": lambda X: pl.DataFrame(X.astype("i2"), orient="row"),
}
SPARSE = {
    **{
        f"{form}_{kind}": getattr(sp, f"{form}_{kind}")
        for form in ("csr", "csc", "coo", "lil", "dok", "bsr")
        for kind in ("array", "matrix")
    },
    "dia_array": lambda X: diagonals(X, sp.dia_array),
    "dia_matrix": lambda X: diagonals(X, sp.dia_matrix),
    "blocks": lambda X: sp.bsr_array(X, blocksize=(4, 5)),
    "CsrMatrix": lambda X: CsrMatrix(sp.csr_array(X)),
    "stored zeros": stored_zeros,
    "duplicates": duplicates,
    "unsorted": unsorted,
    "unsorted, read-only": lambda X: read_only(unsorted(X)),
    "unsorted columns": lambda X: unsorted(X.T).T,
    "wide indptr": lambda X: with_arrays(X, indptr=lambda a: a.astype("i8")),
    "wide indices": lambda X: with_arrays(X, indices=lambda a: a.astype("i8")),
    "unsigned indices": lambda X: with_arrays(X, indices=lambda a: a.astype("u2")),
    "misaligned arrays": lambda X: with_arrays(X, data=misaligned, indices=misaligned),
    "big-endian arrays": lambda X: with_arrays(
        X, data=lambda a: a.astype(">f8"), indices=lambda a: a.astype(">i4")
    ),
    "strided arrays": lambda X: with_arrays(X, data=lambda a: np.repeat(a, 2)[::2]),
    "sparse integers": lambda X: sp.csr_array(X.astype("u1")),
    "pandas, sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "pandas, sparse and mixed": lambda X: sparse_frame(
        X, pd.SparseDtype("i1", 0), pd.SparseDtype("f4", 0), "i2", "Int64"
    ),
}
FORMS = {name: form(COUNTS) for name, form in {**DENSE, **SPARSE}.items()}


@every_solver
def test_every_form_gives_the_result_of_its_clean_twin(make, subtests):
    def results(X):
        model = make(**({"max_iter": 8, "tol": 0} if make.is_non_negative else {}))
        return model.fit_transform(X), model.components_, model.transform(X)

    twins = results(COUNTS), results(sp.csr_array(COUNTS))
    for name, X in FORMS.items():
        with subtests.test(name):
            for found, expected in zip(results(X), twins[name in SPARSE], strict=True):
                assert type(found) is np.ndarray
                assert found.dtype == np.float64
                assert_close(found, expected, 1e-5)


@every_solver
def test_booleans_are_zeros_and_ones(make):
    for store in (np.array, sp.csr_array):
        expected = make().fit_transform(store((COUNTS > 0).astype(float)))
        assert_same_bits(make().fit_transform(store(COUNTS > 0)), expected)


@every_estimator
@pytest.mark.parametrize("form", [unsorted, duplicates, stored_zeros, lambda X: unsorted(X.T).T])
def test_sparse_input_is_never_written_to(make, form):
    X = form(COUNTS)
    before = copy.deepcopy(X)
    make().fit(X).transform(X)
    for name in ("data", "indices", "indptr"):
        assert_same_bits(getattr(X, name), getattr(before, name))


@each(lambda subject: not subject.is_non_negative)
def test_duplicates_add_up_in_the_variance(make):
    ratios = make(25).fit(duplicates(COUNTS)).explained_variance_ratio_
    assert ratios.sum() == pytest.approx(1)


@every_solver
@pytest.mark.parametrize("store", [np.array, sp.csr_array])
def test_a_model_takes_any_dtype_and_answers_in_that_of_x(make, store):
    single, double = (make().fit(store(COUNTS.astype(dtype))) for dtype in ("f4", "f8"))
    assert (single.components_.dtype, double.components_.dtype) == (np.float32, np.float64)
    for model in (single, double):
        expected = model.transform(store(COUNTS))
        for given, result in (("f4", "f4"), ("f8", "f8"), ("i4", "f8")):
            scores = model.transform(store(COUNTS.astype(given)))
            assert scores.dtype == model.inverse_transform(scores).dtype == result
            assert scores.flags.c_contiguous
            assert_close(scores, expected, 1e-2)


@pytest.mark.parametrize(
    ("form", "dtype"),
    [
        (lambda X: X.astype(">f4"), "f4"),
        (pd.DataFrame, "f4"),
        (lambda X: pl.DataFrame(X, orient="row"), "f4"),
        (lambda X: pd.DataFrame(X).astype("Float32"), "f4"),
        (lambda X: pd.DataFrame(X).astype(pd.SparseDtype("f4", 0)), "f4"),
        (lambda X: pd.DataFrame(X).astype({0: "f8"}), "f8"),
        (lambda X: pd.DataFrame(X).astype("f2"), "f8"),
        (arrow, "f4"),
        (sp.coo_array, "f4"),
        (sp.lil_array, "f4"),
        (list, "f4"),
    ],
)
def test_float32_stays_float32_in_any_form(form, dtype):
    assert PCA(2).fit_transform(form(COUNTS.astype("f4"))).dtype == dtype


def damaged(form, name, position, value):
    S = form(COUNTS)
    getattr(S, name)[position] = value
    return S


@every_solver
@pytest.mark.parametrize(
    ("X", "words"),
    [
        (damaged(sp.csr_array, "indices", 0, 10**6), r"indices\[0\] is 1000000"),
        (damaged(sp.csr_array, "indices", 7, -1), r"indices\[7\] is -1"),
        (damaged(sp.csr_array, "indptr", 9, 0), r"indptr\[9\] is 0"),
        (damaged(sp.csc_array, "indices", 3, 60), r"indices\[3\] is 60"),
        (damaged(sp.csc_array, "indptr", 25, 10**6), r"indptr\[25\] is 1000000"),
        (damaged(sp.bsr_array, "indices", 2, 10**6), r"indices\[2\] is 1000000"),
        (damaged(sp.coo_array, "row", 4, 10**6), r"row\[4\] is 1000000"),
        (damaged(sp.coo_array, "col", 5, -3), r"col\[5\] is -3"),
        (damaged(sp.lil_array, "rows", 6, [0] * 99), "Row 6 has 99 columns"),
    ],
)
def test_a_broken_structure_is_refused_with_its_place(make, X, words):
    for call in (make().fit, make().fit(B).transform):
        with pytest.raises(ValueError, match=words):
            call(X)


MASKED = np.ma.masked_greater(COUNTS, 6)
NOT_MATRICES = {
    "None": (None, "got None"),
    "a number": (3.0, "Expected 2D|Expected a 2D"),
    "a vector": (B[0], "Reshape your data"),
    "a series": (pd.Series(B[0]), "Reshape your data"),
    "three dimensions": (B[None], "dim 3"),
    "no rows": (B[:0], r"0 sample\(s\)"),
    "no sparse rows": (sp.csr_array((0, 25)), r"0 sample\(s\)"),
    "no columns": (B[:, :0], r"0 feature\(s\)"),
    "no frame rows": (pd.DataFrame(B[:0]), r"0 sample\(s\)"),
    "no frame columns": (pd.DataFrame(B[:, :0]), r"0 feature\(s\)"),
    "ragged": ([[1.0, 2.0], [3.0]], "inhomogeneous"),
    "complex": (B + 1j, "Complex data not supported"),
    "sparse complex": (sp.csr_array(B + 1j), "Complex data not supported"),
    "complex lists": ((B + 1j).tolist(), "Complex data not supported"),
    "complex frame": (pd.DataFrame(B + 1j), "Complex data not supported"),
    "text": (B.astype(str), "must hold numbers"),
    "text in lists": (B.astype(str).tolist(), "must hold numbers"),
    "dates": (COUNTS.astype(int).astype("datetime64[D]"), "must hold numbers"),
    "a path": ("counts.npz", "got the path 'counts.npz'"),
    "masked": (MASKED, "masked entries"),
    "masked rows": (list(MASKED), "masked entries"),
    "None in an entry": ([[None, *B[0, 1:]]] * 5, "NaN at row 0, column 0"),
    "pandas NA": (pd.DataFrame(COUNTS).astype("Int64").mask(COUNTS == 0), "NaN at row"),
    "polars null": (pl.DataFrame(MASKED.filled(np.nan), nan_to_null=True), "NaN at row"),
    "a text column": (pd.DataFrame(B).astype({3: str}), "Column 3 .* numbers"),
    "a date column": (pd.DataFrame(COUNTS).astype({3: "datetime64[s]"}), "Column 3 .* numbers"),
    "polars text": (pl.DataFrame(B).cast({"column_3": pl.String}), "'column_3' .* numbers"),
    "polars dates": (
        pl.DataFrame(COUNTS.astype("i4")).cast({"column_3": pl.Date}),
        "'column_3' .* numbers",
    ),
    "Arrow null": (pa.table({f"c{j}": [None, 1] * 5 for j in range(25)}), "NaN at row 0"),
    "Arrow text": (arrow(B, pa.string()), "'c0' .* numbers"),
    "null booleans": (pd.DataFrame(COUNTS > 0).astype("boolean").mask(COUNTS > 6), "NaN at row"),
    "late text": (pd.DataFrame([*np.tile(B, (3, 1)), ["1"] * 25]), "Column 0 .* numbers"),
    "categories of text": (pd.DataFrame(B.astype(str)).astype("category"), "Column 0 .* numbers"),
    "an operator": (aslinearoperator(B), "got a LinearOperator. rankfold needs the entries"),
    "sparse rows": ([sp.csr_matrix(row) for row in B], "list of spmatrix. Join them"),
    "a dictionary": ({"a": [1.0]}, "got a dict"),
    "a lazy frame": (pl.DataFrame(B).lazy(), "collect"),
}
# Before SciPy 1.13 this is a matrix of one row.
if (vector := sp.coo_array(B[0])).ndim == 1:
    NOT_MATRICES["a sparse vector"] = (vector, "2D")


@every_estimator
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_what_is_no_matrix_of_numbers_is_refused(make, subtests):
    fitted = make().fit(B)
    for name, (X, words) in NOT_MATRICES.items():
        for call in (make().fit, fitted.transform):
            with subtests.test(name), pytest.raises(ValueError, match=words):
                call(X)


@every_estimator
def test_the_wrong_width_is_refused(make):
    model = make().fit(B)
    with pytest.raises(ValueError, match=f"X has 24 features, but {make.name} is expecting 25"):
        model.transform(B[:, 1:])
    with pytest.raises(ValueError, match="X has 3 columns, but the model has 4 components"):
        model.inverse_transform(B[:, :3])


@every_estimator
def test_an_unfitted_model_says_so(make):
    model = make()
    for call in (model.transform, model.inverse_transform, lambda _: model.top_features()):
        with pytest.raises(NotFittedError):
            call(B)


@every_estimator
def test_a_model_keeps_no_view_of_its_input(make):
    for X in (B.copy(), sp.csr_array(B)):
        learn = "partial_fit" if make.streams else "fit"
        model, twin = getattr(make(), learn)(X), getattr(make(), learn)(X.copy())
        (X.data if sp.issparse(X) else X)[...] = 0
        assert_same_bits(model.transform(B), twin.transform(B))


def test_small_integers_do_not_overflow_when_duplicates_add_up():
    X = sp.coo_array((np.full(3, 100, "i1"), ([0, 0, 0], [1, 1, 1])), shape=(2, 2))
    assert TruncatedSVD(1).fit(X).singular_values_ == pytest.approx([300])


def repeated_true(form):
    """The identity, whose first entry is stored three times."""
    data, indices, indptr = np.ones(5, bool), np.array([0, 0, 0, 1, 2]), np.array([0, 3, 4, 5])
    if form is sp.coo_array:
        return form((data, (indices, indices)))
    return form((data[:, None, None] if form is sp.bsr_array else data, indices, indptr))


@pytest.mark.parametrize(
    "form", [sp.coo_array, sp.csr_array, sp.csc_matrix, sp.bsr_array, CsrMatrix]
)
def test_a_repeated_true_is_one(form):
    X = repeated_true(form)
    np.testing.assert_array_equal(X.toarray(), np.eye(3))
    assert TruncatedSVD(1).fit(X).singular_values_ == pytest.approx([1])


def test_sparse_booleans_beside_sparse_numbers_stay_sparse():
    X = np.column_stack([COUNTS[:, 0] > 0, COUNTS[:, 1:]])
    frame = sparse_frame(X)
    frame[0] = pd.arrays.SparseArray(X[:, 0] > 0)
    fits = (NMF(2, missing="unstored", random_state=0).fit(M) for M in (frame, sp.csr_array(X)))
    assert_same_bits(*(model.components_ for model in fits))


def test_a_fill_of_nan_is_unobserved_if_nan_is():
    holed = np.where(COUNTS > 0, COUNTS, np.nan)
    frame = sparse_frame(holed, fill=np.nan)
    fits = (NMF(2, missing="nan", random_state=0).fit(X) for X in (frame, holed))
    assert_close(*(model.components_ for model in fits), 1e-6)


@pytest.mark.parametrize("others", [{}, {"n_components_": 3, "n_features_in_": 25}])
def test_components_may_be_assigned_to_a_new_nmf(others, tmp_path):
    model, known = NMF(3, beta_loss=1), NMF.from_components(B[:3], beta_loss=1)
    vars(model).update(others, components_=B[:3])
    assert_same_bits(model.transform(COUNTS), known.transform(COUNTS))
    model.save(tmp_path / "model")
    assert_same_bits(load(tmp_path / "model").transform(COUNTS), known.transform(COUNTS))
    model = NMF()
    model.components_ = -B[:3]
    with pytest.raises(ValueError, match="Negative values"):
        model.transform(COUNTS)
