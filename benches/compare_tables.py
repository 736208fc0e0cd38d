"""The tables of compare.py: their columns, and how they are printed."""

from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean
from typing import Any

#: A row is a table's name, the words that name the row, and its figures by column.
Row = tuple[str, dict[str, str], dict[str, Any]]


def digits(value: float, count: int) -> str:
    """`count` significant digits, with no exponent."""
    exponent = int(f"{value:.{count - 1}e}".partition("e")[2])
    return f"{value:,.{max(count - 1 - exponent, 0)}f}"


def seconds(value: float) -> str:
    unit, name = (1, "s") if value >= 1 else (1e-3, "ms") if value >= 1e-3 else (1e-6, "µs")
    return f"{digits(value / unit, 3)} {name}"


def times(value: float) -> str:
    return f"{digits(value, 3)}x"


def error(value: float) -> str:
    return digits(value, 5)


change, share, fine_share, tiny = (f"{{:{form}}}".format for form in ("+.2%", ".1%", ".2%", ".0e"))

#: Each table's columns of figures: the key, the heading and the format.
TABLES: dict[str, list[tuple[str, str, Callable[[Any], str]]]] = {
    "time to equal error": [
        ("peer", "scikit-learn", seconds),
        ("peer_iterations", "iterations", str),
        ("peer_error", "error", error),
        ("ours", "rankfold", seconds),
        ("iterations", "iterations", str),
        ("speed_up", "speed-up", times),
    ],
    "default call": [
        ("ours", "rankfold", seconds),
        ("iterations", "iterations", str),
        ("excess", "error against scikit-learn's", change),
        ("speed_up", "speed-up", times),
    ],
    "replayed solvers": [
        ("peer", "scikit-learn, an iteration", seconds),
        ("ours", "rankfold, an iteration", seconds),
        ("speed_up", "speed-up", times),
        ("whole", "of the whole call", times),
        ("difference", "errors differ by", tiny),
    ],
    "tight tolerance": [
        ("ours", "rankfold", seconds),
        ("iterations", "iterations", str),
        ("error", "error", error),
        ("peer_error", "fastTopics' error", error),
        ("excess", "against it", change),
    ],
    "transform": [
        ("ours", "5,000 rows", seconds),
        ("speed_up", "speed-up", times),
        ("excess", "error against scikit-learn's", "{:+.4%}".format),
        ("ours_one", "one row", seconds),
        ("speed_up_one", "speed-up", times),
    ],
    "threads": [
        ("one", "one thread", seconds),
        ("two", "two", seconds),
        ("gain", "ratio", times),
        ("gain_of_start", "with `max_iter=1`", times),
        ("amdahl", "serial share, at most", share),
        ("idle", "by idle time", share),
    ],
    "sparse decompositions": [
        ("ours", "rankfold", seconds),
        ("error", "its error", tiny),
        ("arpack", "ARPACK", seconds),
        ("propack", "PROPACK", seconds),
        ("speed_up", "speed-up over the faster", times),
        ("peer", "scikit-learn", seconds),
        ("peer_error", "its error", tiny),
        ("over_default", "speed-up", times),
    ],
    "dense decompositions": [
        ("ours", "rankfold", seconds),
        ("error", "its error", tiny),
        ("peer", "scikit-learn", seconds),
        ("peer_error", "its error", tiny),
        ("speed_up", "speed-up", times),
    ],
    "one pass, speed": [
        ("ours", "`OjaPCA`", seconds),
        ("peer", "`IncrementalPCA`", seconds),
        ("speed_up", "speed-up", times),
    ],
    "one pass, accuracy": [
        ("captured_shuffled", "captured, shuffled", fine_share),
        ("captured", "stored order", fine_share),
        ("peer_captured", "`IncrementalPCA`", fine_share),
        ("misstated_shuffled", "misstated, shuffled", share),
        ("misstated", "stored order", share),
        ("peer_misstated", "`IncrementalPCA`", share),
    ],
    "a row at a time": [
        ("ours", "`OjaPCA`, a call", seconds),
        ("peer", "`IncrementalPCA`, a call", seconds),
        ("speed_up", "speed-up", times),
    ],
    "sequential rule": [
        ("ours", "rankfold", seconds),
        ("peer", "NumPy loop", seconds),
        ("speed_up", "speed-up", times),
        ("difference", "components differ by", tiny),
    ],
}


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(rows: Iterable[Row]) -> Iterator[str]:
    """The lines of every table. Of rows with the same name, the last is shown."""
    latest = {(table, *names.values()): (table, names, figures) for table, names, figures in rows}
    for title, columns in TABLES.items():
        chosen = [row[1:] for row in latest.values() if row[0] == title]
        if not chosen:
            continue
        headings = [*chosen[0][0], *(heading for _, heading, _ in columns)]
        yield from (f"### {title.capitalize()}\n", line(headings), "|---" * len(headings) + "|")
        for names, figures in chosen:
            cells = (form(figures[key]) if key in figures else "" for key, _, form in columns)
            yield line([*names.values(), *cells])
        yield ""
        if means := list(summary(chosen)):
            yield from (*means, "")


def summary(rows: list[tuple[dict[str, str], dict[str, Any]]]) -> Iterator[str]:
    for group in dict.fromkeys(figures["group"] for _, figures in rows if "group" in figures):
        ratios = [figures.get("speed_up") for _, figures in rows if figures["group"] == group]
        if None not in ratios:
            mean, least = times(geometric_mean(ratios)), times(min(ratios))
            yield f"- {group}: geometric mean {mean}, least {least}"
