"""From a value for each row to a metric."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Protocol

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive import (
    Predictive,
    Takes,
    checked_predictive,
    checked_targets,
    with_whole_rows,
)


class Metric(Protocol):
    """What `from_rows` gives."""

    def __call__(
        self,
        predictive: Predictive,
        y: Numbers,
        *,
        weights: Numbers | None = None,
        per_row: bool = False,
        **options: Numbers,
    ) -> jax.Array: ...


def from_rows(score: Callable[..., jax.Array], *, incomplete: bool = False) -> Metric:
    """The metric that is the mean of `score(predictive, y)`, with the arguments of `nll`.

    Args:
        score: From one set of rows and their checked targets to a value for each, `(rows,)`. Its
            keyword-only arguments become the metric's, and are traced. Vector rows give it
            targets `(rows, components)`.
        incomplete: `score` reads targets only through `log_prob`, and so can take those that `nll`
            does: censored rows, and NaN for some of a row's components. Otherwise they are refused.

    Example:
        >>> @rj.metrics.from_rows
        ... def absolute_error(predictive, y):
        ...     return abs(y - predictive.quantile(0.5))
        >>> print(absolute_error(rj.Normal([0.0, 0.0], 1.0), [1.0, -5.0], weights=[3, 1]))
        2.0
    """
    return _metric(score, False, Takes.VECTORS | Takes.DENSITY if incomplete else Takes.VECTORS)


def built_in(score: Callable[..., jax.Array], takes: Takes = Takes.NUMBERS) -> Metric:
    """`from_rows`, for a score that broadcasts."""
    return _metric(score, True, takes)


def _metric(score: Callable[..., jax.Array], broadcasts: bool, takes: Takes) -> Metric:
    def metric(
        predictive: Predictive,
        y: Numbers,
        *,
        weights: Numbers | None = None,
        per_row: bool = False,
        **options: Numbers,
    ) -> jax.Array:
        if Takes.DENSITY in takes:
            predictive, y = with_whole_rows(predictive, y)
        y, weights = checked_targets(predictive, y, weights, takes=takes)
        return _scored(score, broadcasts, bool(per_row), predictive, y, weights, options)

    shared = inspect.signature(metric)
    *fixed, _ = shared.parameters.values()
    own = [p for p in inspect.signature(score).parameters.values() if p.kind == p.KEYWORD_ONLY]
    vars(wraps(score)(metric))["__signature__"] = shared.replace(parameters=fixed + own)
    return metric


@jit(static_argnums=2, inline=True)
def summarised(values: jax.Array, weights: jax.Array, per_row: bool) -> jax.Array:
    """The mean; or each row's own value, with 0 for a hidden one."""
    values = values.astype(weights.dtype)
    if per_row:
        return jnp.where(jnp.isnan(weights), jnp.nan, weighted.shown(values, weights))
    return weighted.mean(values, weights)


@jit(static_argnums=(0, 1, 2))
@guarded
def _scored(
    score: Callable[..., jax.Array],
    broadcasts: bool,
    per_row: bool,
    predictive: Predictive,
    y: jax.Array,
    weights: jax.Array,
    options: dict[str, Numbers],
) -> jax.Array:
    predictive = checked_predictive(predictive)  # here, it costs a repeated call nothing
    leads = ((), ()) if broadcasts else (predictive.row_shape[:-1], weights.shape[:-1])
    values = map_leading(partial(score, **options), (predictive, y), leads)
    if jnp.shape(values) not in (weights.shape, predictive.row_shape):
        raise InputError(
            f"score must give a value for each row, {weights.shape}, not {jnp.shape(values)}"
        )
    return summarised(values, weights, per_row)
