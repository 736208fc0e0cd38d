"""scikit-learn's functions and `IncrementalPCA`, and whole scripts with only the import changed."""

import inspect
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sklearn import decomposition
from sklearn.datasets import load_digits, load_iris
from sklearn.utils import extmath

from rankfold import NMF, IncrementalPCA, non_negative_factorization, randomized_svd
from spectra import signal, with_spectrum
from suite import COUNTS, B, assert_close, assert_same_bits, ignore_convergence, storages

pytestmark = ignore_convergence

TOPICS = """
from sklearn.decomposition import NMF, non_negative_factorization
from sklearn.feature_extraction.text import TfidfTransformer

X = TfidfTransformer().fit_transform(counts)
errors = []
for extra in ({}, {"solver": "mu", "beta_loss": "kullback-leibler", "max_iter": 100}):
    model = NMF(4, init="nndsvda", alpha_W=5e-5, l1_ratio=0.5, random_state=1, **extra).fit(X)
    top_words = model.components_.argsort()[:, -5:]
    errors.append(model.reconstruction_err_)
_, H, n_iter = non_negative_factorization(X[::2], n_components=4, random_state=0)
W, H, _ = non_negative_factorization(X, H=H, update_H=False)
errors.append(np.linalg.norm(X.toarray() - W @ H))
"""
IMAGES = """
from sklearn.decomposition import NMF, PCA
from sklearn.utils.extmath import randomized_svd

centred = images - images.mean(axis=0)
errors = []
for model, X in [
    (PCA(6, svd_solver="randomized", whiten=True, random_state=0), centred),
    (NMF(6, tol=5e-3, random_state=0), images),
]:
    errors.append(np.linalg.norm(X - model.inverse_transform(model.fit_transform(X))))
    gallery = model.components_.reshape(6, 8, 8)
U, s, Vt = randomized_svd(centred, n_components=6, random_state=0)
errors.append(np.linalg.norm(centred - U @ np.diag(s) @ Vt))
"""
INCREMENTAL = """
from sklearn.decomposition import PCA, IncrementalPCA

at_once = IncrementalPCA(n_components=2, batch_size=10)
difference = np.abs(np.abs(at_once.fit_transform(iris)) - np.abs(PCA(2).fit_transform(iris))).mean()
in_parts = IncrementalPCA(n_components=8, whiten=True)
for batch in np.array_split(images, 6):
    in_parts.partial_fit(batch)
restored = in_parts.inverse_transform(in_parts.transform(images))
errors = [difference, np.linalg.norm(images - restored)]
"""


@pytest.mark.parametrize("script", [TOPICS, IMAGES, INCREMENTAL], ids=["topics", "images", "parts"])
def test_a_script_with_its_import_changed_ends_as_well(script):
    images = load_digits().data[:300].astype(np.float32)
    given = {"np": np, "counts": sp.csr_array(COUNTS), "images": images, "iris": load_iris().data}
    changed = re.sub(r"sklearn\.(decomposition|utils\.extmath)", "rankfold", script)
    assert changed != script
    theirs, ours = dict(given), dict(given)
    exec(script, theirs)
    exec(changed, ours)
    assert np.all(np.array(ours["errors"]) <= 1.02 * np.array(theirs["errors"]))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (IncrementalPCA, decomposition.IncrementalPCA),
        (non_negative_factorization, decomposition.non_negative_factorization),
        (randomized_svd, extmath.randomized_svd),
    ],
)
def test_the_parameters_come_in_the_same_order_with_the_same_defaults(ours, theirs):
    found, expected = (
        [(p.name, p.kind, p.name == "solver" or p.default) for p in parameters.values()]
        for parameters in (inspect.signature(function).parameters for function in (ours, theirs))
    )
    assert found[: len(expected)] == expected


@pytest.mark.parametrize("batch_size", [None, 7, 100])
@pytest.mark.parametrize("shape", [(60, 12), (9, 30)], ids=str)
def test_incremental_pca_counts_as_scikit_learn_does(shape, batch_size):
    X = signal(*shape)
    ours, theirs = (
        at(batch_size=batch_size) for at in (IncrementalPCA, decomposition.IncrementalPCA)
    )
    for name in ("batch_size_", "n_components_", "n_samples_seen_"):
        assert getattr(ours.fit(X), name) == getattr(theirs.fit(X), name)
    assert IncrementalPCA().partial_fit(X[:5]).partial_fit(X).components_.shape == (5, shape[1])


def test_incremental_pca_gives_the_same_attributes_where_nothing_is_dropped():
    X = signal(200, 8)
    ours, theirs = (
        IncrementalPCA(whiten=True).fit(X),
        decomposition.IncrementalPCA(whiten=True).fit(X),
    )
    for name in filter(lambda name: name.endswith("_"), vars(theirs)):
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-9)
    assert_close(ours.transform(X), theirs.transform(X), 1e-9)


@storages
@pytest.mark.parametrize("shape", [(150, 60), (60, 150)], ids=str)
@pytest.mark.parametrize("options", [{}, {"n_iter": 0}, {"n_iter": 2, "n_oversamples": 0}], ids=str)
@pytest.mark.parametrize(("dtype", "share"), [("f8", 1e-9), ("f4", 1e-3)])
def test_randomized_svd_gives_scikit_learns_triplets(store, shape, options, dtype, share):
    M = store(with_spectrum(np.linspace(9, 1, 40), shape).astype(dtype))
    expected = extmath.randomized_svd(M, 5, random_state=0, **options)
    for ours, theirs in zip(randomized_svd(M, 5, random_state=0, **options), expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, share)


@pytest.mark.parametrize("shape", [(50, 12), (12, 50)], ids=str)
@pytest.mark.parametrize("values", [[0], [3, 2], np.logspace(0, -10, 11)], ids=len)
def test_randomized_svd_is_orthonormal_and_exact_up_to_and_past_the_rank(shape, values):
    M = with_spectrum(values, shape)
    U, s, Vt = randomized_svd(M, 20, random_state=0)
    assert_close(U.T @ U, np.eye(12), 1e-12)
    assert_close(Vt @ Vt.T, np.eye(12), 1e-12)
    np.testing.assert_allclose(s, np.r_[values, np.zeros(12 - len(values))], atol=1e-9)
    np.testing.assert_allclose(U * s @ Vt, M, atol=1e-9)


def test_randomized_svd_reads_a_dask_array_and_any_threads_give_the_same_bits():
    M = np.random.default_rng(0).normal(size=(3000, 150))
    expected = randomized_svd(M, 5, random_state=0, n_threads=1)
    blocks = pytest.importorskip("dask.array").from_array(M, (1000, -1))
    threaded = randomized_svd(M, 5, random_state=0, n_threads=3)
    for part, lazy, plain in zip(
        threaded, randomized_svd(blocks, 5, random_state=0), expected, strict=True
    ):
        assert_same_bits(part, plain)
        assert_close(lazy, plain, 1e-9)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: randomized_svd(B, 0), "'n_components' parameter of randomized_svd"),
        (lambda: randomized_svd(B, 2, transpose=1), "'transpose' parameter"),
        (lambda: randomized_svd(B * [np.nan], 2), "M .*NaN at row 0, column 0"),
        (lambda: non_negative_factorization(B, update_H=0), "'update_H' parameter"),
        (lambda: non_negative_factorization(B, update_H=False), "needs the H"),
        (lambda: non_negative_factorization(B, H=B[:2, 1:], update_H=False), "H has 24 columns"),
        (lambda: non_negative_factorization(B, None, B[:2], 3, update_H=False), "H has 2 rows"),
        (lambda: non_negative_factorization(-B, H=B[:2], update_H=False), "(?i)negative"),
    ],
)
def test_bad_input_is_refused_by_name(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@storages
@pytest.mark.parametrize("update_H", [True, False])
@pytest.mark.parametrize("solver", [{"solver": "cd"}, {"solver": "mu", "beta_loss": 1}], ids=str)
def test_the_factorization_replays_a_named_solver(store, update_H, solver):
    options = {"update_H": update_H, "alpha_W": 1e-3, "max_iter": 30, "random_state": 0, **solver}
    ours, theirs = (
        at(store(COUNTS), None, None if update_H else B[:3].copy(), 3, **options)
        for at in (non_negative_factorization, decomposition.non_negative_factorization)
    )
    assert_close(ours[0], theirs[0], 1e-6)
    assert_close(ours[1], theirs[1], 1e-6)
    assert ours[2] == (theirs[2] if update_H else 1)


def test_the_factorization_is_that_of_nmf_from_a_start_that_is_left_alone():
    model, start = NMF(init="custom"), {"W": B[:, :3], "H": B[:3]}
    W, H, n_iter = non_negative_factorization(B, init="custom", **start)
    assert_same_bits(W, model.fit_transform(B, **start))
    assert_same_bits(H, model.components_)
    assert n_iter == model.n_iter_


def test_a_held_h_is_matched_by_name_and_frames_give_arrays():
    frame = pd.DataFrame(B).add_prefix("gene")
    expected = NMF.from_components(B[:3]).transform(B)
    with sklearn.config_context(transform_output="pandas"):
        assert type(non_negative_factorization(frame, n_components=2)[0]) is np.ndarray
        for H in (B[:3], frame.iloc[:3, ::-1]):
            W, held, _ = non_negative_factorization(frame, H=H, update_H=False)
            assert type(W) is np.ndarray
            assert_close(W, expected, 1e-9)
            assert_same_bits(held, B[:3])
    with pytest.warns(RuntimeWarning, match="W is ignored"):
        non_negative_factorization(B, expected, B[:3], update_H=False)
