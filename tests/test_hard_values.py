"""Scales, ranks and zeros that are known to break factorizations, for every estimator."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import rankfold
from suite import (
    COUNTS,
    SUBJECTS,
    B,
    assert_close,
    assert_finite,
    each,
    every_estimator,
    every_solver,
    every_stream,
    ignore_convergence,
    own_solvers,
    relative_error,
    storages,
)

pytestmark = ignore_convergence

own_nmf = each(lambda subject: subject.is_non_negative and not subject.is_replayed)
penalised = each(lambda subject: subject.takes("alpha_W") and not subject.is_replayed)
centred = each(lambda subject: subject.takes("whiten"))


def takes_any_loss(subject):
    return (
        subject.takes("beta_loss")
        and not subject.streams
        and subject.parameters.get("solver") != "cd"
    )


def test_every_public_estimator_is_in_the_table():
    public = {name for name in rankfold.__all__ if hasattr(getattr(rankfold, name), "fit")}
    assert public == {subject.name for subject in SUBJECTS}


@own_solvers
@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e4, "f8"), (1e-9, "f8"), (1e50, "f8"), (1e-50, "f8"), (1e19, "f4"), (1e-25, "f4")],
)
@storages
def test_the_relative_error_is_the_same_at_any_scale(make, scale, dtype, store):
    X = store((B * scale).astype(dtype))
    model = make().fit(X)
    assert_finite(model)
    assert relative_error(model, X) == pytest.approx(relative_error(make().fit(B), B), rel=0.02)


@each(lambda subject: takes_any_loss(subject) and not subject.is_replayed)
@pytest.mark.parametrize("loss", ["kullback-leibler", "itakura-saito"])
def test_other_losses_fit_tiny_values(make, loss):
    plain, tiny = (make(beta_loss=loss).fit(X) for X in (B, B * 1e-9))
    assert relative_error(tiny, B * 1e-9) == pytest.approx(relative_error(plain, B), rel=0.02)
    assert relative_error(plain, B) < 0.2


@own_solvers
@storages
def test_a_row_has_the_same_scores_however_it_arrives(make, store):
    X, model = store(B), make()
    together = model.fit_transform(X)
    assert_close(model.transform(X), together, 1e-9)
    assert_close(np.vstack([model.transform(X[[row]]) for row in range(60)]), together, 1e-9)


@penalised
def test_a_penalty_on_the_weights_alone_cannot_be_dodged(make):
    model = make(alpha_W=0.01, alpha_H=0, l1_ratio=1)
    weights = model.fit_transform(B)
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1, rtol=1e-6)
    if model.beta_loss == "frobenius":
        assert np.mean(weights == 0) >= 0.25


@penalised
def test_components_that_a_penalty_kills_are_named(make):
    model = make(alpha_W=1000, l1_ratio=1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        dead = np.flatnonzero(~model.fit_transform(B).any(axis=0)).tolist()
    # Under Kullback-Leibler a fit of zeros has infinite loss, so the components may only shrink.
    assert dead or model.beta_loss != "frobenius"
    assert any(f"components {dead}" in str(warning.message) for warning in caught) == bool(dead)


@each(lambda subject: not subject.is_non_negative and not subject.is_replayed)
def test_a_flat_spectrum_is_right_to_the_tolerance(make):
    X = np.random.default_rng(0).normal(size=(400, 200))
    expected = np.linalg.svd(X - X.mean(axis=0) * make.takes("whiten"), compute_uv=False)
    np.testing.assert_allclose(make(20).fit(X).singular_values_, expected[:20], rtol=1e-6)


@every_solver
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_an_exact_rank_one_matrix_has_a_finite_and_true_error(make, dtype):
    X = sp.csr_array(np.outer(COUNTS[:, 0], COUNTS.sum(axis=0) % 4).astype(dtype))
    model = make(1).fit(X)
    assert_finite(model)
    assert relative_error(model, X) < 1e-4
    # The error is the root of a difference of sums, and so has half of the digits.
    bound = 10 * np.sqrt(np.finfo(dtype).eps) * np.linalg.norm(X.data)
    assert 0 <= getattr(model, "reconstruction_err_", 0) < bound


@centred
@storages
def test_a_large_mean_does_not_swamp_float32_variances(make, store):
    X = (np.random.default_rng(0).normal(size=(2000, 3)) * [3, 1, 0.3] + 20_000).astype("f4")
    model = make(3).fit(store(X))
    expected = np.linalg.eigvalsh(np.cov(X.astype("f8").T))[::-1]
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=1e-3)
    np.testing.assert_allclose(model.transform(store(X)).var(axis=0), expected, rtol=1e-2)


@centred
@storages
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_whitened_scores_are_zero_past_the_rank(make, store, dtype):
    X = store((B[:, :2] @ B[:2]).astype(dtype))
    scores = make(5, whiten=True).fit_transform(X)
    np.testing.assert_allclose(scores[:, :2].std(axis=0, ddof=1), 1, rtol=1e-4)
    assert not scores[:, 2:].any()


@every_solver
@storages
def test_zero_rows_and_columns_give_zeros(make, store):
    X = B.copy()
    X[[0, 17, 59]], X[:, [0, 11, 24]] = 0, 0
    model = make().fit(store(X))
    assert_finite(model)
    assert np.abs(model.components_[:, [0, 11, 24]]).max() < 1e-9
    if not make.takes("whiten"):
        assert not model.transform(store(X))[[0, 17, 59]].any()
        assert not model.transform(store(0 * X)).any()


@every_solver
@storages
def test_an_all_zero_matrix_gives_zeros(make, store):
    X, model = store(0 * B), make()
    assert not model.fit_transform(X).any()
    assert not model.transform(X).any()
    assert_finite(model)
    assert not np.any(getattr(model, "explained_variance_ratio_", 0))
    assert np.isfinite(model.transform(B)).all()


@each(takes_any_loss)
@storages
def test_a_loss_that_is_infinite_at_zero_refuses_zeros(make, store):
    model = make(beta_loss="itakura-saito").fit(B)
    for call in (model.fit, model.transform):
        with pytest.raises(ValueError, match="contains zeros, the divergence is infinite"):
            call(store(COUNTS))


@every_solver
@pytest.mark.parametrize("shape", [(1, 1), (1, 25), (60, 1), (2, 2)])
@storages
def test_the_smallest_shapes_are_reproduced(make, shape, store):
    X = store(B[: shape[0], : shape[1]])
    model = make(min(shape)).fit(X)
    assert_finite(model)
    assert relative_error(model, X) < 0.05


@every_stream
@pytest.mark.parametrize("first", [B[0], 0 * B[0]], ids=["identical", "zero"])
def test_a_stream_recovers_from_an_opening_without_variety(make, first):
    model = make().partial_fit(np.tile(first, (3000, 1)))
    assert_finite(model)
    assert np.isfinite(model.transform(B)).all()
    model.partial_fit(np.tile(B, (300, 1)))
    assert relative_error(model, B) < 2 * relative_error(make().fit(B), B)


@every_stream
@storages
def test_a_stream_may_open_with_one_row(make, store):
    model = make().partial_fit(store(COUNTS[:1]))
    assert_finite(model)
    assert model.transform(B).shape == (60, 4)
    model.partial_fit(COUNTS[1:30]).partial_fit(sp.csr_array(COUNTS[30:]))
    assert model.n_samples_seen_ == 60
    assert relative_error(model, COUNTS) == pytest.approx(
        relative_error(make().partial_fit(COUNTS), COUNTS), rel=1e-3
    )


@every_solver
@storages
@pytest.mark.parametrize(
    ("value", "words"),
    [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "-infinity"), (1e200, r"1e\+200")],
)
def test_a_bad_value_is_refused_with_its_place(make, store, value, words):
    X = B.copy()
    X[41, 7], X[50, 2] = value, value
    calls = [make().fit, make().fit_transform]
    # A projection has no fourth powers, so it can take any finite value.
    calls += [make().fit(B).transform] if make.is_non_negative or not np.isfinite(value) else []
    calls += [make().fit(B).partial_fit] if make.streams else []
    for call in calls:
        with pytest.raises(ValueError, match=f"X holds {words} at row 41, column 7"):
            call(store(X))


@each(lambda subject: subject.is_non_negative)
@storages
def test_a_negative_value_is_refused_with_its_place(make, store):
    X = B.copy()
    X[41, 7] = -2
    for call in (make().fit, make().fit(B).transform):
        with pytest.raises(ValueError, match="X holds -2 at row 41, column 7"):
            call(store(X))


@every_solver
def test_values_too_small_to_square_are_refused(make):
    with pytest.raises(ValueError, match="below the limit of 1e-60"):
        make().fit(B * 1e-200)


@own_nmf
def test_more_components_than_either_dimension_can_be_fitted(make):
    model = make(9).fit(B[:5, :7])
    assert model.components_.shape == (9, 7)
    assert_finite(model)


@every_estimator
def test_a_reconstruction_is_finite_or_refused(make):
    model = make().fit(B)
    model.components_ = np.ones((4, 25))
    assert np.isfinite(model.inverse_transform(np.float32([[3e38, 0, 0, 0]]))).all()
    with pytest.raises(ValueError, match="overflows float32"):
        model.inverse_transform(np.full((1, 4), 3e38, "f4"))
    model.components_ = np.full((4, 25), np.nan)
    for call, X in ((model.inverse_transform, B[:, :4]), (model.transform, B)):
        with pytest.raises(ValueError, match="components_"):
            call(X)


def test_a_reconstruction_made_in_steps_is_the_whole_product(monkeypatch):
    monkeypatch.setattr("rankfold._estimators.product.PRODUCT_WORK", 1)
    model = rankfold.TruncatedSVD(2).fit(B)
    scores = np.random.default_rng(0).random((170, 2))
    assert_close(model.inverse_transform(scores), scores @ model.components_, 1e-14)
