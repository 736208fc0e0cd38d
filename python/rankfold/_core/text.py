"""A user's text in a picture."""

from typing import Any

#: Keeps matplotlib from reading it as mathematics or TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
#: The same, for the label of a component that rests on few samples.
WARNING: dict[str, Any] = {**PLAIN, "color": "firebrick", "style": "italic"}
#: A longer name would run into the next panel.
LONGEST_NAME = 50


def shortened(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
