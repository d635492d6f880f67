"""Where the integrals behind the exact risk for any spectrum have their mass.

docs/methods.md has the integrals. Their values do not depend on the nodes, so nothing here needs a
derivative, or more than a few digits.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from reliability_jax._numerics.checks import DType
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.roots import least_where

# These give a saddle to 0.01%, and each end of a window to 3%.
_SADDLE_HALVINGS, _WINDOW_HALVINGS = 24, 9
_NEAREST_END, _FARTHEST_END = 1e-4, 300.0
_TAIL_CURVATURE = 10  # what the powers of q and the ends of a flat window add to the curvature


class Shares(NamedTuple):
    """What a fit to infinite data learns and misses of each direction, at a penalty kappa."""

    learned: jax.Array  # sigma / (sigma + kappa)
    missed: jax.Array  # 1 - learned, to full relative precision

    @classmethod
    def of(cls, spectrum: jax.Array, kappa: jax.Array) -> "Shares":
        """A zero eigenvalue is missed whole, at kappa = 0 too."""
        null = spectrum + kappa == 0
        total = jnp.where(null, 1, spectrum + kappa)
        learned, missed = jnp.where(null, 0, spectrum / total), kappa / total
        # Slopes keep their relative precision if they come from the lesser share.
        large = learned > 0.5
        return cls(jnp.where(large, 1 - missed, learned), jnp.where(large, missed, 1 - learned))

    @property
    def large(self) -> jax.Array:
        """Sums count these apart, as whole numbers, so that nothing of the size of n cancels."""
        return self.learned > self.missed

    @property
    def large_count(self) -> jax.Array:
        """Of the large ones."""
        return self.large.sum(dtype=self.learned.dtype)

    @property
    def lesser(self) -> jax.Array:
        """The smaller of the two."""
        return jnp.where(self.large, self.missed, self.learned)

    @property
    def spread(self) -> jax.Array:
        """The sum of learned * missed."""
        return sum_of(self.learned * self.missed)

    def log_product(self, y: jax.Array) -> jax.Array:
        """For each y, the sum of log(missed + learned e^y), less y for each large eigenvalue."""
        growth = jnp.where(self.large[None], jnp.expm1(-y)[:, None], jnp.expm1(y)[:, None])
        return jnp.log1p(self.lesser[None] * growth).sum(axis=1)


class Saddle(NamedTuple):
    """The solution of slack = rows - sum of sigma / (sigma + kappa), with kappa slack = ridge."""

    kappa: jax.Array
    slack: jax.Array


class Window(NamedTuple):
    """The range of log(q / q_0) that matters, and the number of even nodes that it needs."""

    low: jax.Array
    high: jax.Array
    nodes: jax.Array


def depth(dtype: DType) -> float:
    """Errors of the quadrature are about exp(-depth)."""
    return 25.0 if jnp.finfo(dtype).bits == 64 else 14.0


def saddle(rows: jax.Array, ridge: jax.Array, spectrum: jax.Array) -> Saddle:
    """At ridge 0, `rows` must differ from the rank."""
    spare = rows - jnp.sum(spectrum > 0, dtype=rows.dtype)
    tiny = jnp.asarray(jnp.finfo(ridge.dtype).tiny, ridge.dtype)

    def is_above(kappa: jax.Array) -> jax.Array:
        # The large eigenvalues are counted apart, so that nothing of the size of n cancels.
        large = spectrum > kappa
        rest = jnp.sum(jnp.where(large, kappa, -spectrum) / (spectrum + kappa))
        return rows - large.sum(dtype=rows.dtype) + rest >= ridge / kappa

    low, high = (jnp.maximum(end / rows, tiny) for end in (ridge, ridge + spectrum.sum()))
    kappa = least_where(is_above, low, high, _SADDLE_HALVINGS)
    least_squares = (ridge == 0) & (spare > 0)
    return Saddle(
        jnp.where(least_squares, 0, kappa), jnp.where(least_squares, spare, ridge / kappa)
    )


def log_density(
    rows: jax.Array, slack: jax.Array, large: jax.Array, log_product: jax.Array, y: jax.Array
) -> jax.Array:
    """log(q m(q)) at q = q_0 e^y, less its value at q_0. `large` is a count."""
    return ((rows - 1 - large) * y - slack * jnp.expm1(y) - log_product) / 2


def window(rows: jax.Array, slack: jax.Array, shares: Shares, infinite: jax.Array) -> Window:
    """For the `slack` and `shares` at q_0. `infinite` says that the variance is not wanted.

    The variance multiplies the density by q, and the bias by up to q or 1 / q^2, which level off
    past the extreme eigenvalues. With these factors it is log-concave on each side of q_0.
    """
    deepest = depth(slack.dtype)
    least_learned = jnp.min(shares.learned, where=shares.learned > 0, initial=1)
    least_missed = shares.missed.min()
    # In least squares only the slope in the ridge has a power of 1 / q, where it is finite at all.
    left = jnp.where(least_missed > 0, -jnp.log(least_missed), (slack > 2.5) * deepest / 4)
    level_off = jnp.stack([left, jnp.where(infinite, -jnp.log(least_learned), jnp.inf)])
    sides, powers = jnp.array([-1, 1], slack.dtype), jnp.array([2, 1], slack.dtype)

    def is_negligible(reach: jax.Array) -> jax.Array:
        y = sides * reach
        height = log_density(rows, slack, shares.large_count, shares.log_product(y), y)
        # NaN, past the type's range, also ends the window; its last node then spoils the cell.
        return ~(height + powers * jnp.minimum(reach, level_off) >= -deepest)

    near, far = (jnp.full(2, end, slack.dtype) for end in (_NEAREST_END, _FARTHEST_END))
    reach = least_where(is_negligible, near, far, _WINDOW_HALVINGS)
    low = -jnp.where(rows == 1, deepest, reach[0])
    # The trapezoid rule's error for a normal curve, which the two q's together follow.
    step = jnp.pi * jnp.sqrt(2 / deepest / (slack + shares.spread + _TAIL_CURVATURE))
    return Window(low, reach[1], 1 + (reach[1] - low) / step)
