"""A wrong parameter is refused at `fit`, by name and with what it accepts."""

from fractions import Fraction

import numpy as np
import pytest

from rankfold import NMF
from suite import B, assert_same_fit, each, every_estimator, every_solver, ignore_convergence

pytestmark = ignore_convergence

#: No parameter takes any of these.
NONSENSE = ["nonsense", object(), {}, 1j, np.nan, np.inf, -(10**400), 10**400, b"auto", print]
#: Nor these, unless it is a matrix or a loss.
MISPLACED = [-1, -0.5, [1], np.array([1, 2])]
OUT_OF_RANGE = {
    "n_components": [2.5, True, "4"],
    "max_iter": [0, 1.5, True, None],
    "tol": [None, "0"],
    "l1_ratio": [1.01],
    "n_threads": [0, 1.0, True],
    "random_state": [2**32, 0.5, np.random.default_rng(0)],
    "whiten": [1, None],
    "half_life": [0],
    "batch_size": [0, 2.0],
    "n_runs": [1],
}


@every_estimator
def test_every_parameter_refuses_what_it_does_not_accept(make):
    for name in make().get_params():
        misplaced = [] if name in ("fixed_components", "beta_loss") else MISPLACED
        for value in NONSENSE + misplaced + OUT_OF_RANGE.get(name, []):
            model = make(**{name: value})
            calls = [model.fit, model.fit_transform] + ([model.partial_fit] if make.streams else [])
            for call in calls:
                words = f"The '{name}' parameter of {make.name} must be .+ Got"
                with pytest.raises(ValueError, match=words) as caught:
                    call(B)
                assert isinstance(caught.value, TypeError)


@every_solver
@pytest.mark.parametrize(
    ("whole", "real"), [(np.int64, np.float64), (np.uint8, np.float32), (np.int8, Fraction)]
)
def test_any_type_of_number_means_the_same(make, whole, real):
    chosen = {
        "n_components": 3,
        "max_iter": 127,
        "n_threads": 2,
        "random_state": 5,
        "n_oversamples": 126,
        "n_iter": 2,
        "iterated_power": 2,
        "n_runs": 100,
        "batch_size": 100,
        "tol": 2**-10,
        "alpha_W": 2**-12,
        "l1_ratio": 0.5,
        "half_life": 99.5,
    }
    plain = {name: value for name, value in chosen.items() if make.takes(name)}
    typed = {name: (whole if isinstance(v, int) else real)(v) for name, v in plain.items()}
    assert_same_fit(make(**typed).fit(B), make(**plain).fit(B))


@every_solver
def test_a_huge_allowance_is_harmless(make):
    for name in filter(make.takes, ["max_iter", "n_threads", "batch_size", "half_life", "tol"]):
        assert np.isfinite(make(**{name: 2**63 - 1}).fit_transform(B)).all()


@every_estimator
def test_a_thread_count_set_after_the_fit_is_checked(make):
    with pytest.raises(ValueError, match="'n_threads' parameter"):
        make().fit(B).set_params(n_threads=-1).transform(B)


@each(lambda subject: not subject.is_non_negative)
def test_more_components_than_features_are_refused(make):
    with pytest.raises(ValueError, match=r"n_components\W+26"):
        make(26).fit(B)


@every_solver
def test_a_seed_or_its_generator_repeats_a_fit(make):
    for seed in (lambda: 3, lambda: np.random.RandomState(3)):
        assert_same_fit(make(random_state=seed()).fit(B), make(random_state=seed()).fit(B))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (np.ones(59), r"shape \(59,\), but X has 60 rows"),
        (np.ones((60, 1)), r"shape \(60, 1\)"),
        (np.r_[np.ones(59), -1], r"sample_weight\[59\] is -1"),
        (np.r_[np.nan, np.ones(59)], r"sample_weight\[0\] is nan"),
        (np.zeros(60), "all zero"),
        (np.ones(60) + 1j, "Complex"),
        (["1"] * 60, "sample_weight must hold numbers"),
        (np.ma.masked_equal(np.arange(60), 5), "sample_weight is a masked array"),
    ],
)
def test_bad_sample_weight_are_refused(weights, words):
    with pytest.raises(ValueError, match=words):
        NMF(2).fit(B, sample_weight=weights)
