"""pyplanc's curve for compare_plot.py, which runs this with the Python that has pyplanc.

    compare_planc.py FOLDER K THREADS BRIEF ITERATIONS...

It reads FOLDER/X.npz and writes FOLDER/curve.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyplanc
import scipy.sparse as sp

from harness import LONG, Call, load, nmf_error, race

#: Its default, "anlsbpp", takes several times as long to reach the same error.
METHOD = "hals"


def main() -> None:
    folder, k, threads, brief, *iterations = sys.argv[1:]
    X = load(Path(folder), "X")
    # The layout that it needs is made outside the clock.
    by_columns = sp.csc_matrix(X) if sp.issparse(X) else np.asfortranarray(X)
    # Its own random start takes no seed.
    random = np.random.default_rng(0)
    W, H = (random.random((int(k), length)).T for length in X.shape)
    points = []
    for count in iterations:
        arguments = by_columns, int(k), int(count), METHOD, int(threads)
        call = Call(pyplanc.nmf, *arguments, Winit=W.copy("F"), Hinit=H.copy("F"))
        race([call], [], long=float(brief))
        points.append((call.seconds, nmf_error(X, call.result.W, call.result.H.T)))
        if call.seconds > LONG / 2:
            break
    Path(folder, "curve.json").write_text(json.dumps(points))


if __name__ == "__main__":
    main()
