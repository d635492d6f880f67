"""What the integrals give for one n and one ridge, and their loops over features and nodes."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.maps import even_chunk, largest_in_batch
from reliability_jax._numerics.memory import for_device
from reliability_jax._numerics.typed import PyTree, jit, map_leaves
from reliability_jax.risk._nodes import Window

T = TypeVar("T")

# Most cells need one block of nodes. Heavy tails, near d = n or with very few rows, need more.
BLOCK, _MOST_BLOCKS = 32, 20
_CHUNK = 2**13  # features. With fewer, waking a second core costs more than it gains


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


class Blocks(NamedTuple):
    """Nodes come as `(blocks, size)`. One program serves all cells, and skips the unused blocks."""

    used: jax.Array  # `(blocks,)`; the same for a whole `vmap`

    @classmethod
    def first(cls, needed: jax.Array, most: int) -> "Blocks":
        """The first `needed` of `most`."""
        return cls(jnp.arange(most) < largest_in_batch(needed.astype(int)))

    def each(self, fn: Callable[..., T], *arrays: PyTree) -> T:
        """`fn` of each block of the arrays, stacked. An unused block gives zeros."""
        fn, zeros = _with_zeros(fn, arrays)

        @jax.checkpoint
        def one(block: tuple[jax.Array, PyTree]) -> T:
            return cast(T, lax.cond(block[0], lambda: fn(*block[1]), lambda: zeros))

        return cast(T, lax.map(one, (self.used, arrays)))

    def total(self, fn: Callable[..., T], *arrays: PyTree) -> T:
        """The sum of `each`, without holding its terms."""
        fn, zeros = _with_zeros(fn, arrays)

        @jax.checkpoint
        def add(sums: T, block: tuple[jax.Array, PyTree]) -> tuple[T, None]:
            def more() -> T:
                return map_leaves(jnp.add, sums, fn(*block[1]))

            return lax.cond(block[0], more, lambda: sums), None

        return lax.scan(add, zeros, (self.used, arrays))[0]


def _with_zeros(fn: Callable[..., T], arrays: PyTree) -> tuple[Callable[..., T], T]:
    fn = jit(fn)  # one trace serves the shapes and the loop
    shapes: T = jax.eval_shape(fn, *map_leaves(lambda x: x[0], arrays))
    return fn, map_leaves(jnp.zeros_like, shapes)


class Grid(NamedTuple):
    """Even nodes over a window."""

    blocks: Blocks
    y: jax.Array  # 0 where not in use
    width: jax.Array  # the step, or 0 where not in use; NaN if the window needs more nodes

    @classmethod
    def over(cls, window: Window) -> "Grid":
        """With as few blocks as the window allows."""
        needed, dtype = jnp.ceil(window.nodes / BLOCK), window.low.dtype
        fits = needed <= _MOST_BLOCKS
        blocks = Blocks.first(jnp.where(fits, needed, 1), _MOST_BLOCKS)
        step = (window.high - window.low) / (BLOCK * blocks.used.sum(dtype=dtype) - 1)
        index = jnp.arange(_MOST_BLOCKS * BLOCK, dtype=dtype).reshape(-1, BLOCK)
        used = jnp.broadcast_to(blocks.used[:, None], index.shape)
        y = jnp.where(used, window.low + step * index, 0)
        return cls(blocks, y, jnp.where(fits, jnp.where(used, step, 0), jnp.nan))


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
    size = even_chunk(d, for_device(_CHUNK))
    chunks = map_leaves(lambda x: jnp.pad(x, (0, -d % size)).reshape(-1, size), features)
    return cast(T, lax.map(jax.checkpoint(fn), chunks))
