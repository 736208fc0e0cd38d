"""bootstrap: its intervals cover planted truths, whatever the model and wherever X is."""

import io
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn import config_context
from sklearn.exceptions import NotFittedError

from rankfold import NMF, PCA, ConsensusNMF, OnlineNMF, bootstrap, load
from rankfold._core.side_by_side import side_by_side
from rankfold._estimators.nmf.bootstrap import _resampler

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def planted(seed=0, n=200, repeats=1):
    """Counts of three sources that each lack some features, and the sources' mean contributions."""
    random = np.random.default_rng(seed)
    H = random.gamma(1, 1, (3, 16)) * (random.random((3, 16)) < 0.6)
    H[:, :3], H[0, ~H.any(axis=0)] = 2 * np.eye(3), 1
    W = np.repeat(random.gamma(0.5, 2, (n // repeats, 3)), repeats, axis=0)
    return random.poisson(30 * W @ H).astype(float), 30 * H


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def in_order(H, model):
    found = unit(model.inverse_transform(np.eye(len(H))))
    return H[linear_sum_assignment(found @ unit(H).T, maximize=True)[1]]


def covered(interval, truth):
    """Of the entries that are not zero, which any interval that reaches zero would cover."""
    return ((interval.low <= truth) & (truth <= interval.high))[truth > 0]


X, H = planted()
MODEL = NMF(3, random_state=0).fit(X)


def run(model=MODEL, data=X, n_resamples=6, **options):
    return bootstrap(model, data, n_resamples, **{"random_state": 0, **options})


def test_intervals_cover_the_truth_about_as_often_as_their_level():
    hits = {"components": [], "contributions": [], "shares": [], "half": []}
    for seed in range(100, 130):
        data, truth = planted(seed)
        model = NMF(3, random_state=0, n_threads=1).fit(data)
        result, truth = run(model, data, 30, random_state=seed), in_order(truth, model)
        hits["components"] += [*covered(result.components, unit(truth))]
        hits["contributions"] += [*covered(result.contributions, truth)]
        hits["shares"] += [
            *covered(result.shares, np.where(truth < truth.sum(0), truth / truth.sum(0), 0))
        ]
        hits["half"] += [*covered(result.at_level(0.5).contributions, truth)]
    assert 0.4 < np.mean(hits.pop("half")) < 0.7
    assert {name: np.mean(each) for name, each in hits.items()} == pytest.approx(
        dict.fromkeys(hits, 0.9), abs=0.07
    )


@pytest.mark.parametrize("options", [{"block_size": 20}, {"groups": np.arange(200) // 10}])
def test_rows_that_are_alike_widen_the_intervals_if_they_are_drawn_together(options):
    data, _ = planted(repeats=10)
    model = NMF(3, random_state=0).fit(data)
    alone, together = (run(model, data, 30, **each).contributions for each in ({}, options))
    assert 2 < (together.high - together.low).sum() / (alone.high - alone.low).sum() < 4.5


def test_every_row_is_as_likely_to_be_in_a_block():
    draw, random = _resampler(23, 5, None), np.random.default_rng(0)
    counts = np.array([draw(random) for _ in range(2000)])
    np.testing.assert_array_equal(counts.sum(axis=1), 23)
    np.testing.assert_allclose(counts.mean(axis=0), 1, atol=0.08)


def test_a_component_of_one_row_comes_back_only_when_that_row_is_drawn():
    data = np.vstack([X, 3000 * np.eye(16)[[4, 9]].sum(axis=0)])
    model = NMF(4, random_state=0).fit(data)
    result = run(model, data, 60)
    assert result.support[~model.few_samples_].min() > 0.85
    assert result.support[model.few_samples_] == pytest.approx([1 - 1 / np.e], abs=0.2)


@pytest.mark.parametrize(
    "model",
    [
        NMF(3, scale="std"),
        NMF(3, beta_loss="kullback-leibler"),
        NMF(3, solver="cd", init="random"),
        NMF(3, alpha_W=1e-3, warm_start=True),
        NMF(3, missing="nan"),
        NMF(3, fixed_components=H[:1], scale="std"),
        ConsensusNMF(3, n_runs=2),
    ],
)
def test_any_batch_model_is_matched_in_its_own_scales_and_left_as_it_was(model):
    W, before = model.set_params(random_state=0).fit_transform(X), pickle.dumps(model)
    result = run(model)
    assert pickle.dumps(model) == before
    np.testing.assert_array_equal(result.components.estimate, model.components_)
    np.testing.assert_array_equal(result.support, 1)
    errors = np.abs(result.resampled_components - model.components_).max(axis=(0, 2))
    assert np.all(errors < 0.3 * model.components_.max(axis=1))
    np.testing.assert_allclose(result.resampled_amounts.mean(axis=0), W.mean(axis=0), rtol=0.2)
    totals = model.inverse_transform(W).mean(axis=0)
    np.testing.assert_allclose(result.contributions.estimate.sum(axis=0), totals, rtol=1e-3)
    np.testing.assert_allclose(result.shares.estimate.sum(axis=0), 1)


def test_fit_params_reach_every_refit():
    model = NMF(init="custom").fit(X, H=H)
    np.testing.assert_array_equal(run(model, H=H).support, 1)
    spoilt = np.vstack([X, 1e4 * np.eye(16)])
    result = run(MODEL, spoilt, sample_weight=np.arange(216) < 200)
    np.testing.assert_array_equal(result.support, 1)
    np.testing.assert_allclose(result.fitted_amounts, MODEL.transform(X).mean(axis=0))


@pytest.mark.parametrize("robust", [None, 4])
def test_weighted_features_are_matched_whatever_their_units(robust):
    def in_units(units):
        data, weights = X * units, 1 / (units**2 * (X + 1))
        model = NMF(3, robust=robust, tol=1e-7, random_state=0).fit(data, entry_weight=weights)
        result = run(model, data, entry_weight=weights)
        order = np.argsort(result.shares.estimate[:, :3].argmax(axis=1))
        return result.distances[:, order], result.shares.high[order]

    # Every source adds to this feature, and in these units it is nearly all of each.
    found = in_units(np.where(np.arange(16) == H.min(axis=0).argmax(), 1e4, 1))
    for part, expected in zip(found, in_units(np.ones(16)), strict=True):
        np.testing.assert_allclose(part, expected, atol=2e-3)


@pytest.mark.parametrize("scale", [None, "rms"])
def test_batches_reach_every_refit_even_if_one_is_not_drawn(scale):
    batch = np.append(np.arange(199) % 2, 2)
    data = X + 10 + 60 * np.eye(16)[batch % 2 + 4]
    model = NMF(3, scale=scale, random_state=0).fit(data, batch=batch)
    result = run(model, data, batch=batch)
    assert result.distances.max() < 0.3
    assert np.isfinite(result.shares).all()
    with pytest.raises(ValueError, match="needs batch="):
        run(model, data)


def test_the_seed_decides_the_result_and_the_threads_do_not():
    def on(threads, seed=0):
        return vars(run(NMF(3, random_state=0, n_threads=threads).fit(X), random_state=seed))

    np.testing.assert_equal(on(2), on(1))
    np.testing.assert_equal(on(13), on(1))
    assert not np.array_equal(on(1, seed=1)["distances"], on(1)["distances"])


def test_fits_run_side_by_side_and_an_error_stops_the_rest():
    both, begun = threading.Barrier(2, timeout=30), []
    assert sorted(side_by_side(lambda _: both.wait(), [0, 1], 2)) == [0, 1]

    def fail(item):
        begun.append(item)
        threading.Event().wait(0.01)
        raise KeyError(item)

    with pytest.raises(KeyError, match="0"):
        side_by_side(fail, range(10_000), 2)
    assert len(begun) < 10_000


@pytest.mark.parametrize("form", ["sparse", "file", "dask"])
def test_other_sources_give_the_same_refits(form, tmp_path):
    model = NMF(3, tol=0, max_iter=8, random_state=0).fit(X)
    if form == "file":
        data = pytest.importorskip("zarr").open(tmp_path / "X", mode="w", shape=X.shape, dtype="f8")
        data[:] = X
    else:
        data = (
            sp.csr_array(X)
            if form == "sparse"
            else pytest.importorskip("dask.array").from_array(X, (120, -1))
        )
    found, expected = run(model, data, 2), run(model, X, 2)
    np.testing.assert_allclose(found.resampled_components, expected.resampled_components, atol=0.01)
    np.testing.assert_allclose(found.resampled_amounts, expected.resampled_amounts, rtol=0.02)


def test_names_reach_the_table_the_picture_and_the_file(tmp_path):
    frame, names = pd.DataFrame(X).add_prefix("$x_$"), ["salt", r"$\nosuch$", "dust"]
    model = NMF(3, random_state=0).set_output(transform="pandas").fit(frame).name_components(names)
    with config_context(transform_output="polars"):
        result = run(model, frame.iloc[:, ::-1])
    np.testing.assert_allclose(result.shares.high, run().shares.high, atol=0.02)
    result.save(tmp_path / "result.npz")
    for copy in (load(tmp_path / "result.npz"), pickle.loads(pickle.dumps(result))):
        np.testing.assert_equal(vars(copy), vars(result))
    table = pd.DataFrame(result.table()).set_index(["component", "feature"])
    assert table.loc["dust", "$x_$5"].tolist() == [part[2, 5] for part in result.shares]

    ax = Figure().subplots()
    assert result.plot("shares", ax=ax) is ax
    assert [text.get_text() for text in ax.texts] == [f"{n}: came back in 100%" for n in names]
    np.testing.assert_allclose(
        [b.get_height() for b in ax.patches], result.shares.estimate.ravel(), atol=1e-12
    )
    ends = np.array(ax.collections[0].get_segments())[..., 1].T
    np.testing.assert_allclose(ends, [result.shares.low[0], result.shares.high[0]])
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)


@pytest.mark.parametrize("quantity", ["components", "contributions"])
def test_ordered_features_are_drawn_as_curves(quantity):
    result = run()
    ax = result.plot(quantity, x=10 * np.arange(16), ax=Figure().subplots())
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in ax.lines]
    np.testing.assert_array_equal(peaks, 10 * MODEL.components_.argmax(axis=1))


def test_a_matrix_of_zeros_gives_no_nan():
    zeros = np.zeros((6, 3))
    result = run(NMF(2).fit(zeros), zeros)
    np.testing.assert_array_equal([result.contributions, result.shares], 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: run(NMF()), NotFittedError, "not fitted"),
        (lambda: run(PCA(2).fit(X)), TypeError, "Got PCA"),
        (lambda: run(OnlineNMF(2)), TypeError, "Got OnlineNMF"),
        (lambda: run(data=X[:, :5]), ValueError, "5 features"),
        (lambda: run(data=-X), ValueError, "row 0"),
        (lambda: run(n_resamples=1), ValueError, "'n_resamples'"),
        (lambda: run(n_resamples=10**12), MemoryError, None),
        (lambda: run(level=90), ValueError, "'level'"),
        (lambda: run(block_size=150), ValueError, "two blocks"),
        (lambda: run(block_size=2, groups=range(200)), ValueError, "not both"),
        (lambda: run(groups=[0] * 200), ValueError, "only one label"),
        (lambda: run(groups=[0, 1, None, 1] * 50), ValueError, "no label at row 2"),
        (lambda: run(n_threads=2), ValueError, "neither bootstrap nor NMF.fit"),
        (lambda: run().at_level(1), ValueError, "'level'"),
        (lambda: run().table("scale"), ValueError, "'quantity'"),
        (lambda: run().plot(x=[1]), ValueError, "16 features"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
