"""The axes and limits that the risk studies share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers

DEFAULT_RIDGES = (0.0, 0.1, 1.0, 10.0, 100.0)
QUANTILES = (0.05, 0.5, 0.95)
MAX_CELLS = 200_000

# Wide enough for any study, and narrow enough to sample in float32.
SCALE = checks.Domain("0, or from 1e-6 to 1e6", lambda x: (x == 0) | ((x >= 1e-6) & (x <= 1e6)))
POSITIVE_SCALE = checks.Domain("from 1e-6 to 1e6", lambda x: (x >= 1e-6) & (x <= 1e6))
PENALTY = checks.Domain(
    "0, or from 1e-12 to 1e12", lambda x: (x == 0) | ((x >= 1e-12) & (x <= 1e12))
)


def axis(name: str, values: Numbers, domain: checks.Domain) -> NDArray[Any]:
    """The distinct values in rising order."""
    array = np.asarray(values, float)
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"{name} must be a number or a list of them, but has shape {array.shape}")
    for value in array[~domain.contains(array)][:1]:
        raise ValueError(f"{name} must be {domain.description}, but is {value:g}")
    return np.unique(array)


def size_axis(name: str, values: Numbers, largest: int) -> NDArray[Any]:
    """As `axis`, for whole numbers from 1."""
    return axis(name, values, checks.whole_numbers(largest)).astype(int)


def check_limit(what: str, amount: float, limit: float, remedy: str) -> None:
    """Refuse a study that is too large, before any of it runs."""
    if amount > limit:
        raise ValueError(f"{what} is {amount:,.0f}, past the limit of {limit:,.0f}: {remedy}")
