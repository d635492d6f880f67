"""A predictive whose quantile levels have been moved, and the linear maps that it needs."""

import copy
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.maps import map_vectors
from reliability_jax._numerics.pytree import set_fields, without_checks
from reliability_jax.predictive._mixture import Mixture, row_shape
from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._rows import shape_with_targets
from reliability_jax.predictive._samples import Samples
from reliability_jax.predictive._student_t import StudentT

# The trapezoid rule over normal scores, for the moments.
_NODES = np.linspace(-5, 5, 201)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Warped:
    """What `rj.calibrate.quantile` returns: cdf(y) = Phi(g(Phi^-1(base.cdf(y)))).

    g is piecewise linear and increasing, so there is a density on the whole line. The moments come
    from quadrature, to about three digits, and the epistemic share of the variance is the base's.

    Attributes:
        base: The predictive before recalibration.
        before, after: The knots of g, `(..., knots)`.
    """

    base: Normal | StudentT | Mixture
    before: jax.Array
    after: jax.Array

    @property
    def mean(self) -> jax.Array:
        """The mean of each row."""
        return _moments(self)[0]

    @property
    def variance(self) -> jax.Array:
        """The variance of each row: +inf if the base's is."""
        return _moments(self)[1]

    def log_prob(self, y: Numbers) -> jax.Array:
        """The log density at `y`, of shape `(..., rows)`."""
        score = normal_score(self.base, self._against_rows(y))
        moved, slope = map_vectors(_line, score, self.before, self.after)
        return self.base.log_prob(y) + jnp.log(slope) + (score - moved) * (score + moved) / 2

    def cdf(self, y: Numbers) -> jax.Array:
        """P(Y <= y) for `y` of shape `(..., rows)`, or for one number."""
        score = normal_score(self.base, self._against_rows(y))
        return ndtr(map_vectors(_line, score, self.before, self.after)[0])

    def quantile(self, q: Numbers) -> jax.Array:
        """The inverse of `cdf`. `q` broadcasts against the rows."""
        q = checks.checked("q", q, checks.PROBABILITY, self.before.dtype)
        shape = checks.broadcast_shape(predictions=row_shape(self), q=q.shape)
        return self._at_score(jnp.broadcast_to(ndtri(q), shape))

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Independent draws of shape `(..., draws, rows)`."""
        shape = (checks.checked_count("draws", draws), *row_shape(self))
        return jnp.moveaxis(self._at_score(jax.random.normal(key, shape, self.before.dtype)), 0, -2)

    def _parts(self) -> tuple[jax.Array, jax.Array]:
        growth = self.variance / self.base.variance
        aleatoric, epistemic = self.base._parts()
        return growth * aleatoric, growth * epistemic

    def _against_rows(self, y: Numbers) -> jax.Array:
        y = checks.checked("y", y, checks.NOT_NAN, checks.float_dtype(self.before, y))
        return jnp.broadcast_to(y, shape_with_targets(row_shape(self), y.shape))

    @jax.jit
    def _at_score(self, moved: jax.Array) -> jax.Array:
        score = map_vectors(_line, moved, self.after, self.before)[0]
        if isinstance(self.base, Normal):
            loc, scale, score = jnp.broadcast_arrays(self.base.loc, self.base.scale, score)
            return loc + scale * score
        tail = ndtr(-abs(score))
        tail = jnp.where(jnp.isinf(score), 0, jnp.maximum(tail, _smallest(tail)))
        return jnp.where(score < 0, self.base.quantile(tail), -_mirror(self.base).quantile(tail))


@jax.jit
def normal_score(predictive: Any, y: jax.Array) -> jax.Array:
    """Phi^-1(cdf(y)), from the nearer tail. Past the dtype's range of tails, it stays constant."""
    if isinstance(predictive, Normal):
        return predictive._standardise(y, checks.NOT_NAN)[0]
    below, above = predictive.cdf(y), _mirror(predictive).cdf(-y)
    size = -ndtri(jnp.clip(jnp.minimum(below, above), _smallest(below), 0.5))
    score = jnp.where(below < above, -size, size)
    return jnp.where(jnp.broadcast_to(jnp.isinf(y), score.shape), jnp.inf * score, score)


def stretched(predictive: Any, factor: jax.Array | float, centre: jax.Array) -> Any:
    """The distribution of centre + factor (Y - centre), for a scalar factor."""
    if isinstance(predictive, Mixture):
        members = stretched(predictive.members, factor, centre[..., None, :])
        return without_checks(Mixture, members=members, log_weights=predictive.log_weights)
    moved = copy.copy(predictive)
    if isinstance(predictive, Samples):
        centre = centre[..., None, :]
        return set_fields(moved, values=centre + factor * (predictive.values - centre))
    if not isinstance(predictive, Normal | StudentT):
        raise TypeError(f"a {type(predictive).__name__} cannot be rescaled")
    return set_fields(
        moved,
        loc=centre + factor * (predictive.loc - centre),
        scale=jnp.abs(factor) * predictive.scale,
        epistemic_variance=factor**2 * predictive.epistemic_variance,
    )


def _mirror(predictive: Any) -> Any:
    return stretched(
        predictive, -1, jnp.zeros(row_shape(predictive), jax.tree.leaves(predictive)[0].dtype)
    )


def _smallest(like: jax.Array) -> float:
    return float(jnp.finfo(like.dtype).tiny / jnp.finfo(like.dtype).eps)


def _line(x: jax.Array, xs: jax.Array, ys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The value and slope through the knots. Beyond them, the slope is that from end to end."""
    overall = ((ys[-1] - ys[0]) / (xs[-1] - xs[0]))[None]
    slopes = jnp.concatenate([overall, jnp.diff(ys) / jnp.diff(xs), overall])
    piece = jnp.searchsorted(xs, x, method="compare_all")
    knot = jnp.maximum(piece - 1, 0)
    return ys[knot] + slopes[piece] * (x - xs[knot]), slopes[piece]


@jax.jit
def _moments(warped: Warped) -> tuple[jax.Array, jax.Array]:
    centre, weights = warped.base.mean, np.exp(-(_NODES**2) / 2)

    def add(sums: jax.Array, rule: jax.Array) -> tuple[jax.Array, None]:
        offset = warped._at_score(jnp.full_like(centre, rule[0])) - centre
        return sums + rule[1] * jnp.stack([offset, offset**2]), None

    centre = centre.astype(jnp.result_type(centre, warped.before))
    rules = np.c_[_NODES, weights / weights.sum()].astype(centre.dtype)
    first, second = jax.lax.scan(add, jnp.zeros((2, *centre.shape), centre.dtype), rules)[0]
    return centre + first, jnp.where(jnp.isinf(warped.base.variance), jnp.inf, second - first**2)
