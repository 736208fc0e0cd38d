"""Saving over a file that is open, which Windows refuses until it is closed."""

import errno
import os
import sys

import pytest

from rankfold import PCA, load
from rankfold._io import replace
from suite import B


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """An open saved model. Other systems are held to Windows' rule."""
    rename = os.replace

    def as_on_windows(source, target):
        if not file.closed:
            raise PermissionError(errno.EACCES, "Access is denied", source)
        rename(source, target)

    PCA(2).fit(B).save(tmp_path / "model")
    with (tmp_path / "model").open("rb") as file:
        if sys.platform != "win32":
            monkeypatch.setattr(os, "replace", as_on_windows)
            monkeypatch.setattr(replace, "_rename", replace._rename_when_free)
        yield file


def test_a_save_waits_for_a_reader(reader, tmp_path, monkeypatch):
    model = PCA(3).fit(B)
    monkeypatch.setattr(replace.time, "sleep", lambda _: reader.close())
    model.save(reader.name)
    assert (load(reader.name).n_components, os.listdir(tmp_path)) == (3, ["model"])


def test_a_file_that_stays_open_is_named_and_kept(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(replace, "PAUSES", (0, 0))
    with pytest.raises(PermissionError, match=r"close it there.*model'$"):
        PCA(3).fit(B).save(reader.name)
    assert (load(reader.name).n_components, os.listdir(tmp_path)) == (2, ["model"])
