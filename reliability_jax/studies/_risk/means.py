"""What the studies of Gaussian designs share: their exact results, laid out and labelled.

Arrays have one axis for the pairs of sizes, one for the penalties, and one for each scale.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from reliability_jax import risk
from reliability_jax._inputs.rounding import use_float64
from reliability_jax._numerics.checks import float_dtype
from reliability_jax.studies._risk.limits import check_limit
from reliability_jax.studies._risk.parts import Axes

Array = NDArray[Any] | jax.Array
Fields = dict[str, Array]

_MAX_FLOAT32 = 1e37


def check_range(coords: Axes) -> None:
    """Refuse a grid where float32 would overflow, which would pass for an infinite risk."""
    if float_dtype() != np.float32:
        return
    top = {name: float(values.max()) for name, values in coords.items()}
    moved = 1 + top["input_noise_std"] ** 2 + top["covariate_shift_std"] ** 2
    least = coords["ridge"].min(where=coords["ridge"] > 0, initial=1)
    largest = top["noise_std"] ** 2 * moved * top["d"] / least
    check_limit(
        "for float32, noise^2 x shift^2 x d / the least penalty",
        largest,
        _MAX_FLOAT32,
        f"use milder scales, or {use_float64()}",
    )


def exact_fields(means: risk.Risk, best: risk.OptimalRidge, limit: tuple[Array, Array]) -> Fields:
    """The `means` are at the swept penalties and then at the two best; the limit is both risks'."""
    names = [field.name for field in dataclasses.fields(means) if field.name != "noise_variance"]
    with np.errstate(invalid="ignore", divide="ignore"):
        every = {name: getattr(means, name) for name in [*names, "id_honesty", "ood_honesty"]}
    return {name: values[:, :-2] for name, values in every.items()} | {
        "best_id_ridge": best.id_ridge,
        "best_id_risk": means.id_risk[:, -2:-1],
        "best_ood_ridge": best.ood_ridge,
        "best_ood_risk": means.ood_risk[:, -1:],
        "tuned_id_honesty": every["id_honesty"][:, -2:-1],
        "tuned_ood_honesty": every["ood_honesty"][:, -2:-1],
        "id_risk_limit": limit[0],
        "ood_risk_limit": limit[1],
    }


def labelled(fields: Fields, coords: Axes) -> xr.Dataset:
    """With a dimension for each size. What belongs to a best ridge has none for the penalty."""
    variables = {}
    for name, values in fields.items():
        values = np.reshape(values, (len(coords["n"]), len(coords["d"]), *values.shape[1:]))
        variable = xr.DataArray(values, dims=list(coords))
        at_best = name.startswith(("best_", "tuned_"))
        variables[name] = variable.squeeze("ridge") if at_best else variable
    return xr.Dataset(variables, coords)
