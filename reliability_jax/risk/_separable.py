"""Where logistic data become separable: Candes and Sur (2020), arXiv:1804.09753."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax.risk._link import SIGMOID

_STEPS = 12
# From this variance on, the ratio falls as one over its root, and Newton's terms would overflow.
_STRONG = 1e8
# (x - sin x) / x^3 in powers of x^2, the highest first. It is exact to rounding up to pi.
_SERIES = [(-1) ** k / math.factorial(2 * k + 3) for k in reversed(range(13))]


def separable_ratio(signal_variance: jax.Array) -> jax.Array:
    """The d / n above which a hyperplane separates the classes, for one variance of the true logit.

    It is the least value over t of E max(e - t y z, 0)^2, for the standardised true logit z and an
    independent standard normal e.
    """
    beyond = jnp.maximum(lax.stop_gradient(signal_variance) / _STRONG, 1)
    signal_variance = lax.stop_gradient(signal_variance) / beyond
    variances = SIGMOID.variances(signal_variance)
    signal = jnp.sqrt(signal_variance)

    def ratio(t: jax.Array) -> jax.Array:
        angle = 2 * jnp.arctan2(jnp.sqrt(signal_variance + variances * (1 + t**2)), t * signal)
        wedge = angle**3 * jnp.polyval(jnp.asarray(_SERIES, t.dtype), angle**2)
        return (1 + t**2) * SIGMOID.mean(wedge) / (2 * math.pi)

    def newton(_: int, t: jax.Array) -> jax.Array:
        slope, curvature = jax.jvp(jax.jacfwd(ratio), (t,), (jnp.ones_like(t),))
        return jnp.asarray(t - slope / curvature)

    return ratio(lax.fori_loop(0, _STEPS, newton, 0.4 * signal)) * lax.rsqrt(beyond)
