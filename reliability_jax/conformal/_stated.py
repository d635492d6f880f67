"""The regions that predictions state by themselves, with no guarantee."""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.linalg import full_precision
from reliability_jax._numerics.maps import map_in_cache
from reliability_jax._numerics.regions import Intervals, Sets
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive import (
    Predictive,
    central,
    checked_predictive,
    dtype_of,
    require_draws_for_box,
)


def stated(predictive: Predictive, *, alpha: Numbers) -> Intervals | Sets:
    """The central 1 - alpha intervals, or the fewest classes with that mass. Ties are in.

    They cover only as well as the model is calibrated. Compare them with those of `split`.

    Vector rows get `Boxes` that hold the whole row with probability 1 - alpha, and cut the same
    tail from each end of each component. They are found from the predictive's `values`, or else
    from a fixed set of 500 draws for each component. Fewer draws than 2 components / alpha are
    refused.

    Example:
        >>> rj.conformal.stated(rj.Categorical(probs=[[0.7, 0.25, 0.05]]), alpha=0.1).members
        Array([[ True,  True, False]], dtype=bool)
    """
    predictive = checked_predictive(predictive)
    alpha = checks.checked_scalar("alpha", alpha, checks.FRACTION, dtype_of(predictive))
    require_draws_for_box(predictive, alpha)
    with full_precision():
        if predictive.class_count:
            return _likeliest(predictive.probs, alpha)
        return central(predictive, alpha)


@jit(inline=True)
def _likeliest(probs: jax.Array, alpha: jax.Array) -> Sets:
    # The slack keeps a mass that falls on the level from being rounded above it.
    spare = alpha + jnp.minimum(8 * jnp.finfo(probs.dtype).eps, alpha / 1000)
    cutoffs = jax.lax.platform_dependent(
        *jax.lax.stop_gradient((probs.reshape(-1, probs.shape[-1]), spare)),
        cpu=lambda rows, spare: map_in_cache(partial(_cutoff_by_bits, spare=spare), rows),
        default=_cutoff,
    )
    members = probs >= cutoffs.reshape(*probs.shape[:-1], 1)
    return Sets(members, spoiled_by(members.sum(-1, dtype=probs.dtype), probs[..., 0] + alpha))


def _cutoff(probs: jax.Array, spare: jax.Array) -> jax.Array:
    """The highest level with at most `spare` mass below it.

    The mass above it would round to 1 where the logits are sharp.
    """
    rising = jnp.sort(probs, axis=1, stable=False)
    below = jnp.cumulative_sum(rising[:, :-1], axis=1, include_initial=True)
    return jnp.max(rising, axis=1, keepdims=True, where=below <= spare, initial=0)


def _cutoff_by_bits(probs: jax.Array, spare: jax.Array) -> jax.Array:
    """The same for a CPU, where a sort is slower."""
    bits = jnp.finfo(probs.dtype).bits
    whole = jnp.dtype(f"int{bits}")

    def settle(place: jax.Array, known: jax.Array) -> jax.Array:
        trial = known | (whole.type(1) << (bits - 2 - place).astype(whole))
        level = jax.lax.bitcast_convert_type(trial, probs.dtype)
        left_out = jnp.sum(jnp.where(probs < level, probs, 0), axis=1, keepdims=True)
        return jnp.where(left_out <= spare, trial, known)

    found = jax.lax.fori_loop(0, bits - 1, settle, jnp.zeros((len(probs), 1), whole))
    return jax.lax.bitcast_convert_type(found, probs.dtype)
