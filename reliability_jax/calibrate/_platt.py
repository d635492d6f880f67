"""Platt scaling."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from reliability_jax._numerics import weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.logistic import fit_logistic
from reliability_jax._numerics.pytree import pytree
from reliability_jax.calibrate._one_against_rest import OneAgainstRest, fit_curves
from reliability_jax.predictive import Predictive, log_odds


@pytree
class Platt(OneAgainstRest):
    """sigmoid(slope * score + intercept). Each field is `(..., curves)`.

    Attributes:
        lowest, highest: The finite scores that stand in for -inf and +inf.
    """

    slope: jax.Array
    intercept: jax.Array
    lowest: jax.Array
    highest: jax.Array

    _scores = staticmethod(log_odds)

    @staticmethod
    def _fit(
        scores: jax.Array, outcomes: jax.Array, weights: jax.Array, *how: Any
    ) -> tuple[jax.Array, ...]:
        known = weights * jnp.isfinite(scores)
        lowest = jnp.min(weighted.shown(scores, known, jnp.inf))
        highest = jnp.max(weighted.shown(scores, known, -jnp.inf))
        # Two different values are needed to tell 0 from 1.
        lone, middle = lowest >= highest, jnp.where(lowest == highest, lowest, 0)
        lowest, highest = jnp.where(lone, middle - 1, lowest), jnp.where(lone, middle + 1, highest)
        ones, zeros = sum_of(weights * outcomes), sum_of(weights * (1 - outcomes))
        targets = jnp.where(outcomes == 1, (ones + 1) / (ones + 2), 1 / (zeros + 2))
        inputs = _finite(scores, lowest, highest)[:, None]
        centre, slope, offset, ok = fit_logistic(inputs, targets, weights, 0)
        return ok, slope[0], offset - slope[0] * centre[0], lowest, highest

    @staticmethod
    def _log_chances(scores: jax.Array, *fields: jax.Array) -> tuple[jax.Array, jax.Array]:
        slope, intercept, lowest, highest = fields
        logits = slope * _finite(scores, lowest, highest) + intercept
        return jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)


def platt(predictive: Predictive | Numbers, y: Numbers, *, weights: Numbers | None = None) -> Platt:
    """Logistic regression on one score, which differentiates implicitly.

    The targets are Platt's (n1 + 1) / (n1 + 2) and 1 / (n0 + 2), so separable scores have a finite
    fit. A predictive's score is each class's log odds, and many classes are renormalised, so the
    predicted class can change. A probability of 0 or 1 counts as the most extreme other one seen.
    Platt (1999), as set out by Lin, Lin and Weng (2007), doi:10.1007/s10994-007-5018-6.

    Args:
        predictive: Predictions of classes, `(..., rows)`; or bare real scores, such as margins.
        y: The labels; or, with bare scores, the outcomes 0 and 1.
        weights: For each row, as a count. A row of weight 0 is ignored, whatever it holds.

    Example:
        >>> rj.calibrate.platt([-2.0, -1.0, 1.0, 3.0], [0, 0, 1, 1])([-2.0, 3.0])
        Array([0.2335, 0.8183], dtype=float32)
    """
    return fit_curves(Platt, predictive, y, weights)


def _finite(scores: jax.Array, lowest: jax.Array, highest: jax.Array) -> jax.Array:
    return jnp.where(scores == -jnp.inf, lowest, jnp.where(scores == jnp.inf, highest, scores))
