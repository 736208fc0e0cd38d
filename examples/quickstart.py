"""NMF and streaming PCA of scikit-learn's handwritten digits, beside scikit-learn's own."""

import time
from functools import partial

import numpy as np
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import rankfold

N_COMPONENTS = 10
BATCH_ROWS = 100


def timed(job):
    """The result of `job`, and the least time of three runs, in milliseconds."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return result, 1000 * min(times)


def relative_error(model, X):
    restored = model.inverse_transform(model.transform(X))
    return np.linalg.norm(X - restored) / np.linalg.norm(X)


def stream(estimator, X):
    """The components after one pass over X in small batches."""
    model = estimator(N_COMPONENTS)
    for batch in np.array_split(X, len(X) // BATCH_ROWS):
        model.partial_fit(batch)
    return model.components_


def compare_nmf(train, unseen):
    print(f"\n{'NMF':<30}{'error, fitted':>15}{'error, unseen':>15}{'time':>12}")
    for name, estimator in [
        ("rankfold NMF", rankfold.NMF),
        ("scikit-learn NMF", decomposition.NMF),
    ]:
        # scikit-learn needs more than its default of 200 iterations here.
        model = estimator(N_COMPONENTS, max_iter=2000, random_state=0)
        _, milliseconds = timed(partial(model.fit, train))
        errors = f"{relative_error(model, train):>15.4f}{relative_error(model, unseen):>15.4f}"
        print(f"  {name:<28}{errors}{milliseconds:>9.1f} ms")


def compare_streams(X):
    best = decomposition.PCA(N_COMPONENTS).fit_transform(X).var(axis=0).sum()
    print(f"\n{'PCA of a stream':<30}{'variance, of exact PCA':>30}{'time':>12}")
    for name, estimator in [
        ("rankfold OjaPCA", rankfold.OjaPCA),
        ("scikit-learn IncrementalPCA", decomposition.IncrementalPCA),
    ]:
        components, milliseconds = timed(partial(stream, estimator, X))
        captured = (X @ components.T).var(axis=0).sum()
        print(f"  {name:<28}{captured / best:>30.2%}{milliseconds:>9.1f} ms")


def main():
    train, unseen = train_test_split(load_digits().data, test_size=0.2, random_state=0)
    print(
        f"Digits of {train.shape[1]} pixels: {len(train)} fitted and {len(unseen)} unseen, "
        f"with {N_COMPONENTS} components. An error is |X - WH| / |X|."
    )
    compare_nmf(train, unseen)
    compare_streams(train)


if __name__ == "__main__":
    main()
