"""`OjaPCA` on streams, with both of its summaries: the whole covariance, and the sketch."""

import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from sklearn.decomposition import IncrementalPCA
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from rankfold import PCA, OjaPCA
from rankfold._estimators.linear import oja
from spectra import (
    FORMS,
    assert_decomposes,
    assert_well_formed,
    centred,
    counts,
    dense,
    signal,
    singular_values,
)
from suite import assert_close, signed_like

BLOCK = 64
WHOLE, SKETCH = 12, 400
ATTRIBUTES = [
    "components_",
    "singular_values_",
    "explained_variance_",
    "explained_variance_ratio_",
    "noise_variance_",
    "mean_",
    "var_",
    "n_samples_seen_",
]
OPTIONS = [{}, {"scale": "std", "half_life": 90}, {"scale": "range", "whiten": True}]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a few hundred rows cross many boundaries."""
    monkeypatch.setattr(oja, "BLOCK_ROWS", BLOCK)


@pytest.fixture(params=[WHOLE, SKETCH], ids=["whole", "sketch"])
def width(request):
    return request.param


def share_for(width):
    """How far one pass may be from the exact answer."""
    return 1e-9 if width == WHOLE else 0.01


def batches(X, size):
    return (X[start : start + size] for start in range(0, X.shape[0], size))


def streamed(X, size=50, count=3, **options):
    model = OjaPCA(count, **options)
    for batch in batches(X, size):
        model.partial_fit(batch)
    return model


def assert_same_bits(a, b):
    for name in [*ATTRIBUTES, "scale_"]:
        assert_array_equal(getattr(a, name), getattr(b, name), err_msg=name)


def assert_alike(a, b, share):
    """But for the signs, which a stream keeps from its early rows."""
    assert_close(signed_like(a.components_, b.components_), b.components_, share)
    for name in ATTRIBUTES[1:]:
        assert_close(getattr(a, name), getattr(b, name), share)


def with_plain_signs(model):
    """Each component with its largest entry positive, as after `fit`."""
    V = model.components_
    model.components_ = np.where(
        V.max(axis=1, keepdims=True) < -V.min(axis=1, keepdims=True), -V, V
    )
    return model


def standardised(X, scale):
    spread = {"std": X.std(axis=0), "range": np.ptp(X, axis=0) / 2}[scale]
    return centred(X) / np.where(np.ptp(X, axis=0) > 0, spread, np.inf)


def test_the_two_widths_take_the_two_summaries(width):
    assert streamed(signal(BLOCK, width))._stream_.summary.is_whole == (width == WHOLE)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cuts_change_no_bit(width, options, form, dtype):
    X = FORMS[form](dense(counts(210, width)).astype(dtype) / 3)
    whole = OjaPCA(3, **options).partial_fit(X)
    assert whole.components_.dtype == whole.mean_.dtype == dtype
    for size in (1, 7, BLOCK - 1, BLOCK, BLOCK + 1):
        assert_same_bits(streamed(X, size, **options), whole)
    assert_same_bits(OjaPCA(3, **options).fit(batches(X, 33)), whole)
    assert_same_bits(OjaPCA(3, max_iter=1, **options).fit(X), with_plain_signs(whole))


def test_cuts_change_no_bit_with_blocks_of_the_real_size(width, monkeypatch):
    monkeypatch.undo()
    block = OjaPCA(3).partial_fit(counts(1, width)).batch_size_
    X = counts(2 * block + 5, width)
    assert_same_bits(streamed(X, 999), OjaPCA(3).partial_fit(X))
    model = streamed(dense(X[: block - 1]), 1)
    assert_same_bits(pickle.loads(pickle.dumps(model)), model)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_reads_and_copies_change_no_bit(width, options, form):
    X = FORMS[form](dense(counts(210, width)))
    model = OjaPCA(3, **options)
    for step, batch in enumerate(batches(X, 16)):
        model.partial_fit(batch)
        if step % 3:
            model.inverse_transform(model.transform(batch))
            model.components_[:] = 0
            model.mean_ += 1
        model = copy.copy(model) if step % 2 else copy.deepcopy(model)
    model.partial_fit(X[:1])
    assert_same_bits(model, streamed(X, **options).partial_fit(X[:1]))


def test_sparse_and_dense_batches_mix(width):
    X, model = dense(counts(300, width)), OjaPCA(3)
    kinds = [np.asarray, sp.csr_array, np.float32, sp.coo_matrix, np.asfortranarray, np.int64]
    for step, batch in enumerate(batches(X, 11)):
        model.partial_fit(kinds[step % len(kinds)](batch))
    assert_alike(model, streamed(X), 1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_a_buffer_may_be_reused(form):
    X, model = signal(100, WHOLE), OjaPCA(3)
    for batch in batches(X, 10):
        buffer = FORMS[form](batch.copy())
        model.partial_fit(buffer)
        (buffer.data if form == "sparse" else buffer)[:] = 0
    assert_same_bits(model, streamed(FORMS[form](X)))


def test_memory_does_not_grow(width):
    model, X, sizes = OjaPCA(3), signal(5 * BLOCK, width), []
    for _ in range(5):
        sizes.append(len(pickle.dumps(model.partial_fit(X))))
    assert max(sizes) - min(sizes) < 16


def test_equals_incremental_pca_where_that_is_exact():
    X = signal(300, WHOLE)
    ours, theirs = with_plain_signs(streamed(X, count=None)), IncrementalPCA(batch_size=50).fit(X)
    assert_alike(ours, theirs, 1e-9)
    assert_close(ours.transform(X), theirs.transform(X), 1e-9)
    assert_close(ours.get_covariance(), np.cov(X.T), 1e-9)
    assert_close(ours.get_precision(), theirs.get_precision(), 1e-9)


@pytest.mark.parametrize("make", [signal, counts])
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_one_pass_of_the_sketch_is_nearly_exact(make, order):
    X = make(1500, SKETCH)
    exact = PCA(5).fit(X)
    if order == "sorted":
        X = X[np.argsort(exact.transform(X)[:, 0])]
    model = streamed(X, count=5)
    assert_well_formed(with_plain_signs(model))
    variances = model.transform(X).var(axis=0, ddof=1)
    assert variances.sum() >= 0.995 * exact.explained_variance_.sum()
    assert_allclose(model.explained_variance_, variances, rtol=0.05)
    assert_close(model.mean_, dense(X).mean(axis=0), 1e-12)
    assert_allclose(model.var_, dense(X).var(axis=0), rtol=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("strength", [1.5, 100])
def test_variance_in_new_columns_is_noticed(width, form, strength):
    # The second block is orthogonal to all that went before, and does not move the mean.
    half = centred(signal(BLOCK, width // 2))
    X = FORMS[form](block_diag(half, strength * half))
    exact = PCA(3).fit(X).explained_variance_
    assert_allclose(streamed(X).explained_variance_, exact, rtol=share_for(width))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("repeats", [1, 150])
def test_a_stream_may_open_with_identical_rows(width, form, options, repeats):
    X = signal(300, width)
    X[:repeats] = X[0]
    model = streamed(FORMS[form](X[:repeats]), **options)
    assert_well_formed(with_plain_signs(model))
    assert_array_equal(model.explained_variance_, 0)
    assert_array_equal(model.explained_variance_ratio_, 0)
    assert_allclose(model.transform(X[:1]), 0, atol=1e-12)
    model.partial_fit(FORMS[form](X[repeats:]))
    assert_alike(model, OjaPCA(3, **options).fit(X), share_for(width))


@pytest.mark.parametrize("form", FORMS)
def test_a_stream_under_a_huge_mean(width, form):
    X = dense(counts(300, width))
    model, plain = streamed(FORMS[form](X + 1e8)), streamed(X)
    assert_allclose(model.explained_variance_, plain.explained_variance_, rtol=1e-6)
    assert_allclose(model.var_, plain.var_, rtol=1e-6)


@pytest.mark.parametrize("scale", ["std", "range"])
@pytest.mark.parametrize("form", FORMS)
def test_scaling_equals_pca_of_the_scaled_columns(width, scale, form):
    X = signal(300, width) * np.logspace(-6, 6, width)
    X[:, 1], X[:, 2] = 0.1, 0
    Z = standardised(X, scale)
    exact = PCA(3).fit(Z)
    fitted, one_pass = OjaPCA(3, scale=scale), streamed(FORMS[form](X), scale=scale)
    fitted.fit(FORMS[form](X))
    assert_decomposes(fitted, Z, exact.singular_values_, 1e-6)
    for model in (fitted, with_plain_signs(one_pass)):
        assert_close(model.explained_variance_ratio_, exact.explained_variance_ratio_, 0.01)
        assert_close(model.components_, exact.components_, share_for(width))
        assert_array_equal(model.scale_[1:3], 0)
        assert_allclose(model.mean_, X.mean(axis=0))
        # Five rows have other moments than the stream, whose scaling must be the one used.
        new = X[:5] + 9 * (np.arange(width) == 1)
        assert_close(model.transform(FORMS[form](new)), Z[:5] @ model.components_.T, 1e-9)


@pytest.mark.parametrize("scale", ["std", "range"])
def test_scales_that_change_on_the_way(width, scale):
    X = signal(600, width)
    X[200:, ::2] *= 1000
    exact = PCA(3).fit(standardised(X, scale))
    found = streamed(X, scale=scale).explained_variance_
    assert_allclose(found, exact.explained_variance_, rtol=share_for(width))


@pytest.mark.parametrize("scale", [None, "std", "range"])
@pytest.mark.parametrize("whiten", [False, True])
def test_inverse_transform_answers_in_the_units_of_x(scale, whiten):
    X = signal(150, WHOLE) * np.logspace(-1, 2, WHOLE)
    X[:, 3] = 7
    model = streamed(X, count=None, scale=scale, whiten=whiten)
    assert_close(model.inverse_transform(model.transform(X)), X, 1e-9)


def test_whitened_scores_have_unit_covariance(width):
    X = signal(300, width)
    assert_close(np.cov(streamed(X, whiten=True).transform(X).T), np.eye(3), share_for(width))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("half_life", [10, 100.5])
def test_half_life_weighs_each_row_by_its_age(width, form, half_life):
    X = signal(300, width)
    weights = 0.5 ** (np.arange(300)[::-1] / half_life)
    variances = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    fitted = OjaPCA(3, half_life=half_life).fit(FORMS[form](X))
    one_pass = streamed(FORMS[form](X), half_life=half_life)
    for model, share in [(fitted, 1e-6), (one_pass, share_for(width))]:
        assert_allclose(model.explained_variance_, variances[:3], rtol=share)
        assert_allclose(model.explained_variance_ratio_, variances[:3] / variances.sum(), share)
        assert_allclose(model.mean_, np.average(X, axis=0, weights=weights))
        assert model.n_samples_seen_ == 300


def test_half_life_follows_a_drift(width):
    X = np.random.default_rng(0).normal(size=(1200, width))
    X[:600, 0] *= 30
    X[600:, 1] *= 15
    assert abs(streamed(X, count=1).components_[0, 0]) > 0.95
    assert abs(streamed(X, count=1, half_life=60).components_[0, 1]) > 0.95


def test_a_vanishing_half_life_keeps_the_last_row(width):
    X = signal(150, width)
    model = streamed(X, half_life=1e-4)
    assert_allclose(model.mean_, X[-1])
    assert_array_equal(model.explained_variance_, 0)


@pytest.mark.parametrize("value", [0, 0.1])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_column_that_stops_varying_fades_to_a_constant(width, value, dtype):
    X = signal(2400, width).astype(dtype)
    X[10:, 0] = value
    model = OjaPCA(2, scale="std", half_life=2)
    for batch in batches(X, 100):
        # Scaled columns have unit variance, and so the leading direction has no less.
        assert 1 <= model.partial_fit(batch).explained_variance_[0] <= 2 * width
    assert model.scale_[0] == 0


@pytest.mark.parametrize("scale", ["std", "range"])
def test_a_column_too_small_to_square_counts_as_constant(width, scale):
    X = signal(100, width)
    X[:, 0] *= 1e-170
    model = OjaPCA(2, scale=scale).fit(X)
    assert model.scale_[0] == 0
    rest = OjaPCA(2, scale=scale).fit(X[:, 1:])
    assert_allclose(model.explained_variance_, rest.explained_variance_, rtol=1e-6)


@pytest.mark.parametrize("scale", [None, "std", "range"])
@pytest.mark.parametrize("cut", [1, BLOCK, 170])
def test_merging_equals_one_stream(width, scale, cut):
    X = signal(400, width)
    X[cut:] += 2
    a, b = streamed(X[:cut], scale=scale), streamed(sp.csr_array(X[cut:350]), scale=scale)
    before = copy.deepcopy(b)
    assert a.merge(b) is a
    assert_same_bits(b, before)
    assert_alike(a, OjaPCA(3, scale=scale).fit(X[:350]), share_for(width))
    assert_alike(a.partial_fit(X[350:]), OjaPCA(3, scale=scale).fit(X), share_for(width))
    assert_well_formed(with_plain_signs(a))


def test_merged_streams_end_at_the_same_time(width):
    X = signal(300, width)
    weights = 0.5 ** (np.r_[np.arange(100)[::-1], np.arange(200)[::-1]] / 40)
    model = streamed(X[:100], half_life=40).merge(streamed(X[100:], half_life=40))
    variances = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    assert_allclose(model.explained_variance_, variances[:3], rtol=share_for(width))


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (lambda X: PCA(3).fit(X), TypeError, "Only an OjaPCA"),
        (lambda X: OjaPCA(3), NotFittedError, "not fitted"),
        (lambda X: OjaPCA(2).fit(X), ValueError, "differ in n_components"),
        (lambda X: OjaPCA(3).fit(X.iloc[:, 1:]), ValueError, "differ in n_features"),
        (lambda X: OjaPCA(3, scale="std", half_life=9).fit(X), ValueError, "scale, half_life"),
        (lambda X: OjaPCA(3).fit(X.iloc[:, ::-1]), ValueError, "differ in feature names"),
    ],
)
def test_models_that_cannot_be_merged(other, error, message):
    X = pd.DataFrame(signal(20, 5), columns=list("abcde"))
    model = OjaPCA(3).fit(X)
    with pytest.raises(error, match=message):
        model.merge(other(X))
    assert_same_bits(model, OjaPCA(3).fit(X))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_stream_continues_after_fit(width, options):
    X = signal(400, width)
    model = OjaPCA(3, **options).fit(X[:250]).partial_fit(X[250:])
    assert_alike(model, OjaPCA(3, **options).fit(X), share_for(width))


def test_fit_starts_afresh(width):
    X = signal(100, width)
    assert_same_bits(streamed(signal(90, 7)).fit(X), OjaPCA(3).fit(X))
    assert_same_bits(streamed(signal(90, 7)).fit(batches(X, 9)), streamed(X))


def test_fit_refines_what_one_pass_cannot_resolve():
    X = np.random.default_rng(0).normal(size=(500, SKETCH))
    values = singular_values(centred(X))
    one_pass, model = OjaPCA(3, max_iter=1).fit(X), OjaPCA(3).fit(X)
    assert one_pass.n_iter_ == 1 < model.n_iter_
    assert one_pass.singular_values_[0] < 0.999 * values[0]
    assert_allclose(model.explained_variance_, values[:3] ** 2 / 499, rtol=1e-6)


@pytest.mark.parametrize("count", [5, 20])
@pytest.mark.parametrize("max_iter", [2, 3, 7])
def test_a_refinement_that_is_cut_short_warns_and_loses_nothing(count, max_iter):
    X = sp.random(900, 800, 0.02, "csr", random_state=0)
    with pytest.warns(ConvergenceWarning, match="not within 1e-06"):
        model = OjaPCA(count, max_iter=max_iter).fit(X)
    assert model.n_iter_ == max_iter
    assert_well_formed(model)
    one_pass = OjaPCA(count, max_iter=1).fit(X)
    assert model.explained_variance_.sum() >= one_pass.explained_variance_.sum()


def test_more_components_than_rows(width):
    X = signal(4, width)
    assert OjaPCA().fit(X).n_components_ == 4
    for model in (OjaPCA(6).fit(X), with_plain_signs(OjaPCA(6).partial_fit(X))):
        assert_decomposes(model, centred(X), np.r_[singular_values(centred(X)), 0, 0], 1e-6)
    with pytest.raises(ValueError, match=f"invalid for n_features={width}"):
        OjaPCA(width + 1).partial_fit(X)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("was_read", [False, True])
def test_a_model_mapped_read_only_continues(width, form, was_read, tmp_path):
    X = FORMS[form](dense(counts(200, width)))
    model = streamed(X[:100], scale="std")
    if was_read:
        model.transform(X)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert_same_bits(loaded.partial_fit(X[100:]), model.partial_fit(X[100:]))


@pytest.mark.parametrize("form", FORMS)
def test_a_refused_batch_changes_nothing(width, form):
    X = signal(300, width)
    model, bad = streamed(X[:100]), X[100:].copy()
    bad[190, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 190, column 2"):
        model.partial_fit(FORMS[form](bad))
    with pytest.raises(ValueError, match=f"expecting {width} features"):
        model.partial_fit(X[:, 1:])
    assert_same_bits(model.partial_fit(X[100:]), streamed(X))


@pytest.mark.parametrize("change", [{"n_components": 2}, {"scale": "std"}, {"half_life": 5}])
def test_settings_cannot_change_in_the_middle(change):
    X = signal(20, WHOLE)
    model = streamed(X).set_params(**change)
    assert_array_equal(model.transform(X), streamed(X).transform(X))
    with pytest.raises(ValueError, match=f"{next(iter(change))} was .* when the stream began"):
        model.partial_fit(X)


def test_no_attribute_is_there_before_the_first_batch():
    assert not any(hasattr(OjaPCA(), name) for name in ATTRIBUTES)
