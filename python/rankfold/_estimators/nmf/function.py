"""scikit-learn's `non_negative_factorization`: one fit or one `transform` of an `NMF`."""

from typing import Any

from ..._core.params import BOOLEAN, COMMON, check_parameters
from ..._core.threads import resolve_threads
from ..._core.types import Array, MatrixLike, Seed
from ..._core.warn import warn
from ..._input.read import as_data
from .aligned import aligned_components
from .estimator import NMF


def non_negative_factorization(
    X: MatrixLike,
    W: MatrixLike = None,
    H: MatrixLike = None,
    n_components: int | str | None = "auto",
    *,
    init: str | None = None,
    update_H: bool = True,
    solver: str = "auto",
    beta_loss: float | str = "frobenius",
    tol: float = 1e-4,
    max_iter: int = 200,
    alpha_W: float = 0.0,
    alpha_H: float | str = "same",
    l1_ratio: float = 0.0,
    random_state: Seed = None,
    verbose: int = 0,
    shuffle: bool = False,
    n_threads: int | None = None,
) -> tuple[Array, Array, int]:
    """Find W, H ≥ 0 with X ≈ W H, or find W alone for a given H.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        Non-negative; sparse or dense; in memory, on disk or a Dask array.
    W : matrix of shape (n_samples, n_components), optional
    H : matrix of shape (n_components, n_features), optional
        The start, with ``init="custom"``. Neither is written to.
    update_H : bool, default=True
        If False, H is held as given, and W is solved as `NMF.transform` solves it.
    n_components, init, solver, beta_loss, tol, max_iter, alpha_W, alpha_H, l1_ratio
    random_state, verbose, shuffle, n_threads
        As in `NMF`.

    Returns
    -------
    W : ndarray of shape (n_samples, n_components)
    H : ndarray of shape (n_components, n_features)
    n_iter : int
        The iterations of the fit. If H is held it is 1, for the one solve of W.

    Examples
    --------
    >>> from rankfold import non_negative_factorization
    >>> W, H, _ = non_negative_factorization([[3, 4], [6, 8]], n_components=1, random_state=0)
    >>> H.round(2)
    array([[0.6, 0.8]])
    >>> non_negative_factorization([[9, 12]], H=H, update_H=False)[0].round(2)
    array([[15.]])
    """
    rules = {"update_H": BOOLEAN, "n_threads": COMMON["n_threads"]}
    check_parameters("non_negative_factorization", locals(), rules)
    parameters: dict[str, Any] = {
        "init": init,
        "solver": solver,
        "beta_loss": beta_loss,
        "tol": tol,
        "max_iter": max_iter,
        "alpha_W": alpha_W,
        "alpha_H": alpha_H,
        "l1_ratio": l1_ratio,
        "random_state": random_state,
        "verbose": verbose,
        "shuffle": shuffle,
        "n_threads": n_threads,
    }
    if update_H:
        # scikit-learn's global choice of output is for estimators, not for functions.
        model = NMF(n_components, **parameters).set_output(transform="default")
        return model.fit_transform(X, W=W, H=H), model.components_, model.n_iter_

    if H is None:
        raise ValueError("update_H=False needs the H to hold. Pass it as H.")
    if W is not None:
        warn("W is ignored when update_H=False.", RuntimeWarning)
    data = as_data(X, resolve_threads(n_threads))
    H = aligned_components(data, H, "H")
    # The columns now agree, and the model is not to miss their names.
    data.names = None
    count = data.shape[1] if n_components is None else n_components
    model = NMF.from_components(H, n_components=count, **parameters).set_output(transform="default")
    return model.transform(data), model.components_, 1
