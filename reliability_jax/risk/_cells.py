"""A function of one cell's numbers, over a whole grid."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from reliability_jax._numerics.maps import map_chunks
from reliability_jax._numerics.typed import PyTree, map_leaves, vmap

T = TypeVar("T")


def over_cells(fn: Callable[..., T], *arguments: PyTree, size: int) -> T:
    """`fn` of scalars, over the shape that the arguments' leaves broadcast to, `size` at a time."""
    shape = jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(arguments)))
    flat = map_leaves(lambda leaf: jnp.broadcast_to(leaf, shape).ravel(), arguments)
    return map_leaves(lambda leaf: leaf.reshape(shape), map_chunks(vmap(fn), *flat, size=size))
