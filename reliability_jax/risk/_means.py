"""What the integrals give for one n and one ridge, and their loops over features and nodes."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.maps import even_chunk, largest_in_batch
from reliability_jax._numerics.memory import for_device, on_cpu
from reliability_jax._numerics.typed import PyTree, jit, map_leaves
from reliability_jax.risk._nodes import Window

T = TypeVar("T")

# Most cells need one block of nodes. Heavy tails, near d = n or with very few rows, need more.
BLOCK, _MOST_BLOCKS = 32, 20
MOST_NODES = BLOCK * _MOST_BLOCKS
_CPU_CHUNK, _CHUNK = 2**10, 2**14  # features; a CPU's tables then stay in its cache


class Signal(NamedTuple):
    """How the coefficients enter the bias."""

    energy: jax.Array  # theta^2
    # theta_i theta_k C_ik off the diagonal, if the OOD moment C is a matrix
    couplings: jax.Array | None


class Means(NamedTuple):
    """Means over designs, with G = (X'X + ridge I)^-1. The first four have one entry a feature."""

    missed: jax.Array  # ridge G_ii
    bias: jax.Array  # the square of entry i of ridge G theta, with theta's signs averaged out
    variance: jax.Array  # (G X'X G)_ii
    uncertainty: jax.Array  # G_ii times `divisor`
    divisor: jax.Array  # 0 where the uncertainty is infinite
    fitted: jax.Array  # |G X'X theta|^2
    coupled_bias: jax.Array  # what the couplings add to the OOD bias
    misfit: jax.Array  # the relative error in an identity that the exact means satisfy


class Grid(NamedTuple):
    """Even nodes over a window. One program serves all windows, and skips the blocks not in use."""

    blocks: jax.Array
    y: jax.Array  # `(MOST_NODES,)`; 0 where not in use
    width: jax.Array  # the step, or 0 where not in use; NaN if the window needs more nodes

    @classmethod
    def over(cls, window: Window) -> "Grid":
        """With as few blocks as the window allows."""
        fits = window.nodes <= MOST_NODES
        blocks = largest_in_batch(jnp.where(fits, jnp.ceil(window.nodes / BLOCK), 1).astype(int))
        index = jnp.arange(MOST_NODES, dtype=window.low.dtype)
        count = (blocks * BLOCK).astype(index.dtype)
        step, used = (window.high - window.low) / (count - 1), index < count
        y = jnp.where(used, window.low + step * index, 0)
        return cls(blocks, y, jnp.where(fits, jnp.where(used, step, 0), jnp.nan))

    def total(self, fn: Callable[[jax.Array], T]) -> T:
        """The sum of `fn(start)` over the blocks in use, which begin at the node `start`."""
        fn = jit(fn)  # one trace serves the shapes and the loop

        @jax.checkpoint
        def add(sums: T, block: jax.Array) -> tuple[T, None]:
            def more() -> T:
                return map_leaves(jnp.add, sums, fn(block * BLOCK))

            return lax.cond(block < self.blocks, more, lambda: sums), None

        blocks = jnp.arange(_MOST_BLOCKS)
        zeros = map_leaves(jnp.zeros_like, jax.eval_shape(fn, blocks[0]))
        return cast(T, lax.scan(add, zeros, blocks)[0])


def block_of(values: jax.Array, start: jax.Array) -> jax.Array:
    """One block of the nodes, which are on the last axis."""
    return lax.dynamic_slice_in_dim(values, start, BLOCK, values.ndim - 1)


def placed(block: jax.Array, start: jax.Array) -> jax.Array:
    """Undo `block_of`, with zeros at the other nodes."""
    zeros = jnp.zeros((*block.shape[:-1], MOST_NODES), block.dtype)
    return lax.dynamic_update_slice_in_dim(zeros, block, start, block.ndim - 1)


def summed(fn: Callable[[PyTree], T], features: PyTree) -> T:
    """The sum of `fn` over chunks of the features."""
    return map_leaves(lambda parts: parts.sum(axis=0), _over_chunks(fn, features))


def joined(fn: Callable[[PyTree], T], features: PyTree) -> T:
    """The vectors that `fn` gives for chunks of the features, end to end."""
    d = len(jax.tree.leaves(features)[0])
    return map_leaves(lambda parts: parts.ravel()[:d], _over_chunks(fn, features))


def _over_chunks(fn: Callable[[PyTree], T], features: PyTree) -> T:
    """The last chunk is filled up with zeros. Derivatives work each chunk's tables out again."""
    d = len(jax.tree.leaves(features)[0])
    size = even_chunk(d, _CPU_CHUNK if on_cpu() else for_device(_CHUNK))
    chunks = map_leaves(lambda x: jnp.pad(x, (0, -d % size)).reshape(-1, size), features)
    return cast(T, lax.map(jax.checkpoint(fn), chunks))
