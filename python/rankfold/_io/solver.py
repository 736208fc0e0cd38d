"""What an NMF's `transform` solves with, as a record."""

import numpy as np

from .._estimators.nmf.settings import Prior, Settings
from .records import Fields, Record, doubles, read_fields, write_fields

SOLVER: Fields = {
    "beta": float,
    "solver": str,
    "missing": str | None,
    "l1_w": float,
    "l2_w": float,
    "l1_h": float,
    "l2_h": float,
    "max_iter": int,
    "tol": float,
    "shuffle": bool,
    "seed": int,
    "breaks_ties": bool,
    "robust": float | None,
    "allow_negative": bool,
    "sum_to_one": bool,
}
#: What a record without these fields means.
LATER = {"robust": None, "allow_negative": False, "sum_to_one": False}
#: Each has a value for each component.
PRIOR = ("means", "barriers", "springs")


def write_solver(settings: Settings) -> Record:
    record = write_fields(settings, SOLVER)
    if settings.prior is not None:
        record["prior"] = {name: np.array(getattr(settings.prior, name)) for name in PRIOR}
    if settings.scale is not None:
        record["scale"] = settings.scale
    return record


def read_solver(record: Record) -> Settings:
    prior = _read_prior(record["prior"]) if "prior" in record else None
    # In format 1, the choice among equal fits decides what a model predicts for missing entries.
    record = {"breaks_ties": record["missing"] is None, **LATER, **record}
    return Settings(**read_fields(record, SOLVER), prior=prior, scale=record.get("scale"))


def _read_prior(record: Record) -> Prior:
    values = doubles(np.stack([record[name] for name in PRIOR]))
    if values.ndim != 2 or not (np.all(values >= 0) and np.all(values[0] > 0)):
        raise ValueError("the prior must have positive means and no negative value")
    return Prior(*map(tuple, values.tolist()))
