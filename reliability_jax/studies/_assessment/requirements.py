"""The release gate."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd
import xarray as xr

from reliability_jax._catalogue.methods import title_of
from reliability_jax._catalogue.metrics import Metric, metrics_in
from reliability_jax._errors import InputError
from reliability_jax._inputs.bounds import Requirement
from reliability_jax._text import listed
from reliability_jax.studies._assessment.domains import ID
from reliability_jax.studies._assessment.findings import place_of
from reliability_jax.studies._assessment.scope import Scope, scopes_of

_COLUMNS = ["requirement", "domain", "model", "treatment", "measured", "met", "slice", "judged"]
# Figures that some rows do not define, as the precision of a class that is never predicted.
_MAY_BE_UNDEFINED = ("precision", "recall", "auc", "accepted_error", "skill")


class _Reading(NamedTuple):
    domain: str
    treatment: str
    measured: float
    rows: int


def check_requirements(result: xr.Dataset, requirements: str | Iterable[str]) -> pd.DataFrame:
    """Hold the figures of `audit` or `score` to bounds, as `--require` does.

    A requirement is `[qualifier:...]figure[_lower|_upper] sign number`. By default it is checked
    for the chosen method, on ID and on every shifted domain but input noise. Regions are the
    conformal ones, and other figures those after the chosen recalibration; a bound on `error`,
    `precision`, `recall` or `estimated_error` must hold for the predictions as given, too. A
    qualifier names another method, treatment or domain, or one class or group. A missing figure, as
    of a method that failed, is not met. An audit's bounds never pass on a baseline alone: if
    one was chosen, they must hold for your estimators too, and they hold for every judged column.

    Args:
        result: From `audit` or `score`.
        requirements: Such as "coverage>=0.85", "raw:ece_upper<0.1", "gp:noise 0.5:error<0.3",
            "class ill:recall_lower>0.8" or "sex = f:error<0.2".

    Returns:
        A row for each requirement and domain, with what was `measured`, whether it is `met`, and
        in words what was `judged`. Where two treatments are judged, the row is the worse one's.

    Example:
        >>> y = jax.random.normal(jax.random.key(0), (2000,))
        >>> result = rj.studies.score(jax.random.key(1), rj.Normal(jnp.zeros(2000), 0.5), y)
        >>> rj.studies.check_requirements(result, ["coverage>0.8", "raw:coverage>0.8"]).met.tolist()
        [True, False]
    """
    checked, known = [], metrics_in(result)
    for text in [requirements] if isinstance(requirements, str) else requirements:
        required = Requirement.parse(text)
        if required.metric not in known:
            why = "" if "verdict" in result.attrs else "the rows have no labels, so "
            raise InputError(f"{why}this report has no {required.metric!r}, only {listed(known)}")
        metric = known[required.metric]
        try:
            for scope in scopes_of(result, metric, required.qualifiers):
                checked += [
                    [text, *_judge(result, required, metric, scope, each)] for each in scope.domains
                ]
        except InputError as error:
            raise InputError(f"the requirement {text!r}: {error}") from None
    return pd.DataFrame(checked, columns=_COLUMNS)


def _judge(
    result: xr.Dataset, required: Requirement, metric: Metric, scope: Scope, domain: str
) -> list[object]:
    def read(domain: str, treatment: str) -> _Reading:
        return _read(result, metric, required.statistic, scope, domain, treatment)

    def is_met(reading: _Reading) -> bool:
        return bool(required.comparison.holds(reading.measured, required.bound))

    def badness(reading: _Reading) -> tuple[bool, float]:
        sign = 1 if required.comparison.sign[0] == "<" else -1
        return not is_met(reading), sign * reading.measured

    treatment = scope.treatment or _usual_treatment(result, metric, domain)
    as_given_too = metric.of_answers and not scope.treatment
    treatments = dict.fromkeys(["raw", treatment] if as_given_too else [treatment])
    readings = [read(domain, each) for each in treatments]
    worst = max(readings, key=badness)
    # ID is a part of a score's rows, and the part must not pass where the whole does not.
    of_whole = "raw" in treatments and (metric.of_answers or metric.only_raw)
    if of_whole and is_met(worst) and domain == ID and "all rows" in result["domain"]:
        readings.append(read("all rows", "raw"))
        worst = worst if is_met(readings[-1]) else readings[-1]
    judged = _judged(result, metric, required.statistic, scope, worst)
    if len(treatments) > 1 and readings[0].measured != readings[1].measured:
        other = readings[worst.treatment == "raw"]
        judged += f" ({_state(other.treatment)}, it is {other.measured:.4g})"
    stuck = ["the model looks stuck on one output"] * _is_stuck(result, metric, scope, domain)
    judged = "; ".join([judged, *stuck, *scope.passed_over])
    met = is_met(worst)
    is_swapped = "classes_swapped" in result.attrs.get("verdict", {}).get("claims", ())
    is_usual = not scope.treatment and scope.model == result.attrs["model"]
    if met and is_swapped and is_usual and worst.treatment != "raw":
        met, judged = False, f"{judged}; but the classes look swapped, which that only hides"
    return [worst.domain, scope.model, worst.treatment, worst.measured, met, scope.slice, judged]


def _usual_treatment(result: xr.Dataset, metric: Metric, domain: str) -> str:
    if metric.only_raw or domain == "all rows":
        return "raw"
    if result.attrs.get("corrected_for") == domain and metric.name != "estimated_error":
        return "weighted" if metric.of_regions else "corrected"
    return "conformal" if metric.of_regions else str(result.attrs["recalibration"])


def _read(
    result: xr.Dataset, metric: Metric, statistic: str, scope: Scope, domain: str, treatment: str
) -> _Reading:
    cell = {"domain": domain, "treatment": treatment, "statistic": statistic}
    if scope.slice:
        measured = result[f"slice_{metric.name}"].sel(cell | {"slice": scope.slice}).item()
        rows = result["slice_rows"].sel(domain=domain, slice=scope.slice).item()
    else:
        measured = result[metric.name].sel(cell | {"model": scope.model}).item()
        rows = result["rows"].sel(domain=domain).item()
    # Only a fit can fail; any other gap is a figure that no run would give.
    may_fail = treatment == "weighted" and metric.of_regions is not None
    may_fail = may_fail or metric.name in _MAY_BE_UNDEFINED or not rows
    may_fail = may_fail or _is_stuck(result, metric, scope, domain)
    if math.isnan(measured) and not may_fail and scope.model not in result.failures:
        raise InputError(f"{treatment} has no such figure at {domain}")
    return _Reading(domain, treatment, measured, rows)


def _is_stuck(result: xr.Dataset, metric: Metric, scope: Scope, domain: str) -> bool:
    """Whether that is why the chosen model has no estimate of its error there."""
    is_estimate = metric.name == "estimated_error" and scope.model == result.attrs["model"]
    return is_estimate and bool(result["stuck"].sel(domain=domain))


def _judged(
    result: xr.Dataset, metric: Metric, statistic: str, scope: Scope, reading: _Reading
) -> str:
    """As in "the error rate as given, for class ill, on 52 familiar rows"."""
    what = f"the {metric.title}"
    if metric.name in ("precision", "recall") and not scope.slice.startswith("class "):
        classes = result.attrs["classes"]
        what += f" of class {classes[1]!r}" if len(classes) == 2 else " averaged over the classes"
    if statistic != "value":
        what = f"the {statistic} end of the 95% interval of {what}"
    parts = [f"{what} {_state(reading.treatment)}"]
    parts += [f"for {title_of(scope.model)}"] if result.attrs["study"] == "audit" else []
    parts += [f"for {scope.slice}"] if scope.slice else []
    rows = {ID: f"{reading.rows:,} held-out rows", "all rows": f"all {reading.rows:,} rows"}
    rows["new rows"] = rows["all rows"]
    usual = f"{reading.rows:,} rows of {place_of(reading.domain)}"
    return ", ".join([*parts, f"on {rows.get(reading.domain, usual)}"])


def _state(treatment: str) -> str:
    states = {
        "raw": "as given",
        "conformal": "of the conformal regions",
        "weighted": "of the weighted conformal regions",
        "recalibrated": "after recalibration",
        "corrected": "after correction for the class shares",
    }
    return states.get(treatment, f"after {treatment.replace('_', ' ')} recalibration")
