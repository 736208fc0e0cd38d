"""Scripts written for scikit-learn, run again with only the import changed.

    python benches/drop_in.py [FOLDER] [--only WORD]

FOLDER holds the real matrices; without it, generated ones of the same shapes stand in. A script
passes if it ends at most 2% above scikit-learn's error, at least 5 times sooner.

To add one, write a function of `library` and X under `@script`. It is timed whole, and returns the
factors that `error` then judges.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.utils import extmath

import rankfold
from harness import KL, Call, load, nmf_error, race, stand_in

MOST_ERROR, LEAST_SPEED_UP = 1.02, 5.0
SCIKIT_LEARN = SimpleNamespace(**vars(decomposition) | {"randomized_svd": extmath.randomized_svd})


class Input(NamedTuple):
    """A matrix, and what a script's author does to it before the first call that is timed."""

    name: str
    prepare: Callable[[Any], Any] = lambda X: X


class Script(NamedTuple):
    run: Callable[[Any, Any], tuple[Any, ...]]
    input: Input
    error: Callable[..., float]


SCRIPTS: list[Script] = []


def script(input: Input, error: Callable[..., float]) -> Callable[[Any], Any]:
    def enter(run: Any) -> Any:
        SCRIPTS.append(Script(run, input, error))
        return run

    return enter


def tf_idf(counts: Any, documents: int | None, words: int) -> Any:
    """Of the commonest words, but for those in over a tenth of the documents, as stop words are."""
    counts = counts[np.random.default_rng(0).permutation(counts.shape[0])[:documents]]
    spread = (counts > 0).sum(axis=0)
    kept = np.argsort(-spread * (spread <= counts.shape[0] / 10), kind="stable")[:words]
    return TfidfTransformer().fit_transform(counts[:, np.sort(kept)])


def centred_faces(X: Any) -> Any:
    X = X - X.mean(axis=0)
    return (X - X.mean(axis=1, keepdims=True)).astype(np.float32)


FEW_POSTS = Input("newsgroups", lambda X: tf_idf(X, 2_000, 1_000))
POSTS = Input("newsgroups", lambda X: tf_idf(X, None, 10_000))
FACES = Input("olivetti", lambda X: (X / X.max()).astype(np.float32))
CENTRED_FACES = Input("olivetti", lambda X: centred_faces(X / X.max()))
PIXELS = Input("indian_pines")


def frobenius(X: Any, W: Any, H: Any) -> float:
    """‖X − W H‖, for factors of any sign."""
    return nmf_error(*(part.astype(np.float64) for part in (X, W, H)))


def divergence(X: Any, W: Any, H: Any) -> float:
    return nmf_error(sp.csr_array(X), W, H, KL)


def about_the_mean(X: Any, scores: Any, components: Any) -> float:
    return frobenius(X - X.mean(axis=0, dtype=np.float64), scores, components)


@script(FEW_POSTS, frobenius)
@script(POSTS, frobenius)
def topics(library: Any, X: Any) -> tuple[Any, ...]:
    model = library.NMF(10, init="nndsvda", alpha_W=0.05 / X.shape[1], l1_ratio=1, random_state=1)
    return model.fit_transform(X), model.components_


@script(FEW_POSTS, divergence)
def topics_by_kullback_leibler(library: Any, X: Any) -> tuple[Any, ...]:
    penalties = {"alpha_W": 5e-5, "l1_ratio": 0.5}
    model = library.NMF(
        10, init="nndsvda", solver="mu", beta_loss=KL, max_iter=1000, random_state=1, **penalties
    )
    return model.fit_transform(X), model.components_


@script(POSTS, frobenius)
def topics_by_function(library: Any, X: Any) -> tuple[Any, ...]:
    """Learnt from half of the posts, and then held for them all."""
    _, H, _ = library.non_negative_factorization(X[::2], n_components=20, random_state=0)
    return library.non_negative_factorization(X, H=H, update_H=False)[:2]


@script(POSTS, frobenius)
def latent_semantics(library: Any, X: Any) -> tuple[Any, ...]:
    U, s, Vt = library.randomized_svd(X, 50, random_state=0)
    return U * s, Vt


@script(FACES, frobenius)
def parts_of_faces(library: Any, X: Any) -> tuple[Any, ...]:
    model = library.NMF(6, tol=5e-3, random_state=0)
    return model.fit_transform(X), model.components_


def topics_in_batches(library: Any, X: Any, loss: str) -> tuple[Any, ...]:
    k, batch_size = (10, 128) if X.shape[0] <= 2_000 else (20, 1024)
    penalties = {"alpha_W": 5e-5, "alpha_H": 5e-5, "l1_ratio": 0.5}
    model = library.MiniBatchNMF(
        k, batch_size=batch_size, init="nndsvda", beta_loss=loss, random_state=1, **penalties
    )
    return model.fit(X).transform(X), model.components_


@script(FEW_POSTS, frobenius)
@script(POSTS, frobenius)
def minibatch_topics(library: Any, X: Any) -> tuple[Any, ...]:
    return topics_in_batches(library, X, "frobenius")


@script(FEW_POSTS, divergence)
@script(POSTS, divergence)
def minibatch_topics_by_kullback_leibler(library: Any, X: Any) -> tuple[Any, ...]:
    return topics_in_batches(library, X, KL)


@script(FACES, frobenius)
def minibatch_faces(library: Any, X: Any, k: int = 6) -> tuple[Any, ...]:
    model = library.MiniBatchNMF(k, batch_size=50, random_state=0)
    return model.fit_transform(X), model.components_


@script(FACES, frobenius)
def minibatch_faces_in_24_parts(library: Any, X: Any) -> tuple[Any, ...]:
    return minibatch_faces(library, X, 24)


@script(FACES, frobenius)
def minibatch_faces_as_they_arrive(library: Any, X: Any) -> tuple[Any, ...]:
    model, random = library.MiniBatchNMF(6, batch_size=50, random_state=0), np.random.default_rng(0)
    for _ in range(6):
        for rows in np.split(random.permutation(len(X)), len(X) // 50):
            model.partial_fit(X[rows])
    return model.transform(X), model.components_


@script(CENTRED_FACES, about_the_mean)
def eigenfaces(library: Any, X: Any) -> tuple[Any, ...]:
    model = library.PCA(6, svd_solver="randomized", whiten=True, random_state=0)
    return model.fit_transform(X) * np.sqrt(model.explained_variance_), model.components_


@script(CENTRED_FACES, frobenius)
def eigenfaces_by_function(library: Any, X: Any) -> tuple[Any, ...]:
    U, s, Vt = library.randomized_svd(X, 24, random_state=0)
    return U * s, Vt


@script(PIXELS, about_the_mean)
@script(FACES, about_the_mean)
def incremental_fit(library: Any, X: Any) -> tuple[Any, ...]:
    model = library.IncrementalPCA(10, batch_size=100)
    return model.fit_transform(X), model.components_


@script(PIXELS, about_the_mean)
@script(FACES, about_the_mean)
def incremental_batches(library: Any, X: Any) -> tuple[Any, ...]:
    model = library.IncrementalPCA(10)
    for start in range(0, len(X), 200):
        model.partial_fit(X[start : start + 200])
    return model.transform(X), model.components_


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", default="", help="run the scripts whose names hold this")
    arguments = parser.parse_args()

    @cache
    def matrix(input: Input) -> Any:
        folder = arguments.folder
        return input.prepare(load(folder, input.name) if folder else stand_in(input.name, 1.0))

    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| script | matrix | scikit-learn | rankfold | speed-up | error ratio | passes |")
    print("|---|---|---|---|---|---|---|")
    for run, input, error in SCRIPTS:
        if arguments.only not in run.__name__:
            continue
        X = matrix(input)
        peer, ours = Call(run, SCIKIT_LEARN, X), Call(run, rankfold, X)
        race([peer], [ours])
        speed_up = peer.seconds / ours.seconds
        ratio = error(X, *ours.result) / error(X, *peer.result)
        cells = [
            run.__name__.replace("_", " "),
            f"{input.name}, {X.shape[0]:,} x {X.shape[1]:,}",
            *(f"{call.seconds:.3f} s" for call in (peer, ours)),
            f"{speed_up:.1f}x",
            f"{ratio:.4f}",
            "yes" if ratio <= MOST_ERROR and speed_up >= LEAST_SPEED_UP else "no",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
