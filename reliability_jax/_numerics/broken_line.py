"""The law of Q(Z), for a standard normal Z and a rising, piecewise linear Q. It is for one row.

k knots make k + 1 pieces, of which the first and the last are the tails. Tied values make a flat
piece, and so a point mass.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri

from reliability_jax._numerics.crps import mean_distance
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.gradients import slope_only
from reliability_jax._numerics.linalg import matmul

_NARROW, _NODES = 1.0, 8  # across this width of scores, so many nodes are exact to rounding


class BrokenLine(NamedTuple):
    """Q passes through (`scores`, `values`), and `levels` is Phi(`scores`). Each is a vector."""

    values: jax.Array
    levels: jax.Array
    scores: jax.Array

    @property
    def slopes(self) -> jax.Array:
        """Of each piece."""
        inner = jnp.diff(self.values) / jnp.diff(self.scores)
        return jnp.concatenate([inner[:1], inner, inner[-1:]])

    def at_score(self, z: jax.Array) -> jax.Array:
        """Q(z)."""
        value, score, slope = self._piece(self.scores <= z)
        return value + slope * jnp.where((slope == 0) & jnp.isinf(z), 0, z - score)

    def quantile(self, q: jax.Array) -> jax.Array:
        """Within a rounding of a level it is that value exactly, which a target may equal."""
        found = self.at_score(ndtri(q))
        near = (abs(q - self.levels) <= jnp.finfo(self.levels.dtype).eps * self.levels) & (q < 1)
        stated = lax.stop_gradient(jnp.sum(jnp.where(near, self.values, 0)))
        return jnp.where(near.sum() == 1, stated + slope_only(found), found)

    def cdf(self, y: jax.Array) -> jax.Array:
        """P(Y <= y), with any mass at y."""
        value, score, slope = self._piece(self.values <= y)
        smooth = ndtr(score + (y - value) / jnp.where(slope == 0, 1, slope))
        return jnp.where((slope == 0) & ~jnp.isnan(y), y >= value, smooth)

    def log_prob(self, y: jax.Array) -> jax.Array:
        """The log of the mass at y if there is one, and otherwise of the density."""
        value, score, slope = self._piece(self.values <= y)
        # A flat tail counts as one rounding wide.
        limits = jnp.finfo(slope.dtype)
        rounding = jnp.maximum(limits.eps * jnp.maximum(abs(y), abs(value)), limits.tiny**0.25)
        slope = jnp.where(slope == 0, lax.stop_gradient(rounding), slope)
        z = score + (y - value) / slope
        density = -(z**2) / 2 - jnp.log(slope * math.sqrt(2 * math.pi))

        at_y = (self.slopes == 0) & (_anchors(self.values) == y)
        masses = jnp.diff(self.levels, prepend=0, append=1)
        mass = jnp.sum(jnp.where(at_y, masses, 0))
        return jnp.where(mass > 0, jnp.log(jnp.where(mass > 0, mass, 1)), density)

    def crps(self, y: jax.Array) -> jax.Array:
        """That of the normal which extends y's own piece, and a term for each change of slope."""
        passed = self.values <= y
        value, score, slope = self._piece(passed)
        error, scale = y - value + slope * score, jnp.where(slope == 0, 1, slope)
        normal = mean_distance(error, scale) - scale / math.sqrt(math.pi)
        before, after = _squared_cdf_integral(jnp.stack([self.scores, -self.scores]))
        bends = jnp.diff(self.slopes)
        others = jnp.sum(jnp.where(passed, -bends * before, bends * after))
        return spoiled_by(jnp.where(slope == 0, abs(error), normal) + others, y)

    def moments(self) -> tuple[jax.Array, jax.Array]:
        """The mean and the variance."""
        mass, first, second = _piece_moments(self.scores)
        # Differences from one of the values keep the digits that a large common part would take.
        centre, slopes = self.values[len(self.values) // 2], self.slopes
        starts = _anchors(self.values) - centre
        shift = matmul(starts, mass) + matmul(slopes, first)
        starts -= shift
        variance = matmul(starts**2, mass) + 2 * matmul(starts * slopes, first)
        return centre + shift, variance + matmul(slopes**2, second)

    def _piece(self, passed: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The value and score at the anchor of the piece after these knots, and its slope."""
        piece = passed.sum()
        knot = jnp.maximum(piece - 1, 0)
        return self.values[knot], self.scores[knot], self.slopes[piece]


def _anchors(knots: jax.Array) -> jax.Array:
    """Each piece's first knot. The lower tail has only its last."""
    return jnp.concatenate([knots[:1], knots])


def _density(z: jax.Array) -> jax.Array:
    return jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def _squared_cdf_integral(z: jax.Array) -> jax.Array:
    """The integral of Phi^2 up to z."""
    below = ndtr(z)
    return z * below**2 + 2 * _density(z) * below - ndtr(math.sqrt(2) * z) / math.sqrt(math.pi)


def _piece_moments(scores: jax.Array) -> jax.Array:
    """E[(Z - anchor)^n, within the piece], for n = 0, 1, 2: `(3, pieces)`."""
    anchors, widths = _anchors(scores), jnp.pad(jnp.diff(scores), 1)
    below, heights = jnp.pad(ndtr(scores), 1, constant_values=(0, 1)), jnp.pad(_density(scores), 1)
    mass = jnp.diff(below).at[-1].set(ndtr(-scores[-1]))
    first = -jnp.diff(heights) - anchors * mass
    second = mass - widths * heights[1:] - anchors * first

    # In a narrow piece those differences cancel, and a steep slope would magnify what is left.
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    nodes, powers = (nodes + 1) / 2, np.arange(3)[:, None]
    rules = jnp.asarray(weights / 2 * nodes**powers, scores.dtype)
    sums = matmul(rules, _density(anchors[None] + jnp.outer(nodes.astype(scores.dtype), widths)))
    narrow = sums * jnp.stack([widths, widths**2, widths**3])
    is_narrow = (widths > 0) & (widths < _NARROW)
    return jnp.where(is_narrow[None], narrow, jnp.stack([mass, first, second]))
