"""A model on some of its features."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import rankfold as rf

random = np.random.default_rng(0)
X = pd.DataFrame(random.poisson(random.gamma(1, 2, (90, 3)) @ random.gamma(1, 2, (3, 17))) + 0.0)
X = X.add_prefix("g")
KEPT = [0, 2, 3, 5, 7, 8, 11, 12, 13, 16]
#: In another order, and with a column that no model knows.
NEW = X.iloc[:20, KEPT[::-1]].assign(other=1.0)

NON_NEGATIVE = [
    rf.NMF(3, random_state=0),
    rf.NMF(3, scale="std", random_state=0, fixed_components=X.iloc[:1, ::-1]),
    rf.ConsensusNMF(3, n_runs=3, scale="std", random_state=0),
    rf.MinVolumeNMF(3, random_state=0),
    rf.OnlineNMF(3, scale="std", random_state=0),
    rf.MiniBatchNMF(3, random_state=0),
]
LINEAR = [
    rf.PCA(3),
    rf.PCA(3, whiten=True),
    rf.TruncatedSVD(3),
    rf.OjaPCA(3, scale="std", random_state=0),
    rf.IncrementalPCA(3),
]


@pytest.mark.parametrize("model", NON_NEGATIVE, ids=lambda model: type(model).__name__)
def test_w_is_the_best_fit_to_the_shared_features(model):
    model = clone(model).fit(X)
    part = model.restrict(NEW.columns)
    scale = np.ones(17) if model.scale_ is None else model.scale_
    H = model.components_
    expected = [nnls(H[:, KEPT].T, (row / scale)[KEPT])[0] for row in X.to_numpy()[:20]]
    np.testing.assert_allclose(part.transform(NEW), expected, atol=1e-6)
    absent = 1 - (H[:, KEPT] ** 2).sum(axis=1) / (H**2).sum(axis=1)
    np.testing.assert_allclose(part.absent_share_, absent)
    assert clone(part).fit(X.iloc[:, KEPT]).n_features_in_ == len(KEPT)


@pytest.mark.parametrize("model", LINEAR, ids=lambda model: type(model).__name__)
def test_rows_of_the_models_span_keep_their_scores(model):
    model = clone(model).fit(X)
    scores = random.normal(size=(5, 3))
    rows = pd.DataFrame(model.inverse_transform(scores), columns=X.columns).iloc[:, KEPT]
    part = model.restrict(rows.columns)
    np.testing.assert_allclose(part.transform(rows), scores, atol=1e-8)
    np.testing.assert_allclose(part.inverse_transform(scores), rows)


@pytest.mark.parametrize("kept", [KEPT, [1, 4]])
def test_a_restricted_pca_is_the_marginal_gaussian(kept):
    model = rf.PCA(3).fit(X)
    part, covariance = model.restrict(X.columns[kept]), model.get_covariance()[np.ix_(kept, kept)]
    np.testing.assert_allclose(part.get_covariance(), covariance)
    np.testing.assert_allclose(part.get_precision(), np.linalg.inv(covariance))
    expected = multivariate_normal(model.mean_[kept], covariance).logpdf(X.iloc[:, kept])
    np.testing.assert_allclose(part.score_samples(X), expected)


@pytest.mark.parametrize("model", NON_NEGATIVE + LINEAR, ids=lambda model: type(model).__name__)
def test_the_part_is_whole_and_the_model_is_untouched(model, tmp_path):
    model = clone(model).set_output(transform="pandas").fit(X)
    before = copy.deepcopy(model).transform(X)
    part = model.restrict(NEW.columns)
    assert part.feature_names_in_.tolist() == X.columns[KEPT].tolist()
    fitted = {name: value for name, value in vars(part).items() if name.endswith("_")}
    assert [name for name, value in fitted.items() if 17 in getattr(value, "shape", ())[-1:]] == []
    part.save(tmp_path / "part.npz")
    for twin in (rf.load(tmp_path / "part.npz"), pickle.loads(pickle.dumps(part))):
        pd.testing.assert_frame_equal(twin.transform(NEW), part.transform(NEW))
    part.components_[:] = 0
    pd.testing.assert_frame_equal(model.transform(X), before)
    assert not hasattr(part.fit(X.iloc[:, KEPT]), "absent_share_")


def test_restricting_twice_is_restricting_once():
    model = rf.NMF(3, beta_loss="kullback-leibler", alpha_W=0.01, random_state=0).fit(X)
    once, twice = model.restrict(NEW.columns), model.restrict(X.columns[:-1].union(NEW.columns[:1]))
    twice = twice.restrict(X.columns.delete(1)).restrict(set(NEW.columns))
    H = model.components_
    np.testing.assert_allclose(twice.absent_share_, 1 - H[:, KEPT].sum(axis=1) / H.sum(axis=1))
    known = pd.DataFrame(H, columns=X.columns).iloc[:, KEPT]
    known = rf.NMF.from_components(known, beta_loss="kullback-leibler", alpha_W=0.01)
    for part in (once, twice):
        np.testing.assert_allclose(part.transform(NEW), known.transform(NEW), atol=1e-6)


def test_labels_need_not_be_text():
    frame = X.set_axis(np.linspace(400, 800, 17), axis=1)
    part = rf.PCA(2).fit(frame).restrict(frame.columns.to_numpy()[3:])
    assert part.feature_labels_in_.tolist() == frame.columns[3:].tolist()


def test_what_cannot_be_restricted_says_why():
    model = rf.PCA(2).fit(X)
    with pytest.raises(ValueError, match=r"model\.restrict\(names\)"):
        model.transform(NEW)
    with pytest.raises(ValueError, match=r"none of these.*'g0'.*'ENSG1'"):
        model.restrict(["ENSG1"])
    with pytest.raises(TypeError, match="collection of names"):
        model.restrict("g0")
    with pytest.raises(ValueError, match="no feature names"):
        rf.PCA(2).fit(X.to_numpy()).restrict(["g0"])
    with pytest.raises(NotFittedError):
        rf.NMF().restrict(["g0"])


def test_batches_keep_their_scales_and_backgrounds():
    batch = np.arange(len(X)) % 2
    model = rf.NMF(3, scale="rms", random_state=0).fit(X, batch=batch)
    rows = X.to_numpy() / model.batch_scales_[batch] - model.backgrounds_[batch]
    expected = [nnls(model.components_[:, KEPT].T, row[KEPT])[0] for row in rows[:20]]
    W = model.restrict(NEW.columns).transform(NEW, batch=batch[:20])
    np.testing.assert_allclose(W, expected, atol=1e-6)
