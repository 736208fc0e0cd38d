"""Time rankfold against scikit-learn and SciPy, and print Markdown tables. Use an idle machine.

    python benches/compare.py                          everything, on generated stand-ins
    python benches/compare.py --data DATA              everything, on the real matrices
    python benches/compare.py nmf svd --only nips      some sections, on some workloads
    python benches/compare.py --report results.jsonl   the tables of runs made with --json

DATA holds NAME.npz for each workload: sparse as scipy.sparse.save_npz writes it, or a dense array
named "X". docs/performance.md gives the method.
"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import compare_linear as linear
import compare_nmf as nmf
from compare_plot import plot
from compare_tables import Row, markdown
from harness import FROBENIUS, KL, Call, Workload, load, race, stand_in, timed
from rankfold import NMF, OjaPCA, TruncatedSVD

LARGE = ("newsgroups", "pbmc_facs", "nips", "indian_pines")


def scaling(model: Any, X: Any) -> dict[str, float]:
    """How a whole call gains from a second thread, and two measures of its serial share."""

    def idle_seconds(model: Any) -> float:
        before = time.process_time()
        seconds, _ = timed(model.fit_transform, X)
        return model.n_threads * seconds - (time.process_time() - before)

    def one_and_two(**parameters: Any) -> tuple[Call, Call]:
        models = (clone(model).set_params(n_threads=count, **parameters) for count in (1, 2))
        one, two = (Call(idle_seconds, each) for each in models)
        race([], [one, two])
        return one, two

    one, two = one_and_two()
    figures = {
        "one": one.seconds,
        "two": two.seconds,
        "gain": one.seconds / two.seconds,
        # Amdahl's law blames serial code for all that is lost, the wait for memory included.
        "amdahl": 2 * two.seconds / one.seconds - 1,
        # A thread that spins for work counts as busy, so this misses very short stretches.
        "idle": two.result / one.seconds,
    }
    if isinstance(model, NMF):
        one, two = one_and_two(max_iter=1)
        figures["gain_of_start"] = one.seconds / two.seconds
    return figures


def threads(job: Workload, X: Any) -> Iterator[Row]:
    if job.loss:
        models = {f"`NMF`, {nmf.LOSS_NAMES[job.loss]}": NMF(job.k, beta_loss=job.loss)}
    else:
        models = {"`TruncatedSVD`": TruncatedSVD(job.k), "`OjaPCA`": OjaPCA(job.k, max_iter=1)}
    for label, model in models.items():
        figures = scaling(model.set_params(random_state=0), X)
        yield "threads", {"estimator": label, "workload": str(job)}, figures


#: What each section measures, and on what. The last has a matrix of its own.
SECTIONS: dict[str, Any] = {
    "nmf": (nmf.fits, nmf.WORKLOADS),
    "tight": (nmf.tight, [job for job in nmf.WORKLOADS if job.loss == KL and job.is_sparse]),
    "transform": (nmf.transform, nmf.WORKLOADS),
    "threads": (threads, [job for job in nmf.WORKLOADS + linear.WORKLOADS if job.name in LARGE]),
    "svd": (linear.decompositions, linear.WORKLOADS),
    "oja": (linear.one_pass, linear.WORKLOADS),
    "rows": (linear.single_rows, [job for job in linear.WORKLOADS if not job.is_sparse]),
    "sequential": (linear.sequential, None),
}


def chosen(jobs: list[Workload], options: argparse.Namespace) -> Iterator[tuple[Workload, Any]]:
    for job in jobs:
        words = f"{job} {job.loss or 'linear'} {'sparse' if job.is_sparse else 'dense'}"
        if all(word in words for word in options.only):
            X = load(options.data, job.name) if options.data else stand_in(job.name, options.size)
            yield job._replace(k=options.components or job.k), job.prepare(X)


def measure(options: argparse.Namespace) -> Iterator[Row]:
    for section in options.sections or SECTIONS:
        function, jobs = SECTIONS[section]
        if jobs is None:
            yield from function()
        for job, X in chosen(jobs or [], options):
            print(f"{section}: {job} {job.loss or ''}", file=sys.stderr, flush=True)
            for table, names, figures in function(job, X):
                mark = "" if options.data else f" (stand-in, size {options.size:g})"
                yield table, {**names, "workload": names["workload"] + mark}, figures


def recorded(rows: Iterator[Row], path: Path | None) -> Iterator[Row]:
    """Each row is appended as it comes, so that a run that is cut short loses nothing."""
    for row in rows:
        if path:
            with path.open("a") as file:
                print(json.dumps(row), file=file)
        yield row


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default, all")
    add("--data", type=Path, help="the folder of real matrices")
    add("--size", type=float, default=0.25, help="a stand-in's share of the real rows and columns")
    add(
        "--only",
        nargs="+",
        default=[],
        metavar="WORD",
        help="the workloads with all of these: a name, k=20, a loss or linear, sparse or dense",
    )
    add("--components", type=int, metavar="K", help="in place of each workload's own k")
    add("--json", type=Path, metavar="FILE", help="append each row to this, as a line of JSON")
    add("--report", type=Path, metavar="FILE", help="only print the tables of such a file")
    add("--plot", type=Path, metavar="PNG", help="only draw the first Frobenius workload's curves")
    add("--planc", type=Path, metavar="PYTHON", help="a Python that has pyplanc, for the plot")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    return options


def main() -> None:
    options = parse_options()
    # The tables show the iterations.
    warnings.simplefilter("ignore", ConvergenceWarning)
    if options.report:
        rows = [json.loads(line) for line in options.report.read_text().splitlines()]
    elif options.plot:
        for job, X in chosen([job for job in nmf.WORKLOADS if job.loss == FROBENIUS], options):
            print(json.dumps(plot(job, X, options.plot, options.planc)))
            return
        rows = []
    else:
        packages = ("rankfold", "sklearn", "scipy", "numpy")
        print(
            ", ".join(f"{name} {import_module(name).__version__}" for name in packages), end="\n\n"
        )
        rows = list(recorded(measure(options), options.json))
    if not rows:
        sys.exit("No workload matches.")
    print(*markdown(rows), sep="\n")


if __name__ == "__main__":
    main()
