"""A file that is rewritten or cut short under a fit gives an error, and the model stays."""

import faulthandler
import os
import pickle
import signal
import sys

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from beyond_memory import counts
from rankfold import PCA, OjaPCA, _rankfold, select_rank
from rankfold._sources import dask_local, mapped, stored
from suite import (
    assert_close,
    assert_same_bits,
    brief,
    each,
    every_estimator,
    every_stream,
    ignore_convergence,
)

pytestmark = ignore_convergence
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="maps a file twice")

X = counts()
CHANGED = "X changed while it was being read"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 1000)
    monkeypatch.setattr(stored, "ENTRIES_PER_COLUMN", 0)


def after_call(monkeypatch, owner, name, count, change):
    """Have `change` made once `owner.name` has returned `count` times."""
    original, calls = getattr(owner, name), iter(range(1, 10**9))

    def counted(*arguments):
        result = original(*arguments)
        if next(calls) == count:
            change()
        return result

    monkeypatch.setattr(owner, name, counted)


def assert_refused(model, call, on_disk):
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=CHANGED):
        getattr(model, call)(on_disk)
    assert pickle.dumps(model) == before


def double(array):
    array[...] = 2 * array[...]


@pytest.fixture
def files(tmp_path):
    """Makes X on disk, and a function that changes it."""
    with h5py.File(tmp_path / "X.h5", "w") as file:

        def make(kind):
            if kind.startswith("CSR"):
                matrix, group = sp.csr_array(X), file.create_group("X")
                group.attrs.update({"encoding-type": "csr_matrix", "shape": X.shape})
                group.update({key: getattr(matrix, key) for key in ("data", "indices", "indptr")})
                return group, lambda: double(group[kind.split()[1]])
            if kind == "integer map":
                array = np.memmap(tmp_path / "X", "i2", "w+", shape=X.shape)
                array[:] = X
            elif kind.startswith("zarr"):
                array = zarr.array(X, chunks=(33, 30), store=tmp_path / "X.zarr")
            else:
                array = file.create_dataset("X", data=X, chunks=(33, 30))
            if kind == "zarr, cut":
                return array, lambda: zarr.open(tmp_path / "X.zarr").resize((200, 30))
            if kind == "h5py, cut":
                return array, lambda: array.resize((200, 30))
            return array, lambda: double(array)

        yield make


KINDS = ["h5py", "h5py, cut", "zarr", "zarr, cut", "integer map"]
KINDS += ["CSR data", "CSR indices", "CSR indptr"]


@every_estimator
@pytest.mark.parametrize("kind", KINDS)
def test_a_change_in_the_first_pass_is_noticed(make, kind, files, monkeypatch):
    (on_disk, change), model = files(kind), brief(make, 3, n_threads=1).fit(X)
    after_call(
        monkeypatch, stored.CsrRows if "CSR" in kind else stored.DenseRows, "read", 2, change
    )
    assert_refused(model, "fit", on_disk)


@on_linux
@pytest.mark.parametrize("userblock_size", [0, 512])
def test_an_hdf5_file_that_was_cut_while_it_was_open_is_noticed(userblock_size, tmp_path):
    with h5py.File(tmp_path / "X.h5", "w", userblock_size=userblock_size) as file:
        file["X"] = X
    with h5py.File(tmp_path / "X.h5") as file:
        model = PCA(2).fit(file["X"])
        os.truncate(file.filename, 40_000)
        for call in ("fit", "transform"):
            assert_refused(model, call, file["X"])


@every_stream
def test_a_single_pass_is_read_again_to_be_sure(make, files, monkeypatch):
    (on_disk, _), model = files("h5py"), make().partial_fit(X)
    after_call(monkeypatch, stored.DenseRows, "read", 4, lambda: on_disk.__setitem__((0, 0), 99))
    assert_refused(model, "partial_fit", on_disk)


# OjaPCA computes each chunk of so narrow a matrix only once.
@each(lambda subject: subject.name not in ("OjaPCA", "IncrementalPCA"))
def test_a_dask_chunk_must_come_out_the_same_each_time(make, files, monkeypatch):
    (on_disk, change), model = files("h5py"), brief(make, 3).fit(X)
    monkeypatch.setattr(dask_local, "KEPT_BYTES", 0)
    after_call(monkeypatch, dask_local.DaskPasses, "start", 1, change)
    assert_refused(model, "fit", da.from_array(on_disk, chunks=(80, -1)))


@every_estimator
@pytest.mark.parametrize("kind", ["rows", "columns", "plain view", "sparse"])
def test_a_rewritten_memory_map_is_noticed(make, kind, tmp_path, monkeypatch):
    matrix = sp.csr_array(X)
    np.save(tmp_path / "X.npy", {"sparse": matrix.data, "columns": X.copy("F")}.get(kind, X))
    values = matrix.data = np.load(tmp_path / "X.npy", mmap_mode="r")
    on_disk = {"sparse": matrix, "plain view": np.asarray(values)[::-1]}.get(kind, values)
    model = brief(make, 3).fit(on_disk)
    assert_close(model.components_, brief(make, 3).fit(on_disk.copy()).components_, 1e-4)
    writer = np.load(tmp_path / "X.npy", mmap_mode="r+")
    after_call(monkeypatch, mapped, "fingerprint", 1, lambda: np.put(writer, 1000, 99))
    assert_refused(model, "fit", on_disk)


def cut_a_memory_map(make, path):
    model = brief(make, 3).fit(X)
    for dtype, call, owner, name in [
        ("f8", "fit", mapped, "fingerprint"),
        ("f8", "transform", mapped.Guard, "array"),
        ("i4", "fit", stored.DenseRows, "read"),
    ]:
        np.save(path, X.astype(dtype))
        with pytest.MonkeyPatch.context() as monkeypatch:
            after_call(monkeypatch, owner, name, 1, lambda: os.truncate(path, 5000))
            assert_refused(model, call, np.load(path, mmap_mode="r"))


@on_linux
@every_estimator
def test_a_memory_map_that_is_cut_short_is_no_crash(make, in_child, tmp_path):
    in_child(cut_a_memory_map, make, tmp_path / "X.npy")


def status_of_a_fault_elsewhere(path):
    np.save(path, X)
    array = np.load(path, mmap_mode="r")
    if (child := os.fork()) == 0:
        signal.alarm(60)
        faulthandler.disable()
        PCA(2).fit(array)
        os.truncate(path, 0)
        os._exit(int(array.sum() > 0))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@on_linux
def test_a_fault_in_the_user_s_own_map_is_not_hidden(in_child, tmp_path):
    assert in_child(status_of_a_fault_elsewhere, tmp_path / "X.npy") == -signal.SIGBUS


def test_a_copy_on_write_map_gives_its_own_edits(tmp_path):
    np.save(tmp_path / "X.npy", X)
    array = np.load(tmp_path / "X.npy", mmap_mode="c")
    array[0] = 99
    assert_same_bits(OjaPCA(2).fit(array).mean_, OjaPCA(2).fit(np.array(array)).mean_)


def test_select_rank_notices_too(tmp_path, monkeypatch):
    array = np.memmap(tmp_path / "X", "f8", "w+", shape=X.shape)
    array[:] = X
    after_call(monkeypatch, mapped, "fingerprint", 1, lambda: double(array))
    with pytest.raises(ValueError, match=CHANGED):
        select_rank(array, [1, 2])


def test_a_fingerprint_follows_every_entry_and_not_the_threads():
    def of(values, threads=1):
        return _rankfold.fingerprint(_rankfold.Matrix.dense(values), threads)

    for shape in [(3, 70_000), (70_000, 3)]:
        values = np.zeros(shape)
        found = {of(values), of(values, 3)}
        for position in (0, 100_000, -1):
            values.flat[position] = 1
            found.add(of(values))
        assert len(found) == 4
