"""The regions that predictions state by themselves, with no guarantee."""

from typing import Any

import jax
import jax.numpy as jnp

from reliability_jax._numerics.maps import map_in_cache
from reliability_jax.conformal._regions import Intervals, Sets
from reliability_jax.predictive import Categorical


def stated_regions(predictive: Any, alpha: jax.Array) -> Intervals | Sets:
    """The central 1 - alpha interval, or the fewest classes with that mass. Ties are in."""
    if not isinstance(predictive, Categorical):
        return Intervals(predictive.quantile(alpha / 2), predictive.quantile(1 - alpha / 2))
    dtype = predictive.probs.dtype
    # The slack keeps a mass that falls on the level from being rounded below it.
    mass = (1 - alpha).astype(dtype) * (1 - 8 * jnp.finfo(dtype).eps)
    members = predictive.probs >= map_in_cache(lambda p: _cutoff(p, mass), predictive.probs)
    return Sets(members, members.sum(axis=1, dtype=dtype))


def _cutoff(probs: jax.Array, mass: jax.Array) -> jax.Array:
    """The highest level with enough mass at or above it, bit by bit: a sort is slower."""
    bits = jnp.finfo(probs.dtype).bits
    whole = jnp.dtype(f"int{bits}")

    def settle(place: jax.Array, known: jax.Array) -> jax.Array:
        trial = known | (whole.type(1) << (bits - 2 - place).astype(whole))
        level = jax.lax.bitcast_convert_type(trial, probs.dtype)
        held = jnp.sum(jnp.where(probs >= level, probs, 0), axis=1, keepdims=True)
        return jnp.where(held >= mass, trial, known)

    found = jax.lax.fori_loop(0, bits - 1, settle, jnp.zeros((len(probs), 1), whole))
    return jax.lax.bitcast_convert_type(found, probs.dtype)
