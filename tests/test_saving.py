"""A model that is saved, pickled or copied goes on as the original would."""

import copy
import pickle
import pickletools

import anndata
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from rankfold import NMF, PCA, CsrMatrix, OjaPCA, _storage, load
from rankfold._io import nmf_stream, oja_stream, solver
from suite import (
    COUNTS,
    B,
    assert_same_bits,
    assert_same_fit,
    each,
    every_estimator,
    every_solver,
    every_stream,
    ignore_convergence,
)

pytestmark = ignore_convergence

NAMES = ["", " a/b", "$array", "nul\0", "ß€🧬", "\ud800", *(f"gene{j}" for j in range(19))]
FRAME = pd.DataFrame(B, columns=pd.Index(NAMES, dtype=object))


def by_file(model, path):
    model.save(path)
    return load(path)


def by_memory_map(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


WAYS = {
    "file": by_file,
    "pickle": lambda model, path: pickle.loads(pickle.dumps(model)),
    "memory map": by_memory_map,
    "copy": lambda model, path: copy.copy(model),
    "deep copy": lambda model, path: copy.deepcopy(model),
}


@pytest.fixture(params=WAYS)
def restored(request, tmp_path):
    paths = (tmp_path / str(number) for number in range(100))
    return lambda model: WAYS[request.param](model, next(paths))


@every_solver
def test_a_model_comes_back_bit_for_bit(make, restored):
    for X in (FRAME, sp.csr_array(COUNTS.astype("f4"))):
        model = make().fit(X)
        twin = restored(model)
        assert type(twin) is type(model)
        assert_same_bits(twin.get_params(), model.get_params())
        assert_same_fit(twin, model)
        scores = model.transform(X)
        assert_same_bits(twin.transform(X), scores)
        assert_same_bits(twin.inverse_transform(scores), model.inverse_transform(scores))
        assert twin.top_features() == model.top_features()
        if hasattr(model, "score"):
            assert twin.score(X) == model.score(X)


@pytest.mark.parametrize(
    "model",
    [
        NMF(3, scale="std", missing="nan", alpha_W=1e-3, l1_ratio=0.5, beta_loss=1),
        NMF(3, solver="cd", shuffle=True, random_state=np.random.RandomState(1)),
        PCA(0.9, whiten=True),
        PCA(0),
        OjaPCA(3, scale="std", half_life=20, whiten=True),
        OjaPCA(1, solver="sequential", random_state=0),
    ],
    ids=range(6),
)
def test_the_settings_of_the_fit_are_kept_apart_from_the_parameters(model, restored):
    model = clone(model).fit(B)
    expected = model.transform(COUNTS)
    others = {"solver": "auto", "beta_loss": 2, "alpha_W": 9.0, "scale": None, "max_iter": 1}
    model.set_params(**{name: value for name, value in others.items() if hasattr(model, name)})
    assert_same_bits(restored(model).transform(COUNTS), expected)


@every_stream
@pytest.mark.parametrize("n_columns", [25, 1500], ids=["narrow", "wide"])
def test_a_stream_continues_bit_for_bit(make, restored, n_columns):
    rng = np.random.default_rng(0)
    X = sp.random(4500, n_columns, density=8 / n_columns, format="csr", random_state=rng)
    batches = [X[:1].toarray(), X[1:9].toarray().astype("f4"), X[9:2048], X[2048:2100], X[2100:]]
    ageing = {"half_life": 3000} if make.takes("half_life") else {}
    live, resumed = make(**ageing), make(**ageing)
    for batch in batches:
        restored(live.partial_fit(batch))
        resumed = restored(resumed.partial_fit(batch))
    assert_same_fit(resumed, live)
    with pytest.raises(ValueError, match="n_components was 4 when the stream began"):
        resumed.set_params(n_components=5).partial_fit(X[:1])


@every_stream
def test_a_copy_of_a_stream_goes_its_own_way(make, restored):
    model = make().fit(B)
    twin = restored(model).partial_fit(COUNTS)
    assert_same_fit(model, make().fit(B))
    assert_same_fit(twin, model.partial_fit(COUNTS))


@every_stream
def test_a_stream_of_many_single_rows_can_be_kept(make, restored):
    model = make()
    for row in np.tile(B, (17, 1)):
        model.partial_fit(row[None])
    assert_same_fit(restored(model), model)


@every_estimator
def test_edited_components_are_kept(make, restored):
    model = make().fit(B)
    model.components_ = model.components_[::-1] * 2
    assert_same_bits(restored(model).transform(B), model.transform(B))


@every_estimator
def test_the_choice_of_output_is_kept(make, restored):
    model = make().set_output(transform="pandas").fit(B)
    pd.testing.assert_frame_equal(restored(model).transform(B), model.transform(B))


@pytest.mark.parametrize("kind", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_random_state_goes_on_from_where_it_was(kind, tmp_path):
    generator = np.random.RandomState(getattr(np.random, kind)(1))
    model = PCA(2, svd_solver="randomized", random_state=generator).fit(B)
    generator.normal()
    twin = by_file(model, tmp_path / "model")
    assert_same_bits(twin.random_state.normal(size=5), generator.normal(size=5))


PLAIN = pd.DataFrame(B).add_prefix("gene")
KNOWN = PLAIN.iloc[:2, ::-1].set_axis(["first", "second"])


@pytest.mark.parametrize(
    "fixed",
    [
        KNOWN,
        KNOWN.astype("f4"),
        pd.DataFrame(B[:2]),
        pl.DataFrame(KNOWN.to_dict("list")),
        anndata.AnnData(KNOWN),
        B[:2],
        B[:2].tolist(),
        tuple(B[:2]),
        sp.csr_array(COUNTS[:2]),
    ],
    ids=lambda fixed: type(fixed).__name__,
)
def test_a_matrix_that_is_a_parameter_is_kept(fixed, tmp_path):
    model = NMF(3, fixed_components=fixed, random_state=0).fit(PLAIN)
    twin = by_file(model, tmp_path / "model")
    assert type(twin.fixed_components) is type(fixed)
    if isinstance(fixed, pd.DataFrame):
        pd.testing.assert_frame_equal(twin.fixed_components, fixed)
    assert_same_fit(clone(twin).fit(PLAIN), model)


def test_any_sparse_parameter_comes_back_as_a_csr_array(tmp_path):
    for fixed in (sp.coo_matrix(COUNTS[:2]), CsrMatrix(sp.csr_array(COUNTS[:2]))):
        twin = by_file(NMF(2, fixed_components=fixed).fit(B), tmp_path / "model")
        assert isinstance(twin.fixed_components, sp.csr_array)
        assert_same_bits(twin.fixed_components.toarray(), COUNTS[:2])


def test_numbers_keep_their_types(tmp_path):
    model = PCA(np.int8(2), tol=np.float32(0.1), whiten=np.True_).fit(B)
    model.noise_variance_, model.labels_ = float("inf"), np.array(["a", "b"], dtype=object)
    twin = by_file(model, tmp_path / "model")
    assert_same_bits(twin.get_params(), model.get_params())
    assert_same_fit(twin, model)


def test_a_model_from_known_components_is_kept(restored):
    model = NMF.from_components(KNOWN, beta_loss="kullback-leibler")
    assert_same_bits(restored(model).transform(PLAIN), model.transform(PLAIN))


@every_estimator
def test_an_unfitted_model_pickles_but_is_not_saved(make, tmp_path):
    model = make(n_threads="not yet checked")
    assert vars(pickle.loads(pickle.dumps(model))) == vars(model)
    with pytest.raises(NotFittedError):
        model.save(tmp_path / "model")
    assert not any(tmp_path.iterdir())


class Labelled(OjaPCA):
    def __init__(self, label):
        super().__init__(2, whiten=True)
        self.label = label

    def __getstate__(self):
        state = super().__getstate__()
        del state["scratch"]
        return state


def test_a_subclass_pickles_with_its_own_attributes_but_is_not_saved(tmp_path):
    model = Labelled(range(3)).partial_fit(B)
    model.scratch, model._private_, model.public_ = lambda: None, {1}, {2}
    twin = pickle.loads(pickle.dumps(model))
    assert (type(twin), twin.label, twin._private_, twin.public_) == (Labelled, range(3), {1}, {2})
    assert not hasattr(twin, "scratch")
    assert_same_bits(twin.partial_fit(COUNTS).transform(B), model.partial_fit(COUNTS).transform(B))
    with pytest.raises(TypeError, match="Labelled is a subclass"):
        model.save(tmp_path / "model")


@every_estimator
def test_a_pickle_names_no_private_class(make):
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(make().fit(B)))]
    modules = {word for word in words if isinstance(word, str) and word.startswith("rankfold")}
    assert modules == {"rankfold._storage"}


@every_estimator
def test_a_pickle_of_a_newer_format_is_refused(make, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_storage, "FORMAT_VERSION", 3)
        pickled = pickle.dumps(make().fit(B))
    with pytest.raises(ValueError, match=r"This pickle needs a newer rankfold.* format version 3"):
        pickle.loads(pickled)


@each(lambda subject: not subject.is_replayed)
def test_the_format_leaves_out_no_field_of_the_private_state(make):
    model = make().fit(B)
    twin = pickle.loads(pickle.dumps(model))
    assert vars(twin).keys() == vars(model).keys()
    assert model.__getstate__().keys() == {"__rankfold__"}
    if make.streams:
        stream = pickle.loads(pickle.dumps(model.partial_fit(B[:1])))._stream_
        for name, value in vars(model._stream_).items():
            assert type(getattr(stream, name)) is type(value)
            assert not isinstance(value, int) or getattr(stream, name) == value


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (solver.Settings, solver.SOLVER),
        (oja_stream.StreamSettings, oja_stream.OJA_SETTINGS),
        (nmf_stream.OnlineSettings, nmf_stream.NMF_SETTINGS),
    ],
)
def test_the_format_has_every_setting(kind, fields):
    # The first two are written only if they are set, and the last is never kept by a model.
    apart = {"prior", "scale", "stays_at_ties"} if kind is solver.Settings else set()
    assert {
        name: type_ for name, type_ in kind.__annotations__.items() if name not in apart
    } == fields
