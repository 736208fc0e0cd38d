"""Models that earlier releases wrote still give their results.

Never change or remove a file under saved. Running this file adds what the current format lacks.
"""

import copy
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import config_context

import rankfold
from rankfold import (
    NMF,
    PCA,
    ConsensusNMF,
    IncrementalPCA,
    MiniBatchNMF,
    MinVolumeNMF,
    OjaPCA,
    OnlineNMF,
    TruncatedSVD,
    bootstrap,
    load,
    select_rank,
)
from rankfold._storage import FORMAT_VERSION
from suite import SUBJECTS, assert_close, fitted_attributes

SAVED = Path(__file__).parent / "saved"
MODELS = sorted(SAVED.glob("*/*.model.npz"))


def as_input(model, X):
    names = getattr(model, "feature_names_in_", getattr(model, "feature_labels_in_", None))
    return X if names is None else pd.DataFrame(X, columns=names)


def results(model, X):
    """What a release must reproduce: stored attributes exactly, and computed results closely."""
    stored = {name: value for name, value in fitted_attributes(model).items() if value is not None}
    found = {name: np.asarray(value) for name, value in stored.items()}
    as_text = np.vectorize(str)
    found |= {name: as_text(value) for name, value in found.items() if value.dtype == object}
    given = {"batch": np.resize(model.batches_, len(X))} if "batches_" in found else {}
    found["scores"] = np.asarray(model.transform(as_input(model, X), **given))
    found["restored"] = model.inverse_transform(found["scores"])
    if hasattr(model, "partial_fit"):
        # Enough rows to complete a block.
        rows = as_input(model, np.resize(X, (model.batch_size_, X.shape[1])))
        found["continued"] = copy.copy(model).partial_fit(rows).components_
    return found


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
@pytest.mark.parametrize("form", ["file", "pickle"])
def test_a_kept_model_gives_its_results(path, form):
    if form == "pickle" and np.__version__.startswith("1."):
        pytest.skip("NumPy 1 cannot unpickle what NumPy 2 wrote")
    stem = str(path).removesuffix(".model.npz")
    model = load(path) if form == "file" else pickle.loads(Path(f"{stem}.pickle").read_bytes())
    with np.load(f"{stem}.results.npz") as file:
        expected = dict(file)
    found = results(model, expected.pop("X"))
    for name, value in expected.items():
        if name.endswith("_"):
            np.testing.assert_array_equal(found[name], value, err_msg=name)
        elif "missing" in stem:
            # Its rows have many best fits, and rounding moves the choice in the fourth digit.
            assert_close(found[name], value, 1e-3)
        else:
            # A later release may improve the step that a stream takes, but not lose its past.
            assert_close(found[name], value, 2e-2 if name == "continued" else 1e-4)


OPEN_PICKLES = """
import pickle, sys
from pathlib import Path
import numpy as np

def kept(name):
    return pickle.loads(Path(sys.argv[1], f"{name}.pickle").read_bytes())

first = kept(sys.argv[2])
import rankfold

class Mine(rankfold.NMF):
    pass

expected = np.load(Path(sys.argv[1], "pickles.results.npz"))
assert type(first) in (rankfold.CsrMatrix, rankfold.RankSelection)
assert np.array_equal(kept("csr-matrix").toarray(), expected["X"])
assert np.array_equal(kept("rank-selection").table["held_out_loss"], expected["losses"])
assert all(value is getattr(rankfold, name) for name, value in kept("public-names").items())
assert type(kept("subclass")) is Mine
assert type(kept("fixed-csr-matrix").fixed_components) is rankfold.CsrMatrix
for name in ("fixed-csr-matrix", "pipeline", "subclass"):
    np.testing.assert_allclose(kept(name).transform(expected["X"]), expected[name], atol=1e-3)
"""


@pytest.mark.skipif(np.__version__.startswith("1."), reason="NumPy 2 wrote the pickles")
@pytest.mark.parametrize("first", ["csr-matrix", "rank-selection"])
def test_kept_pickles_of_other_objects_open_in_a_fresh_process(first):
    subprocess.run([sys.executable, "-c", OPEN_PICKLES, SAVED / "format-1", first], check=True)


def test_public_names_pickle_as_such():
    public = [value for value in map(vars(rankfold).get, rankfold.__all__) if callable(value)]
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(public))}
    assert {word for word in words if "rankfold" in str(word)} == {"rankfold"}


def test_every_estimator_is_kept_in_the_current_format():
    paths = (SAVED / f"format-{FORMAT_VERSION}").glob("*.model.npz")
    assert {type(load(path)).__name__ for path in paths} == {s.name for s in SUBJECTS}


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.result.npz")), ids=lambda path: path.name)
def test_a_kept_result_reads_as_it_did(path):
    assert str(load(path)) == path.with_suffix(".txt").read_text("utf-8")


def results_to_keep():
    X = np.random.default_rng(0).gamma(1, 1, (40, 2)) @ [[3, 0, 1, 2, 5], [0, 4, 1, 3, 1]]
    X = np.random.default_rng(0).poisson(X)
    return {
        "rank-selection": select_rank(X, [1, 2], n_folds=5, consensus=2, random_state=0),
        "bootstrap": bootstrap(NMF(2, random_state=0).fit(X), X, random_state=0),
    }


def models_to_keep():
    """Between them they use every part and tag of the format. Each comes with rows for it."""
    rng = np.random.default_rng(0)

    def counts(rows, columns):
        topics = np.random.default_rng(1).gamma(0.3, 1, (2, columns)) * [[8], [4]]
        return rng.poisson(rng.gamma(1, 1, (rows, 2)) @ topics + 0.1).astype(float)

    def streamed(model, columns, store):
        model.partial_fit(store(counts(1, columns)))
        return model.partial_fit(store(counts(2 * model.batch_size_ + 2, columns)))

    X, seeded = counts(40, 8), {"random_state": 0}
    frame, generator = pd.DataFrame(X).add_prefix("gene "), np.random.RandomState(0)
    penalised = {"alpha_W": 0.01, "l1_ratio": np.float32(0.5), "scale": "std"}
    models = {
        "nmf": NMF(2, fixed_components=frame[:1], random_state=generator, **penalised).fit(frame),
        "nmf-sparse": NMF(2, fixed_components=sp.csr_array(X[:1]), beta_loss=1, **seeded).fit(X),
        "nmf-prior": NMF(2, missing="nan", **seeded).fit(np.where(X % 3 == 1, np.nan, X)),
        "nmf-replayed": NMF(2, solver="cd", shuffle=True, max_iter=2000, **seeded).fit(X),
        "consensus": ConsensusNMF(2, n_runs=3, consensus_matrix=True, **seeded).fit(X[:9]),
        "nmf-measured": NMF(2, robust=4, allow_negative=True, sum_to_one=True, **seeded)
        .fit(X - 0.1, entry_weight=1 / (X + 1))
        .name_components(["road", "sea"]),
        "nmf-batches": NMF(2, scale="rms", tol=1e-2, **seeded).fit(X, batch=["a", "b"] * 20),
        "nmf-restricted": NMF(2, **seeded).fit(frame).restrict(frame.columns[1:]),
        "min-volume": MinVolumeNMF(2, **seeded).fit(X),
        "consensus-runs": ConsensusNMF(2, n_runs=3, **seeded).fit(X),
        "online": streamed(OnlineNMF(2, half_life=5000, **seeded), 8, np.array),
        "online-kl": streamed(
            OnlineNMF(2, beta_loss="kullback-leibler", **seeded), 8, sp.csr_array
        ),
        "online-is": OnlineNMF(
            2, beta_loss=0, scale="std", fixed_components=X[:1] + 1, tol=0, max_iter=3, **seeded
        ).fit(X + 1),
        "online-named": streamed(OnlineNMF(2, init="spa", **seeded), 8, np.array).name_components(
            {0: "road"}
        ),
        "online-started": OnlineNMF(2, init="custom", **seeded).partial_fit(
            np.zeros((3, 8)), H=X[:2] + 1
        ),
        "minibatch": streamed(MiniBatchNMF(2, batch_size=16, **seeded), 8, np.array),
        "oja": streamed(OjaPCA(2, scale="std", half_life=5000), 8, np.array),
        "oja-sketch": streamed(OjaPCA(1), 400, sp.csr_array),
        "incremental": streamed(IncrementalPCA(1), 8, np.array),
        "pca": PCA(2, whiten=True).set_output(transform="pandas").fit(frame.astype("f4")),
        "svd": TruncatedSVD(2).fit(pd.DataFrame(X, columns=pd.date_range("2020", periods=8))),
    }
    with config_context(enable_metadata_routing=True):
        routed = NMF(2, **seeded).set_fit_request(sample_weight=True)
    levels = pd.MultiIndex.from_product([["east", "west"], [1, 2.5, 10, np.inf]])
    models["nmf-routed"] = routed.fit(pd.DataFrame(X, columns=levels))
    return {name: (model, counts(4, model.n_features_in_) + 1) for name, model in models.items()}


if __name__ == "__main__":
    folder = SAVED / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, result in results_to_keep().items():
        if not (path := folder / f"{name}.result.npz").exists():
            result.save(path)
            path.with_suffix(".txt").write_text(str(result), "utf-8")
    for name, (model, X) in models_to_keep().items():
        if (folder / f"{name}.pickle").exists():
            continue
        model.save(folder / f"{name}.model.npz")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
        np.savez_compressed(folder / f"{name}.results.npz", X=X, **results(model, X))
