"""Recalibration of real-valued predictions."""

from __future__ import annotations

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri

from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.pytree import pytree
from reliability_jax.calibrate._base import Calibrator, fitted
from reliability_jax.predictive import (
    Mixture,
    Predictive,
    Warped,
    as_real,
    normal_score,
    stretched,
)

_GOLDEN = 2654435769  # 2^32 over the golden ratio, whose multiples fill the range evenly


@pytree
class VarianceScaling(Calibrator):
    """Stretches each distribution about its mean, so that its standard deviation gains `factor`."""

    factor: jax.Array

    remedies: ClassVar = {
        "not_fitted": (
            "No finite factor above 0 fits: the means hit every target, a variance is 0 or "
            "infinite, or an input is invalid. Try rj.calibrate.quantile, or rj.conformal."
        )
    }

    def apply(self, predictive: Predictive) -> Predictive:
        """For one fit and one set of rows."""
        return stretched(predictive, self.factor, as_real(predictive).mean)


@pytree
class QuantileMap(Calibrator):
    """Moves the normal scores `before` to `after`, each `(..., knots)`. It returns `rj.Warped`."""

    before: jax.Array
    after: jax.Array

    remedies: ClassVar = {
        "not_fitted": (
            "The PIT values are all alike or invalid, or the highest were lost to the rounding of "
            "1. For the last, give the predictive a `stretched` method, or use float64."
        )
    }

    def apply(self, predictive: Predictive) -> Warped:
        """For one fit and one set of rows."""
        return Warped(_smooth(predictive), self.before, self.after)


def variance_scaling(
    predictive: Predictive, y: Numbers, *, weights: Numbers | None = None
) -> VarianceScaling:
    """factor^2 = mean((y - mean)^2 / variance), which for normals gives the least NLL.

    Means and shapes stay, and both parts of the variance grow alike. It is differentiable. If the
    factor would be 0 or infinite, it is 1 and `ok` is false. Levi, Gispan, Giladi and Fetaya
    (2019), arXiv:1905.11659.

    Args:
        predictive: `Samples`, or any continuous one with a mean and a variance, `(..., rows)`.
        y: The targets.
        weights: For each row. A row of weight 0 is ignored, whatever it holds.

    Example:
        >>> print(rj.calibrate.variance_scaling(rj.Normal([0.0, 0.0], 1.0), [2.0, -2.0]).factor)
        2.0
    """
    return fitted(_fit_variance, predictive, y, weights=weights)


def quantile(
    predictive: Predictive, y: Numbers, *, knots: int = 16, weights: Numbers | None = None
) -> QuantileMap:
    """Quantile recalibration: make the PIT values uniform.

    It mends bias, skew and tails as well as width. The map joins evenly spaced quantiles by
    straight lines in normal scores, Phi^-1(cdf(y)), so the result has a density and reaches beyond
    the rows seen. Gradients pass through the order statistics. With fewer than two different PIT
    values, the map changes nothing and `ok` is false. It is false too if the top knot lies where
    the cdf rounds to 1, for a predictive with no `stretched` from which to read its upper tail.
    Targets on the tied values of `rj.Quantiles` are spread evenly over the cdf's jump there.
    Kuleshov, Fenner and Ermon (2018), arXiv:1807.00263.

    Args:
        predictive: Any continuous one with `cdf` and `quantile`, `(..., rows)`.
        y, weights: As in `variance_scaling`.
        knots: The number of quantiles. Fewer give a smoother density.

    Example:
        >>> stated, y = rj.Normal(jnp.zeros(999), 1.0), jnp.linspace(2.0, 4.0, 999)
        >>> print(f"{rj.calibrate.quantile(stated, y)(stated).quantile(0.5)[0]:.2f}")
        3.00
    """
    knots = checks.checked_count("knots", knots, 2)
    return fitted(_fit_quantiles, predictive, y, weights=weights, knots=knots)


def _fit_variance(predictive: Predictive, y: jax.Array, weights: jax.Array) -> VarianceScaling:
    y, mean, variance = jnp.broadcast_arrays(y, as_real(predictive).mean, predictive.variance)
    # A row with no spread that hits its target says nothing about the factor.
    counts = (variance != 0) | (y != mean)
    units = weighted.shown(variance, weights * counts, 1)
    square = weighted.mean((y - mean) ** 2 / units, weights)
    square = weighted.ratio(square, weighted.mean(counts, weights))
    known = jnp.isfinite(weighted.mean(variance, weights))
    ok = (square > 0) & (square < jnp.inf) & known
    return VarianceScaling(ok, jnp.sqrt(jnp.where(ok | jnp.isnan(square), square, 1)))


def _fit_quantiles(
    predictive: Predictive, y: jax.Array, weights: jax.Array, knots: int
) -> QuantileMap:
    # Honest PIT values are uniform only if those on a point mass are spread over its jump.
    places = jnp.arange(1, len(y) + 1, dtype=jnp.uint32) * jnp.uint32(_GOLDEN)
    spread = places.astype(y.dtype) / 2.0**32
    scores, weights = weighted.ordered(normal_score(_smooth(predictive), y, spread), weights)
    # Ties go heaviest first, which puts the rows of weight 0 after the last that counts.
    weights = weights[jnp.lexsort((-weights, scores))]
    count, shares = weighted.effective_size(weights), weights / weights.sum()
    # For equal weights, the i-th smallest of n stands at the level i / (n + 1).
    levels = 0.5 + (jnp.cumsum(shares) - shares / 2 - 0.5) * count / (count + 1)
    grid = jnp.linspace(-1, 1, knots, dtype=scores.dtype)
    after = -ndtri(1 / (count + 1)) * grid
    before = jnp.interp(ndtr(after), levels, scores)
    span = before[-1] - before[0]
    # Ties would make the density infinite.
    before += (1e-4 * span + knots * jnp.finfo(span.dtype).eps * abs(before).max()) * grid
    before, after = (jnp.where(span > 0, own, grid) for own in (before, after))
    mean = weighted.mean(scores, weights)
    ok = (span > 0) & jnp.isfinite(mean)
    if not hasattr(_members(predictive), "stretched"):
        lost = scores >= -ndtri(4 * jnp.finfo(scores.dtype).epsneg)
        ok &= jnp.interp(count / (count + 1), levels, lost.astype(levels.dtype)) == 0
    return QuantileMap(ok, spoiled_by(before, mean), spoiled_by(after, mean))


def _members(predictive: Predictive) -> Predictive:
    return predictive.members if isinstance(predictive, Mixture) else predictive


def _smooth(predictive: Predictive) -> Predictive:
    members = _members(predictive)
    if not members.is_continuous:
        raise TypeError(
            f"quantile recalibration needs a smooth cdf, which {type(members).__name__} lacks: "
            "use another calibrator, or rj.conformal"
        )
    return predictive
