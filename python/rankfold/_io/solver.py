"""What an NMF's `transform` solves with, as a record."""

from .._nmf.settings import Settings
from .records import Fields, Record, read_fields, write_fields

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
}


def write_solver(settings: Settings) -> Record:
    return write_fields(settings, SOLVER)


def read_solver(record: Record) -> Settings:
    return Settings(**read_fields(record, SOLVER))
