"""Matrices in files give the results of their twins in memory, a block at a time."""

import copy
import pickle
import subprocess
import sys
import threading

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from beyond_memory import COLUMNS, ESTIMATORS, ROWS, VARIANTS, assert_same_fit, counts, nmf
from rankfold import NMF, PCA, OjaPCA, OnlineNMF, TruncatedSVD
from rankfold._input.read import as_data
from rankfold._sources import by_columns, scratch, stored
from rankfold._sources.annotated import selection_of

X = counts()
GENES = [f"gene{j}" for j in range(COLUMNS)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 1000)
    monkeypatch.setattr(stored, "ENTRIES_PER_COLUMN", 0)
    monkeypatch.setattr(stored, "GAP_ENTRIES", 40)


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "matrix.h5", "w") as opened:
        yield opened


def write_csr(parent, matrix, **replacements):
    matrix, group = sp.csr_array(matrix), parent.create_group("X")
    group.attrs.update({"encoding-type": "csr_matrix", "shape": list(map(int, matrix.shape))})
    for name in ("data", "indices", "indptr"):
        group[name] = replacements.get(name, getattr(matrix, name))
    return group


def memory_map(path, values):
    np.save(path / "matrix.npy", values)
    return np.load(path / "matrix.npy", mmap_mode="r")


def annotated(matrix):
    obs = pd.DataFrame(index=[f"cell{i}" for i in range(matrix.shape[0])])
    return anndata.AnnData(matrix, obs=obs, var=pd.DataFrame(index=GENES))


@pytest.fixture
def backed(tmp_path):
    opened = []

    def write(matrix, has_raw=False):
        adata = annotated(matrix)
        if has_raw:
            adata.raw = adata.copy()
            adata = adata[:, :2].copy()
        with anndata.settings.override(allow_write_nullable_strings=True):
            adata.write_h5ad(tmp_path / "cells.h5ad")
        opened.append(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"))
        return opened[-1]

    yield write
    for adata in opened:
        adata.file.close()


@pytest.fixture
def reads(monkeypatch):
    """The number of values in each read of an HDF5 array other than `indptr`."""
    sizes, read = [], h5py.Dataset.__getitem__

    def counted(dataset, key):
        values = read(dataset, key)
        if dataset.name in ("/X", "/X/data", "/X/indices", "/raw/X", "/raw/X/data"):
            sizes.append(values.size)
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    return sizes


def readers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("rankfold")]


FORMS = {
    "memory map": lambda path, file: memory_map(path, X),
    "integer memory map": lambda path, file: memory_map(path, X.astype(np.uint16)),
    "big-endian Fortran memory map": lambda path, file: memory_map(path, X.astype(">f8", "F")),
    "h5py": lambda path, file: file.create_dataset("X", data=X),
    "h5py gzip": lambda path, file: file.create_dataset(
        "X", data=X.astype(np.int32), chunks=(7, 11), compression="gzip"
    ),
    "h5py CSR": lambda path, file: write_csr(file, X),
    "CSRDataset": lambda path, file: anndata.io.sparse_dataset(write_csr(file, X)),
    "zarr": lambda path, file: zarr.array(X, chunks=(70, COLUMNS), store=path / "dense.zarr"),
    "zarr CSR": lambda path, file: write_csr(zarr.open_group(path / "sparse.zarr"), X),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_fit_and_transform_in_memory(form, tmp_path, file):
    on_disk = FORMS[form](tmp_path, file)
    for estimator in ESTIMATORS.values():
        model = assert_same_fit(estimator, on_disk, X)
        assert_allclose(model.transform(on_disk), model.transform(X), atol=1e-6)
    assert not readers()


@pytest.mark.parametrize("form", ["h5py", "h5py CSR"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_solver_gives_the_fit_in_memory(variant, form, tmp_path, file):
    assert_same_fit(VARIANTS[variant], FORMS[form](tmp_path, file), X)


@pytest.mark.parametrize("entries", [1, 37, 2500, 10**6])
@pytest.mark.parametrize("form", ["h5py", "h5py CSR"])
def test_the_size_of_a_block_does_not_matter(entries, form, tmp_path, file, monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", entries)
    on_disk = FORMS[form](tmp_path, file)
    assert_same_fit(nmf(max_iter=3), on_disk, X)
    assert_same_fit(PCA(3), on_disk, X)


@pytest.mark.parametrize("shape", [(900, 700), (150, 900)])
def test_large_fits_agree_when_run_to_convergence(shape, file, monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 20_000)
    twin = sp.csr_array(counts(*shape))
    on_disk = write_csr(file, twin)
    for estimator in (NMF(4, random_state=0), PCA(4), TruncatedSVD(4), OjaPCA(4)):
        assert_same_fit(estimator, on_disk, twin)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_float32_stays_float32(estimator, file):
    twin = X.astype(np.float32)
    on_disk = write_csr(file, twin)
    assert assert_same_fit(ESTIMATORS[estimator], on_disk, twin).transform(on_disk).dtype == "f4"


@pytest.mark.parametrize("solver", ["auto", "cd", "mu"])
def test_sample_weight_and_a_given_start_reach_their_blocks(solver, file):
    random = np.random.default_rng(1)
    start = {"W": random.random((ROWS, 4)), "H": random.random((4, COLUMNS))}
    start["sample_weight"] = np.arange(ROWS) // 70
    estimator, on_disk = nmf(solver=solver, init="custom"), write_csr(file, X)
    assert_same_fit(estimator, on_disk, X, **start)
    weights, expected = (clone(estimator).fit_transform(data, **start) for data in (on_disk, X))
    assert_allclose(weights, expected, atol=1e-4)


def test_unobserved_entries(file):
    holed = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    assert_same_fit(nmf(missing="nan"), file.create_dataset("holed", data=holed), holed)
    assert_same_fit(nmf(missing="unstored"), write_csr(file, X), sp.csr_array(X))


def test_scores_and_streams_take_a_file(file):
    on_disk = write_csr(file, X)
    for model in (nmf().fit(X), PCA(3).fit(X)):
        assert_allclose(model.score(on_disk), model.score(X), rtol=1e-6)
    streamed, expected = (OjaPCA(3).partial_fit(data) for data in (on_disk, X))
    assert_allclose(streamed.components_, expected.components_, atol=1e-9)


def test_online_nmf_learns_from_a_file_as_from_its_rows_in_order(file):
    on_disk, twin = write_csr(file, X), sp.csr_array(X)
    model = OnlineNMF(4, batch_size=70, half_life=500, max_iter=3, tol=0, random_state=0)
    assert_same_fit(model, on_disk, twin)


def test_a_sparse_file_with_no_stored_entries(file):
    assert not nmf().fit_transform(write_csr(file, 0 * X)).any()


def test_unsorted_and_repeated_indices_add_up(file):
    twin = sp.csr_array(X)
    order = np.concatenate([row[::-1] for row in np.split(np.arange(twin.nnz), twin.indptr[1:-1])])
    arrays = {"data": twin.data[order] / 2, "indices": twin.indices[order].astype(">u8")}
    arrays = {name: np.repeat(values, 2) for name, values in arrays.items()}
    assert_same_fit(nmf(), write_csr(file, X, indptr=2 * twin.indptr, **arrays), X)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_a_backed_anndata_is_read_in_blocks_and_gives_its_names(layout, backed, reads):
    adata = backed(layout(X))
    for estimator in ESTIMATORS.values():
        model = assert_same_fit(estimator, adata, X)
        assert model.feature_names_in_.tolist() == GENES
        assert_allclose(model.transform(adata), model.transform(annotated(X)), atol=1e-6)
    assert 0 < max(reads) <= stored.BLOCK_ENTRIES + COLUMNS


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (slice(None), np.arange(COLUMNS) % 3 > 0),
        (slice(20, None, 2), slice(None)),
        (np.random.default_rng(1).random(ROWS) < 0.6, slice(3, None)),
        (np.random.default_rng(1).permutation(ROWS)[:200], np.arange(COLUMNS)[::-1]),
    ],
)
def test_a_view_of_a_backed_anndata_is_not_loaded(layout, rows, columns, backed, reads):
    view, twin = backed(layout(X))[rows, columns], X[rows][:, columns]
    model = assert_same_fit(PCA(3), view, twin)
    assert_allclose(model.transform(view), (twin - model.mean_) @ model.components_.T, atol=1e-9)
    assert 0 < max(reads) <= stored.BLOCK_ENTRIES + COLUMNS


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_a_backed_raw_and_its_parts_are_not_loaded(layout, backed, reads):
    adata = backed(layout(X), has_raw=True)
    for raw, twin in [
        (adata.raw, X),
        (adata[::2, :1].raw, X[::2]),
        (adata.raw[:, GENES[::-3]], X[:, ::-3]),
    ]:
        model = assert_same_fit(PCA(3), raw, twin)
        assert model.feature_names_in_.tolist() == raw.var_names.tolist()
    assert 0 < max(reads) <= stored.BLOCK_ENTRIES + COLUMNS


def test_anndata_s_private_attributes_still_say_what_a_view_selects(backed):
    """If this fails, anndata has changed `_adata_ref`, `_oidx`, `_vidx` or `Raw._adata`."""
    adata = backed(X, has_raw=True)
    view = adata[[7, 3], 1:]
    for part, origin, expected in [(view, adata, [1]), (view.raw, adata.raw, range(COLUMNS))]:
        whole, rows, columns = selection_of(part)
        assert whole is origin
        assert (rows.tolist(), columns.tolist()) == ([7, 3], list(expected))
    assert selection_of(adata) is None


def test_a_zarr_array_may_have_uneven_chunks(tmp_path, file):
    class Uneven(zarr.Array):
        @property
        def chunks(self):
            raise NotImplementedError("only defined for a regular grid")

    array = FORMS["zarr"](tmp_path, file)
    uneven = copy.copy(array)
    object.__setattr__(uneven, "__class__", Uneven)
    assert_same_fit(PCA(3), uneven, X)


def test_a_file_s_columns_are_matched_by_name(backed):
    frame = pd.DataFrame(X, columns=GENES).iloc[:, ::-2]
    model, adata = nmf().fit(frame), backed(sp.csr_matrix(X))
    for on_disk in (adata, adata[:, 1:]):
        assert_allclose(model.transform(on_disk), model.transform(frame), atol=1e-6)


def test_an_anndata_may_hold_a_zarr_array(tmp_path, file):
    adata = annotated(FORMS["zarr"](tmp_path, file))
    assert_same_fit(PCA(3), adata, X)
    assert_same_fit(PCA(3), adata[30:], X[30:])


def test_blocks_hold_whole_chunks_of_the_file(file):
    chunked = file.create_dataset("X", data=X, chunks=(14, 10))
    assert {block.shape[0] for block in list(as_data(chunked, 1).blocks())[:-1]} == {28}


def test_the_next_block_is_read_while_this_one_is_in_use(file, monkeypatch):
    read, has_read_second = stored.DenseRows.read, threading.Event()

    def noted(rows, start, stop):
        if start > 0:
            has_read_second.set()
        return read(rows, start, stop)

    monkeypatch.setattr(stored.DenseRows, "read", noted)
    for _ in as_data(file.create_dataset("X", data=X), 1).blocks():
        assert has_read_second.wait(60)
        break
    assert not readers()


@pytest.mark.parametrize("good_reads", [0, 3, 6])
@pytest.mark.parametrize("method", ["fit", "fit_transform", "transform"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_read_error_arrives_as_itself_and_changes_nothing(
    estimator, method, good_reads, file, monkeypatch
):
    model, on_disk = clone(ESTIMATORS[estimator]).fit(X[:100]), file.create_dataset("X", data=X)
    before, error = pickle.dumps(model), OSError("the disk has gone")
    read, allowance = h5py.Dataset.__getitem__, iter(range(good_reads))

    def failing(dataset, key):
        if next(allowance, None) is None:
            raise error
        return read(dataset, key)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", failing)
    with pytest.raises(OSError, match="has gone") as caught:
        getattr(model, method)(on_disk)
    assert caught.value is error
    assert pickle.dumps(model) == before
    assert not readers()


def test_a_chunk_that_goes_bad_in_a_later_pass_stops_the_fit(tmp_path, file, monkeypatch):
    on_disk, model = FORMS["zarr"](tmp_path, file), nmf().fit(X)
    before, read, calls = model.components_.copy(), stored.DenseRows.read, []
    chunk = max(path for path in (tmp_path / "dense.zarr").rglob("*0") if path.is_file())

    def damaging(rows, start, stop):
        calls.append(start)
        if len(calls) == 30:
            chunk.write_bytes(b"damaged")
        return read(rows, start, stop)

    monkeypatch.setattr(stored.DenseRows, "read", damaging)
    monkeypatch.setattr(scratch, "MOST_OF_FREE", 0)
    with pytest.raises(RuntimeError, match="decompression"):
        model.fit(on_disk)
    assert_array_equal(model.components_, before)
    assert not readers()


@pytest.mark.parametrize("write", [write_csr, lambda file, X: file.create_dataset("X", data=X)])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_bad_value_is_named_by_its_row_in_the_file(estimator, write, file):
    bad = X.copy()
    bad[[201, 230], 7] = np.nan
    on_disk, model = write(file, bad), clone(ESTIMATORS[estimator]).fit(X)
    for method in (model.fit, model.transform):
        with pytest.raises(ValueError, match="NaN at row 201, column 7"):
            method(on_disk)
        assert not readers()


@pytest.mark.parametrize(
    ("name", "position", "value", "message"),
    [
        ("indices", 2500, COLUMNS, r"indices\[2500\] is 30, out of range"),
        ("indices", 2500, -1, r"indices\[2500\] is -1, out of range"),
        ("indptr", 0, 1, r"indptr\[0\] is 1"),
        ("indptr", 200, 5, r"indptr\[200\] is 5, below"),
        ("indptr", 200, 10**9, r"indptr\[201\] is \d+, below"),
        ("indptr", ROWS, 10**9, "must end at the stored count"),
    ],
)
def test_a_damaged_structure_is_named_by_its_position(name, position, value, message, file):
    group = write_csr(file, X)
    group[name][position] = value
    with pytest.raises(ValueError, match=message):
        PCA(2).fit(group)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"indptr": np.arange(5)}, "indptr has length 5"),
        ({"indptr": np.zeros(ROWS + 1)}, "indptr must hold integers"),
        ({"indices": np.zeros(sp.csr_array(X).nnz)}, "indices must hold integers"),
        ({"data": np.ones(5)}, "vectors of one length"),
    ],
)
def test_arrays_that_do_not_make_a_matrix_are_refused(arrays, message, file):
    with pytest.raises(ValueError, match=message):
        PCA(2).fit(write_csr(file, X, **arrays))


@pytest.mark.parametrize("entries", [1000, 10**6])
def test_csc_on_disk_gives_the_fit_in_memory(entries, backed, reads, monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", entries)
    monkeypatch.setattr("rankfold._sources.arrays.HASHED_BYTES", 4 * entries)
    monkeypatch.setattr(by_columns, "ENTRIES_PER_ROW", 0)
    adata = backed(sp.csc_matrix(X))
    for estimator in ESTIMATORS.values():
        model = assert_same_fit(estimator, adata, X)
        assert_allclose(model.transform(adata), model.transform(annotated(X)), atol=1e-6)
    assert_same_fit(PCA(3), adata.X, X)
    assert_same_fit(PCA(3), adata.file["X"], X)
    assert_same_fit(PCA(3), adata[200:30:-1, 5:], X[200:30:-1, 5:])
    assert 0 < max(reads) <= entries + ROWS


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones(5), "Expected a 2D matrix"),
        (np.ones((2, 3, 4)), "Expected a 2D matrix"),
        (np.ones((0, 3)), "0 sample"),
        (np.ones((3, 0)), "0 feature"),
        (np.ones((3, 3), complex), "Complex data"),
        (np.full((3, 3), b"1"), "must hold numbers"),
    ],
)
def test_an_array_that_is_no_matrix_is_refused(values, message, file):
    with pytest.raises(ValueError, match=message):
        PCA(1).fit(file.create_dataset("X", data=values))


def test_a_whole_file_is_refused_with_advice(file):
    write_csr(file, X)
    with pytest.raises(ValueError, match=r'pass file\["X"\]'):
        PCA(2).fit(file)


def test_optional_packages_are_not_imported_for_other_input():
    script = (
        "import sys, rankfold; rankfold.PCA(1).fit([[1, 2], [3, 5]]);"
        "print(sorted({'anndata', 'dask', 'distributed', 'h5py', 'zarr'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
