"""The shares of a mixture's known parts that make the rows likeliest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import weighted
from reliability_jax._numerics.linalg import cholesky_solve, matmul, plain_cholesky

_MOST_STEPS = 100
_SHRINK = 0.1  # of the barrier, in each step
_REACH = 0.99  # of the way to a bound


class _Search(NamedTuple):
    steps: jax.Array | int
    done: jax.Array | bool
    shares: jax.Array
    multipliers: jax.Array


def likeliest_shares(likelihoods: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The q that maximises mean(log(likelihoods q)) for `(rows, parts)`, and whether it was found.

    It is the fixed point of EM, whose steps are so short where the parts overlap that they seem to
    have ended long before they have. So this takes Newton steps inside q > 0 (a primal-dual
    interior-point method) on mean(log(likelihoods q)) - sum(q), whose maximum sums to 1 by itself.
    Each row needs a likelihood above 0. It has no reverse gradient.
    """
    parts, eps = likelihoods.shape[1], float(jnp.finfo(likelihoods.dtype).eps)
    weights = weights / weights.sum()

    def step(state: _Search) -> _Search:
        steps, _, shares, multipliers = state
        gains = likelihoods / matmul(likelihoods, shares)[:, None]
        slope = weighted.mean(gains.T - 1, weights)
        # At the maximum, each share has the slope 0, or else is 0 with a slope below that.
        done = (abs(jnp.minimum(shares, -slope)) <= eps ** (2 / 3)).all()
        by_em, slack = shares * slope, shares * multipliers
        barrier = jnp.maximum(_SHRINK * jnp.maximum(slack.mean(), abs(by_em).mean()), eps**2)

        # Changes are relative, so that small shares keep their digits.
        posteriors = gains * shares[None]
        curvature = matmul(posteriors.T * weights[None], posteriors)
        curvature += jnp.diag(slack + 16 * eps * jnp.diag(curvature))
        change = cholesky_solve(plain_cholesky(curvature), by_em + barrier)
        shares_after = jnp.where(done, shares + by_em, _moved(shares, change))
        multipliers = _moved(multipliers, barrier / slack - 1 - change)
        return _Search(steps + 1, done, shares_after, multipliers)

    def unfinished(state: _Search) -> jax.Array:
        return (state.steps < _MOST_STEPS) & ~jnp.asarray(state.done) & (state.shares.sum() > 0)

    ones = jnp.ones(parts, likelihoods.dtype)
    end = lax.while_loop(unfinished, step, _Search(0, False, ones / parts, ones))
    return jnp.maximum(end.shares, 0), jnp.asarray(end.done)


def _moved(values: jax.Array, change: jax.Array) -> jax.Array:
    """values (1 + change), with the change shortened to keep them all above 0."""
    return values * (1 + change * _REACH / jnp.maximum(-change.min(), _REACH))
