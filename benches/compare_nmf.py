"""The NMF sections of compare.py."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn import decomposition

from compare_tables import Row
from harness import (
    EQUAL,
    FROBENIUS,
    IS,
    KL,
    QUITS_WITHIN,
    Call,
    Workload,
    first_rows,
    nmf_error,
    race,
)
from rankfold import NMF

WORKLOADS = [
    Workload("newsgroups", 20, FROBENIUS),
    Workload("pbmc_facs", 10, FROBENIUS, is_log=True),
    Workload("nips", 28, FROBENIUS),
    Workload("movietweetings", 20, FROBENIUS),
    Workload("indian_pines", 16, FROBENIUS),
    Workload("olivetti", 24, FROBENIUS),
    Workload("music_stft", 16, FROBENIUS),
    Workload("newsgroups", 20, KL),
    Workload("pbmc_facs", 10, KL),
    Workload("nips", 30, KL),
    Workload("music_stft", 16, KL),
    Workload("olivetti", 24, KL),
    Workload("music_stft", 16, IS),
    Workload("speech_stft", 16, IS),
]
#: What the R package fastTopics reaches in 44 iterations, by the matrix's shape and k.
FAST_TOPICS = {
    (18_774, 55_911, 20): 4240.5,
    (3_774, 16_791, 10): 3259.9,
    (2_483, 14_036, 30): 3287.6,
}
TIGHT = {"tol": 1e-6, "max_iter": 1000}
#: The search for an equal error looks this far, and then this far.
HORIZONS = (60, 1000)
BATCH_ROWS, SINGLE_ROWS = 5000, 25
LOSS_NAMES = {FROBENIUS: "Frobenius", KL: "KL", IS: "IS"}


class Fit(NamedTuple):
    model: Any
    W: Any

    def error(self, X: Any) -> float:
        return nmf_error(X, self.W, self.model.components_, self.model.beta_loss)


def fit(kind: type, job: Workload, X: Any, **parameters: Any) -> Fit:
    """One whole call of either library's NMF."""
    model = kind(job.k, beta_loss=job.loss, random_state=0, **parameters)
    return Fit(model, model.fit_transform(X))


def peer_solver(job: Workload) -> str:
    return "cd" if job.loss == FROBENIUS else "mu"


def names(job: Workload) -> dict[str, str]:
    return {"loss": LOSS_NAMES[job.loss], "workload": str(job)}


def group(job: Workload) -> str:
    losses = "Frobenius" if job.loss == FROBENIUS else "KL" if job.is_sparse else "KL and IS"
    return f"{losses}, {'sparse' if job.is_sparse else 'dense'}"


def baseline(job: Workload, X: Any) -> tuple[Call, dict[str, Any]]:
    """scikit-learn's fit, run once, and its parameters."""
    parameters: dict[str, Any] = {"solver": peer_solver(job)}
    call = Call(fit, decomposition.NMF, job, X, **parameters).run()
    if call.result.model.n_iter_ <= QUITS_WITHIN:
        parameters["tol"] = 0
        call = Call(fit, decomposition.NMF, job, X, **parameters).run()
    return call, parameters


def least_sufficient(suffices: Callable[[int], bool], guess: int, most: int) -> int | None:
    """A count that suffices where one fewer does not: by widening steps, then by halving."""
    low, high, step = guess - 1, guess, 1
    while not suffices(high):
        if high == most:
            return None
        low, high, step = high, min(high + step, most), 2 * step
    while low > 0 and suffices(low):
        low, high, step = max(low - step, 0), low, 2 * step
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def iterations_to(target: float, job: Workload, X: Any) -> int | None:
    """The least `max_iter` that reaches `target`. The model's own curve only guides the search."""

    @cache
    def suffices(count: int) -> bool:
        return fit(NMF, job, X, tol=0, max_iter=count).error(X) <= target

    for horizon in HORIZONS:
        is_reached = fit(NMF, job, X, tol=0, max_iter=horizon).model.loss_curve_ <= target
        if is_reached.any():
            return least_sufficient(suffices, int(is_reached.argmax()) + 1, HORIZONS[-1])
    return None


def fits(job: Workload, X: Any) -> Iterator[Row]:
    """Three tables share one baseline, which can take a minute."""
    peer, parameters = baseline(job, X)
    peer_error, peer_iterations = peer.result.error(X), peer.result.model.n_iter_
    needed = iterations_to(peer_error * (1 + EQUAL), job, X)
    equal = Call(fit, NMF, job, X, tol=0, max_iter=needed)
    default, replay = Call(fit, NMF, job, X), Call(fit, NMF, job, X, **parameters)
    peer_start, replay_start = (
        Call(fit, kind, job, X, max_iter=1, **parameters) for kind in (decomposition.NMF, NMF)
    )
    race([peer, peer_start], [*([equal] if needed else []), default, replay, replay_start])

    figures = {
        "group": group(job),
        "peer": peer.seconds,
        "peer_iterations": f"{peer_iterations}{' (`tol=0`)' * ('tol' in parameters)}",
        "peer_error": peer_error,
        "iterations": needed or f"not in {HORIZONS[-1]}",
    }
    if needed:
        figures |= {"ours": equal.seconds, "speed_up": peer.seconds / equal.seconds}
    yield "time to equal error", names(job), figures

    figures = {
        "group": group(job),
        "ours": default.seconds,
        "iterations": default.result.model.n_iter_,
        "excess": default.result.error(X) / peer_error - 1,
        "speed_up": peer.seconds / default.seconds,
    }
    yield "default call", names(job), figures

    theirs, ours = (
        (whole.seconds - start.seconds) / (whole.result.model.n_iter_ - 1)
        for whole, start in ((peer, peer_start), (replay, replay_start))
    )
    figures = {
        "peer": theirs,
        "ours": ours,
        "speed_up": theirs / ours,
        "whole": peer.seconds / replay.seconds,
        "difference": abs(replay.result.error(X) / peer_error - 1),
    }
    yield "replayed solvers", names(job), figures


def tight(job: Workload, X: Any) -> Iterator[Row]:
    """A measure of quality, so it is timed once."""
    call = Call(fit, NMF, job, X, **TIGHT).run()
    error = call.result.error(X)
    figures = {"ours": call.seconds, "iterations": call.result.model.n_iter_, "error": error}
    if known := FAST_TOPICS.get((*X.shape, job.k)):
        figures |= {"peer_error": known, "excess": error / known - 1}
    yield "tight tolerance", {"workload": str(job)}, figures


def transform(job: Workload, X: Any) -> Iterator[Row]:
    """Both libraries get the same components, and their default settings."""
    model = fit(NMF, job, X).model
    peer = fit(
        decomposition.NMF, job, X[: job.k], solver=peer_solver(job), init="random", max_iter=1
    ).model.set_params(max_iter=decomposition.NMF().max_iter)
    peer.components_[:] = model.components_
    batch = first_rows(X, BATCH_ROWS)
    rows = [X[[row]] for row in np.linspace(0, X.shape[0] - 1, SINGLE_ROWS, dtype=int)]

    def one_by_one(model: Any) -> list[Any]:
        return [model.transform(row) for row in rows]

    theirs, ours = ([Call(each.transform, batch), Call(one_by_one, each)] for each in (peer, model))
    race(theirs, ours)
    peer_error, error = (Fit(model, calls[0].result).error(batch) for calls in (theirs, ours))
    figures = {
        "ours": ours[0].seconds,
        "speed_up": theirs[0].seconds / ours[0].seconds,
        "excess": error / peer_error - 1,
        "ours_one": ours[1].seconds / SINGLE_ROWS,
        "speed_up_one": theirs[1].seconds / ours[1].seconds,
    }
    yield "transform", names(job), figures
