"""E|X - y| - E|X - X'| / 2 for each row, where X and X' follow a distribution."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri

from reliability_jax._numerics.fusions import sum_of

_REACH = 5.0  # in normal scores
_SMOOTH_NODES, _STEP_NODES = 48, 512


def of_draws(
    values: jax.Array, shares: jax.Array | None, y: jax.Array, spread_factor: float = 1.0
) -> jax.Array:
    """For draws `(..., draws, rows)`, with equal shares if those are None."""
    count = values.shape[-2]
    if shares is None:
        shares = jnp.full((1,) * (values.ndim - 2) + (count, 1), 1 / count, values.dtype)
        values = jnp.sort(values, axis=-2)
        below = (
            (np.arange(1, count) / count).astype(values.dtype).reshape(*shares.shape[:-2], -1, 1)
        )
    else:
        shares = jnp.broadcast_to(shares[..., None], values.shape)
        values, shares = lax.sort((values, shares), dimension=values.ndim - 2)
        below = jnp.cumsum(shares, axis=-2)[..., :-1, :]  # type: ignore[assignment]
    # Gaps between neighbours are never negative, so a large common part does not cancel.
    half_spread = sum_of(jnp.diff(values, axis=-2) * below * (1 - below), axis=-2)
    values, shares, targets = jnp.broadcast_arrays(values, shares, y[..., None, :])
    error = sum_of(shares * abs(values - targets), axis=-2)
    return error - spread_factor * jnp.broadcast_to(half_spread, y.shape)


def mean_distance(mean: jax.Array, std: jax.Array | float) -> jax.Array:
    """E|X| for X ~ N(mean, std^2)."""
    z = mean / std
    return mean * lax.erf(z / math.sqrt(2)) + std * math.sqrt(2 / math.pi) * jnp.exp(-(z**2) / 2)


def of_normals(
    loc: jax.Array, variance: jax.Array, log_weights: jax.Array, y: jax.Array
) -> jax.Array:
    """For a mixture of normals `(..., members, rows)`."""
    shares, count = jnp.exp(log_weights)[..., None], loc.shape[-2]

    @jax.checkpoint
    def pairs(shift: jax.Array) -> jax.Array:
        """Each member with the one `shift` places on. Half of the shifts meet every pair."""
        other_loc, other_variance, other_shares = (
            jnp.roll(x, shift, axis=-2) for x in (loc, variance, shares)
        )
        distances = mean_distance(loc - other_loc, jnp.sqrt(variance + other_variance))
        total = sum_of(shares * other_shares * distances, axis=-2)
        return jnp.where(2 * shift % count == 0, total / 2, total)

    half_spread = lax.fori_loop(
        0, count // 2 + 1, lambda shift, total: total + pairs(shift), jnp.zeros_like(loc[..., 0, :])
    )
    loc, scale, shares, targets = jnp.broadcast_arrays(loc, variance**0.5, shares, y[..., None, :])
    error = sum_of(shares * mean_distance(targets - loc, scale), axis=-2)
    return error - jnp.broadcast_to(half_spread, y.shape)


def by_quantiles(
    cdf: Callable[[jax.Array], jax.Array],
    quantile: Callable[[jax.Array], jax.Array],
    y: jax.Array,
    smooth: bool,
) -> jax.Array:
    """Twice the integral of the pinball loss over levels, on each side of its kink."""
    kink = jnp.clip(ndtri(lax.stop_gradient(cdf(y))), -_REACH, _REACH)
    nodes, weights = np.polynomial.legendre.leggauss(_SMOOTH_NODES if smooth else _STEP_NODES)

    def add(total: jax.Array, rule: jax.Array) -> tuple[jax.Array, None]:
        end, share, weight = rule
        score = kink + share * (end - kink)
        level = ndtr(score)
        excess = quantile(level) - y
        loss = ((excess > 0) - level) * excess
        return total + weight * abs(end - kink) * jax.scipy.stats.norm.pdf(score) * loss, None

    rules = [np.c_[np.full_like(nodes, end), (nodes + 1) / 2, weights] for end in (-_REACH, _REACH)]
    return lax.scan(add, jnp.zeros_like(y), jnp.asarray(np.concatenate(rules), y.dtype))[0]
