"""The exact means for any spectrum and a single row x, where the triple integral does not hold.

Here ridge G = I - x x' / N, with N = ridge + |x|^2. Writing 1 / N and 1 / N^2 as integrals of
exp(-q N / 2) leaves Gaussian means, where q x_i^2 has the mean w_i = q sigma_i / (1 + q sigma_i).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import matmul
from reliability_jax.risk._means import Grid, Means, Signal, joined, summed
from reliability_jax.risk._nodes import Shares, window


class _Sums(NamedTuple):
    """At each node. All but the first leave out the largest eigenvalue."""

    logs: jax.Array
    w: jax.Array
    squares: jax.Array
    signal: jax.Array


def means(ridge: jax.Array, spectrum: jax.Array, signal: Signal, infinite: jax.Array) -> Means:
    """If `infinite`, the variance has no meaning."""
    scale = lax.stop_gradient(ridge + spectrum.sum())
    at_scale = lax.stop_gradient((ridge / scale, Shares.of(spectrum, scale)))
    grid = Grid.over(window(jnp.ones_like(ridge), *at_scale, infinite))
    # Only the largest eigenvalue can make up nearly all of N, so only it is summed apart.
    largest = jnp.argmax(spectrum)
    features = spectrum, signal.energy, jnp.arange(len(spectrum)) == largest

    def of_block(y: jax.Array, width: jax.Array) -> Means:
        q = jnp.exp(y) / scale

        def tilted(spectrum: jax.Array) -> jax.Array:
            scaled = q[:, None] * spectrum[None]
            return scaled / (1 + scaled)

        def sums_of(chunk: tuple[jax.Array, ...]) -> _Sums:
            spectrum, energy, top = chunk
            w = tilted(jnp.where(top, 0, spectrum))
            logs = jnp.log1p(q[:, None] * spectrum[None]).sum(axis=1)
            return _Sums(logs, w.sum(axis=1), (w * w).sum(axis=1), matmul(w, energy))

        sums, top_w = summed(sums_of, features), tilted(spectrum[largest][None])
        over_n = width / 2 * jnp.exp(-(ridge * q + sums.logs) / 2)
        over_square = over_n / 2

        def means_of(chunk: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            spectrum, energy, top = chunk
            w = tilted(spectrum)

            def others(total: jax.Array, own: jax.Array, of_top: jax.Array) -> jax.Array:
                return total[:, None] + jnp.where(top[None], 0, of_top - own)

            rest = (ridge * q)[:, None] + others(sums.w, w, top_w)
            rest_squared = rest**2 + 2 * others(sums.squares, w * w, top_w**2)
            other_signal = others(sums.signal, w * energy[None], top_w * signal.energy[largest])
            leaked = matmul(over_square, w * other_signal)
            bias = energy * matmul(over_square, rest_squared) + leaked
            fitted = 3 * energy * matmul(over_square, w * w) + leaked
            return matmul(over_n, rest), bias, matmul(over_square * q, w), fitted

        missed, bias, variance, fitted = joined(means_of, features)
        one = matmul(over_n, ridge * q + sums.w + top_w[:, 0])  # N / N
        coupled = jnp.zeros_like(ridge)
        if signal.couplings is not None:
            w = tilted(spectrum)
            both = matmul(over_square, sum_of(matmul(w, signal.couplings) * w, axis=1))
            coupled = jnp.sum(matmul(2 * missed - one, signal.couplings)) + 2 * both
        return Means(missed, bias, variance, missed, ridge, fitted.sum(), coupled, one)

    total = grid.blocks.total(of_block, grid.y, grid.width)
    return total._replace(divisor=ridge, misfit=abs(total.misfit - 1))
