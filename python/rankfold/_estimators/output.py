"""What scikit-learn's `set_output` does not know: the rows of an AnnData, and Dask's results."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config

from .._core.array_like import is_instance
from .._core.types import MatrixLike
from .._sources.annotated import is_annotated

#: Where `set_output` keeps its choice.
OUTPUT = "_sklearn_output_config"


def ready_for_output(transform: Callable[..., Any]) -> Callable[..., Any]:
    """`transform`, with a result from which scikit-learn makes the right frame."""

    @functools.wraps(transform)
    def wrapped(model: Any, X: MatrixLike, *arguments: Any, **options: Any) -> Any:
        result = transform(model, X, *arguments, **options)
        if type(X) is np.ndarray:
            return result
        library = getattr(model, OUTPUT, {}).get("transform") or get_config()["transform_output"]
        if library != "default" and is_instance(result, "dask.array", "Array"):
            result = result.compute()
        if library == "pandas" and is_annotated(X) and isinstance(result, np.ndarray):
            # anndata has imported it. scikit-learn keeps the index of a result that has one.
            return sys.modules["pandas"].DataFrame(result, index=X.obs_names, copy=False)
        return result

    return wrapped
