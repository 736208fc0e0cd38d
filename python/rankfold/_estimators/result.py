"""What the results of `select_rank` and `bootstrap` share."""

import os

from .. import _storage


class Result:
    """A frozen dataclass, whose fields are all that a file or a pickle holds of it."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one .npz file with no pickle, which `rankfold.load` reads.

        Parameters
        ----------
        path : str or path-like
            Used as it is: no suffix is added.
        """
        _storage.save_result(self, path)
