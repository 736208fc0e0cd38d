"""`TruncatedSVD` against scikit-learn's, and the linear estimators within scikit-learn's tools."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from rankfold import PCA, IncrementalPCA, OjaPCA, TruncatedSVD
from spectra import FORMS, assert_well_formed, counts, dense, signal
from suite import assert_close, ignore_convergence

ESTIMATORS = [TruncatedSVD, PCA, OjaPCA]
ATTRIBUTES = ["components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"]


def assert_same_fit(ours, theirs, X, share):
    assert_close(ours.fit_transform(X), theirs.fit(X).transform(X), share)
    for name in ATTRIBUTES:
        assert_close(getattr(ours, name), getattr(theirs, name), share)
        assert getattr(ours, name).dtype == getattr(theirs, name).dtype
    scores = theirs.transform(X)
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores), share)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(20, 12), (150, 60), (60, 150), (420, 400)])
@pytest.mark.parametrize(("algorithm", "share"), [("auto", 1e-4), ("arpack", 1e-7)])
def test_equals_arpack(form, shape, algorithm, share):
    theirs = decomposition.TruncatedSVD(5, algorithm="arpack", random_state=0)
    X = FORMS[form](dense(counts(*shape)))
    assert_same_fit(TruncatedSVD(5, algorithm=algorithm), theirs, X, share)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(20, 12), (12, 20), (150, 60), (60, 150), (80, 80)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_iter": 0},
        {"n_iter": 1, "n_oversamples": 1},
        {"n_iter": 2, "power_iteration_normalizer": "none"},
        {"n_iter": 3, "power_iteration_normalizer": "LU"},
    ],
    ids=str,
)
def test_randomized_replays(form, shape, options):
    # On noise the approximation is far from the truth, so only the same draws can agree.
    X = FORMS[form](np.random.default_rng(0).normal(size=shape))
    options = {"algorithm": "randomized", "random_state": 3, **options}
    assert_same_fit(TruncatedSVD(8, **options), decomposition.TruncatedSVD(8, **options), X, 1e-6)


def test_randomized_replays_in_float32():
    X, options = signal(150, 60).astype(np.float32), {"algorithm": "randomized", "random_state": 0}
    assert_same_fit(TruncatedSVD(5, **options), decomposition.TruncatedSVD(5, **options), X, 1e-4)


def test_randomized_takes_the_same_draws_from_a_generator():
    states = np.random.RandomState(0), np.random.RandomState(0)
    for kind, state in zip((TruncatedSVD, decomposition.TruncatedSVD), states, strict=True):
        kind(3, algorithm="randomized", random_state=state).fit(signal(40, 30))
    assert states[0].random() == states[1].random()


@pytest.mark.parametrize("shape", [(40, 30), (30, 40)])
@pytest.mark.parametrize("rank", [0, 1, 3])
def test_randomized_past_the_rank(shape, rank):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    model = TruncatedSVD(6, algorithm="randomized", random_state=0).fit(X)
    assert_well_formed(model)
    assert np.count_nonzero(model.singular_values_) == rank
    assert_close(model.inverse_transform(model.transform(X)), X, 1e-9)


@pytest.mark.parametrize("algorithm", ["auto", "randomized"])
def test_there_are_no_more_components_than_rows(algorithm):
    model = TruncatedSVD(8, algorithm=algorithm, random_state=0).fit(signal(5, 20))
    assert model.components_.shape == (5, 20)
    with pytest.raises(ValueError, match=r"n_components\(21\) must be <= n_features\(20\)"):
        model.set_params(n_components=21).fit(signal(30, 20))
    assert model.components_.shape == (5, 20)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (TruncatedSVD, decomposition.TruncatedSVD),
        (PCA, decomposition.PCA),
        (OjaPCA, decomposition.IncrementalPCA),
        (IncrementalPCA, decomposition.IncrementalPCA),
    ],
)
def test_has_every_public_name_and_default(ours, theirs):
    defaults = {**theirs().get_params(), **({"algorithm": "auto"} if ours is TruncatedSVD else {})}
    assert defaults.items() <= ours().get_params().items()
    assert next(iter(inspect.signature(ours).parameters)) == "n_components"
    X = signal(30, 6)
    model = ours(2).fit(X)
    names = [name for name in dir(theirs(2).fit(X)) if not name.startswith("_")]
    assert [name for name in names if not hasattr(model, name)] == []


@parametrize_with_checks(
    [
        TruncatedSVD(),
        TruncatedSVD(algorithm="randomized"),
        PCA(),
        PCA(svd_solver="randomized", whiten=True),
        OjaPCA(),
        IncrementalPCA(),
        IncrementalPCA(2, whiten=True, batch_size=10),
        OjaPCA(scale="std", half_life=50, whiten=True),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@ignore_convergence
@parametrize_with_checks(
    [OjaPCA(solver="sequential", max_iter=20)],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_fit_score_takes_y", "check_n_features_in_after_fitting"], "refuses partial_fit"
    ),
)
def test_estimator_checks_of_the_sequential_rule(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fit_transform_is_transform(estimator, form, dtype):
    X = FORMS[form](signal(80, 30).astype(dtype))
    model = estimator(4)
    scores = model.fit_transform(X)
    assert scores.dtype == dtype
    assert_array_equal(scores, model.transform(X))
    assert_array_equal(scores, pickle.loads(pickle.dumps(model)).transform(X))
    assert_close(model.transform(X[[7]]), scores[[7]], 10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_edited_components_are_obeyed(estimator):
    X = signal(40, 8)
    model = estimator(3)
    scores = model.fit_transform(X)
    model.components_[0] *= -1
    assert_close(model.transform(X), scores * [-1, 1, 1], 1e-12)
    model.components_ = model.components_[1:]
    assert_close(model.transform(X), scores[:, 1:], 1e-12)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_in_a_grid_search(estimator):
    X, y = load_iris(return_X_y=True)
    steps = Pipeline([("reduce", estimator()), ("classify", RidgeClassifier())])
    search = GridSearchCV(steps, {"reduce__n_components": [1, 4]}, cv=3).fit(X, y)
    assert search.best_params_ == {"reduce__n_components": 4}
    assert search.best_score_ > 0.75


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_frames_out_and_clones(estimator):
    frame = pd.DataFrame(signal(20, 4), columns=list("abcd"), index=range(100, 120))
    model = estimator(2).set_output(transform="pandas")
    scores = model.fit_transform(frame)
    assert list(scores.columns) == [f"{estimator.__name__.lower()}{j}" for j in range(2)]
    assert scores.index.equals(frame.index)
    pd.testing.assert_frame_equal(model.transform(frame), scores)
    twin = clone(model)
    with pytest.raises(NotFittedError):
        twin.transform(frame)
    pd.testing.assert_frame_equal(twin.fit_transform(frame), scores)
