"""Calibration curves of any shape: histogram binning and isotonic regression."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.isotonic import fit_isotonic
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.weighted import binned, checked_binning
from reliability_jax.calibrate._one_against_rest import OneAgainstRest, fit_curves, log_chances
from reliability_jax.predictive import Predictive


@pytree
class Histogram(OneAgainstRest):
    """`values` `(..., curves, bins)` for the bins (lower, upper] between `edges`."""

    edges: jax.Array
    values: jax.Array

    @staticmethod
    def _domain() -> checks.Domain:
        return checks.NEARLY_PROBABILITY

    @staticmethod
    def _fit(
        scores: jax.Array, outcomes: jax.Array, weights: jax.Array, *how: Any
    ) -> tuple[jax.Array, ...]:
        index, edges = binned(checks.within_unit(scores), weights, *how)
        hits, mass = (
            weighted.bin_sums(w, index, len(edges) - 1) for w in (weights * outcomes, weights)
        )
        values = jnp.where(mass == 0, (edges[1:] + edges[:-1]) / 2, weighted.ratio(hits, mass))
        return jnp.asarray(True), edges, values

    @staticmethod
    def _log_chances(scores: jax.Array, *fields: jax.Array) -> tuple[jax.Array, jax.Array]:
        edges, values = fields
        return log_chances(values[jnp.searchsorted(edges[1:-1], checks.within_unit(scores))])


@pytree
class Isotonic(OneAgainstRest):
    """Straight lines through `(knots, values)`, each `(..., curves, rows)`, and flat beyond."""

    knots: jax.Array
    values: jax.Array

    @staticmethod
    def _domain() -> checks.Domain:
        return checks.FINITE

    @staticmethod
    def _fit(
        scores: jax.Array, outcomes: jax.Array, weights: jax.Array, *how: Any
    ) -> tuple[jax.Array, ...]:
        return jnp.asarray(True), *fit_isotonic(scores, outcomes, weights)

    @staticmethod
    def _log_chances(scores: jax.Array, *fields: jax.Array) -> tuple[jax.Array, jax.Array]:
        knots, values = fields
        # Not jnp.interp, which takes probabilities below eps^2 to be all the same.
        after = jnp.minimum(jnp.searchsorted(knots, scores), len(knots) - 1)
        before = jnp.maximum(after - 1, 0)
        share = weighted.ratio(knots[after] - scores, knots[after] - knots[before])
        return log_chances(values[after] - jnp.clip(share, 0, 1) * (values[after] - values[before]))


def histogram(
    predictive: Predictive | Numbers,
    y: Numbers,
    *,
    bins: int = 15,
    binning: str = "width",
    weights: Numbers | None = None,
) -> Histogram:
    """Replace a probability by how often the outcome came about in its bin.

    An empty bin gives its midpoint. Many classes are renormalised. The predicted class can change,
    and a bin can say exactly 0, for an infinite NLL. The gradient in the probabilities is 0.
    It is as in Guo, Pleiss, Sun and Weinberger (2017), arXiv:1706.04599.

    Args:
        predictive, y, bins, binning, weights: As in `rj.metrics.ece`.

    Example:
        >>> rj.calibrate.histogram([0.1, 0.8, 0.9], [0, 0, 1], bins=2)([0.3, 0.7])
        Array([0. , 0.5], dtype=float32)
    """
    return fit_curves(Histogram, predictive, y, weights, *checked_binning(bins, binning))


def isotonic(
    predictive: Predictive | Numbers, y: Numbers, *, weights: Numbers | None = None
) -> Isotonic:
    """The non-decreasing curve with the least squared error, in O(rows log rows).

    Many classes are renormalised. The predicted class can change, and the curve can reach exactly
    0, for an infinite NLL. It keeps two numbers for each row and class. Gradients hold the pooled
    blocks fixed. Zadrozny and Elkan (2002), doi:10.1145/775047.775151.

    It finds the lower hull of the running sums by splitting all blocks at once, in a number of
    rounds that the precision bounds. Pooling adjacent violators would take one step for each row,
    which is slow on an accelerator.

    Args:
        predictive, y, weights: As in `platt`.

    Example:
        >>> rj.calibrate.isotonic([0.2, 0.2, 0.2, 0.5, 0.8], [1, 0, 1, 0, 1])([0.0, 0.5, 1.0])
        Array([0.5, 0.5, 1. ], dtype=float32)
    """
    return fit_curves(Isotonic, predictive, y, weights)
