"""Each picture shows the model's own numbers, on the axes that it is given."""

import io
import subprocess
import sys
from functools import cache

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError

from rankfold import NMF, PCA, ConsensusNMF, OjaPCA, RankSelection, TruncatedSVD, plot, select_rank

mpl.use("agg")

CLASSES = np.arange(90) % 3
X = np.random.default_rng(0).poisson(0.3 + 9 * (CLASSES[:, None] == np.arange(12) % 3))


@cache
def consensus(n_samples=30):
    return ConsensusNMF(3, n_runs=4, consensus_matrix=True, random_state=0).fit(X[:n_samples])


@cache
def selection():
    return select_rank(X, [1, 2, 3, 4], n_folds=1, random_state=0)


PICTURES = {
    "loss_curve": lambda: (NMF(3, random_state=0).fit(X),),
    "explained_variance": lambda: (PCA(3).fit(X),),
    "rank_curve": lambda: (selection(),),
    "top_features": lambda: (consensus(), 3),
    "component_images": lambda: (consensus(), (3, 4)),
    "component_spectra": lambda: (consensus(),),
    "consensus_heatmap": lambda: (consensus(),),
    "run_clustergram": lambda: (consensus(),),
    "usage_by_group": lambda: (consensus(), consensus().transform(X), CLASSES),
}


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)


@pytest.mark.parametrize("name", plot.__all__)
def test_each_picture_takes_axes_or_makes_them(name, ax):
    draw, arguments = getattr(plot, name), PICTURES[name]()
    assert draw(*arguments, ax=ax) is ax
    assert ax.has_data()
    assert not pyplot.get_fignums()
    render(draw(*arguments))
    assert len(pyplot.get_fignums()) == 1


def test_matplotlib_is_not_needed_until_something_is_drawn():
    code = (
        "import sys, rankfold\n"
        "assert 'matplotlib' not in sys.modules\n"
        "sys.modules['matplotlib'] = None\n"
        "rankfold.plot.top_features(rankfold.NMF.from_components([[1.0]]))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: Plots need matplotlib: pip install matplotlib" in run.stderr


def test_loss_curve():
    model = NMF(3, random_state=0).fit(X)
    iterations, errors = plot.loss_curve(model).lines[0].get_data()
    np.testing.assert_array_equal(iterations, np.arange(model.n_iter_) + 1)
    np.testing.assert_array_equal(errors, model.loss_curve_)


@pytest.mark.parametrize("kind", [PCA, OjaPCA, TruncatedSVD])
def test_explained_variance(kind, ax):
    model = kind(3).fit(X)
    plot.explained_variance(model, ax=ax)
    shares = model.explained_variance_ratio_
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.cumsum(shares))


def test_rank_curve(ax):
    table = selection().table
    assert selection().plot(ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_data(), [table["rank"], table["held_out_loss"]])
    assert list(ax.lines[-1].get_xdata()) == [3, 3]


def test_rank_curve_shows_the_tied_ranks_and_a_consensus(ax):
    table = {
        "rank": [2, 3, 4, 5],
        "held_out_loss": [9, 5.15, 5, 5.1],
        "standard_error": [0.1, 0.1, 0, 0.1],
        "stability": [1, 0.9, 0.8, 0.5],
        "consensus_error": [4, 3, 2, 1],
        "few_samples": [0, 0, 0, 1],
    }
    plot.rank_curve(RankSelection(4, {name: np.array(v) for name, v in table.items()}, 5), ax=ax)
    assert "Not told apart: 3 to 5" in [text.get_text() for text in ax.get_legend().texts]
    drawn = [list(line.get_ydata()) for twin in ax.figure.axes[1:] for line in twin.lines]
    assert drawn == [table["consensus_error"], table["stability"], [0.5]]


def test_top_features_show_size_and_sign(ax):
    model = PCA(2).fit(X[:, :4])
    model.components_ = np.array([[1.0, 1, 1, 1], [1, -4, 0, 2]])
    plot.top_features(model, 9, components=1, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["Component 1", "x1", "x3", "x0"]
    widths = np.array([bar.get_width() for bar in ax.patches])
    np.testing.assert_allclose(widths / widths[0], [1, 0.5, 0.25, 0])
    negative, positive, also_positive, _ = (bar.get_facecolor() for bar in ax.patches)
    assert negative != positive == also_positive


def test_top_features_take_names_and_shorten_long_ones(ax):
    plot.top_features(NMF.from_components([[1, 2]]), names=np.array(["a" * 99, "b"]), ax=ax)
    assert [text.get_text() for text in ax.texts[1:]] == ["b", "a" * 49 + "…"]


@pytest.mark.parametrize("usetex", [False, True])
def test_user_text_is_drawn_as_it_is(usetex):
    names = ["$x_", "$x_$", r"$\nosuch$", "_hidden", "50%"]
    model = NMF.from_components(pd.DataFrame([[5, 4, 3, 2, 1]], columns=names))
    with mpl.rc_context({"text.usetex": usetex}):
        bars = plot.top_features(model)
        heatmap = plot.consensus_heatmap(consensus(5), names)
    for texts in (bars.texts[1:], heatmap.get_yticklabels()):
        assert sorted(text.get_text() for text in texts) == sorted(names)
        assert not any(text.get_usetex() or text.get_parse_math() for text in texts)
    if not usetex:
        render(bars)
        render(heatmap)


def test_images_and_spectra_are_scaled_to_their_peaks():
    H = np.array([[1.0, 2, 3, 4, 5, 10], [0, 0, 0, 0, 0, 0], [4, 0, 0, 0, 0, 2]])
    model, expected = NMF.from_components(H), H / [[10], [1], [4]]
    images = plot.component_images(model, (2, 3)).images
    np.testing.assert_allclose([image.get_array() for image in images], expected.reshape(3, 2, 3))
    ax = plot.component_spectra(model, np.arange(6) * 10, components=[2, 0])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["2", "0"]
    for line, baseline, a in zip(ax.lines, ax.get_yticks(), [2, 0], strict=True):
        np.testing.assert_allclose(line.get_data(), [np.arange(6) * 10, baseline + expected[a]])


def test_the_heat_map_puts_each_class_in_a_labelled_block(ax):
    plot.consensus_heatmap(consensus(), pd.Series(CLASSES[:30], index=range(30, 0, -1)), ax=ax)
    labels = np.array([int(label.get_text()) for label in ax.get_yticklabels()])
    assert np.count_nonzero(np.diff(labels)) == 2
    np.testing.assert_array_equal(ax.images[0].get_array(), labels[:, None] == labels)


def test_many_samples_get_one_label_for_each_block():
    ax = plot.consensus_heatmap(consensus(90), CLASSES)
    assert sorted(label.get_text() for label in ax.get_yticklabels()) == ["0", "1", "2"]
    np.testing.assert_allclose(ax.get_yticks(), [14.5, 44.5, 74.5])
    assert not plot.consensus_heatmap(consensus(90), range(90)).get_yticklabels()


def all_text(ax):
    return [*ax.texts, *ax.get_xticklabels(), *ax.get_yticklabels()]


@pytest.mark.parametrize(
    "name",
    ["top_features", "component_images", "component_spectra", "run_clustergram", "usage_by_group"],
)
def test_components_go_by_their_names_and_one_of_few_samples_is_marked(name):
    loud = np.vstack([X, 500 * np.eye(12)[0]])
    model = ConsensusNMF(4, n_runs=3, random_state=0).fit(loud)
    model.name_components({0: r"$\nosuch$", 3: "$x_$"})
    more = {"component_images": [(3, 4)], "usage_by_group": [model.transform(X), CLASSES]}
    ax = getattr(plot, name)(model, *more.get(name, []))
    named = [text for text in all_text(ax) if "$" in text.get_text()]
    assert [text.get_text() for text in named] == [r"$\nosuch$", "$x_$ (only 1 sample)"]
    assert named[0].get_color() != named[1].get_color()
    assert not any("nmf" in text.get_text() for text in all_text(ax))
    render(ax)


def test_a_component_of_few_samples_is_drawn_last_unless_it_is_asked_for():
    model = NMF(4, random_state=0).fit(np.vstack([X, 500 * np.eye(12)[0]]))
    for components, expected in [(None, "1230"), ([0, "nmf2"], "02"), ("nmf3", "3")]:
        labels = plot.component_spectra(model, components=components).get_yticklabels()
        assert "".join(label.get_text()[0] for label in labels) == expected


@pytest.mark.parametrize("name", ["top_features", "component_images", "component_spectra"])
def test_only_a_signed_picture_has_a_legend(name):
    draw, (unsigned, *arguments) = getattr(plot, name), PICTURES[name]()
    legend = draw(PCA(6).fit(X), *arguments).get_legend()
    assert [text.get_text() for text in legend.texts] == ["Positive", "Negative"]
    assert draw(unsigned, *arguments).get_legend() is None


def test_the_clustergram_has_a_block_for_each_component_and_counts_the_outliers():
    model = ConsensusNMF(6, n_runs=6, max_iter=999, random_state=0).fit(X)
    outliers = round(6 * np.sum(1 - model.recombine(0.1).support_))
    assert outliers > 0
    assert f" {outliers} of 36 " in plot.run_clustergram(model, 0.1).get_title()
    blocks = np.arange(12) // 4
    distances = plot.run_clustergram(consensus()).images[0].get_array()
    np.testing.assert_array_equal(distances < 0.5, blocks[:, None] == blocks)


def test_usage_by_group_shows_mean_shares_in_the_order_of_the_categories():
    model = NMF.from_components(np.eye(2)).name_components(["a", "b"])
    W = pd.DataFrame({"b": [1, 1, 5, 0, 9], "a": [3, 1, 0, 0, 0]})
    groups = pd.Categorical(["$z_$", "$z_$", "y", "y", "y"], ["y", "unused", "$z_$"])
    ax = plot.usage_by_group(model, W, pd.Series(groups))
    np.testing.assert_allclose(ax.images[0].get_array(), [[0, 100], [62.5, 37.5]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["y (2)", "$z_$ (2)"]
    render(ax)
    numbered = plot.usage_by_group(model, W, np.array([10, 9, 10, 9, 10]))
    assert [label.get_text() for label in numbered.get_yticklabels()] == ["9 (1)", "10 (3)"]


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: plot.loss_curve(NMF()), NotFittedError, "not fitted"),
        (lambda: plot.loss_curve(consensus()), ValueError, "no loss_curve_"),
        (lambda: plot.explained_variance(consensus()), ValueError, "Pass a PCA"),
        (lambda: plot.rank_curve(consensus()), TypeError, "result of select_rank"),
        (lambda: plot.top_features(X), TypeError, "Got ndarray"),
        (lambda: plot.top_features(consensus(), 0), ValueError, "'n' parameter"),
        (lambda: plot.top_features(consensus(), components=3), ValueError, "from 0 to 2"),
        (lambda: plot.component_images(consensus(), (4, 4)), ValueError, "product is 12"),
        (lambda: plot.component_images(consensus(), 12), ValueError, "height and a width"),
        (lambda: plot.component_spectra(consensus(), [1, 2]), ValueError, "12 features"),
        (lambda: plot.top_features(consensus(), components="a"), ValueError, "their names"),
        (lambda: plot.run_clustergram(PCA(2).fit(X)), ValueError, "Fit a ConsensusNMF"),
        (lambda: plot.run_clustergram(consensus(), -1), ValueError, "'outlier_distance'"),
        (lambda: plot.usage_by_group(consensus(), X, CLASSES), ValueError, "12 columns"),
        (lambda: plot.usage_by_group(consensus(), X[:, :3], [1]), ValueError, "90 rows"),
        (lambda: plot.usage_by_group(consensus(), X[:, :3], "type"), ValueError, "column itself"),
        (lambda: plot.usage_by_group(consensus(), [[0, 0, 0]], [1]), ValueError, "full of zeros"),
        (lambda: plot.usage_by_group(consensus(), [[0, -1, 0]], [1]), ValueError, "column 1"),
        (lambda: plot.consensus_heatmap(consensus(), "ab"), ValueError, "30 samples"),
        (
            lambda: plot.consensus_heatmap(ConsensusNMF(3, random_state=0).fit(X)),
            ValueError,
            "consensus_matrix=True",
        ),
    ],
)
def test_a_mistake_is_named_and_leaves_no_figure(draw, error, message):
    with pytest.raises(error, match=message):
        draw()
    assert not pyplot.get_fignums()
