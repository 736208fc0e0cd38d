"""The file of a saved model: how it is written, and what is refused."""

import errno
import io
import json
import os
import pickle
import re
import signal
import stat
import sys
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import clone, config_context

from rankfold import NMF, PCA, OjaPCA, load
from rankfold._io import replace
from suite import B, assert_same_bits, assert_same_fit

on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.fixture
def model():
    return PCA(2).fit(B[:, :3])


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, change):
    """Apply `change(header, arrays)` to the file, with NumPy and JSON alone."""
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    header = json.loads(arrays.pop("rankfold").item())
    change(header, arrays)
    np.savez(path, rankfold=np.array(json.dumps(header).encode()), **arrays)


def assert_refused(path, words):
    with pytest.raises(ValueError, match=re.escape(repr(str(path))) + " " + words):
        load(path)


def test_numpy_alone_can_read_the_file(model, path):
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["rankfold"].item())
        assert_same_bits(file["attributes/components_"], model.components_)
    assert (header["format_version"], header["estimator"]) == (2, "PCA")
    assert header["parameters"] == model.get_params()


def test_a_stream_that_was_never_read_is_saved_with_its_components(tmp_path):
    OjaPCA(2).partial_fit(B).save(tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        assert_same_bits(file["attributes/components_"], OjaPCA(2).partial_fit(B).components_)


@pytest.mark.parametrize("name", ["model", "model.v1.bin", "é ü", "x" * 250])
def test_the_path_is_used_as_given(model, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    model.save(name)
    assert os.listdir() == [name]
    assert_same_fit(load(name), model)


def test_the_same_model_gives_the_same_bytes(path, tmp_path):
    load(path).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["numpy.lib.format.write_array", "os.fsync", "os.replace"])
def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(path, monkeypatch, step, error):
    def fail(*arguments, **keywords):
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(step, fail)
    with pytest.raises(type(error)):
        PCA(3).fit(B).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_what_a_file_cannot_hold_is_named(model, path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="parameters/tol is a set"):
        model.set_params(tol={1}).save(path)
    model._cache_ = 1
    with pytest.raises(TypeError, match="the attribute _cache_"):
        model.save(path)
    assert path.read_bytes() == before


def test_a_bad_path_is_named(model, tmp_path):
    for call in (model.save, load):
        with pytest.raises(FileNotFoundError, match=r"absent.+model"):
            call(tmp_path / "absent" / "model")
    for folder in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(IsADirectoryError):
            model.save(folder)
    assert not any(tmp_path.iterdir())


@on_posix
def test_a_link_is_followed_and_permissions_are_kept(path, tmp_path):
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o600)
    (tmp_path / "latest").symlink_to(path)
    PCA(3).fit(B).save(tmp_path / "latest")
    assert (load(path).n_components, stat.S_IMODE(path.stat().st_mode)) == (3, 0o600)


@on_posix
def test_a_special_file_is_not_replaced(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        model.save(tmp_path / "pipe")


def test_a_read_only_file_is_not_replaced(model, path, monkeypatch):
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        # The superuser may write to any file.
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match="read-only"):
        model.save(path)


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 13), 1, len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert_refused(path, "is truncated or damaged")


def test_a_changed_byte_is_refused_or_makes_no_difference(model, path):
    whole, refusals = path.read_bytes(), []
    for position in range(0, len(whole), 7):
        changed = bytearray(whole)
        changed[position] ^= 1 << position % 8
        path.write_bytes(changed)
        try:
            assert_same_fit(load(path), model)
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert all(path.name in message for message in refusals)


def zip_of_text(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("readme.txt", "hello")


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"gene,count\n"),
        lambda file: np.save(file, B),
        lambda file: np.savez(file, components_=B),
        lambda file: np.savez(file, rankfold=B),
        lambda file: np.savez(file, rankfold=np.array(b"[1]")),
        lambda file: sp.save_npz(file, sp.csr_array(B)),
        lambda file: pickle.dump(PCA(2).fit(B), file),
        zip_of_text,
    ],
)
def test_a_foreign_file_is_refused(write, path):
    with path.open("wb") as file:
        write(file)
    assert_refused(path, "is not a saved rankfold model")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda header, _: header.update(format_version=3), "has format version 3"),
        (lambda header, _: header.update(estimator="ICA"), "holds the estimator 'ICA'"),
        (lambda header, _: header.update(estimator="load"), "holds the estimator 'load'"),
        (lambda header, _: header.update(rotation=1), "holds 'rotation'"),
        (lambda header, _: header["parameters"].update(robust=True), "holds 'robust'"),
    ],
)
def test_a_file_from_a_newer_release_is_refused(path, change, words):
    rewrite(path, change)
    assert_refused(path, f"needs a newer rankfold .* {words}")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda header, _: header.update(format_version="1"), "format version is '1'"),
        (lambda header, _: header.pop("solver"), "solver is missing"),
        (lambda header, _: header.pop("parameters"), "parameters is missing"),
        (lambda header, _: header["solver"].update(beta="2"), "beta cannot be '2'"),
        (lambda header, _: header["attributes"].pop("components_"), "components_ is missing"),
        (lambda header, _: header["attributes"].update(transform=1), "'transform' is not the name"),
        (lambda _, arrays: arrays.pop("attributes/components_"), "attributes/components_"),
        (lambda _, arrays: arrays.update({"attributes/components_": [{}]}), "array attributes/co"),
        (
            lambda header, _: header["parameters"]["random_state"]["$random_state"]["state"].update(
                pos=10**6
            ),
            "position of a random state",
        ),
    ],
)
def test_a_file_with_a_part_wrong_is_refused(path, change, words):
    NMF(1, random_state=np.random.RandomState(0)).fit(B).save(path)
    rewrite(path, change)
    assert_refused(path, f"is .*damaged: .*{words}")


def test_an_array_that_states_a_huge_shape_is_not_allocated(path):
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        claim, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("rankfold.npy", claim.getvalue())
    assert_refused(path, "is truncated or damaged")


def test_a_parameter_younger_than_the_file_takes_its_default(model, path):
    rewrite(path, lambda header, _: header["parameters"].pop("n_oversamples"))
    assert load(path).get_params() == model.get_params()


def test_a_file_from_a_machine_of_the_other_byte_order_loads(tmp_path):
    def swap(header, arrays):
        arrays.update({name: a.astype(a.dtype.newbyteorder()) for name, a in arrays.items()})

    model = OjaPCA(2).fit(B).partial_fit(sp.csr_array(B))
    model.save(tmp_path / "model.npz")
    rewrite(tmp_path / "model.npz", swap)
    assert_same_fit(load(tmp_path / "model.npz").partial_fit(B), model.partial_fit(B))


def test_metadata_requests_are_kept(path):
    with config_context(enable_metadata_routing=True):
        model = NMF(2).set_fit_request(sample_weight="w", H=False).fit(np.eye(2))
        model.set_score_request(sample_weight=True).save(path)
    loaded = load(path)
    for each in (loaded, clone(loaded)):
        for method in ("fit", "score"):
            found, expected = (getattr(m.get_metadata_routing(), method) for m in (each, model))
            assert found.requests == expected.requests
        assert each.get_metadata_routing().fit.requests["sample_weight"] == "w"


def killed_save(model, path):
    if (child := os.fork()) == 0:
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        model.save(path)
    os.waitpid(child, 0)


def test_a_save_clears_up_after_a_killed_one_to_the_same_path(model, path, in_child):
    in_child(killed_save, model, path.with_name("other"))
    others = set(path.parent.iterdir())
    in_child(killed_save, model, path)
    assert len(list(path.parent.iterdir())) == 3
    model.save(path)
    assert set(path.parent.iterdir()) == others


@pytest.mark.parametrize("step", ["_hold", "fsync", "replace"])
def test_a_save_does_no_harm_to_one_that_is_under_way(model, path, monkeypatch, step):
    owner = replace if step == "_hold" else os
    original, before = getattr(owner, step), path.read_bytes()

    def overtaken(*arguments):
        monkeypatch.undo()
        NMF.from_components([[1.0]]).save(path)
        return original(*arguments)

    monkeypatch.setattr(owner, step, overtaken)
    model.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
