"""A packed file is decoded once, into scratch files that nobody sees, or else on every pass."""

import errno
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_array_equal
from sklearn.base import clone

from beyond_memory import ESTIMATORS, assert_same_fit, counts, nmf
from rankfold import PCA, OnlineNMF
from rankfold._input.read import as_data
from rankfold._sources import by_columns, scratch, stored
from rankfold._sources.arrays import FileArray
from rankfold._sources.disk import OnDisk
from rankfold._sources.formats import stored_rows
from suite import assert_same_bits

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
X = counts()
KINDS = ["h5py", "h5py CSR", "h5py CSC", "zarr", "zarr CSR", "zarr CSC"]
MODELS = {**ESTIMATORS, "OnlineNMF": OnlineNMF(4, batch_size=70, max_iter=2, tol=0, random_state=0)}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 1000)
    monkeypatch.setattr(stored, "ENTRIES_PER_COLUMN", 0)
    monkeypatch.setattr(by_columns, "ENTRIES_PER_ROW", 0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The temporary folder, which counts as a disk wherever the tests run."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(scratch, "MOUNTS", tmp_path / "mounts")
    return tmp_path / "scratch"


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "X.h5", "w") as opened:
        yield opened


@pytest.fixture
def packed(file, tmp_path):
    """Makes X on disk, and gives the array of its values too."""

    def make(kind):
        library, _, layout = kind.lower().partition(" ")
        group = file if library == "h5py" else zarr.open_group(tmp_path / "X.zarr")

        def write(name, values, chunks):
            if library == "h5py":
                return group.create_dataset(name, data=values, chunks=chunks, compression="gzip")
            return zarr.array(values, chunks=chunks, store=tmp_path / "X.zarr", path=name)

        if not layout:
            return (write("X", X, (50, 16)),) * 2
        matrix = sp.csr_array(X).asformat(layout)
        group.attrs.update({"encoding-type": f"{layout}_matrix", "shape": X.shape})
        arrays = [write(key, getattr(matrix, key), (1500,)) for key in ("data", "indices")]
        write("indptr", matrix.indptr, matrix.indptr.shape)
        return group, arrays[0]

    return make


@pytest.fixture
def spans(monkeypatch):
    """Those that are read from the user's file."""
    seen = []
    for reader in (stored.DenseRows, stored.CsrRows):

        def noted(rows, *span, read=reader.read):
            seen.append(span)
            return read(rows, *span)

        monkeypatch.setattr(reader, "read", noted)
    return seen


def open_in(folder):
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            found += [link.stat()] if link.readlink().is_relative_to(folder) else []
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_each_block_is_decoded_once(kind, packed, spans):
    on_disk, _ = packed(kind)
    for model in MODELS.values():
        spans.clear()
        clone(model).fit_transform(on_disk)
        assert 2 < len(spans) == len(set(spans))
    assert_same_fit(nmf(), on_disk, X)


@pytest.mark.parametrize("kind", ["h5py", "h5py CSR"])
@pytest.mark.parametrize("good_writes", [None, 0, 3])
def test_a_full_disk_changes_no_bit(kind, good_writes, packed, spans, monkeypatch):
    on_disk, _ = packed(kind)
    expected = [clone(model).fit_transform(on_disk) for model in MODELS.values()]
    append = scratch.ScratchArray.append

    def failing(array, values):
        if next(allowance, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(array, values)

    if good_writes is None:
        monkeypatch.setattr(scratch, "MOST_OF_FREE", 0)
    else:
        monkeypatch.setattr(scratch.ScratchArray, "append", failing)
    for model, scores in zip(MODELS.values(), expected, strict=True):
        allowance = iter(range(good_writes or 0))
        spans.clear()
        assert_same_bits(clone(model).fit_transform(on_disk), scores)
        assert len(spans) > len(set(spans))


def test_csc_says_what_room_it_needs(packed, monkeypatch):
    monkeypatch.setattr(scratch, "MOST_OF_FREE", 0)
    with pytest.raises(OSError, match=r"(?s)has room for .* Set TMPDIR"):
        PCA(2).fit(packed("h5py CSC")[0])


@on_linux
def test_scratch_files_are_private_nameless_and_end_with_the_call(packed, folder):
    data = as_data(packed("h5py CSR")[0], 2)
    with data.open():
        assert {(each.st_nlink, each.st_mode & 0o077) for each in open_in(folder)} == {(0, 0)}
        assert not list(folder.iterdir())
    del data
    assert not open_in(folder)


@on_linux
def test_a_folder_in_memory_is_not_used(folder):
    device = folder.stat().st_dev
    line = f"30 1 {os.major(device)}:{os.minor(device)} / /tmp rw shared:9 - %s none rw\n"
    scratch.MOUNTS.write_text(line % "ext4")
    assert scratch.scratch_folder(1) == str(folder)
    scratch.MOUNTS.write_text(line % "tmpfs")
    with suppress(OSError):
        assert scratch.scratch_folder(1) == scratch.SPARE_FOLDER


def test_a_transform_and_a_plain_file_need_no_scratch(packed, file, monkeypatch):
    monkeypatch.setattr(scratch.ScratchArray, "__init__", lambda *_: pytest.fail("It was made."))
    model = PCA(2).fit(file.create_dataset("plain", data=X))
    assert model.transform(packed("h5py")[0]).shape == (len(X), 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_to_a_block_that_was_just_decoded_is_noticed(kind, packed, monkeypatch):
    (on_disk, values), reader = packed(kind), stored.CsrRows if " " in kind else stored.DenseRows
    read = reader.read

    def changing(rows, start, stop):
        matrix = read(rows, start, stop)
        if start == 0:
            values[0] = 99
        return matrix

    monkeypatch.setattr(reader, "read", changing)
    with pytest.raises(ValueError, match="X changed while it was being read"):
        PCA(2, n_threads=1).fit(on_disk)


def test_a_view_decodes_and_watches_only_what_it_selects(packed, spans, monkeypatch):
    (on_disk, values), rows, columns = packed("h5py CSR"), np.arange(200, 70, -1), [7, 2, 29, 11]

    def view():
        selected = stored.SelectedRows(stored_rows(on_disk), rows)
        return OnDisk(selected, 1).take_columns(np.array(columns))

    assert_same_fit(nmf(n_components=2), view(), X[rows][:, columns])
    assert sum(stop - start for start, stop in spans) == len(rows)
    monkeypatch.setattr(
        scratch.ScratchArray, "append", lambda *_: values.__setitem__(2000, values[2000] + 1)
    )
    with pytest.raises(ValueError, match="X changed while it was being read"):
        PCA(2).fit(view())


def test_a_change_after_the_decoding_leaves_the_first_contents(packed):
    on_disk, values = packed("h5py CSR")
    expected, data = PCA(2).fit_transform(on_disk), as_data(on_disk, 1)
    with data.unchanged():
        values[...] = 7
        assert_same_bits(PCA(2).fit_transform(data), expected)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", ">f8", "?"])
@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"fletcher32": True}])
def test_chunks_are_unpacked_as_hdf5_unpacks_them(dtype, options, tmp_path):
    with h5py.File(tmp_path / "X.h5", "w") as file:
        array = file.create_dataset(
            "X", X.shape, dtype, chunks=(7, 11), compression="gzip", fillvalue=1, **options
        )
        array[:100] = X[:100].astype(dtype)
        array.id.write_direct_chunk((105, 0), np.zeros((7, 11), dtype).tobytes(), filter_mask=3)
    with h5py.File(tmp_path / "X.h5", "r+") as file:
        array, reader = file["X"], FileArray.of(file["X"])
        for start, stop in [(0, 100), (3, 5), (6, 23), (9, 9), (99, 110), (120, 240)]:
            assert_array_equal(reader.read(start, stop), array[start:stop], strict=True)
        before = reader.stamp(0, 50), reader.stamp(200, 240)
        array[-1, -1] = 0
        assert reader.stamp(0, 50) == before[0]
        assert reader.stamp(200, 240) != before[1]


def test_a_damaged_chunk_is_an_error(packed):
    array, _ = packed("h5py")
    stream = array.id.read_direct_chunk((50, 0))[1]
    for damaged in (stream[:-9], stream[:-1] + bytes([stream[-1] ^ 1])):
        array.id.write_direct_chunk((50, 0), damaged)
        with pytest.raises(OSError, match="filter returned failure"):
            PCA(2).fit(array)
