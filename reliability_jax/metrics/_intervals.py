"""Whether intervals and sets hold their targets, and at what size."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.regions import Boxes, Intervals, Sets
from reliability_jax._numerics.rows import (
    checked_columns,
    checked_vectors,
    checked_weights,
    label_domain,
    require_rows,
    shape_with_targets,
    with_stand_ins,
)
from reliability_jax._numerics.typed import jit
from reliability_jax.metrics._rows import built_in, summarised
from reliability_jax.predictive import (
    Predictive,
    Takes,
    as_real,
    central,
    checked_predictive,
    require_draws_for_box,
    require_numbers,
)


class _Default(float):
    """A default that can be told from the same number, given."""


_ALPHA = _Default(0.1)


def coverage(
    predictive: Predictive | Intervals | Sets,
    y: Numbers,
    *,
    alpha: Numbers = _ALPHA,
    weights: Numbers | None = None,
    per_row: bool = False,
) -> jax.Array:
    """The share of rows with quantile(alpha / 2) <= y <= quantile(1 - alpha / 2).

    Honest predictions give 1 - alpha. `alpha` is a scalar, and the other arguments are as in `nll`.
    For conformal `Intervals` or `Sets`, with no `alpha`, it is the share that hold their target.
    The gradient is 0.

    A vector row is covered only if all its components are: by a conformal region, or by the box of
    probability 1 - alpha that `rj.conformal.stated` gives.

    Example:
        >>> print(rj.metrics.coverage(rj.Normal([0.0, 0.0], 1.0), [1.6, 1.7], alpha=0.1))
        0.5
    """
    if isinstance(predictive, Intervals | Sets):
        _refuse_alpha(alpha)
        return _of_regions(predictive.contains, predictive, y, weights, per_row)
    alpha = _checked_alpha(predictive, alpha)
    return _covered(predictive, y, weights=weights, per_row=per_row, alpha=alpha)


def interval_width(
    predictive: Predictive | Intervals | Sets,
    *,
    alpha: Numbers = _ALPHA,
    weights: Numbers | None = None,
    per_row: bool = False,
) -> jax.Array:
    """The mean of quantile(1 - alpha / 2) - quantile(alpha / 2). Arguments are as in `coverage`.

    For conformal regions, it is their mean `size`. For vector rows, that is a volume.

    Example:
        >>> print(f"{rj.metrics.interval_width(rj.Normal([0.0], 1.0), alpha=0.05):.2f}")
        3.92
    """
    if isinstance(predictive, Intervals | Sets):
        _refuse_alpha(alpha)
        size = predictive.size
    else:
        size = _width(predictive, _checked_alpha(predictive, alpha))
    with jax.ensure_compile_time_eval():
        require_rows("the predictions", rows := size.shape or (1,))
        weights = checked_weights(weights, rows, checks.float_dtype(size))
    return summarised(size, weights, bool(per_row))


def interval_score(
    predictive: Predictive | Intervals,
    y: Numbers,
    *,
    alpha: Numbers = _ALPHA,
    weights: Numbers | None = None,
    per_row: bool = False,
) -> jax.Array:
    """The central interval's width, plus 2 / alpha times the distance by which it misses y.

    It is proper for that interval. Arguments are as in `coverage`, but with conformal `Intervals`,
    give the `alpha` that they were built for. Gneiting and Raftery (2007),
    doi:10.1198/016214506000001437.

    Example:
        >>> print(f"{rj.metrics.interval_score(rj.Normal([0.0], 1.0), [2.96], alpha=0.05):.1f}")
        43.9
    """
    if isinstance(predictive, Boxes):
        raise InputError("interval_score is for intervals: vector rows have coverage")
    if isinstance(predictive, Predictive):
        require_numbers(predictive)
    alpha = _checked_alpha(predictive, alpha)
    if isinstance(predictive, Intervals):
        measure = partial(_winkler, predictive, alpha=alpha)
        return _of_regions(measure, predictive, y, weights, per_row)
    return _interval_score(predictive, y, weights=weights, per_row=per_row, alpha=alpha)


def _checked_alpha(predictive: Predictive | Intervals, alpha: Numbers) -> jax.Array:
    parts = predictive if isinstance(predictive, Intervals) else as_real(predictive, vectors=True)
    dtype = checks.float_dtype(*jax.tree.leaves(parts))
    alpha = checks.checked_scalar("alpha", alpha, checks.FRACTION, dtype)
    if isinstance(parts, Predictive):
        require_draws_for_box(parts, alpha)
    return alpha


def _refuse_alpha(alpha: Numbers) -> None:
    if alpha is not _ALPHA:
        raise InputError("alpha is for a predictive: regions were built for their own")


def _of_regions(
    measure: Callable[[jax.Array], jax.Array],
    regions: Intervals | Sets,
    y: Numbers,
    weights: Numbers | None,
    per_row: bool,
) -> jax.Array:
    """The mean of `measure(y)`, with the checks and weights of any other metric."""
    size, event = regions.size, regions.lower.shape[-1:] if isinstance(regions, Boxes) else ()
    domain = label_domain(regions.members.shape[-1]) if isinstance(regions, Sets) else checks.FINITE
    with jax.ensure_compile_time_eval():
        y = checks.as_array(y).astype(checks.float_dtype(size))
        rows = shape_with_targets(size.shape, y.shape, event)
        if event:
            require_rows("y", y.shape[:-1])
            weights = checked_weights(weights, rows, y.dtype)
            y, weights = checked_vectors(with_stand_ins(y, weights, event), weights, event, False)
        else:
            y, weights = checked_columns(weights, y=(jnp.broadcast_to(y, rows), domain))
    values, size = jnp.broadcast_arrays(measure(y), size)
    return summarised(jnp.where(jnp.isnan(size), jnp.nan, values), weights, bool(per_row))


def _winkler(intervals: Intervals, y: jax.Array, alpha: jax.Array) -> jax.Array:
    lower, upper, size, y = jnp.broadcast_arrays(
        intervals.lower, intervals.upper, intervals.size, y
    )
    return size + 2 / alpha * (jax.nn.relu(lower - y) + jax.nn.relu(y - upper))


@partial(built_in, takes=Takes.VECTORS)
def _covered(predictive: Predictive, y: jax.Array, *, alpha: jax.Array) -> jax.Array:
    region = central(predictive, alpha)
    lower, upper, y = jnp.broadcast_arrays(region.lower, region.upper, y)
    inside = jnp.where(jnp.isnan(lower), jnp.nan, (lower <= y) & (y <= upper))
    return inside.prod(axis=-1) if predictive.event_shape else inside


@jit
@guarded
def _width(predictive: Predictive, alpha: jax.Array) -> jax.Array:
    return central(checked_predictive(predictive), alpha).size


@built_in
def _interval_score(predictive: Predictive, y: jax.Array, *, alpha: jax.Array) -> jax.Array:
    return _winkler(central(predictive, alpha), y, alpha)
