"""Logarithms of the normal's and the gamma's tails, with their digits and all their derivatives.

JAX's `log_ndtr` has a slope that cancels far out. Its `gammainc` underflows, cancels at a large
shape, and has no second derivative in the shape.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc

from reliability_jax._numerics import counts
from reliability_jax._numerics.counts import Positive
from reliability_jax._numerics.fusions import sum_of

FAR = 5  # standard deviations, from which a normal's tail needs formulas of its own


def mills_ratio(z: jax.Array) -> jax.Array:
    """A standard normal's P(Z > z) over its density, for z >= 0. Far out, Laplace's fraction."""
    near, far = jnp.where(z < FAR, z, 0), jnp.where(z < FAR, FAR, z)
    fraction = far
    for level in range(jnp.finfo(z.dtype).nmant // 2 - 3, 0, -1):
        fraction = far + level / fraction
    direct = math.sqrt(math.pi / 2) * erfc(near / 2**0.5) * jnp.exp(near**2 / 2)
    return jnp.where(z < FAR, direct, 1 / fraction)


def log_normal_tail(z: jax.Array) -> jax.Array:
    """log P(Z > z), for z >= 0."""
    return jnp.log(mills_ratio(z) / math.sqrt(2 * math.pi)) - z**2 / 2


def log_gamma_tail(shape: jax.Array, x: Positive) -> jax.Array:
    """log P(X < x) where x < shape, and log P(X > x) elsewhere, for a rate of 1.

    Gauss-Legendre nodes follow the density of u = log(X / x) until it has fallen by a factor of
    eps. The lower tail is first integrated by parts, which shortens it at a small shape.
    """
    is_lower, info = x.value < shape, jnp.finfo(shape.dtype)
    gap = jnp.where(is_lower, shape + 1, shape) - x.value
    reach = _reach(*lax.stop_gradient((x.value, abs(gap), is_lower)), fall=2 - math.log(info.eps))
    nodes, weights = np.polynomial.legendre.leggauss(info.bits)
    u = reach[..., None] * ((nodes + 1) / 2).astype(shape.dtype)
    heights = jnp.exp(gap[..., None] * u - x.value[..., None] * (jnp.expm1(u) - u))
    area = abs(reach) * sum_of((weights / 2).astype(shape.dtype) * heights, axis=-1)
    return counts.poisson(shape, x) + jnp.log(jnp.where(is_lower, 1 + x.value * area, shape * area))


def _reach(x: jax.Array, gap: jax.Array, is_lower: jax.Array, fall: float) -> jax.Array:
    """A u just past the one where gap |u| + x (e^u - 1 - u) is `fall`, from bounds on e^u."""
    linear = 2 * gap - fall
    down = 4 * fall / (linear + jnp.hypot(linear, jnp.sqrt(8 * fall * (x + gap))))
    up = 2 * fall / (gap + jnp.hypot(gap, jnp.sqrt(2 * fall * x)))
    return jnp.where(is_lower, -down, jnp.minimum(up, jnp.log1p(fall / x + jnp.sqrt(2 * fall / x))))
