"""What is promised to stay on disk, or sparse, does. Each test measures a process of its own."""

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from rankfold import PCA, TruncatedSVD, select_rank
from rankfold._input.read import as_data
from rankfold._rankfold import Matrix
from rankfold._sources import shuffled, stored
from suite import COUNTS, assert_close, every_estimator, peak_growth, reads_proc

pytestmark = reads_proc


def use_small_blocks():
    stored.BLOCK_ENTRIES, stored.ENTRIES_PER_COLUMN, shuffled.MIXED_ENTRIES = 100_000, 0, 200_000


def growth_of_a_copy():
    matrix = Matrix.csr((1, 10**6), np.array([0, 10**6]), np.arange(10**6), np.ones(10**6), 1)
    return peak_growth(lambda: matrix.transposed(1))


def test_the_measure_sees_what_rust_allocates(in_child):
    assert in_child(growth_of_a_copy) > 16e6


@pytest.fixture(scope="module", params=["f4", "i1"])
def array_file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "X.npy"
    np.save(path, np.tile(COUNTS.astype(request.param), (1000, 8)))
    return path


def share_copied_of_a_map(make, path):
    use_small_blocks()
    mapped = np.load(path, mmap_mode="r")
    model, scores = make(2, n_threads=2), []
    model.set_params(**({"max_iter": 1, "tol": 0} if make.takes("max_iter") else {}))
    # So that the code is paged in.
    model.fit(np.array(mapped[:300]))
    growth = peak_growth(lambda: scores.append(model.fit(mapped).transform(mapped)))
    assert_close(scores[0][:60], model.transform(np.array(mapped[:60])), 1e-4)
    return (growth - mapped.nbytes) / (mapped.size * scores[0].itemsize)


@every_estimator
def test_a_read_only_memory_map_is_not_copied_whole(make, array_file, in_child):
    assert in_child(share_copied_of_a_map, make, array_file) < 0.5


def share_held_in_a_shuffle(path, name):
    use_small_blocks()
    with h5py.File(path) as file:
        X = da.from_array(file["dense"], chunks=(500, 100)) if name == "dask" else file[name]
        data, rows = as_data(X, 1), []
        parts = shuffled.shuffled(data, 512, np.random.default_rng(0))
        growth = peak_growth(lambda: rows.extend(part.shape[0] for part in parts))
    assert sum(rows) == data.shape[0]
    return growth / (8 * np.prod(data.shape))


@pytest.fixture(scope="module")
def hdf5_file(tmp_path_factory):
    path, X = tmp_path_factory.mktemp("file") / "X.h5", np.ones((60_000, 150))
    with h5py.File(path, "w") as file:
        file["dense"] = X
        file.create_dataset("chunked", data=X, chunks=(70, 150))
        group, rows = file.create_group("sparse"), sp.csr_array(X)
        group.attrs.update({"encoding-type": "csr_matrix", "shape": X.shape})
        group.update(data=rows.data, indices=rows.indices, indptr=rows.indptr)
    return path


@pytest.mark.parametrize("name", ["dense", "chunked", "sparse", "dask"])
def test_a_shuffled_pass_holds_a_small_part_of_a_file(name, hdf5_file, in_child):
    assert in_child(share_held_in_a_shuffle, hdf5_file, name) < 1 / 2


def growth_with_a_frame_of_nan():
    column = pd.arrays.SparseArray(np.r_[1.0, np.full(99_999, np.nan)])
    frame = pd.DataFrame(dict.fromkeys(range(100), column))

    def refuse_and_fit():
        with pytest.raises(ValueError, match=r"Column 0 .* fill value nan.* X\.fillna\(0\)"):
            PCA(1).fit(frame)
        assert TruncatedSVD(1).fit(frame.fillna(0)).singular_values_ == pytest.approx([10])

    return peak_growth(refuse_and_fit)


def test_a_sparse_frame_filled_with_nan_is_refused_without_being_made_dense(in_child):
    # Dense, it would take 80 MB.
    assert in_child(growth_with_a_frame_of_nan) < 30e6


def growth_of_a_choice_of_rank():
    entries = np.random.default_rng(0).integers(50_000, size=(2, 40_000))
    X = sp.csr_array((np.ones(40_000), tuple(entries)), shape=(50_000, 50_000))
    options = {"n_folds": 1, "tol": 0, "max_iter": 3, "random_state": 0, "n_threads": 2}
    return peak_growth(lambda: select_rank(X, [2], **options))


def test_select_rank_keeps_sparse_input_sparse(in_child):
    # One dense group of the held-out rows would take 200 MB.
    assert in_child(growth_of_a_choice_of_rank) < 100e6
