"""Whether the whole cdf of real-valued predictions is honest."""

from __future__ import annotations

from typing import cast

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_vectors
from reliability_jax._numerics.rows import checked_columns
from reliability_jax._numerics.typed import jit
from reliability_jax.metrics._rows import built_in
from reliability_jax.predictive import (
    Predictive,
    as_real,
    checked_targets,
    has_steps_of_draws,
    held_draws,
    unmasked,
)


def pit(predictive: Predictive, y: Numbers, *, key: jax.Array | None = None) -> jax.Array:
    """The probability integral transform cdf(y), `(..., rows)`: uniform for honest predictions.

    For counts and for draws, give a `key`. Each value is then drawn from within y's rank among the
    m + 1 of them, ties included, which is uniform if y is like one more draw.

    Example:
        >>> rj.metrics.pit(rj.Normal([0.0, 0.0], 1.0), [0.0, 1.0])
        Array([0.5   , 0.8413], dtype=float32)
    """
    predictive = unmasked(predictive)
    if key is None:
        return _cdf(predictive, y, per_row=True)
    return randomised_pit(key, predictive, y, None)[0]


def quantile_calibration_error(
    predictive: Predictive | Numbers,
    y: Numbers | None = None,
    *,
    levels: int = 99,
    weights: Numbers | None = None,
) -> jax.Array:
    """The mean of |share of rows with cdf(y) <= q, less q|, over q = k / (levels + 1).

    It lies between 0 and 1/2. Honest predictions on n rows give about 0.31 / sqrt(n), not 0.
    Arguments are as in `nll`; or pass PIT values alone. Where the cdf jumps, as for counts or tied
    quantiles, pass those of `pit` with a key. The gradient is 0. It is the absolute form of the
    error of Kuleshov, Fenner and Ermon (2018), arXiv:1807.00263.

    Example:
        >>> print(f"{rj.metrics.quantile_calibration_error(rj.Normal([0.0], 1.0), [9.0]):.2f}")
        0.50
    """
    bins = checks.checked_count("levels", levels) + 1
    if y is not None:
        predictive = cast(Predictive, predictive)
        return _error_of_predictions(predictive, *checked_targets(predictive, y, weights), bins)
    if isinstance(predictive, Predictive):
        raise InputError("predictions need their targets y")
    values, weights = checked_columns(weights, pit_values=(predictive, checks.NEARLY_PROBABILITY))
    return _quantile_error(values, weights, bins)


def randomised_pit(
    key: jax.Array, predictive: Predictive, y: Numbers, weights: Numbers | None
) -> tuple[jax.Array, jax.Array]:
    """The values, and checked weights that are NaN where those are."""
    return _randomised(key, predictive, *checked_targets(predictive, y, weights))


@built_in
def _cdf(predictive: Predictive, y: jax.Array) -> jax.Array:
    return as_real(predictive).cdf(y)


@jit(static_argnames="bins")
@guarded
def _error_of_predictions(
    predictive: Predictive, y: jax.Array, weights: jax.Array, bins: int
) -> jax.Array:
    values = weighted.shown(as_real(predictive).cdf(y), weights)
    return _quantile_error(values, spoiled_by(weights, values), bins)


@jit(static_argnames="bins")
def _quantile_error(values: jax.Array, weights: jax.Array, bins: int) -> jax.Array:
    def one(values: jax.Array, weights: jax.Array) -> jax.Array:
        mass = weighted.bin_sums(weights, weighted.equal_width_index(values, bins), bins).cumsum()
        return abs(mass[:-1] / mass[-1] - weighted.equal_width_edges(bins, mass.dtype)[1:-1]).mean()

    return map_vectors(one, values, weights)


@jit
@guarded
def _randomised(
    key: jax.Array, predictive: Predictive, y: jax.Array, weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    limits = jnp.finfo(y.dtype)
    before = as_real(predictive).cdf(y - jnp.maximum(abs(y) * limits.eps, limits.tiny))
    draws = held_draws(predictive)
    own = 1 / draws.shape[-2] if draws is not None and has_steps_of_draws(predictive) else 0
    step = (predictive.cdf(y) - before + own) * jax.random.uniform(key, y.shape, y.dtype)
    values = spoiled_by(checks.within_unit((before + step) / (1 + own)), weights)
    return values, spoiled_by(weights, weighted.shown(values, weights))
