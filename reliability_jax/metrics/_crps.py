"""The continuous ranked probability score."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri

from reliability_jax._numerics import student_t
from reliability_jax._numerics.checks import FINITE, Numbers
from reliability_jax.metrics._rows import scored
from reliability_jax.predictive import Mixture, Normal, Predictive, Samples, SiteMixture, StudentT
from reliability_jax.predictive._samples import pooled_draws
from reliability_jax.predictive._targets import as_real

_REACH = 5.0  # in normal scores
_NODES = 48


def crps(
    predictive: Predictive,
    y: Numbers,
    *,
    fair: bool = False,
    weights: Numbers | None = None,
    per_row: bool = False,
) -> jax.Array:
    """The mean of E|X - y| - E|X - X'| / 2, in the units of y. X and X' follow the predictive.

    It is in closed form for `Normal`, `StudentT` (+inf for df <= 1/2) and mixtures of normals,
    whose m^2 pairs take memory for m. Draws cost O(m log m). Mixtures of Student-t and `Warped`
    predictives go by quadrature over quantiles, to about three digits if they have one mode.

    Args:
        predictive, y, weights, per_row: As in `nll`.
        fair: For draws. By default their own empirical distribution is scored. The fair score is
            unbiased for the distribution that they came from, and needs two draws or more.

    Example:
        >>> ensemble = rj.Samples([[4.0], [0.0], [1.0], [9.0]])
        >>> print(rj.metrics.crps(ensemble, [2.0]))
        1.125
    """
    return scored(_fair if fair else _plain, predictive, y, weights, per_row)


def _plain(predictive: Any, y: jax.Array) -> jax.Array:
    match as_real(predictive):
        case Normal() | StudentT():
            z, scale = predictive._standardise(y, FINITE)
            if isinstance(predictive, Normal):
                return scale * (_mean_distance(z, 1.0) - math.pi**-0.5)
            return scale * student_t.crps(*predictive._with_df(z))
        case Samples() | SiteMixture():
            return _of_draws(predictive.values.astype(y.dtype), None, y)
        case Mixture(members=Samples() as members):
            return _of_draws(*pooled_draws(members, predictive.log_weights), y)
        case Mixture(members=Normal()):
            return _of_normals(predictive, y)
    return _by_quantiles(predictive, y)


def _fair(predictive: Any, y: jax.Array) -> jax.Array:
    if not isinstance(predictive, Samples | SiteMixture):
        raise ValueError(f"fair=True is for rj.Samples, not a {type(predictive).__name__}")
    if (count := predictive.values.shape[-2]) < 2:
        raise ValueError(f"the fair CRPS needs an ensemble size of 2 or more, not {count}")
    return _of_draws(predictive.values.astype(y.dtype), None, y, count / (count - 1))


def _of_draws(
    values: jax.Array, shares: jax.Array | None, y: jax.Array, spread_factor: float = 1.0
) -> jax.Array:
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
    half_spread = jnp.sum(jnp.diff(values, axis=-2) * below * (1 - below), axis=-2)
    values, shares, targets = jnp.broadcast_arrays(values, shares, y[..., None, :])
    error = jnp.sum(shares * abs(values - targets), axis=-2)
    return error - spread_factor * jnp.broadcast_to(half_spread, y.shape)


def _mean_distance(mean: jax.Array, std: jax.Array | float) -> jax.Array:
    """E|X| for X ~ N(mean, std^2)."""
    z = mean / std
    return mean * lax.erf(z / 2**0.5) + std * (2 / math.pi) ** 0.5 * jnp.exp(-(z**2) / 2)


def _of_normals(mixture: Any, y: jax.Array) -> jax.Array:
    loc, variance = mixture.members.loc, mixture.members.variance
    shares, count = jnp.exp(mixture.log_weights)[..., None], loc.shape[-2]

    @jax.checkpoint
    def pairs(shift: jax.Array) -> jax.Array:
        """Each member with the one `shift` places on. Half of the shifts meet every pair."""
        other_loc, other_variance, other_shares = (
            jnp.roll(x, shift, axis=-2) for x in (loc, variance, shares)
        )
        distances = _mean_distance(loc - other_loc, jnp.sqrt(variance + other_variance))
        total = jnp.sum(shares * other_shares * distances, axis=-2)
        return jnp.where(2 * shift % count == 0, total / 2, total)

    half_spread = lax.fori_loop(
        0, count // 2 + 1, lambda shift, total: total + pairs(shift), jnp.zeros_like(loc[..., 0, :])
    )
    loc, scale, shares, targets = jnp.broadcast_arrays(loc, variance**0.5, shares, y[..., None, :])
    error = jnp.sum(shares * _mean_distance(targets - loc, scale), axis=-2)
    return error - jnp.broadcast_to(half_spread, y.shape)


def _by_quantiles(predictive: Any, y: jax.Array) -> jax.Array:
    """Twice the integral of the pinball loss over levels, on each side of its kink."""
    kink = jnp.clip(ndtri(lax.stop_gradient(predictive.cdf(y))), -_REACH, _REACH)
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)

    def add(total: jax.Array, rule: Any) -> tuple[jax.Array, None]:
        end, share, weight = rule
        score = kink + share * (end - kink)
        level = ndtr(score)
        excess = predictive.quantile(level) - y
        loss = ((excess > 0) - level) * excess
        return total + weight * abs(end - kink) * jax.scipy.stats.norm.pdf(score) * loss, None

    rules = [np.c_[0 * nodes + end, (nodes + 1) / 2, weights] for end in (-_REACH, _REACH)]
    return lax.scan(add, jnp.zeros_like(y), np.concatenate(rules).astype(y.dtype))[0]
