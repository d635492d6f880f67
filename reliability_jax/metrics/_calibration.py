"""Calibration errors from bins of the stated probability."""

from __future__ import annotations

from typing import TypeAlias

import jax
import jax.numpy as jnp

from reliability_jax._numerics import weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_sqrt, spoiled_by
from reliability_jax._numerics.extremes import largest
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.weighted import binned, checked_binning
from reliability_jax.metrics._confidence import over_outcomes
from reliability_jax.predictive import Predictive

_Binning: TypeAlias = tuple[int, str]


@pytree
class ReliabilityCurve:
    """The bins of a reliability diagram. Each field is `(..., bins)`, and 0 for an empty bin.

    Attributes:
        edges: The bins' bounds, `(..., bins + 1)`.
        weight: The rows in a bin, or their total weight.
        confidence: The mean stated probability.
        frequency: How often the outcome came about.
        standard_error: What `frequency` would have if the model were calibrated.
    """

    edges: jax.Array
    weight: jax.Array
    confidence: jax.Array
    frequency: jax.Array
    standard_error: jax.Array


def ece(
    predictive: Predictive | Numbers,
    y: Numbers,
    *,
    bins: int = 15,
    binning: str = "width",
    form: str = "top_label",
    weights: Numbers | None = None,
) -> jax.Array:
    """The expected calibration error: sum over bins of share * |frequency - confidence|.

    It is biased upwards: a calibrated model gets up to 0.4 sqrt(bins / rows). See `debiased_ece`
    and `calibration_test`. The gradient holds each row in its bin. Naeini, Cooper and Hauskrecht
    (2015), doi:10.1609/aaai.v29i1.9602.

    Args:
        predictive: Predictions of classes, `(..., rows)`; or bare probabilities of that shape.
        y: The labels; or, with bare probabilities, the outcomes 0 and 1.
        bins: The number of bins. Each is (lower, upper], and the first holds 0.
        binning: "width" for the edges k / bins, or "mass" for equal weight, with ties kept whole.
        form: Which probability is judged: "top_label" for the predicted class's, "binary" for that
            of class 1 of two, or "classwise" for each class's in turn, with the errors averaged.
        weights: For each row. A row of weight 0 is ignored, whatever it holds.

    Example:
        >>> print(rj.metrics.ece([1.0, 0.875, 0.75, 0.625], [0, 1, 1, 1], bins=4))
        0.375
    """
    errors = over_outcomes(_mean_gap, predictive, y, weights, form, checked_binning(bins, binning))
    return errors.mean(axis=-1) if form == "classwise" else errors


def max_calibration_error(
    predictive: Predictive | Numbers,
    y: Numbers,
    *,
    bins: int = 15,
    binning: str = "width",
    form: str = "top_label",
    weights: Numbers | None = None,
) -> jax.Array:
    """The largest |frequency - confidence| of any bin that is not empty. Arguments are as in `ece`.

    One row can decide it, so prefer bins of equal mass.

    Example:
        >>> print(rj.metrics.max_calibration_error([1.0, 0.875, 0.75, 0.625], [0, 1, 1, 1], bins=4))
        0.4375
    """
    errors = over_outcomes(
        _largest_gap, predictive, y, weights, form, checked_binning(bins, binning)
    )
    return largest(errors, -1) if form == "classwise" else errors


def debiased_ece(
    predictive: Predictive | Numbers,
    y: Numbers,
    *,
    bins: int = 15,
    binning: str = "width",
    form: str = "top_label",
    weights: Numbers | None = None,
    squared: bool = False,
) -> jax.Array:
    """The root of the sum over bins of share * (frequency - confidence)^2, less its sampling noise.

    Each bin's squared gap is the mean of r_i r_j over pairs of different rows, where r is outcome -
    probability. That is unbiased, and a bin with one row adds nothing. The absolute error of `ece`
    has no unbiased estimate, and is never above this root in the population. After Kumar, Liang and
    Ma (2019), arXiv:1909.10155.

    Args:
        predictive, y, bins, binning, form, weights: As in `ece`.
        squared: Return the unbiased square itself, which can be negative. Its root is cut at 0.

    Example:
        >>> print(rj.metrics.debiased_ece([0.5, 0.5, 0.5], [1, 1, 0]))
        0.0
    """
    square = over_outcomes(
        _squared_gap, predictive, y, weights, form, checked_binning(bins, binning)
    )
    square = square.mean(axis=-1) if form == "classwise" else square
    return square if squared else safe_sqrt(square)


def reliability_curve(
    predictive: Predictive | Numbers,
    y: Numbers,
    *,
    bins: int = 15,
    binning: str = "width",
    form: str = "top_label",
    weights: Numbers | None = None,
) -> ReliabilityCurve:
    """The bins behind `ece`, which has the same arguments. Class-wise, `(..., classes, bins)`.

    Example:
        >>> rj.metrics.reliability_curve([0.1, 0.8, 0.9], [0, 0, 1], bins=2).frequency
        Array([0. , 0.5], dtype=float32)
    """
    return over_outcomes(_curve, predictive, y, weights, form, checked_binning(bins, binning))


def _mean_gap(
    stated: jax.Array, outcomes: jax.Array, weights: jax.Array, binning: _Binning
) -> jax.Array:
    (gaps,) = _sums(stated, weights, binning, weights * (outcomes - stated))
    return abs(gaps).sum() / weights.sum()


def _largest_gap(
    stated: jax.Array, outcomes: jax.Array, weights: jax.Array, binning: _Binning
) -> jax.Array:
    gaps, mass = _sums(stated, weights, binning, weights * (outcomes - stated), weights)
    return spoiled_by(largest(abs(weighted.ratio(gaps, mass))), weights.sum())


def _squared_gap(
    stated: jax.Array, outcomes: jax.Array, weights: jax.Array, binning: _Binning
) -> jax.Array:
    weights = weights / weights.max()
    gaps = weights * (outcomes - stated)
    gap, gap_square, mass, mass_square = _sums(
        stated, weights, binning, gaps, gaps**2, weights, weights**2
    )
    pairs = mass**2 - mass_square
    lone = pairs <= 8 * jnp.finfo(mass.dtype).eps * mass_square
    squares = jnp.where(lone, 0, (gap**2 - gap_square) / jnp.where(lone, 1, pairs))
    return sum_of(mass * squares) / weights.sum()


def _curve(
    stated: jax.Array, outcomes: jax.Array, weights: jax.Array, binning: _Binning
) -> ReliabilityCurve:
    index, edges = binned(stated, weights, *binning)
    parts = weights, weights * stated, weights * outcomes, weights**2 * stated * (1 - stated)
    mass, *totals, variance = (weighted.bin_sums(part, index, len(edges) - 1) for part in parts)
    means = (weighted.ratio(total, mass) for total in (*totals, safe_sqrt(variance)))
    return ReliabilityCurve(edges, mass, *means)


def _sums(
    stated: jax.Array, weights: jax.Array, binning: _Binning, *parts: jax.Array
) -> list[jax.Array]:
    index, edges = binned(stated, weights, *binning)
    return [weighted.bin_sums(part, index, len(edges) - 1) for part in parts]
