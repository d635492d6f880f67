"""Rows of inputs and targets, and sums over them, whether they are in memory or streamed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, programs
from reliability_jax._numerics.checks import as_array
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.digests import digest
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import even_chunk, sum_chunks
from reliability_jax._numerics.memory import default_batch_size
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree, jit, map_leaves
from reliability_jax.augment import Batch
from reliability_jax.bnn._inputs import Inputs, as_inputs, require_finite, take
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._sources import Block, Mapped, Stream, is_mapped, on_device

T = TypeVar("T")
# Inputs, or with no targets beside them, a re-iterable of (x, y) batches.
Data: TypeAlias = PyTree
# The shape and dtype of the network's outputs for these inputs.
OutputsLike: TypeAlias = Callable[[Inputs], jax.ShapeDtypeStruct]

_NOT_COMPILED = (
    "batches are read on the host, so not under jit or in a loop of JAX's: call the method outside "
    "it, or give x and y as arrays"
)


class Minibatch(NamedTuple):
    """Some rows, and which of them count."""

    rows: Batch
    mask: jax.Array | None


class Rows:
    """Hidden rows hold copies of the others, so that they cannot spoil a batch's statistics."""

    @property
    def count(self) -> int:
        """With the hidden ones."""
        raise NotImplementedError

    @property
    def shown_count(self) -> jax.Array | int:
        """How many count."""
        raise NotImplementedError

    @property
    def example(self) -> tuple[Inputs, jax.Array]:
        """Some rows `(x, y)`, for shapes and probes."""
        raise NotImplementedError

    def first(self, size: int) -> Minibatch:
        """The first rows, at most a batch of them."""
        raise NotImplementedError

    def batch_size(self, asked: int) -> int:
        """The rows in each of its batches."""
        return min(asked, self.count)

    def target_variance(self, dtype: checks.DType) -> jax.Array:
        """Of each component."""
        raise NotImplementedError

    def sum(self, fn: Callable[..., T], size: int | None = None) -> T:
        """The sum of `fn(x, y, shown)` over chunks of at most `size` rows, or of as many as fit."""
        return self.summer(fn, size)()

    def summer(self, fn: Callable[..., T], size: int | None = None) -> Callable[..., T]:
        """From `args` to the sum of `fn(x, y, shown, *args)`. It compiles once for many passes."""

        def total(*args: PyTree) -> T:
            return self._total(traced, size or fitting(args), args)

        def fitting(args: PyTree) -> int:
            row = *take(self.example, slice(1)), np.ones(1, bool)
            return default_batch_size(jax.make_jaxpr(fn)(*row, *args))

        traced = self._prepared(fn)
        return total

    def repeat(self, count: int, body: Callable[[jax.Array, T], T], start: T) -> T:
        """`lax.fori_loop`, for a body that sums over the rows."""
        return cast(T, lax.fori_loop(0, count, body, start))

    def whole(self, who: str) -> "Arrays":
        """All in memory, for `who`, which needs that."""
        raise NotImplementedError

    def detached(self) -> Self:
        """For `jit`, whose cache would keep a source alive, and compile anew for each."""
        return self

    def digest(self) -> str:
        """By which a checkpoint knows them again."""
        raise NotImplementedError

    def _prepared(self, fn: Callable[..., T]) -> Callable[..., T]:
        return fn

    def _total(self, fn: Callable[..., T], size: int, args: PyTree) -> T:
        raise NotImplementedError


@pytree
class Arrays(Rows):
    """Rows in memory, which may be traced."""

    x: Inputs
    y: jax.Array
    mask: jax.Array | None

    @property
    def count(self) -> int:
        return len(self.y)

    @property
    def shown(self) -> jax.Array:
        """Which rows count."""
        return jnp.ones(self.count, bool) if self.mask is None else self.mask

    @property
    def shown_count(self) -> jax.Array | int:
        return self.count if self.mask is None else self.mask.sum()

    @property
    def example(self) -> tuple[Inputs, jax.Array]:
        return self.x, self.y

    def first(self, size: int) -> Minibatch:
        return take(self.at(None), slice(size))

    def target_variance(self, dtype: checks.DType) -> jax.Array:
        shown = jnp.expand_dims(self.shown, range(1, self.y.ndim))
        return self.y.astype(dtype).var(0, where=shown)

    def at(self, picks: jax.Array | None) -> Minibatch:
        """These rows, or all."""
        whole = Minibatch(Batch(self.x, self.y), self.mask)
        if picks is None:
            return whole
        return map_leaves(lambda part: part.at[picks].get(mode="promise_in_bounds"), whole)

    def whole(self, who: str) -> "Arrays":
        return self

    def digest(self) -> str:
        return digest(jax.tree.leaves(self))

    def _total(self, fn: Callable[..., T], size: int, args: PyTree) -> T:
        def chunk(fresh: jax.Array, x: Inputs, y: jax.Array, shown: jax.Array) -> T:
            return fn(x, y, fresh & shown, *args)

        return sum_chunks(chunk, self.x, self.y, self.shown, size=size)


@pytree
class Streamed(Rows):
    """Rows on the host, of which the device holds a batch at a time.

    Attributes:
        head: The first batch.
        variance: Of the targets.
        steps: How many batches make an epoch.
        own_batches: Whether they come as they are, and are not picked from a memory map.
        counts: Of all rows, and of those that count.
        out: Like the outputs of the network.
    """

    head: Minibatch
    variance: jax.Array
    likelihood: Likelihood
    out: jax.ShapeDtypeStruct = static()
    counts: tuple[int, int] = static()
    steps: int = static()
    own_batches: bool = static()
    source: Stream | Mapped | None = static()

    @property
    def count(self) -> int:
        return self.counts[0]

    @property
    def shown_count(self) -> int:
        return self.counts[1]

    @property
    def example(self) -> tuple[Inputs, jax.Array]:
        return self.head.rows.x, self.head.rows.y

    def first(self, size: int) -> Minibatch:
        return take(self.head, slice(size))

    def batch_size(self, asked: int) -> int:
        return len(self.head.rows.y)

    def target_variance(self, dtype: checks.DType) -> jax.Array:
        return self.variance.astype(dtype)

    def batch(self, block: Block) -> Minibatch:
        """A block that is on the device, with its targets as the likelihood takes them."""
        y = _checked_targets("y", self.likelihood, block.y, self.out)
        return Minibatch(Batch(block.x, y), jnp.asarray(block.shown))

    def chunks(self, size: int | None = None) -> Iterator[Block]:
        """One pass, in blocks of one size."""
        source = self.opened()
        size = even_chunk(source.largest, size or source.largest)
        for block in source.blocks():
            for first in range(0, len(block.y), size):
                yield on_device(take(block, slice(first, first + size)).padded(size))

    def opened(self) -> Stream | Mapped:
        """The source, if it can be read here."""
        if self.source is None or is_compiling():
            raise InputError(_NOT_COMPILED)
        return self.source

    def repeat(self, count: int, body: Callable[[jax.Array, T], T], start: T) -> T:
        for index in range(count):
            start = body(jnp.asarray(index), start)
        return start

    def whole(self, who: str) -> Arrays:
        if not isinstance(self.source, Mapped):
            raise InputError(f"{who} needs all rows at once: give x and y as arrays, not batches")
        with jax.ensure_compile_time_eval():
            x, y, shown = on_device(self.source.at(np.arange(self.count)))
        mask = None if self.source.mask is None else jnp.asarray(shown)
        return Arrays(x, _checked_targets("y", self.likelihood, y, self.out), mask)

    def detached(self) -> Self:
        return replace(self, source=None)

    def digest(self) -> str:
        return self.opened().digest()

    def _prepared(self, fn: Callable[..., T]) -> Callable[..., T]:
        def of_block(block: Block, *args: PyTree) -> T:
            rows, shown = self.batch(block)
            return fn(rows.x, rows.y, shown, *args)

        return compiled_closure(of_block)

    def _total(self, fn: Callable[..., T], size: int, args: PyTree) -> T:
        return summed(fn(block, *args) for block in self.chunks(size))


def is_compiling() -> bool:
    """Whether operations are being recorded, as by `jit`, and not run."""
    return checks.is_traced(jnp.negative(1))


def summed(terms: Iterator[T]) -> T:
    """Their sum. The host works at most one term ahead of the device, so that none pile up."""
    total = next(terms)
    for term in terms:
        total = _added(jax.block_until_ready(total), term)
    return total


@jit
def _added(first: T, second: T) -> T:
    return map_leaves(jnp.add, first, second)


def compiled_closure(fn: Callable[..., T]) -> Callable[..., T]:
    """As `jit`, but the arrays that `fn` closes over are not copied into the program."""
    known: dict[object, tuple[Callable[..., PyTree], PyTree, PyTree]] = {}

    def call(*args: PyTree) -> T:
        leaves, structure = jax.tree.flatten(args)
        if (form := (structure, *map(jax.typeof, leaves))) not in known:
            program, like = jax.make_jaxpr(fast_convolutions(guarded(fn)), return_shape=True)(*args)
            run = jit(partial(jax.core.eval_jaxpr, programs.bare(program)))
            known[form] = run, program.consts, jax.tree.structure(like)
        run, closed_over, results = known[form]
        return cast(T, results.unflatten(run(closed_over, *leaves)))

    return call


def checked_rows(
    suffix: str,
    x: Data,
    y: Any,
    mask: jax.Array | None,
    size: int,
    likelihood: Likelihood,
    outputs_like: OutputsLike,
) -> Rows:
    """Whatever a method was given, for batches of `size`. `suffix` ends the names in messages."""
    if y is None:
        stream = Stream("validation" if suffix else "x", x)
        return _surveyed(suffix, stream, size, likelihood, outputs_like)
    mapped = is_mapped(x, y, mask) and not is_compiling()
    convert = np.asarray if mapped else as_array
    with jax.ensure_compile_time_eval():
        y = convert(y)
        stacked = isinstance(x, list | tuple) and (len(x),) == y.shape[:1]
        x = as_inputs(f"x{suffix}", x, convert, stacked)
        if (shape := jax.tree.leaves(x)[0].shape)[:1] != y.shape[:1]:
            raise InputError(f"x{suffix} has shape {shape}, and y{suffix} has shape {y.shape}")
        if mask is not None:
            checks.check_mask(mask, len(y))
            x, y = (x, y) if mapped else take((x, y), _stand_ins(mask))
    if mapped:
        source = Mapped(x, y, None if mask is None else np.asarray(mask))
        return _surveyed(suffix, source, size, likelihood, outputs_like)
    require_finite(f"x{suffix}", x)
    return Arrays(x, likelihood.checked_targets(f"y{suffix}", y, outputs_like(x)), mask)


def _stand_ins(mask: jax.Array) -> jax.Array:
    """Each row's own place, or for a hidden one that of another."""
    places = jnp.arange(len(mask))
    others = jnp.flatnonzero(mask, size=len(mask))[places % jnp.maximum(mask.sum(), 1)]
    return jnp.where(mask, places, others)


def _checked_targets(
    name: str, likelihood: Likelihood, y: Any, out: jax.ShapeDtypeStruct
) -> jax.Array:
    like = jax.ShapeDtypeStruct((len(y), *out.shape[1:]), out.dtype)
    return likelihood.checked_targets(name, y, like)


def _surveyed(
    suffix: str,
    source: Stream | Mapped,
    size: int,
    likelihood: Likelihood,
    outputs_like: OutputsLike,
) -> Streamed:
    """One pass that counts the rows and checks them, so that none stops a long training."""
    if is_compiling():
        raise InputError(_NOT_COMPILED)
    head, passed, shown, mean, squares = None, 0, 0, 0.0, 0.0
    for block in source.blocks():
        if head is None:
            head = block.padded(len(block.y))
            out = outputs_like(on_device(take(head.x, slice(1))))
        try:
            require_finite(f"x{suffix}", block.x)
            checked = _checked_targets(f"y{suffix}", likelihood, as_array(block.y), out)
        except InputError as error:
            raise InputError(f"in the batch that starts at row {passed}, {error}") from None
        y = np.asarray(checked, float)[block.shown]
        passed, shown = passed + len(block.y), shown + len(y)
        # Welford's update, which keeps its digits when the mean is large.
        before, mean = mean, mean + (y - mean).sum(axis=0) / max(shown, 1)
        squares += ((y - before) * (y - mean)).sum(axis=0)
    assert head is not None
    if isinstance(source, Mapped):
        head, steps = source.at(np.arange(min(size, passed))), -(-passed // size)
    else:
        head, steps = head.padded(source.largest), source.steps
    x, y, mask = on_device(head)
    first = Minibatch(Batch(x, _checked_targets("y", likelihood, y, out)), jnp.asarray(mask))
    variance = jnp.asarray(squares / shown, out.dtype)
    own = isinstance(source, Stream)
    return Streamed(first, variance, likelihood, out, (passed, shown), steps, own, source)
