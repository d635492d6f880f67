"""The stated probabilities and the outcomes that calibration compares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded, map_leading, map_vectors
from reliability_jax._numerics.rows import checked_columns
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive import (
    Predictive,
    as_categorical,
    checked_targets,
    unmasked,
)

FORMS = ("top_label", "classwise", "binary")
_FEW_CLASSES = 16

T = TypeVar("T")


def top_label(predictive: Predictive, y: Numbers) -> tuple[jax.Array, jax.Array]:
    """Each row's highest probability, and 1 or 0 for whether that class is `y`: `(..., rows)`.

    Calibration metrics take the pair in place of a predictive and labels, which makes resampling
    cheap when there are many classes.

    Example:
        >>> rj.metrics.top_label(rj.Categorical(probs=[[0.25, 0.75]]), [0])
        (Array([0.75], dtype=float32), Array([0.], dtype=float32))
    """
    y, weights = checked_targets(unmasked(predictive), y, None)
    confidence, correct = top_of(predictive, y)
    return confidence, spoiled_by(correct, weights)


@jit
@guarded
def top_of(predictive: Predictive, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`top_label` for checked labels."""
    return top_and_correct(as_categorical(predictive).probs, y)


def top_and_correct(probs: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The same, from probabilities."""
    probs = jnp.broadcast_to(probs, (*y.shape, probs.shape[-1]))
    top = probs.max(axis=-1)
    if probs.shape[-1] <= _FEW_CLASSES:
        first = probs.argmax(axis=-1)
    else:
        first = lax.platform_dependent(
            *lax.stop_gradient((probs, top)),
            cpu=_first_by_minimum,
            default=lambda probs, top: probs.argmax(axis=-1).astype(top.dtype),
        )
    correct = jnp.where(top > 0, first == y, jnp.nan).astype(top.dtype)
    return jnp.where(top > 0, top, jnp.nan), correct


def _first_by_minimum(probs: jax.Array, top: jax.Array) -> jax.Array:
    """On a CPU this is ten times as fast as argmax. Any shortfall outweighs any index."""
    places = jnp.expand_dims(jnp.arange(probs.shape[-1], dtype=top.dtype), range(top.ndim))
    return jnp.min((top[..., None] - probs) * 2.0**100 + places, axis=-1)


def over_outcomes(
    measure: Callable[..., T],
    predictive: Predictive | Numbers,
    y: Numbers,
    weights: Numbers | None,
    form: str,
    binning: tuple[int, str] | None = None,
    **options: jax.Array | None,
) -> T:
    """`measure(probabilities, outcomes, weights, ...)`, which takes vectors.

    It also takes the static `binning`, or else the `options`.
    The class-wise form adds an axis of classes after the leading axes.
    """
    checks.check_choice("form", form, FORMS)
    if isinstance(predictive, Predictive):
        y, weights = checked_targets(predictive, y, weights)
        return _measured(measure, form, binning, predictive, y, weights, options)
    if form == "classwise":
        raise InputError("form='classwise' needs all the probabilities, as an rj.Categorical")
    stated, y, weights = checked_columns(
        weights, confidences=(predictive, checks.NEARLY_PROBABILITY), outcomes=(y, checks.BINARY)
    )
    return _measured(measure, None, binning, stated, y, weights, options)


@jit(static_argnums=(0, 1, 2))
@guarded
def _measured(
    measure: Callable[..., T],
    form: str | None,
    binning: tuple[int, str] | None,
    predictive: Any,
    y: jax.Array,
    weights: jax.Array,
    options: dict[str, jax.Array | None],
) -> T:
    def of_vectors(stated: jax.Array, outcomes: jax.Array, weights: jax.Array) -> T:
        stated = checks.within_unit(weighted.shown(stated, weights))
        outcomes = weighted.shown(outcomes, weights)
        weights = jnp.where(jnp.isnan(stated), jnp.nan, weights)
        rows = stated, outcomes.astype(stated.dtype), weights
        return measure(*rows, binning) if binning else measure(*rows, **options)

    if form is None:
        return map_vectors(of_vectors, predictive, y, weights)

    def of_classes(probs: jax.Array, y: jax.Array, weights: jax.Array) -> T:
        probs = jnp.broadcast_to(probs, (len(y), probs.shape[-1]))
        if form == "top_label":
            return of_vectors(*top_and_correct(probs, y), weights)
        if form == "classwise":
            classes = jnp.arange(probs.shape[1])
            return map_bounded(lambda p, k: of_vectors(p, y == k, weights), probs.T, classes)
        if probs.shape[1] != 2:
            raise InputError(f"form='binary' needs two classes, not {probs.shape[1]}")
        return of_vectors(probs[:, 1], y, weights)

    leads = predictive.row_shape[:-1], y.shape[:-1], y.shape[:-1]
    return map_leading(of_classes, (as_categorical(predictive).probs, y, weights), leads)
