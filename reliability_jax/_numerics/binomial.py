"""The binomial's tail, for exact tests. JAX's `betainc` loses its digits at large counts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import counts
from reliability_jax._numerics.counts import Positive


class _Series(NamedTuple):
    step: jax.Array
    term: jax.Array
    total: jax.Array


def log_tail(hits: jax.Array, misses: jax.Array, p: jax.Array, q: jax.Array) -> jax.Array:
    """log P(this many hits or more, in hits + misses trials), for q = 1 - p. It has no gradient.

    It sums the probabilities from that count away from the mean, as multiples of the first, for
    six to eight standard deviations at most. In float32, a million trials leave three digits.
    """
    hits, misses, p, q = lax.stop_gradient(jnp.broadcast_arrays(hits, misses, p, q))
    # Up to the mean, the other tail is the short one: that of more misses than these.
    other = hits * q <= misses * p
    start, left = jnp.where(other, misses + 1, hits), jnp.where(other, hits - 1, misses)
    p, q, left = jnp.where(other, q, p), jnp.where(other, p, q), jnp.maximum(left, 0)

    def add(series: _Series) -> _Series:
        step, term, total = series
        term *= (left - step) * p / ((start + step + 1) * q)
        return _Series(step + 1, term, total + term)

    def unfinished(series: _Series) -> jax.Array:
        return (series.term > jnp.finfo(p.dtype).eps * series.total).any()

    first = _Series(jnp.zeros((), p.dtype), jnp.ones_like(p), jnp.ones_like(p))
    total = lax.while_loop(unfinished, add, first).total
    short = counts.binomial(start, left, Positive.of(p), Positive.of(q)) + jnp.log(total)
    return jnp.where(hits == 0, 0, jnp.where(other, jnp.log1p(-jnp.exp(short)), short))
