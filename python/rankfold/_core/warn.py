"""Warnings that point at the user's own line."""

import os
import sys
import warnings
from pathlib import Path
from types import FrameType

import sklearn

#: scikit-learn wraps `transform`, and calls estimators from its pipelines and searches.
LIBRARIES = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(sklearn.__file__).parent}{os.sep}")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
