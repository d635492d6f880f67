"""The loops round `_training`'s step: one that is compiled whole, and one that the host drives."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import is_traced
from reliability_jax._numerics.keys import scan_keys
from reliability_jax._numerics.pytree import select
from reliability_jax._numerics.shuffle import shuffle_secrets, shuffled
from reliability_jax._numerics.thin_products import fast_thin_products
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.bnn import _training
from reliability_jax.bnn._data import (
    Arrays,
    Minibatch,
    Streamed,
    compiled_closure,
    is_compiling,
    summed,
)
from reliability_jax.bnn._devices import Spread, each_member, free_devices
from reliability_jax.bnn._hooks import Hooks
from reliability_jax.bnn._inputs import take
from reliability_jax.bnn._problem import Problem, Weights
from reliability_jax.bnn._resuming import Keeper
from reliability_jax.bnn._sources import Block, Mapped, on_device
from reliability_jax.bnn._training import Learner, Recipe, Run, Trained, TrainingInfo

T = TypeVar("T")
# Free numbers and a state, in place of the recipe's own.
Start: TypeAlias = tuple[PyTree, PyTree] | None


def fit_point(key: jax.Array, problem: Problem) -> tuple[Weights, PyTree, TrainingInfo]:
    """One member's most probable weights, and its state."""
    trained = train(key, problem, Recipe())
    return trained.free, trained.state, trained.info


def train(
    key: jax.Array,
    problem: Problem,
    recipe: Recipe,
    members: int | None = None,
    start: Start = None,
    phase: int = 0,
) -> Trained:
    """One member; or several, whose axis then leads `start` and every result.

    A method that trains twice gives each time its own `phase`, which a checkpoint keeps apart.
    """
    if members is not None:
        return train_each(jax.random.split(key, members), problem, recipe, start, phase)
    if not _on_host(problem, key):
        return _compiled_loop(problem, recipe, key, start)
    trained = take(train_each(key[None], problem, recipe, take(start, None), phase), 0)
    return trained._replace(info=replace(trained.info, member_axes=0))


def train_each(
    keys: jax.Array, problem: Problem, recipe: Recipe, start: Start = None, phase: int = 0
) -> Trained:
    """A member for each key."""
    if _on_host(problem, keys):
        trained = _HostLoop(keys, problem, recipe, start).run(phase)
    else:
        each = each_member(partial(_compiled_loop, problem, recipe), _in_turn(problem, keys))
        trained = (fast_thin_products(each) if len(keys) > 1 else each)(keys, start)
    return trained._replace(info=replace(trained.info, member_axes=1))


def fold_batches(
    key: jax.Array,
    problem: Problem,
    fn: Callable[[T, jax.Array, Minibatch], T],
    carry: T,
    most: int,
) -> T:
    """`carry = fn(carry, key, batch)` for an epoch's first `most` batches, before any transform."""
    data = problem.data
    keys, order = take(_draws(problem, key, 0), slice(most))
    if isinstance(data, Arrays):
        return scan_keys(lambda c, k, at: (fn(c, k, data.at(at)), None), carry, keys, order)[0]
    assert isinstance(data, Streamed)
    folded = compiled_closure(lambda carry, key, block: fn(carry, key, data.batch(block)))
    for index, block in enumerate(islice(_blocks(problem, order, 0), most)):
        carry = folded(jax.block_until_ready(carry), keys[index], on_device(block))
    return carry


def _on_host(problem: Problem, key: jax.Array) -> bool:
    return problem.needs_host or (problem.may_spread(key) and not is_compiling())


def _in_turn(problem: Problem, keys: jax.Array) -> bool:
    return len(keys) > 1 and problem.uses("conv_general_dilated")


def _compiled_loop(problem: Problem, recipe: Recipe, key: jax.Array, start: Start) -> Trained:
    def validated(now: Run) -> Run:
        if problem.validation is None:
            return now
        return _training.scored(now, _validation_loss(problem, recipe, now.learner))

    def epoch(now: Run) -> Run:
        learner, loss = _steps_in_memory(problem, recipe, key, now)
        return validated(_training.end_epoch(problem, recipe, now, learner, loss))

    first, key = _training.begin(problem, recipe, key, start)
    last = validated(first)
    # Under vmap, a loop whose length varies by member would select among all of its arrays.
    if problem.epochs and problem.patience is None:
        last = lax.fori_loop(0, problem.epochs, lambda _, now: epoch(now), last)
    elif problem.epochs:
        last = lax.while_loop(partial(_training.goes_on, problem), epoch, last)
    return _training.finish(problem, last)


class _HostLoop:
    """The same epochs for all members at once, with the host between them, or between steps."""

    def __init__(self, keys: jax.Array, problem: Problem, recipe: Recipe, start: Start) -> None:
        if is_traced(keys, problem, recipe, start) or is_compiling():
            raise InputError(
                "a fit with batches, checkpoint= or progress= runs on the host, so not under "
                "jit, vmap or grad: loop in Python, or give arrays and leave those options out"
            )
        problem = problem if start else problem.with_streamed_noise()
        devices = free_devices(()) if problem.may_spread(keys) else []
        self._problem, self._recipe, self._start = problem, recipe, (keys, start)
        self._hooks = problem.hooks or Hooks(None, None)
        spread = Spread.over(devices, len(keys), problem.batch_size)
        self._spread = spread = replace(spread, in_turn=_in_turn(problem, keys))
        placed = replace(problem.detached(), batch_sharding=spread.batch_sharding)
        self._shared = spread.shared((placed, recipe))
        self._figures: dict[str, float] = {}

    def run(self, phase: int) -> Trained:
        """From the checkpoint, if there is one."""
        problem, store, keeper = self._problem, self._hooks.checkpoint, None
        runs, keys = self._each(_training.begin, *self._spread.own(self._start))
        runs = self._validated(runs)
        if store is not None and problem.epochs:
            keeper = Keeper(store, phase, problem, self._recipe, self._start)
            runs = self._spread.own(keeper.restored(runs) or runs)
        epoch, going = self._status(runs)
        while going:
            self._report(epoch * problem.steps)
            learners, losses = self._steps(keys, runs, epoch)
            ended = self._validated(self._each(_training.end_epoch, runs, learners, losses))
            runs = ended if problem.patience is None else self._each(_unless_stopped, runs, ended)
            epoch, going = self._status(runs)
            if keeper is not None:
                keeper.save(runs, epoch, last=not going)
        self._report(epoch * problem.steps, last=True)
        return self._spread.gathered(self._each(_finish, runs))

    def _each(self, fn: Callable[..., T], *own: PyTree) -> T:
        return self._spread.each(fn, self._shared, *own)

    def _steps(self, keys: jax.Array, runs: Run, epoch: int) -> tuple[Learner, jax.Array]:
        problem, spread, keys = self._problem, self._spread, jax.random.clone(keys)
        if isinstance(problem.data, Arrays):
            return self._each(_steps_in_memory, keys, runs)
        step_keys, order = self._each(_epoch_draws, keys, runs)
        learners, total = runs.learner, jnp.zeros_like(runs.first_loss)
        for index, block in enumerate(_blocks(problem, order, epoch)):
            # A stream's members share each batch. Those of a memory map have their own.
            own = block.shown.ndim == 2
            rows = spread.batch(on_device(block), own=own)
            shared = *self._shared, np.int32(index), None if own else rows
            # The host reads one batch ahead of the device, and no more.
            carry = learners, jax.block_until_ready(total), jax.random.clone(step_keys)
            learners, total = spread.each(_step_on_block, shared, *carry, rows if own else None)
            if index:
                self._report(epoch * problem.steps + index)
        return learners, total / problem.steps

    def _validated(self, runs: Run) -> Run:
        rows = self._problem.validation
        if rows is None:
            return runs
        if isinstance(rows, Streamed):
            losses = summed(
                self._spread.each(_held_out_block, (*self._shared, block), runs.learner)
                for block in rows.chunks()
            )
        else:
            losses = self._each(_validation_loss, runs.learner)
        return self._spread.each(_training.scored, (), runs, losses)

    def _status(self, runs: Run) -> tuple[int, bool]:
        """The epochs that are done, and whether any member goes on."""
        if not self._problem.epochs:
            return 0, False
        epochs, going, figures = jax.device_get(self._each(_status, runs))
        if epoch := int(epochs.max()):
            self._figures = {name: float(own.mean()) for name, own in figures.items()}
        return epoch, bool(going.any())

    def _report(self, done: int, last: bool = False) -> None:
        if self._hooks.progress is not None and self._problem.epochs:
            total = done if last else self._problem.steps * self._problem.epochs
            self._hooks.progress(done, total, dict(self._figures))


def _blocks(problem: Problem, order: jax.Array | None, epoch: int) -> Iterator[Block]:
    """An epoch's batches, all of one size. An `order` with the members' axis gives them it too."""
    assert isinstance(problem.data, Streamed)
    source = problem.data.opened()
    if isinstance(source, Mapped):
        picks = np.arange(source.count)[None] if order is None else np.asarray(order)
        yield from map(source.at, np.moveaxis(picks, -2, 0))
        return
    last = None
    for block in source.blocks(epoch):
        # A short batch is filled from the one before, so that its statistics are like the others'.
        last = block.padded(source.largest, last)
        yield last


# The rest are for one member.


@jit(static_argnums=(0, 1))
def _keys_and_order(
    steps: int, shuffle: tuple[int, int] | None, key: jax.Array, epoch: jax.Array | int
) -> tuple[jax.Array, jax.Array | None]:
    order_key, steps_key = jax.random.split(jax.random.fold_in(key, epoch))
    keys = jax.random.split(steps_key, steps)
    if shuffle is None:
        return keys, None
    rows, size = shuffle
    places = jnp.arange(steps * size).reshape(steps, size) % rows
    return keys, shuffled(places, shuffle_secrets(order_key, rows, 2 * rows.bit_length()), rows)


def _draws(
    problem: Problem, key: jax.Array, epoch: jax.Array | int
) -> tuple[jax.Array, jax.Array | None]:
    """Each step's key, and its rows if it picks any. The last batch is filled from the first."""
    shuffle = (problem.data.count, problem.batch_size) if problem.shuffles else None
    return _keys_and_order(problem.steps, shuffle, key, epoch)


def _epoch_draws(
    problem: Problem, _: Recipe, key: jax.Array, now: Run
) -> tuple[jax.Array, jax.Array | None]:
    return _draws(problem, key, now.epoch)


def _steps_in_memory(
    problem: Problem, recipe: Recipe, key: jax.Array, now: Run
) -> tuple[Learner, jax.Array]:
    data = problem.data.whole("this loop")

    def step(now: Learner, key: jax.Array, picks: jax.Array | None) -> tuple[Learner, jax.Array]:
        return _training.step(problem, recipe, now, key, data.at(picks))

    learner, losses = scan_keys(step, now.learner, *_draws(problem, key, now.epoch))
    return learner, losses.mean()


def _step_on_block(
    problem: Problem,
    recipe: Recipe,
    index: jax.Array,
    shared: Block | None,
    learner: Learner,
    total: jax.Array,
    keys: jax.Array,
    own: Block | None,
) -> tuple[Learner, jax.Array]:
    assert isinstance(problem.data, Streamed)
    block = shared or own
    assert block
    learner, loss = _training.step(problem, recipe, learner, keys[index], problem.data.batch(block))
    return learner, total + loss


def _validation_loss(problem: Problem, recipe: Recipe, learner: Learner) -> jax.Array:
    assert isinstance(problem.validation, Arrays)
    return _training.held_out_loss(problem, recipe, learner, problem.validation.at(None))


def _held_out_block(problem: Problem, recipe: Recipe, block: Block, learner: Learner) -> jax.Array:
    assert isinstance(problem.validation, Streamed)
    return _training.held_out_loss(problem, recipe, learner, problem.validation.batch(block))


def _unless_stopped(problem: Problem, _: Recipe, before: Run, after: Run) -> Run:
    return select(_training.goes_on(problem, before), after, before)


def _status(
    problem: Problem, _: Recipe, now: Run
) -> tuple[jax.Array, jax.Array, dict[str, jax.Array]]:
    figures = {"loss": now.losses[now.epoch - 1]}
    if now.best:
        figures["validation loss"] = now.validation_losses[now.epoch - 1]
    return now.epoch, _training.goes_on(problem, now), figures


def _finish(problem: Problem, _: Recipe, last: Run) -> Trained:
    return _training.finish(problem, last)
