"""Each component's effective samples, its name, and the table of them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from rankfold import NMF, ConsensusNMF, load

KL = "kullback-leibler"
CLASSES = np.arange(300) % 3
X = np.random.default_rng(0).poisson(0.3 + 9.0 * (CLASSES[:, None] == np.arange(24) % 4))
#: One sample is far louder than all the rest, in features of its own.
X[7, 3::4] = 3000
KINDS = [NMF, ConsensusNMF]


def kish(says, counts):
    return (counts @ says) ** 2 / (counts @ says**2)


@pytest.mark.parametrize(
    ("model", "power"),
    [
        (NMF(4), 2),
        (NMF(4, beta_loss=KL), 1),
        (NMF(4, solver="cd", tol=0, max_iter=20), 2),
        (ConsensusNMF(4, n_runs=3), 2),
    ],
)
def test_effective_samples_follow_their_formula(model, power):
    counts = np.arange(300) % 4
    W = model.set_params(random_state=0).fit_transform(X, sample_weight=counts)
    np.testing.assert_allclose(model.effective_samples_, kish(W**power, counts), rtol=1e-6)


@pytest.mark.parametrize("factor", [1e-50, 1e50])
def test_effective_samples_depend_on_no_unit(factor):
    expected = NMF(4, random_state=0).fit(X).effective_samples_
    found = NMF(4, random_state=0).fit(X * factor, sample_weight=np.full(300, 1e-9))
    np.testing.assert_allclose(found.effective_samples_, expected, rtol=1e-2)


def test_a_dask_array_gives_the_effective_samples_of_its_rows():
    blocks = pytest.importorskip("dask.array").from_array(X, chunks=(200, -1))
    model = NMF(4, tol=0, max_iter=5, random_state=0).fit(blocks)
    expected = kish(model.transform(X) ** 2, np.ones(300))
    np.testing.assert_allclose(model.effective_samples_, expected, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"beta_loss": KL}, {"missing": "nan"}])
def test_a_consensus_puts_a_component_of_one_sample_last(options):
    model = ConsensusNMF(4, n_runs=4, random_state=0, **options)
    W = model.fit_transform(X)
    assert model.few_samples_.tolist() == [False, False, False, True]
    assert W[:, 3].argmax() == 7
    assert model.effective_samples_[3] < 1.2 < 80 < model.effective_samples_[:3].min()
    np.testing.assert_allclose(W, model.transform(X), atol=1e-4)


def test_a_fixed_component_is_flagged_and_keeps_its_place():
    known = (np.arange(24) % 4 == 3)[None]
    model = ConsensusNMF(4, n_runs=3, fixed_components=known, random_state=0).fit(X)
    assert model.few_samples_.tolist() == [True, False, False, False]


def test_the_components_of_a_small_matrix_are_not_flagged_for_its_size():
    assert not NMF(3, random_state=0).fit(X[8:20]).few_samples_.any()


@pytest.mark.parametrize("kind", KINDS)
def test_the_table_flags_a_component_of_one_sample_and_lists_it_last(kind):
    model = kind(4, random_state=0).fit(pd.DataFrame(X).add_prefix("g"))
    table = model.component_table(2)
    frame = pd.DataFrame(table)
    assert frame["few_samples"].tolist() == [False, False, False, True]
    assert all(int(name[1:]) % 4 == 3 for name in frame["top_features"][3].split(", "))
    assert ("stability" in frame) == (kind is ConsensusNMF)
    np.testing.assert_equal(
        table["effective_samples"], model.effective_samples_[table["component"]]
    )
    heading, *rows = repr(table).splitlines()
    assert heading.split() == list(frame.columns)
    assert ["True" in row for row in rows] == frame["few_samples"].tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_names_reach_every_result_and_end_with_the_fit(kind, tmp_path):
    names = ["T $cells$", "B", "1", "é/x"]
    model = kind(4, random_state=0).set_output(transform="pandas").fit(X).name_components(names)
    model.save(tmp_path / "model.npz")
    for each in (model, load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert each.transform(X).columns.tolist() == names
        table = each.component_table()
        assert table["name"].tolist() == [names[a] for a in table["component"]]
    numbered = clone(model).fit(X).get_feature_names_out().tolist()
    assert model.fit_transform(X).columns.tolist() == numbered
    assert model.name_components(names).name_components(None).transform(X).columns[0] == numbered[0]


def test_some_components_can_be_named_by_number_or_by_name():
    model = NMF.from_components(np.eye(3)).name_components({2: "c", "nmf0": "a"})
    assert model.get_feature_names_out().tolist() == ["a", "nmf1", "c"]
    model.name_components(pd.Series({"c": "a", "a": "c"}))
    assert model.get_feature_names_out().tolist() == ["c", "nmf1", "a"]
    model.components_ = model.components_[:2]
    assert model.component_table()["name"].tolist() == ["nmf0", "nmf1"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("abc", "Got str"),
        ({"a", "b", "c"}, "Got set"),
        (["a", "b"], "2 entries"),
        (["a", "b", 3], "component 2 must be some text"),
        ({0: "nmf1"}, "2 components would be named 'nmf1'"),
        ({3: "a"}, "no component 3"),
        ({"a": "b"}, "no component 'a'"),
    ],
)
def test_bad_names_are_refused_and_change_nothing(names, message):
    model = NMF.from_components(np.eye(3))
    with pytest.raises(ValueError, match=message):
        model.name_components(names)
    assert not hasattr(model, "component_names_")
    with pytest.raises(NotFittedError):
        NMF().name_components(names)


def test_frames_are_matched_to_the_rows_and_to_the_components_by_their_labels():
    random, names = np.random.default_rng(0), [*"abc"]
    rows = pd.DataFrame(random.random((30, 6)), index=[f"day{i}" for i in range(30)])
    W_mask = pd.DataFrame(random.random((30, 3)) < 0.7, rows.index, names)
    H_mask = pd.DataFrame(random.random((3, 6)) < 0.8, names)
    model, turned = NMF(random_state=0).set_output(transform="pandas"), W_mask.iloc[::-1, ::-1]
    W = model.fit_transform(rows, W_mask=turned, H_mask=H_mask)
    assert W.columns.tolist() == names
    assert not W.to_numpy()[~W_mask].any()
    np.testing.assert_allclose(model.transform(rows, W_mask=turned), W, atol=1e-6)
    expected = W.to_numpy() @ model.components_
    np.testing.assert_allclose(model.inverse_transform(W[names[::-1]]), expected)
    np.testing.assert_allclose(model.predict_entries(W[names[::-1]], 2, range(6)), expected[2])
    assert model.fit(rows, W_mask=turned).component_names_.tolist() == names[::-1]
