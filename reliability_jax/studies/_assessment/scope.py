"""Which method, treatment, domains and slice the qualifiers of a requirement mean."""

import re
from typing import NamedTuple

import xarray as xr

from reliability_jax._catalogue.metrics import Metric
from reliability_jax._errors import InputError
from reliability_jax._text import argument, listed


class Scope(NamedTuple):
    """The treatment and the slice are empty if none was named."""

    model: str
    treatment: str
    domains: list[str]
    slice: str


def scope_of(result: xr.Dataset, metric: Metric, qualifiers: list[str]) -> Scope:
    """A word is first tried as a method or a treatment, then as a domain, then as a slice."""
    named, rest = {"model": result.attrs["model"], "treatment": ""}, []
    for word in qualifiers:
        if axes := [axis for axis in named if word.strip() in result[axis].values]:
            named[axes[0]] = word.strip()
        else:
            rest.append(word)
    domains, part = _domains_and_slice(result, rest)
    if part and f"slice_{metric.name}" not in result:
        known = [name for name in map(str, result) if name.startswith("slice_")]
        figures = listed(name.removeprefix("slice_") for name in known if name != "slice_rows")
        raise InputError(f"a class or group has no {metric.name!r}, only {figures}")
    if part and named["model"] != result.attrs["model"]:
        raise InputError(f"classes and groups are scored for {result.attrs['model']} alone")
    if not domains:
        domains = _usual_domains(result, metric)
        if part:  # a group may occur in some domains only
            rows = result["slice_rows"].sel(slice=part)
            domains = [name for name in domains if rows.sel(domain=name)] or domains
    for name in domains:
        if metric.needs_labels and result["kind"].sel(domain=name) == "unlabelled":
            familiar = f", or ID:{metric.name} for the labelled rows" * ("ID" in result["domain"])
            raise InputError(
                f"the rows of {name!r} have no labels, so their {metric.title} cannot be measured. "
                f"Require estimated_error{familiar}"
            )
    return Scope(named["model"], named["treatment"], domains, part)


def _usual_domains(result: xr.Dataset, metric: Metric) -> list[str]:
    """A test file that has lost its labels is among them, so that it cannot pass unjudged."""
    of_shift = metric.of_shift or metric.name == "estimated_error"
    wanted = ["shift", *["id"] * (not of_shift), *["unlabelled"] * (not metric.needs_labels)]
    kinds = dict(zip(result["domain"].values.tolist(), result["kind"].values, strict=True))
    domains = [name for name, kind in kinds.items() if kind in wanted or name == "test"]
    if not domains and of_shift and "unlabelled" not in kinds.values():
        raise InputError(f"a bound on {metric.name} needs a shifted domain, or a noise named")
    return domains or list(kinds)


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
