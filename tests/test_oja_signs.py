"""A stream's components keep their sign, where a rule on their largest entry would flip them."""

import pickle

import numpy as np
import pytest

from rankfold import IncrementalPCA, OjaPCA, load
from rankfold._storage import PICKLE_KEY

widths = pytest.mark.parametrize("width", [8, 400], ids=["whole", "sketch"])


def tied(rows, width, seed=0):
    """Each of two components has entries of one size and both signs, so noise picks the largest."""
    rng = np.random.default_rng(seed)
    axes = np.resize([1, -1], width), np.resize([1, 1, -1, -1], width)
    return rng.normal(size=(rows, 2)) * [9, 3] @ axes + rng.normal(size=(rows, width))


def agreement(history):
    """The least cosine between a component and its form one step later."""
    return np.einsum("tkj,tkj->tk", history[:-1], history[1:]).min()


@widths
def test_separate_fits_of_the_growing_data_do_flip(width):
    X = tied(900, width)
    fits = [OjaPCA(2).fit(X[:rows]).components_ for rows in range(47, 900, 74)]
    assert agreement(np.array(fits)) < -0.8


@widths
@pytest.mark.parametrize("options", [{}, {"scale": "std"}, {"half_life": 200}], ids=str)
@pytest.mark.parametrize(("size", "rows"), [(1, 60), (37, 900), (700, 7000)])
def test_no_batch_flips_a_component(width, options, size, rows):
    X = tied(rows, width)
    model = OjaPCA(2, **options).partial_fit(X[:10])
    history = [model.partial_fit(X[i : i + size]).components_ for i in range(10, rows, size)]
    assert agreement(np.array(history)) > 0.8


def test_a_component_that_turns_right_round_is_followed():
    rng, angles = np.random.default_rng(0), np.linspace(0, np.pi, 6000)
    X = 10 * rng.normal(size=(6000, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    model = OjaPCA(1, half_life=100)
    history = np.array([model.partial_fit(batch).components_ for batch in np.split(X, 60)])
    assert agreement(history) > 0.9
    assert history[0, 0] @ history[-1, 0] < -0.9


@widths
@pytest.mark.parametrize("kind", [OjaPCA, IncrementalPCA])
def test_signs_outlast_a_fit_a_file_and_a_merge(width, kind, tmp_path):
    model = kind(2).fit(tied(50, width))
    history = [model.components_]
    for seed in range(1, 9):
        history.append(model.partial_fit(tied(30, width, seed)).components_)
        model.save(tmp_path / "model")
        model = load(tmp_path / "model")
        history.append(model.merge(kind(2).fit(tied(200, width, 10 + seed))).components_)
    assert agreement(np.array(history)) > 0.8


@pytest.mark.parametrize("seed", range(6))
def test_a_stream_kept_without_notes_goes_on_with_the_signs_that_it_showed(seed):
    model = OjaPCA(2).fit(tied(100, 8, seed))
    state, twin = pickle.loads(pickle.dumps(model.__getstate__())), OjaPCA()
    del state[PICKLE_KEY]["oja_stream"]["noted"]
    twin.__setstate__(state)
    twin.partial_fit(tied(500, 8, seed + 10))
    assert agreement(np.array([model.components_, twin.components_])) > 0.8
