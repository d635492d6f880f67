"""Which method, treatment, domains and slice the qualifiers of a requirement mean."""

import re
from typing import NamedTuple

import xarray as xr

from reliability_jax._catalogue.metrics import Metric
from reliability_jax._errors import InputError
from reliability_jax._text import argument, listed
from reliability_jax.studies._assessment.findings import place_of

# Figures that are mostly asked of one class, so that a word may well mean the class.
_OF_A_CLASS = ("precision", "recall", "auc")


class Scope(NamedTuple):
    """The treatment and the slice are empty if none was named.

    Attributes:
        passed_over: Why some domains are not judged, in words.
    """

    model: str
    treatment: str
    domains: list[str]
    slice: str
    passed_over: list[str]


def scopes_of(result: xr.Dataset, metric: Metric, qualifiers: list[str]) -> list[Scope]:
    """A word is first tried as a method or a treatment, then as a domain, then as a slice."""
    named, rest = {"model": "", "treatment": ""}, []
    for word in qualifiers:
        axes = [axis for axis in named if word.strip() in result[axis].values]
        is_taken = axes or _matching(result["domain"].values.tolist(), word.strip())
        if is_taken and metric.name in _OF_A_CLASS and word.strip() in result.classes:
            raise InputError(f"{word!r} has two meanings. For the class, write 'class {word}'")
        if axes:
            named[axes[0]] = word.strip()
        else:
            rest.append(word)
    models = (
        [named["model"]] if named["model"] else result.attrs.get("gated", [result.attrs["model"]])
    )
    domains, part = _domains_and_slice(result, rest)
    if part:
        _check_slice(result, metric, models)
    is_named, domains = bool(domains), domains or _usual_domains(result, metric)
    _check_labels(result, metric, domains)
    passed_over: list[str] = []
    if not is_named:
        domains, passed_over = _with_rows(result, metric, domains, part)
    return [Scope(model, named["treatment"], domains, part, passed_over) for model in models]


def _check_slice(result: xr.Dataset, metric: Metric, models: list[str]) -> None:
    if f"slice_{metric.name}" not in result:
        known = [name for name in map(str, result) if name.startswith("slice_")]
        figures = listed(name.removeprefix("slice_") for name in known if name != "slice_rows")
        raise InputError(f"a class or group has no {metric.name!r}, only {figures}")
    if others := [name for name in models if name != result.attrs["model"]]:
        raise InputError(
            f"classes and groups are scored for the chosen {result.attrs['model']!r} alone, and "
            f"not for {listed(others)}. Name the first in the bound, or audit the other by itself"
        )


def _check_labels(result: xr.Dataset, metric: Metric, domains: list[str]) -> None:
    for name in domains:
        if metric.needs_labels and result["kind"].sel(domain=name) == "unlabelled":
            raise InputError(
                f"the rows of {name!r} have no labels, so their {metric.title} cannot be measured. "
                "Require estimated_error, or put ID: before the bound for the labelled rows"
            )


def _with_rows(
    result: xr.Dataset, metric: Metric, domains: list[str], part: str
) -> tuple[list[str], list[str]]:
    """A group may occur in some domains only, whereas a class that is missing is a fault."""
    kinds = result["kind"].to_series()
    reasons = [f"{name} has no labels" for name in kinds.index[kinds == "unlabelled"]]
    reasons = reasons if metric.needs_labels else []
    if part and result["slice_kind"].sel(slice=part) != "class":
        rows = result["slice_rows"].sel(slice=part).to_series()[domains]
        if rows.any():
            reasons += [f"{place_of(name)} has no such rows" for name in rows.index[rows == 0]]
            domains = list(rows.index[rows > 0])
    return domains, reasons


def _usual_domains(result: xr.Dataset, metric: Metric) -> list[str]:
    """A test file that has lost its labels is among them, so that it cannot pass unjudged."""
    of_shift = metric.of_shift or metric.name == "estimated_error"
    wanted = ["shift", *["id"] * (not of_shift), *["unlabelled"] * (not metric.needs_labels)]
    kinds = dict(zip(result["domain"].values.tolist(), result["kind"].values, strict=True))
    domains = [name for name, kind in kinds.items() if kind in wanted or name == "test"]
    if not domains and of_shift:
        raise InputError(f"a bound on {metric.name} needs a shifted domain, or a noise named")
    return domains


def _domains_and_slice(result: xr.Dataset, words: list[str]) -> tuple[list[str], str]:
    """Either may come first, and either may hold a colon of its own."""
    domains = result["domain"].values.tolist()
    slices = result["slice"].values.tolist() if "slice" in result.coords else []
    for cut in range(len(words), -1, -1):
        halves = ":".join(words[:cut]).strip(), ":".join(words[cut:]).strip()
        for domain, part in (halves, halves[::-1]):
            places, parts = _matching(domains, domain), _matching(slices, part)
            if (places or not domain) and len(parts) > 1:
                raise InputError(f"{part!r} could mean any of {listed(parts)}: spell it out")
            if (places or not domain) and (parts or not part):
                return places, "".join(parts)
    labels = [label for axis in ("model", "treatment") for label in result[axis].values.tolist()]
    raise InputError(
        f"{':'.join(words).strip()!r} is no method, treatment or domain, and no class or group. "
        f"Use {listed([*labels, *domains])}; or {listed(slices) or 'a group'}, where "
        f"{argument('slices')} names the columns of groups"
    )


def _matching(names: list[str], text: str) -> list[str]:
    """By the whole name, or else by the class or the value alone."""
    if not text or text in names:
        return [text] * bool(text)
    spelt = re.sub(r"\s*=+\s*", " = ", text, count=1)
    whole = [name for name in names if name in (spelt, spelt.replace("class = ", "class ", 1))]
    return whole or [n for n in names if n == f"class {text}" or n.endswith(f" = {text}")]
