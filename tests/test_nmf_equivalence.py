"""The replayed solvers against the installed scikit-learn."""

import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import decomposition

from nmf_reference import COUNTS, SMALL
from rankfold import NMF
from suite import assert_close

bench = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "benches" / "equivalence.py"))
BOTH = (NMF, decomposition.NMF)
METHODS = [("cd", 2), ("mu", 2), ("mu", 1)]
FEW_STEPS = {"tol": 0, "max_iter": 15, "random_state": 0}


@pytest.mark.parametrize("case", bench.cases(), ids=str)
def test_same_results(case):
    ours, theirs = (bench.run(estimator, case) for estimator in BOTH)
    assert (ours.n_iter, ours.warnings) == (theirs.n_iter, theirs.warnings)
    assert ours.W.dtype == ours.H.dtype == ours.new_W.dtype == case.dtype
    for name, difference in bench.differences(ours, theirs).items():
        assert difference <= case.bound, name


@pytest.mark.parametrize("case", bench.UNREPEATABLE, ids=str)
def test_scikit_learn_cannot_repeat_the_cases_that_are_left_out(case):
    scales = 1 + 1e-15 * np.arange(20)
    errors = [bench.run(decomposition.NMF, case, scale).error for scale in scales]
    assert np.ptp(errors) > 1e-3 * min(errors)


def test_every_parameter_and_attribute_is_there():
    ours, theirs = (inspect.signature(estimator).parameters for estimator in BOTH)
    assert list(ours)[: len(theirs)] == list(theirs)
    assert [name for name in theirs if ours[name].default != theirs[name].default] == ["solver"]
    ours, theirs = (estimator(3, **FEW_STEPS).fit(SMALL) for estimator in BOTH)
    assert {name for name in vars(theirs) if not name.startswith("_")} <= set(vars(ours))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize(("solver", "beta"), METHODS)
@pytest.mark.parametrize("k", [1, 9, 17, 25, 33, 130, None, "auto"])
def test_any_rank_with_the_default_start(solver, beta, k):
    models = [estimator(k, solver=solver, beta_loss=beta, **FEW_STEPS) for estimator in BOTH]
    assert_close(*(model.fit_transform(SMALL) for model in models), 1e-6)
    assert_close(*(model.components_ for model in models), 1e-6)


@pytest.mark.parametrize("init", ["random", "nndsvda", "nndsvdar"])
def test_a_generator_gives_the_same_draws(init):
    def fitted(estimator):
        settings = {**FEW_STEPS, "random_state": np.random.RandomState(5)}
        return estimator(4, solver="cd", init=init, shuffle=True, **settings).fit(SMALL)

    assert_close(*(fitted(estimator).components_ for estimator in BOTH), 1e-6)


@pytest.mark.parametrize(("solver", "beta"), METHODS)
@pytest.mark.parametrize("scale", [1e-9, 1e4])
def test_the_floors_and_early_stops_are_replayed_too(solver, beta, scale):
    settings = {"solver": solver, "beta_loss": beta, "random_state": 0, "max_iter": 2000}
    ours, theirs = (estimator(4, **settings).fit(SMALL * scale) for estimator in BOTH)
    assert ours.n_iter_ == theirs.n_iter_
    assert_close(ours.components_, theirs.components_, 1e-6)


@pytest.mark.parametrize(("solver", "beta"), METHODS)
def test_empty_rows_and_columns(solver, beta):
    X = COUNTS.toarray()
    X[[0, 7]] = X[:, [3]] = 0
    models = [estimator(4, solver=solver, beta_loss=beta, **FEW_STEPS) for estimator in BOTH]
    assert_close(*(model.fit_transform(sp.csr_array(X)) for model in models), 1e-6)
    assert_close(*(model.transform(COUNTS) for model in models), 1e-6)


def test_the_worked_example():
    X = sp.csr_array([[3.0, 1, 0], [2, 0, 1], [0, 1, 4], [2, 0, 3]])
    W = NMF(2, solver="mu").fit(X).transform(sp.csr_array([[2.0, 0, 5]]))
    assert W.round(3).tolist() == [[1.775, 0.599]]


@pytest.mark.parametrize("estimator", BOTH)
def test_kullback_leibler_transform_adds_the_l1_penalty_again_in_each_step(estimator):
    settings = {"beta_loss": 1, "alpha_W": 0.01, "l1_ratio": 1, **FEW_STEPS}
    fitted = estimator(4, solver="mu", **settings).fit(SMALL)
    H, l1 = fitted.components_, 0.01 * SMALL.shape[1]
    W = np.full((len(SMALL), 4), np.sqrt(SMALL.mean() / 4))
    for step in range(1, 16):
        W *= (SMALL / (W @ H)) @ H.T / (H.sum(axis=1) + step * l1)
    assert_close(fitted.transform(SMALL), W, 1e-9)
