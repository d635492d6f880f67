"""The sigmoid as a mixture of normal CDFs, which makes its Gaussian means closed forms."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._numerics.linalg import matmul

# A normal tail ends at this many standard deviations, and the sigmoid's at this logit.
NORMAL_REACH, SIGMOID_REACH = 6.5, 21.0


class Mixture(NamedTuple):
    """sigmoid(x) as the sum of weight * Phi(slope * x).

    So a label is the sign of its logit plus normal noise, whose variance is one of a few.
    """

    weights: tuple[float, ...]
    slopes: tuple[float, ...]

    def variances(self, like: jax.Array) -> jax.Array:
        """Those of the noise."""
        return jnp.asarray(np.array(self.slopes) ** -2, like.dtype)

    def mean(self, values: jax.Array) -> jax.Array:
        """Of one value for each variance."""
        return matmul(values, jnp.asarray(self.weights, values.dtype))

    def blurred(self, logits: jax.Array, variance: jax.Array) -> jax.Array:
        """The mean of the sigmoid over N(logits, one variance)."""

        def add(sums: jax.Array, part: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            weight, rate = part
            return sums + weight / 2 * lax.erfc(-rate * logits), None

        # A loop keeps the arrays small, and compiles one normal CDF in place of eight.
        return lax.scan(add, jnp.zeros_like(logits), self._parts(variance))[0]

    def blurred_slopes(self, logits: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The first two derivatives of `blurred`."""
        first = second = jnp.zeros_like(logits)
        for weight, rate in zip(*self._parts(variance), strict=True):
            bell = weight * rate / math.sqrt(math.pi) * jnp.exp(-((rate * logits) ** 2))
            first, second = first + bell, second + rate**2 * bell
        return first, -2 * logits * second

    def _parts(self, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        rates = lax.rsqrt(2 * (self.variances(variance) + variance))
        return jnp.asarray(self.weights, rates.dtype), rates


# The mixtures of least largest error, of Monahan and Stefanski: 2.2e-9, and 4.4e-5.
SIGMOID = Mixture(
    *zip(
        (0.003246343272134, 1.365340806296348),
        (0.051517477033972, 1.059523971016916),
        (0.195077912673858, 0.830791313765644),
        (0.315569823632818, 0.650732166639391),
        (0.274149576158423, 0.508135425366489),
        (0.131076880695470, 0.396313345166341),
        (0.027912418727972, 0.308904252267995),
        (0.001449567805354, 0.238212616409306),
        strict=True,
    )
)
ROUGH_SIGMOID = Mixture((0.2522016, 0.5852250, 0.1625734), (0.9079308, 0.5777873, 0.3640377))
