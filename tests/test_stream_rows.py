"""A saved or pickled stream holds none of its rows."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from rankfold import OjaPCA, load
from suite import (
    B,
    assert_close,
    assert_same_bits,
    assert_same_fit,
    every_stream,
    ignore_convergence,
    planted,
    storages,
)

pytestmark = ignore_convergence


def to_file(model, path):
    model.save(path)
    return path.read_bytes(), load(path)


def to_pickle(model, path):
    written = pickle.dumps(model)
    return written, pickle.loads(written)


ways = pytest.mark.parametrize("keep", [to_file, to_pickle])


@every_stream
@storages
@pytest.mark.parametrize(("method", "keep"), [("fit", to_file), ("partial_fit", to_pickle)])
@pytest.mark.parametrize("shape", [(10, 25), (2100, 12), (10, 400)], ids=str)
def test_no_row_is_written_and_none_is_lost(make, keep, store, method, shape, tmp_path):
    X = planted(*shape)
    model = getattr(make(), method)(store(X))
    unkept = copy.copy(model)
    written, twin = keep(model, tmp_path / "model")
    assert not any(row[:3].tobytes() in written for row in X[-20:])
    assert twin.n_samples_seen_ == len(X)
    assert_same_bits(twin.components_, unkept.components_)
    assert_same_fit(twin.partial_fit(X), model.partial_fit(X))


@pytest.mark.parametrize("count", [3, 12])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_sketch_with_room_for_every_row_is_not_the_rows(method, count, tmp_path):
    X = np.random.default_rng(0).normal(size=(10, 600))
    getattr(OjaPCA(count), method)(X).save(tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        sketch = file["oja_stream/summary/scatter"]
    rows = X - X.mean(axis=0)
    assert_close(sketch @ sketch.T, rows.T @ rows, 1e-6)
    lengths = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(sketch, axis=0))
    assert np.all(np.abs(rows @ sketch) <= 0.95 * lengths)


@pytest.mark.parametrize("scale", [None, "std"])
def test_a_row_that_leads_every_column_is_not_kept_as_their_maximum(scale):
    X = np.r_[B, 1000 * B[:1]]
    assert X[-1, :3].tobytes() not in pickle.dumps(OjaPCA(3, scale=scale).fit(X))


@every_stream
@ways
def test_ending_a_block_keeps_an_edit(make, keep, tmp_path):
    model = make().partial_fit(B)
    model.components_ = edited = 2 * model.components_
    assert_same_bits(keep(model, tmp_path / "model")[1].components_, edited)
    assert_same_bits(model.components_, edited)


@every_stream
def test_a_copy_or_a_failed_save_ends_no_block(make, tmp_path):
    model = make().partial_fit(B)
    twins = [copy.copy(model), copy.deepcopy(model)]
    with pytest.raises(FileNotFoundError):
        model.save(tmp_path / "absent" / "model")
    for stream in [model, *twins]:
        assert_same_fit(stream.partial_fit(B[::-1]), make().partial_fit(np.r_[B, B[::-1]]))


@every_stream
def test_a_deep_copy_has_arrays_of_its_own(make):
    model = make().partial_fit(B)
    before = model.components_.copy()
    copy.deepcopy(model).components_[:] = 0
    assert_same_bits(model.components_, before)


@pytest.mark.parametrize("name", ["oja", "oja-sketch", "online", "online-kl"])
def test_an_earlier_file_sheds_its_rows_when_it_is_saved_again(name, tmp_path):
    earlier = Path(__file__).parent / "saved" / "format-1" / f"{name}.model.npz"
    model = load(earlier)
    model.save(tmp_path / "model")
    for path, has_rows in [(earlier, True), (tmp_path / "model", False)]:
        with np.load(path) as file:
            assert any("waiting" in key for key in file) == has_rows
    more = sp.eye(3, model.n_features_in_, format="csr")
    twin = load(tmp_path / "model").partial_fit(more)
    assert twin.n_samples_seen_ == load(earlier).n_samples_seen_ + 3
    assert_same_fit(twin, model.partial_fit(more))
