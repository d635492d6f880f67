"""Batch statistics for weights that training never ran."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.typed import PyTree, jit, map_leaves, vmap
from reliability_jax.bnn._adapters import ready_for_statistics
from reliability_jax.bnn._data import Minibatch
from reliability_jax.bnn._inputs import take
from reliability_jax.bnn._loops import fold_batches
from reliability_jax.bnn._network import run
from reliability_jax.bnn._problem import Problem
from reliability_jax.bnn._state import floats_of, recorded_from, with_floats

_ROWS = 1024  # enough for a mean to 3% of a unit's spread, even with one value in each row
_MOST_KEPT = 0.9999  # past this, a part of the state is taken to be no running mean
_FAR = 1024  # a move of the start beside which the batch's own rounding is nothing


class _Means(NamedTuple):
    states: PyTree  # after one batch, with the floats averaged over the batches
    batches: jax.Array


def has_statistics(problem: Problem, params: PyTree, state: PyTree) -> bool:
    """Whether training records anything that depends on the weights."""
    x = problem.data.first(problem.batch_size).rows.x
    return "params" in recorded_from(problem.network.apply, params, state, x)


def fresh_statistics(
    key: jax.Array,
    problem: Problem,
    params_of: Callable[[PyTree], PyTree],
    draws: PyTree,
    states: PyTree,
) -> PyTree:
    """For each of the stacked `draws` and `states`, the state of `params_of(draw)` on some batches.

    A running mean keeps most of its start after a batch. That share shows when the start is moved,
    so it can be taken out without knowing the momentum. A derivative would not show it, since some
    libraries stop that.
    """
    if not floats_of(states):
        return states
    first = params_of(take(draws, 0))
    states = vmap(partial(ready_for_statistics, first))(states)

    def after(key: jax.Array, batch: Minibatch, params: PyTree, state: PyTree) -> PyTree:
        rows = problem.transformed(jax.random.clone(key), batch.rows, params, state)
        return run(problem.in_training(rows.tap), params, state, rows.x, None, True)[1]

    def with_batch(so_far: _Means, key: jax.Array, batch: Minibatch) -> _Means:
        ends = lax.map(lambda own: after(key, batch, params_of(own[0]), own[1]), (draws, states))
        count = so_far.batches + 1
        pairs = zip(floats_of(so_far.states), floats_of(ends), strict=True)
        # The first batch replaces the start, which must not round it.
        means = [jnp.where(count == 1, new, old + (new - old) / count) for old, new in pairs]
        return _Means(with_floats(ends, means), count)

    def without_start(start: jax.Array, end: jax.Array, kept: jax.Array) -> jax.Array:
        kept = jnp.where((kept > 0) & (kept < _MOST_KEPT), kept, 0)[None]
        fresh = (end - kept * start) / (1 - kept)
        # Rounding must not take a variance of 0 below it.
        rounding = 8 * jnp.finfo(end.dtype).eps * abs(end) / (1 - kept)
        return jnp.where(abs(fresh) < rounding, 0, fresh)

    batches = -(-_ROWS // problem.batch_size)
    ends, _ = fold_batches(key, problem, with_batch, _Means(states, jnp.asarray(0)), batches)
    kept = _kept_shares(problem.detached(), problem.data.first(problem.batch_size), first, states)
    return with_floats(ends, map_leaves(without_start, floats_of(states), floats_of(ends), kept))


@jit
@fast_convolutions
def _kept_shares(
    problem: Problem, batch: Minibatch, params: PyTree, states: PyTree
) -> list[jax.Array]:
    """For each of the first state's floats, the share of it that is left after a batch."""
    state = take(states, 0)

    def after(start: list[jax.Array]) -> list[jax.Array]:
        own = with_floats(state, start)
        return floats_of(run(problem.network.apply, params, own, batch.rows.x, None, True)[1])

    start = floats_of(state)
    moves = [_FAR * (1 + abs(leaf)) for leaf in start]
    near, far = after(start), after(map_leaves(jnp.add, start, moves))
    return map_leaves(lambda near, far, move: (far - near) / move, near, far, moves)
