"""A predictive whose quantile levels have been moved, and the linear maps that it needs."""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm

from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.maps import map_vectors
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive._base import Predictive, Rows, dtype_of
from reliability_jax.predictive._marks import Marks
from reliability_jax.predictive._mixture import Mixture
from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._quantiles import Quantiles
from reliability_jax.predictive._stretched import stretched

# The trapezoid rule over normal scores, for the moments.
_NODES = np.linspace(-5, 5, 201)
_LEAST_MASS = 1e-4  # a smaller jump in a cdf may be its rounding


@pytree
class Warped(Predictive):
    """What `rj.calibrate.quantile` returns: cdf(y) = Phi(g(Phi^-1(base.cdf(y)))).

    g is piecewise linear and increasing, so there is a density wherever the base has one, and a
    point mass wherever the base has that. The moments come from quadrature, to about three digits,
    and the epistemic share of the variance is the base's.

    Attributes:
        base: The predictive before recalibration.
        before, after: The knots of g, `(..., knots)`.
    """

    base: Predictive
    before: jax.Array
    after: jax.Array

    class_count = 0
    is_continuous = True

    @property
    def row_shape(self) -> checks.Shape:
        """The base's."""
        return self.base.row_shape

    @property
    def mean(self) -> jax.Array:
        """The mean of each row."""
        return _moments(self)[0]

    @property
    def variance(self) -> jax.Array:
        """The variance of each row: +inf if the base's is."""
        return _moments(self)[1]

    def log_prob(self, y: Numbers) -> jax.Array:
        """The log density at `y`, of shape `(..., rows)`; at a point mass, the log of that."""
        targets = self._for_rows(y, checks.NOT_NAN)
        score = normal_score(self.base, targets)
        moved, slope = map_vectors(_line, score, self.before, self.after)
        if isinstance(self.base, Normal) and _is_narrow(moved):
            # The square of a large score would cancel below, and take the other terms' digits.
            density, scale = jnp.broadcast_arrays(norm.logpdf(moved), self.base.scale)
            return density + jnp.log(slope) - jnp.log(scale)
        logs = self.base.log_prob(y) + jnp.log(slope) + (score - moved) * (score + moved) / 2
        if not _may_jump(self.base):
            return logs
        foot = normal_score(self.base, targets, 0.0)
        low = map_vectors(_line, foot, self.before, self.after)[0]
        mass = jnp.where(low > 0, ndtr(-low) - ndtr(-moved), ndtr(moved) - ndtr(low))
        jumps = _tails(self.base, targets)[2]
        return jnp.where(jumps, jnp.log(jnp.where(jumps, mass, 1)), logs)

    def cdf(self, y: Numbers) -> jax.Array:
        """P(Y <= y) for `y` of shape `(..., rows)`, or for one number."""
        score = normal_score(self.base, self._for_rows(y, checks.NOT_NAN))
        return ndtr(map_vectors(_line, score, self.before, self.after)[0])

    def quantile(self, q: Numbers) -> jax.Array:
        """The inverse of `cdf`. `q` broadcasts against the rows."""
        q = checks.checked("q", q, checks.PROBABILITY, self.before.dtype)
        shape = checks.broadcast_shape(predictions=self.row_shape, q=q.shape)
        return self._at_score(jnp.broadcast_to(ndtri(q), shape))

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Independent draws of shape `(..., draws, rows)`."""
        shape = (checks.checked_count("draws", draws), *self.row_shape)
        return jnp.moveaxis(self._at_score(jax.random.normal(key, shape, self.before.dtype)), 0, -2)

    def take_rows(self, rows: Rows) -> Warped:
        """What `rj.take_rows` gives."""
        return replace(self, base=self.base.take_rows(rows))

    def split_uncertainty(self) -> tuple[jax.Array, jax.Array]:
        """The base's two parts, grown alike."""
        growth = weighted.ratio(self.variance, self.base.variance)
        aleatoric, epistemic = self.base.split_uncertainty()
        return growth * aleatoric, growth * epistemic

    @property
    def _marks(self) -> Marks | None:
        return self.base._marks

    def _with_marks(self, marks: Marks | None) -> Warped:
        return replace(self, base=self.base._with_marks(marks))

    @jit
    def _at_score(self, moved: jax.Array) -> jax.Array:
        score = map_vectors(_line, moved, self.after, self.before)[0]
        if isinstance(self.base, Normal):
            loc, scale, score = jnp.broadcast_arrays(self.base.loc, self.base.scale, score)
            return loc + scale * score
        tail = ndtr(-abs(score))
        tail = jnp.where(jnp.isinf(score), 0, jnp.maximum(tail, _smallest(tail)))
        return jnp.where(score < 0, self.base.quantile(tail), -_mirror(self.base).quantile(tail))


@jit
def normal_score(predictive: Predictive, y: jax.Array, share: jax.Array | float = 1.0) -> jax.Array:
    """Phi^-1(cdf(y)), from the nearer tail. Past the dtype's range of tails, it stays constant.

    This `share` of a point mass at y counts as lying below it.
    """
    if isinstance(predictive, Normal):
        return predictive._standardise(y, checks.NOT_NAN)[0]
    below, above, jumps = _tails(predictive, y)
    if _may_jump(predictive):
        level = share * below + (1 - share) * (1 - above)
        below, above = jnp.where(jumps, level, below), jnp.where(jumps, 1 - level, above)
    size = -ndtri(jnp.clip(jnp.minimum(below, above), _smallest(below), 0.5))
    score = jnp.where(below < above, -size, size)
    y = jnp.broadcast_to(y, score.shape)
    return jnp.where(jnp.isinf(y) & ~jnp.isnan(score), y, score)


def _tails(predictive: Predictive, y: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """P(Y <= y), P(Y >= y), and whether they overlap in a point mass."""
    below, above = predictive.cdf(y), _mirror(predictive).cdf(-y)
    return below, above, below + above > 1 + _LEAST_MASS


def _may_jump(predictive: Predictive) -> bool:
    """Tied quantiles are a point mass."""
    members = predictive.members if isinstance(predictive, Mixture) else predictive
    return isinstance(members, Quantiles)


def _mirror(predictive: Predictive) -> Predictive:
    return stretched(predictive, -1, jnp.zeros(predictive.row_shape, dtype_of(predictive)))


def _is_narrow(like: jax.Array) -> bool:
    return like.dtype != np.float64


def _smallest(like: jax.Array) -> float:
    return float(jnp.finfo(like.dtype).tiny / jnp.finfo(like.dtype).eps)


def _line(x: jax.Array, xs: jax.Array, ys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The value and slope through the knots. Beyond them, the slope is that from end to end."""
    overall = ((ys[-1] - ys[0]) / (xs[-1] - xs[0]))[None]
    slopes = jnp.concatenate([overall, jnp.diff(ys) / jnp.diff(xs), overall])
    piece = jnp.searchsorted(xs, x, method="compare_all")
    knot = jnp.maximum(piece - 1, 0)
    return ys[knot] + slopes[piece] * (x - xs[knot]), slopes[piece]


@jit
def _moments(warped: Warped) -> tuple[jax.Array, jax.Array]:
    centre, weights = warped.base.mean, np.exp(-(_NODES**2) / 2)

    def add(sums: jax.Array, rule: jax.Array) -> tuple[jax.Array, None]:
        offset = warped._at_score(jnp.full_like(centre, rule[0])) - centre
        return sums + rule[1] * jnp.stack([offset, offset**2]), None

    centre = centre.astype(jnp.result_type(centre, warped.before))
    if _is_narrow(centre):
        # About the new median, or the square of a large bias would swamp the variance.
        centre += warped._at_score(jnp.zeros_like(centre)) - centre
    rules = np.c_[_NODES, weights / weights.sum()].astype(centre.dtype)
    first, second = jax.lax.scan(add, jnp.zeros((2, *centre.shape), centre.dtype), rules)[0]
    return centre + first, jnp.where(jnp.isinf(warped.base.variance), jnp.inf, second - first**2)
