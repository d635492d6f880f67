"""Choose a prior or a noise by how well a fit predicts rows that it has not seen."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.optimise import lbfgs
from reliability_jax._numerics.pytree import select
from reliability_jax._numerics.roots import least_where
from reliability_jax._numerics.typed import PyTree

# In powers of ten: each from 1e-4 to 100, and then to either side of the best, in halving steps.
_POWERS, _STEPS = np.arange(-4, 3), np.outer(0.5 ** np.arange(1, 5), [1, -1]).ravel()
_LEAST_FACTOR, _LARGEST_FACTOR = 1e-3, 1e6  # of a noise


class _Trial(NamedTuple):
    power: jax.Array
    loss: jax.Array


def best_prior_std(
    loss: Callable[[jax.Array], jax.Array], like: jax.Array, repeat: Callable[..., PyTree]
) -> jax.Array:
    """Within 15%, from 15 trials, in a loop `repeat(count, body, start)` that `loss` can run in."""
    moves = jnp.asarray(np.r_[_POWERS, _STEPS], like.dtype)

    def attempt(number: jax.Array, best: _Trial) -> _Trial:
        power = moves[number] + jnp.where(number < len(_POWERS), 0, best.power)
        power = jnp.clip(power, _POWERS[0], _POWERS[-1]).astype(like.dtype)
        new = _Trial(power, loss(10**power).astype(like.dtype))
        return select(new.loss < best.loss, new, best)

    none = _Trial(jnp.full((), jnp.nan, like.dtype), jnp.full((), jnp.inf, like.dtype))
    best: _Trial = repeat(len(moves), attempt, none)
    return 10**best.power


def best_noise_factor(log_probs: Callable[[jax.Array], jax.Array], ones: jax.Array) -> jax.Array:
    """The factors at which an even mixture is likeliest. `log_probs` gives `(members, rows)`."""
    low, high = _LEAST_FACTOR * ones, _LARGEST_FACTOR * ones

    def factor(logs: jax.Array) -> jax.Array:
        return low + jnp.exp(logs).reshape(ones.shape)

    def loss(logs: jax.Array) -> jax.Array:
        return -jax.nn.logsumexp(log_probs(factor(logs)), axis=0).mean()

    # What suits the members one by one is a start of the right size, however far off the noise is.
    slope = jax.grad(lambda factor: log_probs(factor).sum())
    start = least_where(lambda factor: slope(factor) < 0, low, high, 16)
    logs, _ = lbfgs(loss, jnp.log(start).ravel(), 100)
    return spoiled_by(factor(logs), loss(logs))
