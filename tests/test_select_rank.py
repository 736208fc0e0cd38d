"""select_rank finds planted ranks, whatever form the matrix has."""

import pickle
from itertools import islice
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

from rankfold import NMF, ConsensusNMF, CsrMatrix, load, select_rank
from rankfold._core.data import InMemory
from rankfold._estimators.nmf import rank
from rankfold._estimators.nmf.rank_folds import splits
from rankfold._estimators.nmf.rank_rule import Curve, Scores
from rankfold._input.values import Domain

KL = "kullback-leibler"


def planted(shape, k, noise="poisson", seed=0):
    random = np.random.default_rng(seed)
    means = random.gamma(0.5, 1, (shape[0], k)) @ random.gamma(0.5, 1, (k, shape[1]))
    if noise == "poisson":
        return random.poisson(8 * means / means.mean()).astype(float)
    return np.maximum(means + 0.15 * means.std() * random.standard_normal(shape), 0)


X = planted((80, 40), 3)


def select(data, ranks=(2, 3, 4), **options):
    return select_rank(data, ranks, **{"random_state": 0, "n_folds": 2, **options})


@pytest.mark.parametrize("beta_loss", ["frobenius", KL])
@pytest.mark.parametrize("noise", ["poisson", "gaussian"])
@pytest.mark.parametrize(("k", "shape"), [(5, (150, 200)), (12, (300, 120))])
def test_a_planted_rank_is_found(k, shape, noise, beta_loss):
    ranks = [2, k - 1, k, k + 1, k + 4]
    data = planted(shape, k, noise)
    found = select_rank(data, ranks, beta_loss=beta_loss, max_iter=999, random_state=0)
    assert found.best_rank == found.tied_ranks[0] == k
    assert found.table["held_out_loss"][-1] > found.table["held_out_loss"][2]
    assert np.all(np.diff(found.table["training_error"]) < 0)


def test_noise_has_rank_one():
    noise = np.random.default_rng(0).poisson(3, (100, 50))
    assert select(noise, range(1, 5), n_folds=None, max_iter=999).best_rank == 1


def test_an_exact_matrix_has_its_own_rank():
    random = np.random.default_rng(0)
    exact = random.gamma(0.5, 1, (80, 3)) @ random.gamma(0.5, 1, (3, 40))
    assert select(exact, range(1, 8), n_folds=None, tol=0).best_rank == 3


def test_every_entry_of_the_rows_that_the_fit_did_not_see_is_scored_once():
    training, held_out, seed = next(splits(len(X), 0))
    model = NMF(1, random_state=seed).fit(X[training])
    (h,), random, total = model.components_, np.random.default_rng(seed), 0.0
    for rows in np.split(X[held_out], 4):
        for is_hidden in random.permutation(40) % 5 == np.arange(5)[:, None]:
            w = rows[:, ~is_hidden] @ h[~is_hidden] / np.sum(h[~is_hidden] ** 2)
            total += np.sum((rows - np.outer(w, h))[:, is_hidden] ** 2) / 2
    table = select(X, [1], n_folds=1).table
    assert table["held_out_loss"][0] == pytest.approx(total / X[held_out].size)
    assert table["training_error"][0] == model.reconstruction_err_


def test_every_fold_has_the_scales_of_all_the_rows():
    # Nearly all of this column is in one row, which would swamp the fold that holds it out.
    rare = np.column_stack([X, np.eye(80)[0] + 1e-3 * np.eye(80)[1]])
    found = select(rare, scale="std", n_folds=5)
    expected = select(rare / rare.std(axis=0), n_folds=5).table["held_out_loss"]
    np.testing.assert_allclose(found.table["held_out_loss"], expected, rtol=0.01)
    assert found.best_rank == 3


def test_each_round_of_folds_holds_out_each_row_once():
    folds = list(islice(splits(23, 0), 10))
    assert all(sorted([*training, *held_out]) == [*range(23)] for training, held_out, _ in folds)
    for one_round in (folds[:5], folds[5:]):
        assert sorted(row for _, held_out, _ in one_round for row in held_out) == [*range(23)]
    assert set(folds[0][1]) != set(folds[5][1])


def test_more_ranks_check_and_copy_no_more_of_x(monkeypatch):
    calls = []
    for kind, name in [(Domain, "check"), (InMemory, "take_rows"), (InMemory, "take_columns")]:
        original = getattr(kind, name)

        def counted(*arguments, method=original, **options):
            calls.append(method)
            return method(*arguments, **options)

        monkeypatch.setattr(kind, name, counted)
    select(X, [3])
    for_one, calls[:] = calls[:], []
    select(X, [2, 3, 4])
    # In any order, since folds may run side by side.
    assert sorted(calls, key=id) == sorted(for_one, key=id)
    assert len(set(calls)) == 3


def test_the_standard_error_is_that_of_the_paired_gaps():
    random = np.random.default_rng(0)
    losses = 100 * random.random(20) + random.random((3, 20)) + [[2], [0], [1]]
    means, errors = Curve.of(7 * losses, np.full(20, 7), are_folds=False)
    np.testing.assert_allclose(means, losses.mean(axis=1))
    np.testing.assert_allclose(errors, (losses - losses[1]).std(axis=1, ddof=1) / np.sqrt(20))
    of_folds = Curve.of(7 * losses, np.full(20, 7), are_folds=True).errors
    np.testing.assert_allclose(of_folds, errors * np.sqrt(1 + 20 / 4))


def test_a_rank_that_goes_wild_in_one_fold_does_not_tie_by_its_own_error():
    losses = np.array([[9, 9, 9, 9, 9], [1, 1.1, 0.9, 1, 1], [1, 1.1, 0.9, 1, 20]])
    assert Curve.of(losses, np.ones(5), are_folds=True).ties(2).tolist() == [1]


def test_a_choice_that_hangs_on_one_fold_is_unsteady():
    def steadiness(gains):
        losses = np.array([[[9.0], [5 + gain], [5]] for gain in gains])
        return Scores(losses, np.ones((len(gains), 1))).steadiness(0)

    assert steadiness([1, 1.1, 0.9, 1, 1]) == 1
    assert steadiness([1, 1, 1, 1, -1.2]) < 0.8


@pytest.mark.parametrize(
    ("means", "error", "expected"),
    [
        ([3, 1.1, 1], 0.05, 2),
        ([3, 1.1, 1], 0.2, 1),
        ([3, 1.01, 1], 0, 1),
        # Small beside the loss, but a tenth of all that there is to gain.
        ([1.1, 1.01, 1], 0, 2),
        # A weak component that stands well clear of the noise.
        ([3, 0.01, 0.001], 0, 2),
        ([3, 1e-6, 1e-9], 0, 1),
        ([1, 1, 1], 0, 0),
    ],
)
def test_the_smallest_rank_that_ties_with_the_lowest_is_chosen(means, error, expected):
    assert Curve(np.array(means, dtype=float), np.full(3, error)).choice() == expected


def test_folds_are_added_until_the_choice_is_steady_or_they_cost_too_much(monkeypatch):
    clear = select(X, n_folds=None)
    assert clear.n_folds == 5
    assert clear.steadiness >= 0.9
    monkeypatch.setattr(Scores, "steadiness", lambda scores, _: len(scores.entries) / 13)
    assert select(X, [1], n_folds=None).n_folds == 15
    assert select(X[:3], [1], n_folds=7).n_folds == 7
    monkeypatch.setattr(rank, "MOST_VALUES", 3 * X.size)
    assert select(X, [1], n_folds=None).n_folds == 3


def test_seeds_agree_on_a_weak_component_and_their_ranges_hold_the_answer():
    random = np.random.default_rng(0)
    W, H = random.gamma(0.5, 1, (200, 4)) * [8, 8, 8, 0.9], random.gamma(0.5, 1, (4, 60))
    data = random.poisson(W @ H)
    options = {"n_folds": None, "scale": "std", "max_iter": 999}
    found = [select(data, [2, 3, 4, 5], random_state=seed, **options) for seed in range(4)]
    assert {each.best_rank for each in found} == {4}
    assert all(each.tied_ranks[0] <= 4 <= each.tied_ranks[1] for each in found)


@pytest.mark.parametrize(
    "form",
    [
        sp.csr_matrix,
        sp.coo_array,
        lambda values: CsrMatrix(sp.csr_array(values)),
        lambda values: anndata.AnnData(sp.csc_matrix(values)),
        lambda values: pd.DataFrame(values).add_prefix("gene"),
        pl.DataFrame,
        np.ndarray.tolist,
        lambda values: np.asfortranarray(values, ">i4"),
        np.float32,
    ],
)
def test_every_form_of_matrix_gives_the_same_table(form):
    found, expected = select(form(X), [2, 3]), select(X, [2, 3])
    for name in ("held_out_loss", "training_error"):
        np.testing.assert_allclose(found.table[name], expected.table[name], rtol=0.01)


def test_the_seed_decides_the_table_and_the_threads_do_not():
    expected = select(X, n_threads=1).table
    np.testing.assert_equal(select(X, np.array([4, 2, 3, 2]), n_threads=3).table, expected)
    assert select(X, random_state=1).table["held_out_loss"][0] != expected["held_out_loss"][0]
    first, second = (select(X, random_state=np.random.RandomState(5)) for _ in range(2))
    np.testing.assert_equal(first.table, second.table)


def test_missing_entries_are_neither_fitted_nor_scored():
    full = planted((150, 80), 3)
    is_hidden = np.random.default_rng(1).random(full.shape) < 0.3
    stored = sp.csr_array((full[~is_hidden], np.nonzero(~is_hidden)), shape=full.shape)
    found = [
        select(np.where(is_hidden, np.nan, full), [2, 3], missing="nan"),
        select(np.ma.array(full, mask=is_hidden), [2, 3], missing="nan"),
        select(stored, [2, 3], missing="unstored"),
    ]
    for each in found:
        assert each.best_rank == 3
        np.testing.assert_allclose(*(f.table["held_out_loss"] for f in (each, found[0])), rtol=0.02)


@pytest.mark.parametrize("scale", [None, "std"])
def test_fixed_components_are_matched_by_name(scale):
    frame = pd.DataFrame(X).add_prefix("gene")
    known = frame.iloc[:1]
    plain = X / X.std(axis=0) if scale else X
    expected = select(plain, fixed_components=plain[:1]).table
    found = select(frame, fixed_components=known.iloc[:, ::-1], scale=scale).table
    np.testing.assert_allclose(found["held_out_loss"], expected["held_out_loss"], rtol=1e-3)


def test_the_result_prints_as_a_table():
    found = select(X)
    lines = repr(found).splitlines()
    assert lines[0].split() == list(pd.DataFrame(found.table).columns)
    assert [line.split()[0] for line in lines[1:] if "best_rank" in line] == ["3"]
    assert "may be better" not in repr(found)
    assert "smaller may be better" in repr(select(X, [3, 4]))
    assert "larger may be better" in repr(select(X, [1, 2]))


def test_a_consensus_adds_its_columns_and_leaves_the_rest():
    options = {"scale": "std", "max_iter": 999}
    found, plain = select(X, consensus=4, n_init=1, **options), select(X, **options)
    np.testing.assert_equal({name: found.table[name] for name in plain.table}, plain.table)
    model = ConsensusNMF(4, n_runs=4, random_state=0, **options).fit(X)
    assert found.table["stability"][2] == model.stability_.mean() < found.table["stability"][1]
    assert found.table["consensus_error"][2] == model.reconstruction_err_
    assert repr(found).splitlines()[0].split() == list(found.table)


@pytest.mark.parametrize("options", [{"scale": "rms"}, {"scale": "rms", "beta_loss": KL}])
def test_batches_cost_no_rank_in_the_folds_or_the_consensus(options):
    batch, random = np.arange(300) % 2, np.random.default_rng(0)
    data = planted((300, 60), 3) * random.lognormal(0, 1, (2, 60))[batch]
    options = {"max_iter": 999, **options}
    found = select(data, [2, 3, 5], batch=batch, consensus=2, **options)
    assert found.best_rank == 3 < select(data, [2, 3, 5], **options).best_rank
    model = ConsensusNMF(3, n_runs=2, random_state=0, **options).fit(data, batch=batch)
    assert found.table["consensus_error"][1] == model.reconstruction_err_


def test_the_result_is_saved_whole(tmp_path):
    found = select(X, consensus=2)
    found.save(tmp_path / "ranks.npz")
    for copy in (load(tmp_path / "ranks.npz"), pickle.loads(pickle.dumps(found))):
        np.testing.assert_equal(vars(copy), vars(found))
        assert repr(copy) == repr(found)


@pytest.mark.skipif(np.__version__.startswith("1."), reason="NumPy 2 wrote the pickle")
def test_a_released_result_prints_and_has_a_range():
    kept = Path(__file__).parent / "saved/format-1/rank-selection.pickle"
    found = pickle.loads(kept.read_bytes())
    assert found.tied_ranks[0] <= found.best_rank <= found.tied_ranks[1]
    assert "<- best_rank" in repr(found)


def test_verbose_shows_one_bar_for_all_the_fits(capsys):
    select(X, verbose=True)
    shown = capsys.readouterr().err
    assert "6/6" in shown
    assert "NMF" not in shown


@pytest.mark.parametrize("ranks", [5, [], [0, 1], [2.5], "23", None, [True]])
def test_bad_ranks_are_refused(ranks):
    with pytest.raises(ValueError, match="ranks must be"):
        select(X, ranks)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_folds": 0}, "n_folds"),
        ({"consensus": 1}, "consensus"),
        ({"consensus": True, "sum_to_one": True}, "cannot be used with sum_to_one"),
        ({"n_components": 3}, "from ranks"),
        ({"init": "custom"}, "only one rank"),
        ({"beta_loss": "poisson"}, "beta_loss"),
        ({"random_state": -1}, "random_state"),
        ({"loss": KL}, "loss"),
    ],
)
def test_bad_parameters_are_refused(options, message):
    with pytest.raises(TypeError, match=message):
        select(X, **options)


def test_bad_matrices_are_refused():
    spoilt = X.copy()
    spoilt[71, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 71, column 4"):
        select(spoilt)
    with pytest.raises(ValueError, match="2 rows and 2 columns"):
        select(X[:1])
    with pytest.raises(ValueError, match="too few observed entries"):
        select(sp.csr_array((10, 10)), missing="unstored")
    with pytest.raises(ValueError, match="in memory"):
        select(pytest.importorskip("dask.array").from_array(X))
