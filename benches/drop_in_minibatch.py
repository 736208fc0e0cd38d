"""Run scripts that were written for scikit-learn's MiniBatchNMF, with only the import changed.

    python benches/drop_in_minibatch.py data/

The folder holds newsgroups.npz and olivetti.npz; without it, stand-ins of their shapes are used.
A script gets the module to import from. Its input is prepared beforehand, which takes both
libraries the same time. Every error is computed here, from the factors that the script ends with.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import sklearn.decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer

import rankfold
from harness import FROBENIUS, KL, Call, load, nmf_error, race, stand_in

#: The most by which our error may exceed scikit-learn's, and the least ratio of the times.
MOST_EXCESS, LEAST_RATIO = 0.02, 5.0


class Outcome(NamedTuple):
    model: Any
    W: Any
    #: What the script would show.
    shown: Any


def topics(library: ModuleType, X: Any, k: int, loss: str, batch_size: int) -> Outcome:
    """The ten leading words of each topic of a corpus."""
    model = library.MiniBatchNMF(
        n_components=k,
        batch_size=batch_size,
        init="nndsvda",
        beta_loss=loss,
        alpha_W=5e-5,
        alpha_H=5e-5,
        l1_ratio=0.5,
        random_state=1,
    ).fit(X)
    return Outcome(model, model.transform(X), model.components_.argsort(axis=1)[:, :-11:-1])


def faces(library: ModuleType, X: Any, k: int) -> Outcome:
    """Parts of faces, as images."""
    model = library.MiniBatchNMF(n_components=k, batch_size=50, random_state=0)
    return Outcome(model, model.fit_transform(X), model.components_.reshape(k, 64, 64))


def streamed_faces(library: ModuleType, X: Any, k: int) -> Outcome:
    """The same from batches that arrive one by one, in six rounds."""
    model, random = library.MiniBatchNMF(k, batch_size=50, random_state=0), np.random.default_rng(0)
    for _ in range(6):
        for rows in np.split(random.permutation(len(X)), len(X) // 50):
            model.partial_fit(X[rows])
    return Outcome(model, model.transform(X), model.components_.reshape(k, 64, 64))


def tf_idf(counts: Any, n_documents: int, n_words: int) -> Any:
    """Some documents, on the commonest words that are not in most of them."""
    counts = counts[np.random.default_rng(0).permutation(counts.shape[0])[:n_documents]]
    spread = np.asarray((counts > 0).mean(axis=0)).ravel()
    # The counts keep their stop words, which this limit drops.
    words = np.argsort(-spread * (spread < 0.15), kind="stable")[:n_words]
    return sp.csr_array(TfidfTransformer().fit_transform(counts[:, np.sort(words)]))


def scripts(matrix: Callable[[str], Any]) -> Iterator[tuple[str, Any, Callable[..., Outcome]]]:
    counts, images = matrix("newsgroups"), matrix("olivetti")
    for n_documents, n_words, k, batch_size in [(2000, 1000, 10, 128), (18_000, 10_000, 20, 1024)]:
        X = tf_idf(counts, n_documents, n_words)
        for loss in (FROBENIUS, KL):
            script = partial(topics, k=k, loss=loss, batch_size=batch_size)
            yield f"topics of {n_documents:,} x {n_words:,}, k={k}, {loss}", X, script
    for k in (6, 24):
        yield f"faces, k={k}", images / images.max(), partial(faces, k=k)
    yield "faces by partial_fit, k=6", images / images.max(), partial(streamed_faces, k=6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    matrix = partial(stand_in, size=1.0) if folder is None else partial(load, folder)

    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| script | scikit-learn | error | rankfold | error | excess | ratio | on target |")
    print("|---" * 8 + "|")
    for title, X, script in scripts(matrix):
        peer, ours = calls = [Call(script, each, X) for each in (sklearn.decomposition, rankfold)]
        race([peer], [ours])
        theirs, mine = (
            nmf_error(X, W, model.components_, model.beta_loss)
            for model, W, _ in (call.result for call in calls)
        )
        excess, ratio = mine / theirs - 1, peer.seconds / ours.seconds
        print(
            f"| {title} | {peer.seconds:.3f} s | {theirs:.2f} | {ours.seconds:.3f} s | {mine:.2f} "
            f"| {excess:+.1%} | {ratio:.1f}x "
            f"| {'yes' if excess <= MOST_EXCESS and ratio >= LEAST_RATIO else 'no'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
