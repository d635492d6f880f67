"""Bounds on the figures of a report, as `--require` spells them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reliability_jax._catalogue.metrics import NAMES, STATISTICS
from reliability_jax._errors import InputError
from reliability_jax._inputs.comparison import Comparison
from reliability_jax._text import listed


class Requirement(NamedTuple):
    """A figure, the bound on it, and the words that say which cells are meant."""

    comparison: Comparison
    metric: str
    statistic: str
    bound: float
    qualifiers: list[str]

    @staticmethod
    def parse(text: str) -> "Requirement":
        """It needs no results, so a slip is refused before any work."""
        comparison = Comparison.parse(text)
        bound = _number(comparison.value) if comparison else math.nan
        if comparison is None or comparison.sign[0] not in "<>" or not math.isfinite(bound):
            raise InputError(
                f"the requirement {text!r} must be a figure, one of < <= > >=, and a number, such "
                'as "coverage>=0.85". Keep the quotation marks, or a shell takes > for a file'
            )
        *qualifiers, figure = comparison.name.split(":")
        figure = figure.strip().lower()
        metric, _, statistic = figure.rpartition("_")
        if figure in NAMES or statistic not in STATISTICS:
            metric, statistic = figure, "value"
        if metric not in NAMES:
            raise InputError(f"there is no figure {metric!r} to require. Use {listed(NAMES)}")
        return Requirement(comparison, metric, statistic, bound, qualifiers)


def gate_line(row: Mapping[str, Any]) -> str:
    """A row of `rj.studies.check_requirements` in words, after "Met" or "Not met"."""
    value = "has no value" if math.isnan(row["measured"]) else f"is {row['measured']:.4g}"
    return f"{row['requirement']} at {row['domain']}, where it {value}: {row['judged']}"


def gated_verdict(
    verdict: Mapping[str, Any], checked: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """A report's verdict, which is "no" if one of the user's own bounds is not met."""
    unmet = sorted({row["requirement"] for row in checked if not row["met"]})
    if not unmet or verdict["usable"] == "no":
        return dict(verdict)
    answer = f"No: {unmet[0]} is not met."
    if len(unmet) > 1 or len(answer.split()) > 9:
        answer = "No: not every requirement is met."
    changes = {"usable": "no", "answer": answer}
    if verdict["usable"] == "yes":
        changes["advice"] = "Improve the model, or judge it on more rows, before it is released."
    return {**verdict, **changes}


def _number(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)  # Python would read 0_9 as 9
    except ValueError:
        return math.nan
