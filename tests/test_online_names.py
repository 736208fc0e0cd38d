"""The names of a stream's components, which follow them and pass to no other."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from rankfold import MiniBatchNMF, OnlineNMF, load

#: Each topic has 10 features of its own.
TOPICS = 0.05 + np.kron(np.eye(4), np.ones(10))


def rows(shares, count=256, seed=0):
    random = np.random.default_rng(seed)
    topics = random.choice(4, count, p=np.divide(shares, sum(shares)))
    return random.poisson(20 * TOPICS[topics])


def topics_of(model):
    return [f"topic{j // 10}" for j in model.components_.argmax(axis=1)]


def named(model, X):
    return model.partial_fit(X).name_components(topics_of(model))


@pytest.mark.parametrize("kind", [OnlineNMF, MiniBatchNMF])
def test_names_outlast_batches_and_files_and_end_with_the_fit(kind, tmp_path):
    X, model = rows([1, 1, 1, 0], 300), kind(3, batch_size=128, random_state=0)
    with pytest.raises(NotFittedError):
        model.name_components({0: "a"})
    numbered = model.partial_fit(X).get_feature_names_out().tolist()
    assert not hasattr(model, "component_names_")
    names = [numbered[0], "a", numbered[2]]
    model.name_components({1: "a"}).set_output(transform="pandas").partial_fit(X)
    model.save(tmp_path / "model.npz")
    twins = load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    for each in (model, *twins):
        assert each.component_names_.tolist() == names
        assert each.partial_fit(X).transform(X).columns.tolist() == names
        assert each.component_table()["name"].tolist() == names
    assert list(model.component_table()) == ["component", "name", "top_features"]
    ended = twins[0].fit(X), twins[1].fit(iter([X])), twins[2].name_components(None)
    for each in ended:
        assert each.get_feature_names_out().tolist() == numbered
        assert not hasattr(each.partial_fit(X), "component_names_")
    assert model.component_names_.tolist() == names


@pytest.mark.parametrize("scale", [None, "std"])
def test_names_move_with_the_components_while_the_first_block_fills(scale):
    model = named(OnlineNMF(3, scale=scale, random_state=0), rows([6, 3, 1, 0], 60))
    before = topics_of(model)
    model.partial_fit(rows([1, 3, 9, 0], 400))
    assert model.get_feature_names_out().tolist() == topics_of(model) != before


@pytest.mark.parametrize("loss", ["frobenius", "kullback-leibler"])
def test_a_name_does_not_pass_to_the_component_that_takes_its_place(loss):
    model = OnlineNMF(3, beta_loss=loss, batch_size=128, half_life=256, random_state=0)
    expected = topics_of(named(model, rows([1, 1, 1, 0])))
    place = expected.index("topic0")
    expected[place] = f"onlinenmf{place}"
    model = pickle.loads(pickle.dumps(model)).partial_fit(rows([0, 1, 1, 1], 4000))
    assert topics_of(model)[place] == "topic3"
    with pytest.warns(UserWarning, match="no longer has the components that were named 'topic0'"):
        assert model.get_feature_names_out().tolist() == expected
    with pytest.warns(UserWarning, match="no longer has"):
        model.name_components({place: "topic3"})
    assert model.partial_fit(rows([0, 1, 1, 1])).component_names_.tolist() == topics_of(model)


def test_unused_and_repeated_components_keep_their_names():
    X, names = rows([1, 1, 0, 0]), [*"abc"]
    repeated = OnlineNMF(3, fixed_components=TOPICS[[0, 0]], scale="std", random_state=0)
    for model, batch in ((repeated, X), (OnlineNMF(3, random_state=0), 0 * X)):
        model.partial_fit(batch).name_components(names).partial_fit(batch)
        assert model.component_names_.tolist() == names


def test_names_change_no_component_and_reach_a_restricted_model():
    X = pd.DataFrame(rows([1, 1, 1, 0], 700)).add_prefix("g")
    model = named(OnlineNMF(3, random_state=0), X).partial_fit(X)
    plain = OnlineNMF(3, random_state=0).partial_fit(X).partial_fit(X)
    np.testing.assert_array_equal(model.components_, plain.components_)
    assert model.restrict(X.columns[::2]).get_feature_names_out().tolist() == topics_of(model)
