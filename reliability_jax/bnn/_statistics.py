"""Batch statistics for weights that training never ran."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.typed import PyTree, map_leaves
from reliability_jax.bnn._data import Minibatch
from reliability_jax.bnn._loops import fold_batches
from reliability_jax.bnn._network import run
from reliability_jax.bnn._problem import Problem

_MOST_KEPT = 0.999  # past this, a part of the state is taken to be no running mean


class _Running(NamedTuple):
    state: PyTree
    kept: list[jax.Array]  # for each leaf of floats, the share of its start that is still in it


def fresh_statistics(key: jax.Array, problem: Problem, params: PyTree, states: PyTree) -> PyTree:
    """For each of the stacked `params`, its state after one pass over the batches.

    A running mean keeps a share of its start, which is most of it after a few batches. That share
    is the state's slope in its start, so it can be taken out without knowing the momentum.
    """
    leaves, structure = jax.tree.flatten(states)
    floats = [at for at, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    if not floats:
        return states

    def floats_of(state: PyTree) -> list[jax.Array]:
        return [jax.tree.leaves(state)[at] for at in floats]

    def with_floats(state: PyTree, new: list[jax.Array]) -> PyTree:
        own = dict(enumerate(jax.tree.leaves(state))) | dict(zip(floats, new, strict=True))
        return jax.tree.unflatten(structure, own.values())

    def after_batch(all_running: _Running, key: jax.Array, batch: Minibatch) -> _Running:
        def of_one(each: tuple[PyTree, _Running]) -> _Running:
            own, (state, kept) = each
            rows = problem.transformed(jax.random.clone(key), batch.rows, own, state)

            def moved(start: list[jax.Array]) -> tuple[list[jax.Array], PyTree]:
                apply = problem.in_training(rows.tap)
                _, new = run(apply, own, with_floats(state, start), rows.x, None, True)
                return floats_of(new), new

            _, kept, state = jax.jvp(moved, (floats_of(state),), (kept,), has_aux=True)
            return _Running(state, kept)

        running: _Running = lax.map(of_one, (params, all_running))
        return running

    def without_start(start: jax.Array, end: jax.Array, kept: jax.Array) -> jax.Array:
        kept = jnp.where((kept > 0) & (kept < _MOST_KEPT), kept, 0)
        fresh = (end - kept * start) / (1 - kept)
        # Rounding must not take a variance of 0 below it.
        rounding = 64 * jnp.finfo(end.dtype).eps * abs(end) / (1 - kept)
        return jnp.where(abs(fresh) < rounding, 0, fresh)

    start = _Running(states, map_leaves(jnp.ones_like, floats_of(states)))
    end, kept = fold_batches(key, problem, after_batch, start)
    return with_floats(end, map_leaves(without_start, floats_of(states), floats_of(end), kept))
