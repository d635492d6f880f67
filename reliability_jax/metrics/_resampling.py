"""How much of a metric is chance."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape, as_array
from reliability_jax._numerics.linalg import full_precision, guarded
from reliability_jax._numerics.maps import map_bounded, map_chunks
from reliability_jax._numerics.memory import on_cpu, working_bytes
from reliability_jax._numerics.programs import peak_bytes
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.regions import Boxes, Intervals, Sets
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.metrics._calibration import ece
from reliability_jax.metrics._confidence import top_of
from reliability_jax.metrics._pit import quantile_calibration_error, randomised_pit
from reliability_jax.predictive import (
    Predictive,
    as_categorical,
    checked_predictive,
    checked_targets,
    may_hide_rows,
    require_numbers,
    take_rows,
    unmasked,
)

_Part: TypeAlias = Predictive | Intervals | Sets | jax.Array
# On an accelerator, the draws of one chunk take this many times the data's bytes, or the least.
_TIMES_THE_DATA, _LEAST_BYTES = 8, 2**23


@pytree
class Bootstrap:
    """A metric's `value`, its percentile interval, and each resample's value `(..., draws)`."""

    value: jax.Array
    lower: jax.Array
    upper: jax.Array
    standard_error: jax.Array
    replicates: jax.Array


@pytree
class CalibrationTest:
    """A metric's `value`, what a calibrated model gives `(..., draws)`, and the p-value."""

    value: jax.Array
    replicates: jax.Array
    p_value: jax.Array


def bootstrap(
    key: jax.Array,
    metric: Callable[..., jax.Array],
    *data: Any,
    alpha: Numbers = 0.05,
    draws: int = 1000,
    weights: Numbers | None = None,
) -> Bootstrap:
    """An interval for `metric(*data)`, from resampling the rows with replacement.

    It shows the metric's noise, not its bias: an ECE's interval can miss 0 for a calibrated model.
    For that question, use `calibration_test`. If any resample gives NaN, so does the interval.
    Efron (1979), doi:10.1214/aos/1176344552.

    Args:
        key: A random key.
        metric: Any function of the data. It is static: bind options once, with `functools.partial`.
        data: Predictives, conformal regions, and arrays whose last axis is the rows. All are
            resampled alike, so a difference between two models' scores is paired. Beside
            vector predictions, an array that ends `(rows, components)` is their targets.
        alpha: The interval runs from the quantile alpha / 2 to 1 - alpha / 2.
        draws: The number of resamples, which are computed in chunks.
        weights: `(rows,)`, passed on to the metric. Rows of weight 0 are never drawn.

    Example:
        >>> y = jax.random.normal(jax.random.key(0), (400,))
        >>> stated = rj.Normal(jnp.zeros(400), 1.0)
        >>> found = rj.metrics.bootstrap(jax.random.key(1), rj.metrics.rmse, stated, y)
        >>> print(f"{found.upper - found.lower:.1f}")
        0.1
    """
    data = tuple(map(_checked_part, data))
    events = _target_events(data)
    shapes = [_row_shape(part, event) for part, event in zip(data, events, strict=True)]
    if len({shape[-1:] for shape in shapes}) != 1 or not all(shapes):
        raise InputError(f"the data must share its last axis, the rows, but has shapes {shapes}")
    value = _call(metric, data, weights)
    dtype = checks.float_dtype(value)
    if weights is not None:
        weights = checks.checked_vector("weights", weights, checks.NON_NEGATIVE, dtype)
    alpha = checks.checked_scalar("alpha", alpha, checks.FRACTION, dtype)
    draws = checks.checked_count("draws", draws, 2)
    return _bootstrap(key, value, data, weights, alpha, metric, shapes[0][-1], draws, events)


def calibration_test(
    key: jax.Array,
    predictive: Predictive | Numbers,
    y: Numbers,
    *,
    metric: Callable[..., jax.Array] | None = None,
    draws: int = 999,
    weights: Numbers | None = None,
) -> CalibrationTest:
    """Is the model calibrated? Draw targets from it, and see how often the metric is as large.

    p = (1 + replicates at or above the value) / (1 + draws). If each target follows its own
    prediction, P(p <= a) <= a at any number of rows. A large p does not show calibration: few rows
    cannot reveal a small error. It is the consistency resampling of Vaicenavicius, Widmann,
    Andersson, Lindsten, Roll and Schön (2019), arXiv:1902.06977.

    Args:
        key: A random key.
        predictive, y: Predictions and targets, or bare probabilities and outcomes: `(..., rows)`.
        metric: `(predictive, y) -> error`. By default `ece`; or for real targets the
            `quantile_calibration_error` of `pit` with a key. It is static, as in `bootstrap`.
        draws: The number of simulated sets of targets.
        weights: For each row, passed on to the metric.

    Example:
        >>> sure, outcomes = jnp.full(100, 0.9), jnp.arange(100) % 2
        >>> print(f"{rj.metrics.calibration_test(jax.random.key(0), sure, outcomes).p_value:.3f}")
        0.001
    """
    draws = checks.checked_count("draws", draws)
    if isinstance(predictive, Predictive):
        require_numbers(predictive)
    if isinstance(predictive, Predictive) and metric is None:
        # The default metrics read less than the whole predictive, so less has to be drawn.
        if not predictive.class_count:
            key, tie_key = jax.random.split(key)
            values, weights = randomised_pit(tie_key, predictive, y, weights)
            value = _call(quantile_calibration_error, (values,), weights, traced=True)
            return _test(key, value, None, values, weights, quantile_calibration_error, draws)
        y, weights = checked_targets(predictive, y, weights)
        predictive, y = top_of(predictive, y)
        value = _call(ece, (predictive, y), weights, traced=True)
    else:
        if isinstance(predictive, Predictive):
            # Simulated targets must be scored on the rows that count among the real ones.
            if may_hide_rows(predictive) and _takes_weights(metric or ece):
                y, weights = checked_targets(predictive, y, weights)
            predictive = checked_predictive(unmasked(predictive))
        else:
            predictive = as_array(predictive)
        value = _call(metric or ece, (predictive, y), weights)
    y = as_array(y)
    if weights is not None:
        weights = as_array(weights)
    return _test(key, value, predictive, y, weights, metric or ece, draws)


def _takes_weights(metric: Callable[..., jax.Array]) -> bool:
    return "weights" in inspect.signature(metric).parameters


def _checked_part(part: Predictive | Intervals | Sets | Numbers) -> _Part:
    if isinstance(part, Predictive):
        return checked_predictive(part)
    return part if isinstance(part, Intervals | Sets) else as_array(part)


def _target_events(data: tuple[_Part, ...]) -> tuple[int, ...]:
    """For each part, how many axes follow the rows if it is an array of vector targets, or 0."""
    ends = [part.lower.shape[-2:] for part in data if isinstance(part, Boxes)]
    ends += [p.row_shape[-1:] + p.event_shape for p in data if isinstance(p, Predictive)]

    def axes(array: jax.Array) -> int:
        return max(
            (len(end) - 1 for end in ends if end and array.shape[-len(end) :] == end), default=0
        )

    return tuple(axes(part) if isinstance(part, jax.Array) else 0 for part in data)


def _taken(part: _Part, event: int, picks: jax.Array) -> _Part:
    if isinstance(part, jax.Array) and event:
        return jnp.take(part, picks, axis=-1 - event)
    return take_rows(part, picks)


def _row_shape(part: _Part, event: int) -> Shape:
    if isinstance(part, Predictive):
        return part.row_shape
    return (
        part.size.shape if isinstance(part, Intervals | Sets) else part.shape[: part.ndim - event]
    )


def _call(
    metric: Callable[..., jax.Array],
    data: tuple[Any, ...],
    weights: Numbers | None,
    traced: bool = False,
) -> jax.Array:
    options = {} if weights is None else {"weights": weights}
    with full_precision():
        return jnp.asarray((jax.jit(metric) if traced else metric)(*data, **options))


def _replicated(
    replicate: Callable[[jax.Array], jax.Array], key: jax.Array, draws: int, data: PyTree
) -> jax.Array:
    """`(..., draws)`. Chunks that filled an accelerator would be hundreds of times the data."""
    keys = jax.random.split(key, draws)
    if on_cpu():
        return jnp.moveaxis(map_bounded(replicate, keys), 0, -1)
    given = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(data))
    room = min(max(_TIMES_THE_DATA * given, _LEAST_BYTES), working_bytes())
    once = jax.jit(replicate)
    each = peak_bytes(once.trace(jax.ShapeDtypeStruct((), keys.dtype)).jaxpr)
    return jnp.moveaxis(map_chunks(jax.vmap(once), keys, size=room // max(each, 1)), 0, -1)


@jit(static_argnames=("metric", "rows", "draws", "events"))
@guarded
def _bootstrap(
    key: jax.Array,
    value: jax.Array,
    data: tuple[_Part, ...],
    weights: jax.Array | None,
    alpha: jax.Array,
    metric: Callable[..., jax.Array],
    rows: int,
    draws: int,
    events: tuple[int, ...],
) -> Bootstrap:
    count = rows if weights is None else jnp.count_nonzero(weights)
    shown = jnp.arange(rows) if weights is None else jnp.flatnonzero(weights, size=rows)

    def resample(key: jax.Array) -> jax.Array:
        picks = shown[jax.random.randint(key, (rows,), 0, count)]
        taken = None if weights is None else weights[picks] * (jnp.arange(rows) < count)
        return _call(
            metric, tuple(_taken(*own, picks) for own in zip(data, events, strict=True)), taken
        )

    replicates = _replicated(resample, key, draws, data)
    levels = jnp.stack([alpha / 2, 1 - alpha / 2])
    lower, upper = jnp.quantile(replicates, levels, axis=-1, method="nearest")
    return Bootstrap(value, lower, upper, replicates.std(axis=-1, ddof=1), replicates)


@jit(static_argnames=("metric", "draws"))
@guarded
def _test(
    key: jax.Array,
    value: jax.Array,
    predictive: Predictive | jax.Array | None,
    like: jax.Array,
    weights: jax.Array | None,
    metric: Callable[..., jax.Array],
    draws: int,
) -> CalibrationTest:
    rows = predictive.row_shape if isinstance(predictive, Predictive) else ()
    shape, eps = jnp.broadcast_shapes(rows, like.shape), jnp.finfo(value.dtype).eps

    def simulate(key: jax.Array) -> jax.Array:
        level = jax.random.uniform(key, shape, value.dtype, minval=eps)
        if predictive is None:
            return _call(metric, (level,), weights)
        if not isinstance(predictive, Predictive):
            drawn = level < predictive
        elif predictive.class_count:
            logits = as_categorical(predictive).log_probs
            drawn = jax.random.categorical(key, jnp.broadcast_to(logits, shape + logits.shape[-1:]))
        else:
            # Not sample(), which would tie a mixture's rows to one member.
            drawn = predictive.quantile(level)
        return _call(metric, (predictive, drawn), weights)

    replicates = _replicated(simulate, key, draws, (predictive, like))
    as_large = replicates >= (value - 16 * eps * abs(value))[..., None]
    p_value = (1 + as_large.sum(axis=-1, dtype=value.dtype)) / (1 + draws)
    failed = jnp.isnan(value) | jnp.isnan(replicates).any(axis=-1)
    return CalibrationTest(value, replicates, jnp.where(failed, jnp.nan, p_value))
