"""Bring a user's sweep into the form of a study's result, or say what it lacks."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from reliability_jax import sweep
from reliability_jax._errors import InputError
from reliability_jax._text import listed

_DRAWS = ("repeat", "trial", "trials")
_BANDS = ("q05", "q95")


class Lines(NamedTuple):
    """Results with labelled dimensions alone, and a sentence on what they are."""

    data: xr.Dataset
    caption: str


def risk_lines(result: xr.Dataset) -> Lines:
    """The means of a `Risk`'s fields, with their `*_q05` and `*_q95` if there are draws."""
    result = _checked(result, ("id_risk", "ood_risk"), "an rj.risk.Risk, as rj.risk.expected does")
    if "noise_variance" not in result and "noise_std" in result.coords:
        result["noise_variance"] = result["noise_std"] ** 2
    if "trials" in result.attrs and result.keys() & {"id_risk_q05", "id_risk_limit"}:
        caption = f"Lines: exact means, broken where infinite.{_draws(result, 'id_risk')}"
        return Lines(_labelled(result), caption)
    caption = "Lines are broken where infinite or missing."
    if result.sizes.keys() & {*_DRAWS, "statistic"}:
        result, caption = _spread(_summary(result), "mean")
    for side in ("id", "ood"):
        parts = "noise_variance", f"{side}_risk", f"{side}_predictive_variance"
        if all(name in result for name in parts):
            noise, risk, claimed = (result[name] for name in parts)
            result[f"{side}_honesty"] = (noise + risk) / claimed.where(claimed < np.inf)
    return Lines(_labelled(result), caption)


def classification_lines(result: xr.Dataset) -> Lines:
    """The limit of each score, with its `*_simulated` and `*_standard_error` if there are any."""
    needed = "id_error", "ood_error", "id_ece", "ood_ece"
    result = _checked(result, needed, "an rj.risk.LogisticRisk, as rj.risk.logistic does")
    caption = f"Lines: the large-size limit.{_draws(result, 'id_error')}"
    return Lines(_labelled(result), caption)


def _draws(result: xr.Dataset, name: str) -> str:
    """What a study's designs give to a figure."""
    designs = f"{result.attrs.get('trials', 0):,} sampled designs"
    if f"{name}_simulated" in result:
        return f" Points: means of {designs}, with two standard errors."
    return f" Points and bands: median, and 5% to 95%, of {designs}." * (f"{name}_q05" in result)


def table_lines(result: xr.Dataset) -> Lines:
    """The median of each score over the trials, with its `*_q05` and `*_q95`."""
    result = _checked(result, ("id_error", "ood_error"), "them, as rj.studies.table_risk does")
    result, caption = _spread(_summary(result), "q50")
    return Lines(_labelled(result), caption)


def _checked(result: xr.Dataset, needed: Sequence[str], remedy: str) -> xr.Dataset:
    """A copy, without results that no panel shows and that would bring dimensions of their own."""
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"expected the Dataset of a study or a sweep, not {type(result).__name__}")
    if lacking := [name for name in needed if name not in result]:
        raise InputError(
            f"this figure needs {listed(lacking)}, but the results are {listed(map(str, result))}. "
            f"Sweep a function that returns {remedy}, or rename the results"
        )
    dims = {dim for name in needed for dim in result[name].dims}
    drawn = [k for k in result if str(k).startswith(("id_", "ood_", "gap_", "best_", "noise_"))]
    others = [k for k in result if k not in drawn and not dims.issuperset(result[k].dims)]
    return result.drop_vars(others)


def _summary(result: xr.Dataset) -> xr.Dataset:
    if "statistic" in result.dims:
        if draws := [dim for dim in _DRAWS if dim in result.dims]:
            raise InputError(f"this summary still has {listed(draws)}: draw the sweep itself")
        return result
    if result.sizes.keys() & _DRAWS[1:]:
        draws = [dim for dim in _DRAWS if dim in result.dims]
        result = result.drop_vars(draws, errors="ignore").stack(draw=draws, create_index=False)
        result = result.rename(draw="repeat")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "failed cells")  # the caption counts them
        return sweep.summary(result)


def _spread(summary: xr.Dataset, middle: str) -> Lines:
    """A variable for each line, and for each edge of its band."""
    statistics = summary["statistic"].values.tolist()
    middle = middle if middle in statistics else "mean"
    if middle not in statistics:
        raise InputError(f"this figure needs a mean, but the statistics are {listed(statistics)}")
    lines = summary.sel(statistic=middle, drop=True)
    caption = f"Lines: {'means' if middle == 'mean' else 'medians'}, broken where infinite."
    first = summary["id_risk" if "id_risk" in summary else "id_error"]
    counts, failed = (first.reindex(statistic=[name]).fillna(0) for name in ("count", "failed"))
    if set(_BANDS) <= set(statistics):
        for level in _BANDS:
            edges = summary.sel(statistic=level, drop=True)
            lines = lines.assign({f"{name}_{level}": edge for name, edge in edges.items()})
        caption += f" Bands: 5% to 95% of {(counts.values + failed.values).max():,.0f} trials."
    if failed.any():
        caption += f" {int(failed.sum()):,} fits failed, and are left out."
    return Lines(lines, caption)


def _labelled(result: xr.Dataset) -> xr.Dataset:
    """With rising labels on each dimension. Axes that move together go by one that tells them."""
    result = result.drop_vars("finished", errors="ignore")
    for dim in [dim for dim in result.dims if dim not in result.indexes]:
        labels = [name for name, values in result.coords.items() if values.dims == (dim,)]
        distinct = [name for name in labels if result[name].to_index().is_unique]
        if distinct:
            result = result.swap_dims({dim: "d" if "d" in distinct else distinct[0]})
        elif result.sizes[dim] == 1:
            result = result.squeeze(dim)
        elif labels:
            raise InputError(f"none of {listed(map(str, labels))} tells the cells of {dim!r} apart")
        else:
            name = "ridge" if "_dim_" in str(dim) else dim
            raise InputError(
                f"this figure needs labels for the dimension {dim!r}, of length "
                f"{result.sizes[dim]}. If that holds values of a setting, sweep with "
                f"dims={name!r} and coords={{{name!r}: values}}. If it holds draws, as the first "
                "axis of rj.risk.sample does, name it 'trial' in dims="
            )
    if repeated := [str(dim) for dim, index in result.indexes.items() if not index.is_unique]:
        raise InputError(f"the labels of {listed(repeated)} repeat: use drop_duplicates")
    numeric = [dim for dim in result.dims if result[dim].dtype.kind in "iuf"]
    if "ridge" in result.dims and "ridge" not in numeric:
        raise InputError("the labels of 'ridge' must be the penalties, as numbers")
    return result.sortby(numeric) if numeric else result
