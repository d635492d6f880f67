"""Batch statistics for weights that training never ran."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import programs
from reliability_jax._numerics.typed import PyTree, map_leaves
from reliability_jax.bnn._data import Minibatch
from reliability_jax.bnn._loops import fold_batches
from reliability_jax.bnn._network import run
from reliability_jax.bnn._problem import Problem

_ROWS = 1024  # enough for a mean to 3% of a unit's spread, even with one value in each row
_MOST_KEPT = 0.999  # past this, a part of the state is taken to be no running mean


class _Running(NamedTuple):
    state: PyTree
    kept: list[jax.Array]  # for each leaf of floats, the share of its start that is still in it


def has_statistics(problem: Problem, params: PyTree, state: PyTree) -> bool:
    """Whether training records anything that depends on the weights."""
    if not floats_of(state):
        return False
    x = problem.data.first(problem.batch_size).rows.x
    moved = partial(run, problem.network.apply, state=state, x=x, key=None, train=True)
    program = jax.make_jaxpr(lambda params: floats_of(moved(params)[1]))(params)
    return any(programs.walk(program, [frozenset({"params"})] * len(jax.tree.leaves(params))))


def floats_of(state: PyTree) -> list[jax.Array]:
    """Its leaves of floats. The others are counts, flags and keys."""
    return list(filter(_is_float, jax.tree.leaves(state)))


def with_floats(state: PyTree, floats: list[jax.Array]) -> PyTree:
    """With these in place of `floats_of(state)`."""
    new = iter(floats)
    return jax.tree.map(lambda leaf: next(new) if _is_float(leaf) else leaf, state)


def _is_float(leaf: jax.Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def fresh_statistics(
    key: jax.Array,
    problem: Problem,
    params_of: Callable[[PyTree], PyTree],
    draws: PyTree,
    states: PyTree,
) -> PyTree:
    """For each of the stacked `draws` and `states`, the state of `params_of(draw)` on some batches.

    A running mean keeps a share of its start, which is most of it after a few batches. That share
    is the state's slope in its start, so it can be taken out without knowing the momentum.
    """
    if not floats_of(states):
        return states

    def after_batch(all_running: _Running, key: jax.Array, batch: Minibatch) -> _Running:
        def of_one(each: tuple[PyTree, _Running]) -> _Running:
            own, (state, kept) = params_of(each[0]), each[1]
            rows = problem.transformed(jax.random.clone(key), batch.rows, own, state)

            def moved(start: list[jax.Array]) -> tuple[list[jax.Array], PyTree]:
                apply = problem.in_training(rows.tap)
                _, new = run(apply, own, with_floats(state, start), rows.x, None, True)
                return floats_of(new), new

            _, kept, state = jax.jvp(moved, (floats_of(state),), (kept,), has_aux=True)
            return _Running(state, kept)

        running: _Running = lax.map(of_one, (draws, all_running))
        return running

    def without_start(start: jax.Array, end: jax.Array, kept: jax.Array) -> jax.Array:
        kept = jnp.where((kept > 0) & (kept < _MOST_KEPT), kept, 0)
        fresh = (end - kept * start) / (1 - kept)
        # Rounding must not take a variance of 0 below it.
        rounding = 64 * jnp.finfo(end.dtype).eps * abs(end) / (1 - kept)
        return jnp.where(abs(fresh) < rounding, 0, fresh)

    start = _Running(states, map_leaves(jnp.ones_like, floats_of(states)))
    end, kept = fold_batches(key, problem, after_batch, start, -(-_ROWS // problem.batch_size))
    return with_floats(end, map_leaves(without_start, floats_of(states), floats_of(end), kept))
