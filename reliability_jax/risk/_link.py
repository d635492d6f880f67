"""The sigmoid as a mixture of normal CDFs, which makes its Gaussian means closed forms."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

# sigmoid(x) is the sum of weight * Phi(slope * x), to within 2.2e-9 (Monahan and Stefanski, 1992).
_WEIGHTS, _SLOPES = np.transpose(
    [
        (0.003246343272134, 1.365340806296348),
        (0.051517477033972, 1.059523971016916),
        (0.195077912673858, 0.830791313765644),
        (0.315569823632818, 0.650732166639391),
        (0.274149576158423, 0.508135425366489),
        (0.131076880695470, 0.396313345166341),
        (0.027912418727972, 0.308904252267995),
        (0.001449567805354, 0.238212616409306),
    ]
)
# A normal tail ends at this many standard deviations, and the sigmoid's at this logit.
NORMAL_REACH, SIGMOID_REACH = 6.5, 21.0


def label_variances(like: jax.Array) -> jax.Array:
    """A label is the sign of its logit plus normal noise of one of these variances, `(8, ...)`."""
    return _spread(_SLOPES**-2, like)


def mixed(values: jax.Array) -> jax.Array:
    """The mean over the `label_variances`, which are on the first axis."""
    return jnp.sum(_spread(_WEIGHTS, values[0]) * values, axis=0)


def blurred_sigmoid(logit: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The means of the sigmoid and of its slope over N(logit, variance)."""
    rate = lax.rsqrt(
        2
        * (
            label_variances(logit)
            + jnp.expand_dims(variance, range(logit.ndim + 1 - variance.ndim))
        )
    )
    x = rate * logit[None]
    return mixed(lax.erfc(-x)) / 2, mixed(rate * jnp.exp(-(x**2))) / math.sqrt(math.pi)


def normal_density(z: jax.Array) -> jax.Array:
    """Of a standard normal."""
    return jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def panels(edges: jax.Array, nodes: int) -> tuple[jax.Array, jax.Array]:
    """The nodes and weights of a Gauss-Legendre rule between each edge and the next."""
    places, weights = (jnp.asarray(part, edges.dtype)[None] for part in _legendre(nodes))
    widths = jnp.diff(edges)[:, None]
    return (edges[:-1, None] + widths * places).ravel(), (widths * weights).ravel()


@functools.cache
def _legendre(nodes: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    places, weights = np.polynomial.legendre.leggauss(nodes)
    return (places + 1) / 2, weights / 2


def _spread(values: NDArray[np.float64], like: jax.Array) -> jax.Array:
    return jnp.asarray(values.reshape(-1, *(1,) * like.ndim), like.dtype)
