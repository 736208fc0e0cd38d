"""The picture of compare.py: Frobenius error against time, each point being a whole call."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import decomposition
from threadpoolctl import threadpool_info

from compare_nmf import fit
from harness import Call, Workload, race
from rankfold import NMF

ITERATIONS = (1, 2, 3, 5, 8, 12, 20, 35, 60, 110, 200)
#: There are many points, so only a call of under this many seconds is repeated.
BRIEF = 0.3

Curve = list[tuple[float, float]]


def curve(kind: type, job: Workload, X: Any) -> Curve:
    calls = [Call(fit, kind, job, X, tol=0, max_iter=count) for count in ITERATIONS]
    peers, ours = ([], calls) if kind is NMF else (calls, [])
    race(peers, ours, long=BRIEF)
    return [(call.seconds, call.result.error(X)) for call in calls]


def planc_curve(python: Path, job: Workload, X: Any) -> Curve:
    threads = max(pool["num_threads"] for pool in threadpool_info())
    with tempfile.TemporaryDirectory() as folder:
        if sp.issparse(X):
            sp.save_npz(Path(folder, "X.npz"), X, compressed=False)
        else:
            np.savez(Path(folder, "X.npz"), X=X)
        script = Path(__file__).with_name("compare_planc.py")
        command = [python, script, folder, *map(str, (job.k, threads, BRIEF, *ITERATIONS))]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return list(json.loads(Path(folder, "curve.json").read_text()))


def draw(curves: dict[str, Curve], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    least = min(error for points in curves.values() for _, error in points)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (label, points), marker in zip(curves.items(), "os^", strict=False):
        seconds, errors = np.transpose(points)
        axes.plot(seconds, 100 * (errors / least - 1), marker=marker, markersize=4, label=label)
    axes.set_xscale("log")
    axes.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.set(title=title, xlabel="seconds for the whole call", ylabel="error above the lowest seen")
    axes.set_ylim(bottom=-0.01)
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=120)


def plot(job: Workload, X: Any, path: Path, planc: Path | None) -> dict[str, Curve]:
    curves = {"rankfold": curve(NMF, job, X), "scikit-learn": curve(decomposition.NMF, job, X)}
    if planc:
        curves["pyplanc, hals"] = planc_curve(planc, job, X)
    draw(curves, f"NMF, Frobenius: {job}", path)
    return curves
