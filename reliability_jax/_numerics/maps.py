"""Maps that bound memory, follow batch axes, or differentiate entry by entry."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.checks import Shape, broadcast_shape
from reliability_jax._numerics.keys import unspent
from reliability_jax._numerics.memory import default_batch_size
from reliability_jax._numerics.typed import PyTree, jit, map_leaves, vmap

T = TypeVar("T")

_CACHED_VALUES = 2**18


def even_chunk(total: int, largest: int) -> int:
    """The smallest chunk size that covers `total` in as few chunks as `largest` would."""
    chunks = -(-total // max(largest, 1))
    return -(-total // chunks)


def map_chunks(fn: Callable[..., T], *args: PyTree, size: int, axis: int = 0) -> T:
    """Apply `fn` to slices of at most `size` along `axis`, and join the results along it.

    The last slice overlaps the one before instead of being padded or compiled apart, and results
    are written in place. So `fn` must treat each entry of the axis on its own.
    """
    total = jax.tree.leaves(args)[0].shape[axis]
    if total <= max(size, 1):
        return fn(*args)
    size = even_chunk(total, size)
    fn = jit(fn)  # one trace serves the shapes and the loop

    def chunk(start: jax.Array | int) -> T:
        return fn(*_sliced(args, start, size, axis))

    def allocate(leaf: jax.ShapeDtypeStruct) -> jax.Array:
        return jnp.zeros((*leaf.shape[:axis], total, *leaf.shape[axis + 1 :]), leaf.dtype)

    def write(index: jax.Array, results: T) -> T:
        start = jnp.minimum(index * size, total - size)
        return map_leaves(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, axis),
            results,
            chunk(start),
        )

    empty = map_leaves(allocate, jax.eval_shape(chunk, 0))
    return cast(T, lax.fori_loop(0, -(-total // size), write, empty))


def map_bounded(fn: Callable[..., T], *args: PyTree) -> T:
    """`jax.vmap(fn)(*args)`, in chunks whose intermediate arrays fit the working memory."""
    once = jax.jit(fn)
    program = once.trace(*map_leaves(lambda x: unspent(x)[0], args)).jaxpr
    return cast(T, map_chunks(jax.vmap(once), *args, size=default_batch_size(program)))


def map_in_cache(fn: Callable[..., T], *args: jax.Array) -> T:
    """`fn(*args)` for a function of rows; on a CPU, in chunks that stay in its cache."""
    size = _CACHED_VALUES * len(args[0]) // args[0].size
    chunked = partial(map_chunks, fn, size=size)
    return cast(T, lax.platform_dependent(*args, cpu=chunked, default=fn))


def sum_chunks(fn: Callable[..., T], *args: PyTree, size: int) -> T:
    """The sum of `fn(fresh, *slices)` over slices of at most `size` rows.

    The last slice overlaps the one before, and `fresh` is false for the rows that it repeats.
    """
    total = len(jax.tree.leaves(args)[0])
    size = even_chunk(total, size)

    @jit
    def chunk(first: jax.Array | int) -> T:
        start = jnp.minimum(first, total - size)
        return fn(start + jnp.arange(size) >= first, *_sliced(args, start, size, 0))

    def add(index: jax.Array, sums: T) -> T:
        return map_leaves(jnp.add, sums, chunk(index * size))

    zeros = map_leaves(jnp.zeros_like, jax.eval_shape(chunk, 0))
    return cast(T, lax.fori_loop(0, -(-total // size), add, zeros))


def count_down(
    start: Callable[[jax.Array], T], step: Callable[[jax.Array, T], T], count: jax.Array, fused: int
) -> T:
    """From `start(first)`, `step(left, state)` for each `left` from `first >= count` down to 1.

    Each trip of a loop takes the state through memory, so an accelerator makes `fused` steps in a
    trip, and `first` is a multiple of that. The extra steps must have no effect on the result.
    """
    start, step = jit(start, inline=True), jit(step, inline=True)  # one trace serves both loops

    def one_by_one(count: jax.Array) -> T:
        return cast(T, lax.fori_loop(0, count, lambda i, now: step(count - i, now), start(count)))

    def in_groups(count: jax.Array) -> T:
        trips = -(-count // fused)

        def trip(index: jax.Array, state: T) -> T:
            lefts = (trips - index) * fused - jnp.arange(fused, dtype=count.dtype)
            return lax.scan(lambda now, left: (step(left, now), None), state, lefts, unroll=True)[0]

        return cast(T, lax.fori_loop(0, trips, trip, start(trips * fused)))

    return cast(T, lax.platform_dependent(count, cpu=one_by_one, default=in_groups))


@jax.custom_batching.custom_vmap
def largest_in_batch(choice: jax.Array) -> jax.Array:
    """`choice`, a count or a flag; under `vmap`, the largest of the whole batch.

    A `lax.cond` on it runs one branch for the batch, where it would otherwise run both.
    """
    return choice


@largest_in_batch.def_vmap
def _(size: int, batched: list[bool], choices: jax.Array) -> tuple[jax.Array, bool]:
    return largest_in_batch(choices.max(axis=0) if batched[0] else choices), False


def _sliced(args: T, start: jax.Array | int, size: int, axis: int) -> T:
    return map_leaves(lambda x: lax.dynamic_slice_in_dim(unspent(x), start, size, axis), args)


def map_axes(fn: Callable[..., T], count: int) -> Callable[..., T]:
    """`fn` mapped over the first `count` axes of all its arguments."""
    for _ in range(count):
        fn = jax.vmap(fn)
    return fn


def map_leading(fn: Callable[..., T], args: Sequence[PyTree], leads: Sequence[Shape]) -> T:
    """`fn` mapped over each argument's leading axes `leads`, which broadcast without copies."""
    shape = broadcast_shape(**{f"leading axes {i + 1}": lead for i, lead in enumerate(leads)})
    if not shape:
        return fn(*args)
    first = [lead[0] if len(lead) == len(shape) else None for lead in leads]
    rests = [lead[1:] if len(lead) == len(shape) else lead for lead in leads]
    args = [
        map_leaves(lambda x: x[0], arg) if size == 1 != shape[0] else arg
        for arg, size in zip(args, first, strict=True)
    ]
    axes = tuple(0 if size == shape[0] else None for size in first)
    return vmap(lambda *inner: map_leading(fn, inner, rests), axes)(*args)


def map_vectors(fn: Callable[..., T], *arrays: jax.Array) -> T:
    """A function of vectors, mapped over all the other axes."""
    return map_leading(fn, arrays, [array.shape[:-1] for array in arrays])


def entrywise(fn: Callable[[jax.Array, Any], T]) -> Callable[[jax.Array, Any], T]:
    """Make `fn(x, fixed)` differentiable in `x` in any mode, with no stored history.

    Each output entry must depend only on the entry of `x` that broadcasts to it. One forward pass
    then gives every slope, even through a loop of traced length. `fixed` gets no derivative.
    """
    wrapped = jax.custom_jvp(fn)

    def with_slopes(x: jax.Array, fixed: PyTree) -> tuple[T, T]:
        return jax.jvp(lambda x: fn(x, fixed), (x,), (jnp.ones_like(x),))

    @wrapped.defjvp
    def _(primals: PyTree, tangents: PyTree) -> tuple[T, T]:
        values, slopes = entrywise(with_slopes)(*primals)
        return values, map_leaves(lambda s: s * jnp.broadcast_to(tangents[0], s.shape), slopes)

    return wrapped
