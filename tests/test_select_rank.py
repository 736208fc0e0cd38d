"""select_rank finds planted ranks, whatever form the matrix has."""

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

from rankfold import NMF, CsrMatrix, select_rank
from rankfold._core.data import InMemory
from rankfold._estimators.nmf import rank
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
    assert found.best_rank == k
    assert found.table["held_out_loss"][-1] > found.table["held_out_loss"][2]
    assert np.all(np.diff(found.table["training_error"]) < 0)


def test_noise_has_rank_one():
    noise = np.random.default_rng(0).poisson(3, (100, 50))
    assert select(noise, range(1, 5), n_folds=None, max_iter=999).best_rank == 1


def test_an_exact_matrix_has_its_own_rank():
    random = np.random.default_rng(0)
    exact = random.gamma(0.5, 1, (80, 3)) @ random.gamma(0.5, 1, (3, 40))
    assert select(exact, range(1, 8), n_folds=None, tol=0).best_rank == 3


def test_the_loss_is_minus_the_score_of_rows_that_the_fit_did_not_see():
    options = {"beta_loss": KL, "scale": "std", "alpha_W": 1e-3}
    ((training, held_out, seed),) = rank._folds(len(X), 1, 0)
    model = NMF(3, random_state=seed, **options).fit(X[training])
    table = select(X, [3], n_folds=1, **options).table
    assert table["held_out_loss"][0] == pytest.approx(-model.score(X[held_out]))
    assert table["training_error"][0] == model.reconstruction_err_


def test_the_folds_hold_out_each_row_once():
    folds = list(rank._folds(23, 5, 0))
    assert all(sorted([*training, *held_out]) == [*range(23)] for training, held_out, _ in folds)
    assert sorted(row for _, held_out, _ in folds for row in held_out) == [*range(23)]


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
    assert calls == for_one
    assert len(set(calls)) == 3


def test_the_standard_error_is_that_of_the_paired_gaps():
    random = np.random.default_rng(0)
    losses = 100 * random.random(20) + random.random((3, 20)) + [[2], [0], [1]]
    means, errors = rank._compare(7 * losses, np.full(20, 7))
    np.testing.assert_allclose(means, losses.mean(axis=1))
    np.testing.assert_allclose(errors, (losses - losses[1]).std(axis=1, ddof=1) / np.sqrt(20))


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
    assert rank._first_tied(np.array(means, dtype=float), np.full(3, error)) == expected


def test_a_large_matrix_needs_fewer_folds():
    assert select(X, [1], n_folds=None).n_folds == 5
    assert select(np.ones((2500, 500)), [1], n_folds=None, tol=0, max_iter=2).n_folds == 1
    assert select(np.eye(2500, 500), [1], n_folds=None, tol=0, max_iter=2).n_folds == 5
    assert select(X[:3], [1], n_folds=None).n_folds == 3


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


def test_fixed_components_are_matched_by_name():
    frame = pd.DataFrame(X).add_prefix("gene")
    known = frame.iloc[:1]
    expected = select(X, fixed_components=known.to_numpy()).table
    found = select(frame, fixed_components=known.iloc[:, ::-1]).table
    np.testing.assert_allclose(found["held_out_loss"], expected["held_out_loss"], rtol=1e-3)


def test_the_result_prints_as_a_table():
    found = select(X)
    lines = repr(found).splitlines()
    assert lines[0].split() == list(pd.DataFrame(found.table).columns)
    assert [line.split()[0] for line in lines[1:] if "best_rank" in line] == ["3"]
    assert "may be better" not in repr(found)
    assert "smaller may be better" in repr(select(X, [3, 4]))
    assert "larger may be better" in repr(select(X, [1, 2]))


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
        ({"n_folds": 6}, "n_folds"),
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
