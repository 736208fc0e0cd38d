"""NMF as a scikit-learn estimator: its checks, its tools, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import decomposition
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from nmf_reference import SMALL, model
from rankfold import NMF
from suite import ignore_convergence

pytestmark = ignore_convergence

#: They want `fit_transform` to equal `transform`, which scikit-learn's solvers do not give.
FAILED_BY_BOTH = ["check_transformer_general", "check_transformer_data_not_an_array"]
#: A replayed start draws a number for each row, so repeating a row changes the start.
NEED_WEIGHTS = [
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
]


def excuses(estimator):
    if estimator.solver == "auto":
        return {}
    return {
        **dict.fromkeys(FAILED_BY_BOTH, "scikit-learn's fails it too"),
        **dict.fromkeys(NEED_WEIGHTS, "scikit-learn's has no sample_weight"),
    }


@estimator_checks.parametrize_with_checks(
    [
        NMF(),
        NMF(beta_loss="kullback-leibler"),
        NMF(2, missing="nan"),
        NMF(2, scale="std"),
        NMF(solver="cd"),
        NMF(solver="mu"),
    ],
    expected_failed_checks=excuses,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_the_excuses_are_true(solver):
    theirs = decomposition.NMF(solver=solver)
    assert not has_fit_parameter(theirs, "sample_weight")
    for name in FAILED_BY_BOTH:
        with pytest.raises(AssertionError, match="outcomes not consistent"):
            getattr(estimator_checks, name)("NMF", theirs)


@pytest.mark.parametrize("solver", ["auto", "cd", "mu"])
def test_it_works_in_a_searched_pipeline(solver):
    pipeline = make_pipeline(model(solver=solver), Ridge(1e-6))
    search = GridSearchCV(pipeline, {"nmf__n_components": [1, 4]}, cv=2).fit(SMALL, SMALL[:, 0])
    assert search.best_params_ == {"nmf__n_components": 4}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize("solver", ["auto", "cd", "mu"])
def test_clone_pickle_and_set_output(solver):
    frame = pd.DataFrame(SMALL, index=range(100, 160)).add_prefix("gene")
    fitted = model(2, solver=solver, shuffle=True).set_output(transform="pandas").fit(frame)
    W = fitted.transform(frame)
    assert (list(W.columns), W.index[0]) == (["nmf0", "nmf1"], 100)
    assert pickle.loads(pickle.dumps(fitted)).transform(frame).equals(W)
    assert clone(fitted).fit(frame).transform(frame).equals(W)


W0, H0 = SMALL[:, :4], SMALL[:4]
CUSTOM = {"init": "custom"}
REFUSED = [
    ({"n_components": 0}, {}, "'n_components' parameter"),
    ({"init": "svd"}, {}, "'init' parameter"),
    ({"solver": "als"}, {}, "'solver' parameter"),
    ({"beta_loss": "poisson"}, {}, "'beta_loss' parameter"),
    ({"beta_loss": np.nan}, {}, "'beta_loss' parameter"),
    ({"tol": -1}, {}, "'tol' parameter"),
    ({"max_iter": 0}, {}, "'max_iter' parameter"),
    ({"alpha_W": -1}, {}, "'alpha_W' parameter"),
    ({"alpha_H": "other"}, {}, "'alpha_H' parameter"),
    ({"l1_ratio": 2}, {}, "'l1_ratio' parameter"),
    ({"missing": "zero"}, {}, "'missing' parameter"),
    ({"scale": True}, {}, "'scale' parameter"),
    ({"fixed_components": "H"}, {}, "'fixed_components' parameter"),
    ({"solver": "cd", "beta_loss": 1}, {}, "solver 'cd' does not handle"),
    ({"solver": "mu", "missing": "nan"}, {}, 'missing needs solver="auto"'),
    ({"solver": "cd", "fixed_components": H0}, {}, 'fixed_components needs solver="auto"'),
    ({"n_components": 26, "init": "nndsvd"}, {}, "which is 25"),
    ({"fixed_components": SMALL[:5]}, {}, "5 rows, but n_components is 4"),
    ({"fixed_components": H0[:, 1:]}, {}, "24 columns, but X has 25"),
    ({"fixed_components": -H0}, {}, "fixed_components holds -"),
    ({"fixed_components": H0 * [[1], [0], [1], [1]]}, {}, "Row 1 of fixed_components"),
    (CUSTOM, {"W": W0}, "needs H"),
    (CUSTOM, {"H": H0[:3]}, "3 rows, but n_components is 4"),
    (CUSTOM, {"H": H0 * np.nan}, "H holds NaN"),
    (CUSTOM, {"H": H0 * 0}, "H is full of zeros"),
    (CUSTOM, {"H": H0, "W": W0[1:]}, r"W has shape \(59, 4\)"),
    (CUSTOM, {"H": H0, "W": -W0}, "W holds -"),
    (CUSTOM, {"H": H0, "W": 0 * W0}, "W is full of zeros"),
    ({}, {"sample_weight": np.ones(59)}, "X has 60 rows"),
    ({}, {"sample_weight": -np.ones(60)}, r"sample_weight\[0\]"),
    ({}, {"sample_weight": np.zeros(60)}, "all zero"),
]


@pytest.mark.parametrize(("settings", "arguments", "message"), REFUSED)
def test_a_refused_fit_says_why_and_changes_nothing(settings, arguments, message):
    fitted = model(tol=0, max_iter=2).fit(SMALL[:, :9]).set_params(**settings)
    before = dict(vars(fitted))
    with pytest.raises(ValueError, match=message):
        fitted.fit(SMALL, **arguments)
    assert vars(fitted).keys() == before.keys()
    assert all(vars(fitted)[name] is value for name, value in before.items())


@pytest.mark.parametrize(
    ("H", "settings", "message"),
    [
        (-H0, {}, "H holds -"),
        (H0[:0], {}, "H is empty"),
        (H0[0], {}, "2D"),
        (H0, {"n_components": 3}, "H has 4 rows"),
        (H0, {"scale": "std"}, "no X to take scales from"),
        (H0, {"beta_loss": "poisson"}, "'beta_loss' parameter"),
    ],
)
def test_from_components_refuses(H, settings, message):
    with pytest.raises(ValueError, match=message):
        NMF.from_components(H, **settings)


def test_a_start_that_will_not_be_used_well_is_warned_of():
    with pytest.warns(RuntimeWarning, match="ignored unless"):
        model().fit(SMALL, H=H0)
    with pytest.warns(UserWarning, match="cannot update zeros"):
        model(solver="mu", init="nndsvd").fit(SMALL)


def test_a_clone_of_known_components_is_unfitted():
    known = NMF.from_components(H0)
    check_is_fitted(known)
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(known))


@pytest.mark.parametrize("solver", ["auto", "cd", "mu"])
def test_the_callers_start_is_not_written_to(solver):
    W, H = W0.copy(), H0.copy()
    model(solver=solver, **CUSTOM).fit(SMALL, W=W, H=H)
    assert np.array_equal(W, W0)
    assert np.array_equal(H, H0)
