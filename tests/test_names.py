"""Column names travel from the fit to new data."""

import datetime
import pickle
from decimal import Decimal

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from rankfold import NMF, PCA, load
from suite import (
    COUNTS,
    assert_close,
    assert_same_bits,
    every_estimator,
    every_stream,
    ignore_convergence,
)

pytestmark = ignore_convergence

NAMES = [f"gene{j}" for j in range(25)]
SHUFFLE = np.random.default_rng(0).permutation(25)


def annotated(X, names):
    data = anndata.AnnData(X)
    data.var_names = names
    return data


def raw(X, names):
    """Of an AnnData that has kept only two of the genes."""
    data = annotated(X.copy(), names)
    data.raw = data.copy()
    return data[:, :2].copy().raw


TABLES = {
    "Arrow": lambda X, names: pa.table(list(X.T), names=names),
    "Arrow batch": lambda X, names: pa.record_batch(list(X.T), names=names),
    "raw": raw,
    "pandas": lambda X, names: pd.DataFrame(X, columns=names),
    "polars": lambda X, names: pl.DataFrame(X, schema=names, orient="row"),
    "sparse pandas": lambda X, names: pd.DataFrame(X, columns=names).astype(
        pd.SparseDtype(float, 0)
    ),
    "AnnData": lambda X, names: annotated(X.copy(), names),
    "sparse AnnData": lambda X, names: annotated(sp.csr_matrix(X), names),
    "AnnData by columns": lambda X, names: annotated(sp.csc_matrix(X), names),
    "AnnData view": lambda X, names: annotated(np.vstack([X, X]), names)[: len(X)],
    "sparse AnnData view": lambda X, names: annotated(sp.csr_matrix(X), names)[:, names],
}
tables = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
FRAME = pd.DataFrame(COUNTS, columns=NAMES)


@every_estimator
@tables
def test_columns_are_matched_by_name_and_others_are_ignored(make, table):
    model = make().fit(table(COUNTS, NAMES))
    assert_same_bits(model.feature_names_in_, np.array(NAMES, dtype=object))
    expected = model.transform(FRAME)
    assert_close(expected, make().fit_transform(COUNTS), 1e-2)
    wider = np.column_stack([np.full(60, np.nan), COUNTS[:, SHUFFLE], -np.ones(60)])
    other = table(wider, ["unknown", *(NAMES[j] for j in SHUFFLE), "negative"])
    assert_close(model.transform(other), expected, 1e-6)


@every_stream
@tables
def test_each_batch_of_a_stream_is_matched_by_name(make, table):
    later = table(COUNTS[30:, SHUFFLE], [NAMES[j] for j in SHUFFLE])
    model = make().partial_fit(FRAME[:30]).partial_fit(later)
    assert model.feature_names_in_.tolist() == NAMES
    assert_close(model.components_, make().partial_fit(FRAME).components_, 1e-3)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.assign(label="a", seen=pd.Timestamp(0)),
        pl.DataFrame(COUNTS, schema=NAMES, orient="row").with_columns(label=pl.lit("a")),
        pd.concat([FRAME, pd.DataFrame(COUNTS[:, :2], columns=["twice", "twice"])], axis=1),
        pd.concat([FRAME, pd.Series(COUNTS[:, 0])], axis=1),
        pa.table([*COUNTS.T, ["a"] * 60, ["b"] * 60], names=[*NAMES, "twice", "twice"]),
    ],
    ids=["pandas", "polars", "repeated", "unnamed", "Arrow"],
)
def test_the_ignored_columns_may_hold_anything(frame):
    model = PCA(2).fit(FRAME)
    assert_close(model.transform(frame), model.transform(FRAME), 1e-12)


@every_estimator
@tables
def test_absent_names_are_listed(make, table):
    with pytest.raises(ValueError, match=r"Absent from X: 'gene0', 'gene1'\.$"):
        make().fit(FRAME).transform(table(COUNTS, ["a", "b", *NAMES[2:]]))


def test_a_long_list_of_names_is_cut():
    with pytest.raises(ValueError, match=r"'gene9' and 14 more\.$"):
        PCA(2).fit(FRAME).transform(FRAME[["gene24"]])


@every_estimator
def test_repeated_names_are_listed_unless_the_order_settles_them(make):
    repeated = FRAME[[*NAMES, "gene3"]]
    with pytest.raises(ValueError, match="Repeated, and so ambiguous: 'gene3'"):
        make().fit(FRAME).transform(repeated)
    model = make().fit(repeated)
    assert model.transform(repeated).shape == (60, 4)
    with pytest.raises(ValueError, match="Repeated, and so ambiguous: 'gene3'"):
        model.transform(repeated.iloc[:, ::-1])


@every_estimator
def test_names_on_one_side_only_warn_at_the_caller(make):
    with pytest.warns(UserWarning, match="X does not have valid feature names") as caught:
        make().fit(FRAME).transform(COUNTS)
    assert caught[-1].filename == __file__
    with pytest.warns(UserWarning, match="X has feature names"):
        make().fit(COUNTS).transform(FRAME)


@every_estimator
def test_a_new_fit_forgets_the_old_names(make):
    assert not hasattr(make().fit(FRAME).fit(pd.DataFrame(COUNTS)), "feature_names_in_")


def test_names_of_mixed_types_are_refused_in_a_fit():
    with pytest.raises(TypeError, match="Some column names of X are strings and some are not"):
        PCA(2).fit(FRAME.rename(columns={"gene3": 3}))


def test_a_column_may_be_named_like_an_attribute():
    frame = FRAME.rename(columns={"gene0": "var_names", "gene1": "X", "gene2": "_mask"})
    assert_close(PCA(2).fit_transform(frame), PCA(2).fit_transform(COUNTS), 1e-9)


def test_an_anndata_without_values_is_refused():
    with pytest.raises(ValueError, match="AnnData whose X is None"):
        PCA(2).fit(anndata.AnnData(shape=(3, 3)))


def test_matching_keeps_the_stored_zeros_that_count_as_observed():
    S = sp.csr_matrix(np.where(COUNTS > 3, 0, COUNTS + 1))
    S.data -= 1
    model = NMF(2, missing="unstored", random_state=0).fit(annotated(S, NAMES))
    shuffled = annotated(S[:, SHUFFLE], [NAMES[j] for j in SHUFFLE])
    assert_close(model.transform(shuffled), model.transform(annotated(S, NAMES)), 1e-12)


@tables
def test_known_components_may_come_in_any_table(table):
    model = NMF.from_components(table(COUNTS[:3], NAMES))
    assert model.feature_names_in_.tolist() == NAMES
    np.testing.assert_array_equal(model.components_, COUNTS[:3])


@every_estimator
@pytest.mark.parametrize("X", [FRAME, COUNTS], ids=["named", "unnamed"])
def test_top_features_are_those_of_largest_magnitude(make, X):
    model, prefix = make().fit(X), "gene" if X is FRAME else "x"
    for top, component in zip(model.top_features(3), model.components_, strict=True):
        columns = sorted(range(25), key=lambda j: -abs(component[j]))[:3]
        assert top == [(f"{prefix}{j}", component[j]) for j in columns]
    assert [len(top) for top in model.top_features(99)] == [25] * 4
    with pytest.raises(ValueError, match="'n' parameter of top_features"):
        model.top_features(0)


def test_top_features_takes_names_for_a_matrix_that_has_none():
    model = PCA(2).fit(COUNTS)
    for names in (NAMES, np.array(NAMES), pd.Series(NAMES, index=SHUFFLE), FRAME.columns):
        assert model.top_features(3, names) == PCA(2).fit(FRAME).top_features(3)
    with pytest.raises(ValueError, match="names has 24 entries, but the model has 25 features"):
        model.top_features(names=NAMES[1:])
    for names in ("x" * 25, dict.fromkeys(NAMES), set(NAMES), 25):
        with pytest.raises(TypeError, match="names must be a sequence"):
            model.top_features(names=names)


@every_estimator
@pytest.mark.parametrize("library", [pd, pl])
def test_the_output_is_named_in_a_pipeline(make, library):
    pipeline = make_pipeline(MaxAbsScaler(), make(2)).set_output(transform=library.__name__)
    scores = pipeline.fit_transform(FRAME)
    assert isinstance(scores, library.DataFrame)
    assert list(scores.columns) == [f"{make.name.lower()}{a}" for a in range(2)]
    assert pipeline[-1].feature_names_in_.tolist() == NAMES


DAYS = pd.date_range("2020-03-20", periods=25)
LABELS = {
    "floats": np.linspace(400, 1960, 25),
    "with NaN": [*range(24), np.nan],
    "with NA": pd.array([*range(24), None], dtype="Int64"),
    "integers": range(1, 26),
    "shuffled positions": SHUFFLE,
    "decimals": [Decimal(j) / 10 for j in range(25)],
    "bytes": [name.encode() for name in NAMES],
    "timestamps": DAYS + pd.Timedelta(1, "ns"),
    "in a zone": DAYS.tz_localize("Europe/Paris"),
    "dates": DAYS.date,
    "times": [datetime.time(1, j) for j in range(25)],
    "durations": DAYS - DAYS[3],
    "periods": pd.period_range("2020", periods=25, freq="W"),
    "intervals": pd.interval_range(0.0, 1.0, 25),
    "tuples": pd.MultiIndex.from_product([list("abcde"), DAYS[:5]]),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_any_labels_are_matched_and_outlast_saving(labels, tmp_path):
    frame = pd.DataFrame(COUNTS, columns=labels)
    model = NMF(3, fixed_components=frame.iloc[:1, ::-1], random_state=0).fit(frame)
    assert_close(model.components_[0], COUNTS[0], 1e-9)
    assert not hasattr(model, "feature_names_in_")
    model.save(tmp_path / "model")
    expected = model.transform(frame)
    for each in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert each.feature_labels_in_.tolist() == model.feature_labels_in_.tolist()
        assert_close(each.transform(frame.iloc[:, ::-1]), expected, 1e-9)
        with pytest.raises(ValueError, match="Absent from X"):
            each.transform(frame.iloc[:, 1:])
        assert_close(each.fit(frame).components_[0], COUNTS[0], 1e-9)


@pytest.mark.parametrize("name", ["Arrow", "Arrow batch"])
def test_an_arrow_table_of_fixed_components_outlasts_saving(name, tmp_path):
    fixed = TABLES[name](COUNTS[:1, ::-1], NAMES[::-1])
    NMF(3, fixed_components=fixed, random_state=0).fit(FRAME).save(tmp_path / "model")
    assert_close(load(tmp_path / "model").fit(FRAME).components_[0], COUNTS[0], 1e-9)


@every_estimator
def test_every_estimator_matches_numeric_labels(make):
    frame = pd.DataFrame(COUNTS, columns=LABELS["floats"])
    model = make().fit(iter([frame[:9], frame.iloc[9:, ::-1]]) if make.streams else frame)
    assert_close(model.transform(frame.iloc[:, SHUFFLE]), model.transform(frame), 1e-6)
    with pytest.raises(ValueError, match=r"Absent from X: 400\.0, .* labels of another type"):
        model.transform(frame.rename(columns=str))


@pytest.mark.parametrize("columns", [range(25), list(range(25))])
def test_the_default_index_is_no_label(columns):
    frame = pd.DataFrame(COUNTS, columns=columns)
    assert_close(PCA(2).fit(frame).transform(COUNTS), PCA(2).fit(COUNTS).transform(frame), 1e-9)


def test_numeric_labels_do_not_upset_a_column_transformer():
    frame = pd.DataFrame(COUNTS, columns=LABELS["floats"])
    both = make_column_transformer((PCA(2), slice(0, 9))).fit(frame)
    assert both.get_feature_names_out().tolist() == ["pca__pca0", "pca__pca1"]


@every_estimator
@pytest.mark.parametrize("store", [np.array, lambda X: da.from_array(X, chunks=(25, -1))])
def test_the_output_has_the_rows_of_an_anndata(make, store):
    adata, model = annotated(store(COUNTS), NAMES), make(2).set_output(transform="pandas")
    adata.obs_names = [f"cell{i}" for i in range(60)]
    adata.obsm["scores"] = model.fit_transform(adata)
    assert adata.obsm["scores"].columns.tolist() == model.get_feature_names_out().tolist()
    scores = model.transform(adata[10:20])
    assert scores.index.tolist() == adata.obs_names[10:20].tolist()
    assert_close(scores.to_numpy(), model.transform(FRAME[10:20]).to_numpy(), 1e-6)
    assert model.set_output(transform="polars").transform(adata).shape == (60, 2)
