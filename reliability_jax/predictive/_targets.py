"""Targets and row weights, checked against the predictions that they go with."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Domain, Numbers, Shape, as_array
from reliability_jax.predictive._categorical import Categorical, checked_labels
from reliability_jax.predictive._kinds import Predictive, class_count, has_classes
from reliability_jax.predictive._mixture import Mixture, row_shape
from reliability_jax.predictive._rows import shape_with_targets
from reliability_jax.predictive._site import SiteMixture


def checked_targets(
    predictive: Predictive, y: Numbers, weights: Numbers | None, *, empty: bool = False
) -> tuple[jax.Array, jax.Array]:
    """Targets that are safe to compute with, and weights, both of the full shape `(..., rows)`.

    A row of weight 0 may hold any target. A traced target that is invalid gets the weight NaN.
    `empty` allows all weights to be 0.
    """
    classes, rows = class_count(predictive), row_shape(predictive)
    if isinstance(predictive, SiteMixture) and len(predictive._site_shape) > 1:
        raise ValueError("a site with several values in a row is scored by its own log_prob")
    with jax.ensure_compile_time_eval():
        y = as_array(y)
        dtype = checks.float_dtype(*jax.tree.leaves(predictive)[:1], None if classes else y)
        _require_rows("y", y.shape, f"; the predictions have shape {rows}")
        given, shape = weights, shape_with_targets(rows, y.shape)
        weights = checked_weights(given, shape, dtype, empty=empty)
        y = y if given is None else _with_stand_ins(y, weights)
        if classes:
            y, valid = checked_labels(y, classes)
            return _with_invalid_marked([y], weights, valid)
        return _with_invalid_marked([checks.checked("y", y, checks.FINITE, dtype)], weights)


def checked_columns(
    weights: Numbers | None, *, empty: bool = False, **columns: tuple[Any, Domain]
) -> tuple[jax.Array, ...]:
    """As `checked_targets`, for bare arrays of one shape. The first one sets the dtype."""
    with jax.ensure_compile_time_eval():
        arrays = {name: as_array(value) for name, (value, _) in columns.items()}
        name, first = next(iter(arrays.items()))
        shapes = {name: array.shape for name, array in arrays.items()}
        if len(set(shapes.values())) > 1:
            raise ValueError(
                f"these need one entry for each row, but have the shapes {shapes}. Wrap class "
                "probabilities in rj.Categorical(probs=...)"
            )
        _require_rows(name, first.shape)
        dtype = checks.float_dtype(first)
        weights = checked_weights(weights, first.shape, dtype, empty=empty)
        values = [
            checks.checked(name, weighted.shown(arrays[name], weights), domain, dtype)
            for name, (_, domain) in columns.items()
        ]
        return _with_invalid_marked(values, weights)


def checked_weights(
    weights: Numbers | None, rows: Shape, dtype: np.dtype[Any], *, empty: bool = False
) -> jax.Array:
    """Weights of the shape that they and the rows broadcast to."""
    if weights is None:
        return checks.broadcast_to(np.ones((), dtype), rows)
    weights = checks.checked("weights", weights, checks.NON_NEGATIVE, dtype)
    if weights.shape[-1:] != rows[-1:]:
        raise ValueError(f"weights has shape {weights.shape}, but the rows have shape {rows}")
    if not empty and not checks.is_traced(weights) and not np.any(weights, axis=-1).all():
        raise ValueError("weights must not all be 0")
    return jnp.broadcast_to(weights, checks.broadcast_shape(weights=weights.shape, rows=rows))


def as_categorical(predictive: Any) -> Categorical:
    """The mean probabilities of a predictive of classes."""
    if not has_classes(predictive):
        raise TypeError(f"this needs predictions of classes, not a {type(predictive).__name__}")
    pooled: Any = predictive.collapse() if isinstance(predictive, Mixture) else predictive
    return pooled


def logits_of(fn: Callable[[Any], Any], x: Any) -> jax.Array:
    """`(rows, outputs)`, from a function that gives those or a predictive of classes."""
    with jax.numpy_rank_promotion("allow"):
        out = fn(x)
    logits = jnp.asarray(out if hasattr(out, "shape") else as_categorical(out).log_probs)
    if logits.ndim != 2 or len(logits) != len(x):
        raise ValueError(f"for {len(x)} rows, logits_fn gives {logits.shape}, not (rows, classes)")
    return logits


def as_real(predictive: Predictive) -> Any:
    """Refuse a predictive of classes."""
    if has_classes(predictive):
        raise TypeError("this needs predictions of real numbers, not of classes")
    return predictive


@jax.jit
def _with_invalid_marked(
    columns: list[jax.Array], weights: jax.Array, valid: jax.Array | bool = True
) -> tuple[jax.Array, ...]:
    """All in one shape. A NaN in a column becomes 0, and its row's weight becomes NaN."""
    *columns, weights, valid = jnp.broadcast_arrays(*columns, weights, valid)
    for column in columns:
        valid &= ~jnp.isnan(column)
    safe = (jnp.where(jnp.isnan(column), 0, column) for column in columns)
    return *safe, jnp.where(valid, weights, jnp.nan)


@jax.jit
def _with_stand_ins(y: jax.Array, weights: jax.Array) -> jax.Array:
    """Hidden rows take a shown row's target, since 0 may lie outside the support."""
    y, hidden = jnp.broadcast_arrays(y, weights == 0)
    first = jnp.take_along_axis(weighted.shown(y, weights), hidden.argmin(-1, keepdims=True), -1)
    return jnp.where(hidden, first, y)


def _require_rows(name: str, shape: Shape, more: str = "") -> None:
    if not shape or not shape[-1]:
        raise ValueError(f"{name} must have one entry for each row, but has shape {shape}{more}")
