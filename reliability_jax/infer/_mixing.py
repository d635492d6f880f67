"""R-hat and the effective sample size of one parameter.

The values are BlackJAX's. Its three functions take longer to compile than a sampler takes to run.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.extremes import largest, smallest
from reliability_jax._numerics.weighted import rank_range

_TAIL = 0.05


def rhat_and_ess(draws: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For `(chains, draws)`: the worse of the bulk's and the tails'. Each chain counts as two."""
    half = draws.shape[1] // 2
    values, halves = draws[:, : 2 * half].ravel(), (-1, 2 * len(draws), half)
    count = len(values)

    def rank_then_fold(values: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        first, last = rank_range(values)
        below_middle = jnp.where(first < count // 2, values, -jnp.inf).max()
        above_middle = jnp.where(last >= count // 2, values, jnp.inf).min()
        return abs(values - (below_middle + above_middle) / 2), (first, last)

    # The ranks of the draws, and then of their distances from the median.
    _, (first, last) = lax.scan(rank_then_fold, values, length=2)
    # Phi^-1((rank - 3/8) / (count + 1/4)), where ties share their mean rank.
    scores = 2**0.5 * lax.erf_inv((first + last + 1 - count).astype(values.dtype) / (count + 0.25))
    tail = math.floor(_TAIL * (count - 1))
    series = [scores[0], first[0] <= tail, last[0] >= count - 1 - tail]
    rhat = largest(jax.vmap(_rhat)(scores.reshape(halves)))
    ess = smallest(jax.vmap(_ess)(jnp.stack(series, dtype=values.dtype).reshape(halves)))
    # For constant draws R-hat is 0 / 0, whatever rounding makes of that.
    constant, broken = (draws == draws[0, 0]).all(), jnp.isnan(draws).any()
    return jnp.where(constant | broken, jnp.nan, rhat), jnp.where(broken, jnp.nan, ess)


def _rhat(chains: jax.Array) -> jax.Array:
    length = chains.shape[1]
    within, between = chains.var(axis=1, ddof=1).mean(), chains.mean(axis=1).var(ddof=1)
    return jnp.sqrt(between / within + (length - 1) / length)


def _ess(chains: jax.Array) -> jax.Array:
    """Autocorrelations are summed in pairs, by Geyer's initial monotone sequence."""
    length, means = chains.shape[1], chains.mean(axis=1, keepdims=True)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = jnp.fft.rfft(chains - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    covariances = jnp.fft.irfft(power, padded)[: length - length % 2] / length
    within, total = covariances[0] * length / (length - 1), covariances[0] + means.var(ddof=1)
    correlations = 1 - (within - covariances) / total
    even, odd = jnp.where(jnp.arange(len(covariances)) == 0, 1, correlations).reshape(-1, 2).T

    # Pairs count until one is not positive. Of that one, a positive first half counts once.
    pairs = jnp.arange(len(even))
    end = jnp.where(even + odd > 0, len(even), pairs).min()
    sums = jnp.where(pairs < end, even + odd, jnp.where(pairs == end, jnp.maximum(even, 0), 0))
    falling = lax.cummin(sums)
    first_halves = jnp.where(sums > falling, falling / 2, jnp.where(pairs < end, even, sums))
    time = 2 * falling.sum() - first_halves[jnp.minimum(end, len(even) - 1)] - 1
    ess = chains.size / jnp.maximum(time, 1 / math.log10(chains.size))
    return jnp.where((chains == chains[:, :1]).all(), 0, ess)
