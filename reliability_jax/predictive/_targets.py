"""A predictive's rows: their targets and weights, checked, and a selection of them."""

from __future__ import annotations

import enum
from dataclasses import replace
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, as_array
from reliability_jax._numerics.regions import Boxes, Sets
from reliability_jax._numerics.rows import (
    checked_labels,
    checked_vectors,
    checked_weights,
    require_rows,
    shape_with_targets,
    with_invalid_marked,
    with_stand_ins,
)
from reliability_jax._numerics.typed import map_leaves
from reliability_jax.predictive._base import (
    Predictive,
    checked_predictive,
    require_numbers,
    require_predictive,
)
from reliability_jax.predictive._marks import Marks
from reliability_jax.predictive._mixture import Mixture
from reliability_jax.predictive._site import SiteMixture

T = TypeVar("T")


class Takes(enum.Flag):
    """What a caller of `checked_targets` can use, beyond one known number or label in a row."""

    NUMBERS = 0
    VECTORS = enum.auto()
    GAPS = enum.auto()  # NaN for some of a row's components
    DENSITY = enum.auto()  # whatever the predictive's `log_prob` takes: censored rows, perhaps gaps


def checked_targets(
    predictive: Predictive,
    y: Numbers,
    weights: Numbers | None,
    *,
    empty: bool = False,
    takes: Takes = Takes.NUMBERS,
) -> tuple[jax.Array, jax.Array]:
    """Targets that are safe to compute with, and weights, both for the full shape `(..., rows)`.

    A row of weight 0 may hold any target. So a NaN that the model itself masks gets that weight,
    and so does the model's padding if no weights are given. Padding within a row becomes a gap.
    A traced target that is invalid gets the weight NaN. `empty` allows all weights to be 0.
    """
    require_predictive(predictive)
    classes, rows, event = predictive.class_count, predictive.row_shape, predictive.event_shape
    if classes or Takes.VECTORS not in takes:
        require_numbers(predictive)
    with jax.ensure_compile_time_eval():
        y = as_array(y)
        dtype = checks.float_dtype(*jax.tree.leaves(predictive), None if classes else y)
        marks = predictive._marks
        _refuse_bounds(predictive)
        require_rows("y", y.shape, f"; the predictions have shape {rows + event}")
        given, shape = weights, shape_with_targets(rows, y.shape, event)
        if y.ndim == len(event):
            raise InputError(f"y has shape {y.shape}, but the predictions have {rows + event}")
        weights = checked_weights(given, shape, dtype, empty=empty)
        gaps = Takes.GAPS in takes or (Takes.DENSITY in takes and predictive._takes_gaps)
        if marks is not None:
            entries = y.reshape(*y.shape[: y.ndim - len(event)], -1).astype(dtype)
            entries, weights = _without_masked(marks, entries, weights, given is None, gaps)
            if Takes.DENSITY not in takes or not isinstance(_site_of(predictive), SiteMixture):
                weights = _without_bounds(marks.bounds(entries), weights)
            y = entries.reshape(entries.shape[:-1] + event)
            weights = checked_weights(weights, shape, dtype, empty=empty)
        if given is not None or marks is not None:
            y = with_stand_ins(y, weights, event)
        if event:
            return checked_vectors(y, weights, event, gaps)
        if classes:
            y, valid = checked_labels(y, classes)
            y, weights = with_invalid_marked([y], weights, valid)
        else:
            y, weights = with_invalid_marked(
                [checks.checked("y", y, checks.FINITE, dtype)], weights
            )
        return y, weights


def unmasked(predictive: Predictive) -> Predictive:
    """For a caller with no weights, which needs every target whatever the model masks."""
    require_predictive(predictive)
    if predictive._marks is None:
        return predictive
    return predictive._with_marks(replace(predictive._marks, masked=None, filler=None))


def may_hide_rows(predictive: Predictive) -> bool:
    """Whether `checked_targets` can give a weight of 0 when it is given none."""
    return predictive._marks is not None and predictive._marks.masked is not None


def _site_of(predictive: Predictive) -> Predictive:
    return predictive.members if isinstance(predictive, Mixture) else predictive


def _refuse_bounds(predictive: Predictive) -> None:
    site = _site_of(predictive)
    if isinstance(site, SiteMixture) and site._law.target_shape != site.event_shape:
        raise InputError(
            "the targets of an interval-censored site are pairs of bounds, which scores do not "
            "take: use the predictive's own log_prob"
        )


def _without_masked(
    marks: Marks, y: jax.Array, weights: jax.Array, whole_rows: bool, takes_gaps: bool
) -> tuple[jax.Array, jax.Array]:
    """`(..., rows, entries)` with NaN for padding, and the weight 0 for masked rows of NaN."""
    if marks.masked is None:
        return y, weights
    padding, y = jnp.broadcast_arrays(marks.padding(y, whole_rows), y)
    y = jnp.where(padding, jnp.nan, y)
    weights, masked, missing, padded = jnp.broadcast_arrays(
        weights, marks.masked, jnp.isnan(y).all(axis=-1), padding.any(axis=-1)
    )
    weights = jnp.where(masked & missing, 0, weights)
    partly = padded & (weights != 0)
    if not takes_gaps and not checks.is_traced(partly) and partly.any():
        raise InputError(
            "some rows have components that the model masks and that hold its padding, but this "
            "needs whole rows: give those rows the weight 0, or their true values"
        )
    return y, weights


def _without_bounds(bounds: jax.Array, weights: jax.Array) -> jax.Array:
    """The weight NaN for a censored row that counts. A concrete one is refused."""
    bounds = jnp.broadcast_to(bounds, weights.shape) & (weights != 0)
    if not checks.is_traced(bounds) and bounds.any():
        raise InputError(
            "some rows are censored, so their targets are only bounds, which nll alone can score, "
            "and only with no collapse. If y holds the true values, predict with no row marked as "
            "censored"
        )
    return jnp.where(bounds, jnp.nan, weights)


def as_real(predictive: Predictive, *, vectors: bool = False) -> Predictive:
    """Refuse a predictive of classes, and one of vector rows unless they are asked for."""
    if checked_predictive(predictive).class_count:
        raise TypeError("this needs predictions of real numbers, not of classes")
    if not vectors:
        require_numbers(predictive)
    return predictive


def take_rows(predictive: T, rows: slice | Numbers) -> T:
    """The predictions for these rows, such as those set aside for calibration.

    Args:
        predictive: Any predictive, regions, or an array `(..., rows)`. Index vector targets
            yourself, since their last axis is not the rows.
        rows: A slice, a vector of indices, or a concrete boolean mask.

    Example:
        >>> rj.take_rows(rj.Normal([1.0, 2.0, 3.0], 1.0), slice(1, None)).mean
        Array([2., 3.], dtype=float32)
    """
    picks = rows if isinstance(rows, slice | np.ndarray) else jnp.asarray(rows)
    if isinstance(predictive, Boxes | Sets):
        place = (slice(None),) * (predictive.size.ndim - 1) + (picks,)
        return cast(T, map_leaves(lambda leaf: leaf[place], predictive))
    if isinstance(predictive, Predictive):
        return cast(T, checked_predictive(predictive).take_rows(picks))
    return map_leaves(lambda leaf: leaf[..., picks], predictive)
