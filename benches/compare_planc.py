"""pyplanc's curves for compare_plot.py, which runs this with the Python that has pyplanc.

    compare_planc.py FOLDER K BRIEF ITERATIONS...

It reads FOLDER/X.npz and writes FOLDER/curves.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyplanc
import scipy.sparse as sp
from threadpoolctl import threadpool_info, threadpool_limits

from harness import LONG, Call, load, nmf_error, race

#: Its fastest method, and its default, with the BLAS threads that suit each. The default calls
#: BLAS from its own threads, and is far slower if BLAS then starts more.
METHODS = {"hals": None, "anlsbpp": 1}


def main() -> None:
    folder, k, brief, *iterations = sys.argv[1:]
    X = load(Path(folder), "X")
    # The layout that it needs is made outside the clock.
    by_columns = sp.csc_matrix(X) if sp.issparse(X) else np.asfortranarray(X)
    threads = max(pool["num_threads"] for pool in threadpool_info())
    curves = {}
    for method, blas_threads in METHODS.items():
        points = curves[f"pyplanc, {method}"] = []
        for count in iterations:
            call = Call(pyplanc.nmf, by_columns, int(k), int(count), method, threads)
            with threadpool_limits(blas_threads, "blas"):
                race([call], [], long=float(brief))
            points.append((call.seconds, nmf_error(X, call.result.W, call.result.H.T)))
            if call.seconds > LONG / 2:
                break
    Path(folder, "curves.json").write_text(json.dumps(curves))


if __name__ == "__main__":
    main()
