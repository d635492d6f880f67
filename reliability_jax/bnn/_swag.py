"""SWAG: a Gaussian from the weights that stochastic gradient descent visits."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import largest_eigenvalue, matmul
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree, jit, map_leaves, vmap
from reliability_jax.bnn._data import Data, Minibatch
from reliability_jax.bnn._fitted import Members
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._loops import train
from reliability_jax.bnn._network import Network
from reliability_jax.bnn._points import members_differ
from reliability_jax.bnn._problem import Problem, Training, Weights, checked_problem, compiled
from reliability_jax.bnn._statistics import fresh_statistics
from reliability_jax.bnn._training import Learner, Recipe, TrainingInfo, without_derivative

_MOMENTUM, _LARGEST_STEP = 0.9, 0.05
# The default step times the sharpness. With this momentum, descent diverges at 3.8.
_SHARE_OF_SHARPNESS = 0.5


def swag(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    *,
    members: int = 1,
    snapshots: int = 20,
    rank: int = 20,
    draws: int = 30,
    step_size: Numbers | None = None,
    **training: Unpack[Training],
) -> tuple[Members, TrainingInfo]:
    """SWAG; with several `members`, MultiSWAG. The fit holds `members * draws` networks.

    After training as `ensemble` does, each member goes on by stochastic gradient descent, with a
    constant step and a momentum of 0.9, and notes its weights after each epoch. It then draws from

        N(their mean, (diag(their variance) + D D' / (rank - 1)) / 2)

    where D has the last `rank` of them, less the mean. Each draw gets batch statistics of its own,
    from about 1,000 rows. The spread is that of the batches' noise, so it grows with
    `step_size`, and is no posterior's. Given `params`, it trains first only if `epochs` is given.
    Maddox, Garipov, Izmailov, Vetrov and Wilson (2019), arXiv:1902.02476; Wilson and Izmailov
    (2020), arXiv:2002.08791.

    Args:
        key, network, likelihood, x, y, training: As in `single`. An epoch needs several batches.
        members: How many networks to train, each with a Gaussian of its own.
        snapshots: The epochs at the constant step. `info.losses` has theirs last.
        rank: How many of them to keep whole. It is at most `snapshots`.
        draws: Networks to draw from each Gaussian.
        step_size: For the loss of one row. By default 0.05, or less where the loss is sharp: 0.5
            over the largest eigenvalue of a batch's Hessian.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
        >>> problem = rj.bnn.mlp(1, [8]), rj.bnn.Gaussian(0.1), x, x**2
        >>> fitted, info = rj.bnn.swag(key, *problem, members=2, batch_size=10)
        >>> fitted.predict(key, x).members.mean.shape, info.ok.shape
        ((60, 50), (2,))
    """
    own = "batch_size", "transform", "precision", "checkpoint", "progress"
    problem = checked_problem(network, likelihood, x, y, training, retrain=False, own=own)
    if problem.steps < 2:
        raise InputError(
            "swag takes its spread from the batches' noise, and one batch has all the rows: lower "
            "batch_size"
        )
    if problem.transform is None and problem.repeats_batches():
        raise InputError(
            "swag takes its spread from the batches' noise, and x repeats the same batches in each "
            "epoch: give arrays, a loader that shuffles, or a random transform"
        )
    if checks.checked_count("members", members) > 1 and not members_differ(problem):
        raise InputError("the members would all be the same: leave out params=, or give arrays")
    snapshots = checks.checked_count("snapshots", snapshots, 2)
    if step_size is not None:
        dtype = problem.prior_std.dtype
        step_size = checks.checked_scalar("step_size", step_size, checks.POSITIVE, dtype)
    wander = _Wander(step_size, min(checks.checked_count("rank", rank, 2), snapshots))
    counts = {"members": int(members), "draws": checks.checked_count("draws", draws)}
    return without_derivative("bnn.swag", _fit, key, problem, wander, snapshots=snapshots, **counts)


class _Visits(NamedTuple):
    """Of the flat weights."""

    step_size: jax.Array
    mean: jax.Array
    squares: jax.Array  # the sum of squared distances from the mean
    latest: jax.Array  # `(rank, size)`, in no order


@pytree
class _Wander(Recipe):
    step_size: jax.Array | None
    rank: int = static()

    def learner(self, problem: Problem, free: Weights, state: PyTree) -> Learner:
        flat, unravel = ravel_pytree(free)
        step_size = self.step_size
        if step_size is None:
            batch = problem.data.first(problem.batch_size)

            def loss(flat: jax.Array) -> jax.Array:
                return self.loss(problem, unravel(flat), state, batch, jax.random.key(0))[0]

            sharpness = largest_eigenvalue(jax.random.key(1), loss, flat)
            step_size = jnp.minimum(_LARGEST_STEP, _SHARE_OF_SHARPNESS / sharpness)
        zeros = jnp.zeros_like(flat)
        visits = _Visits(step_size, zeros, zeros, jnp.zeros((self.rank, len(flat)), flat.dtype))
        return Learner(free, state, map_leaves(jnp.zeros_like, free), visits)

    def step(
        self, problem: Problem, learner: Learner, batch: Minibatch, key: jax.Array
    ) -> tuple[Learner, jax.Array]:
        free, state, velocity, visits = learner
        loss = partial(self.loss, problem)
        (value, state), slope = jax.value_and_grad(loss, has_aux=True)(free, state, batch, key)
        velocity = map_leaves(lambda old, new: _MOMENTUM * old + new, velocity, slope)
        free = map_leaves(lambda weight, move: weight - visits.step_size * move, free, velocity)
        return Learner(free, state, velocity, visits), value

    def after_epoch(self, problem: Problem, learner: Learner, epoch: jax.Array) -> Learner:
        flat, (step_size, mean, squares, latest) = ravel_pytree(learner.free)[0], learner.notes
        # Welford's update, since the spread is tiny beside the weights.
        moved = mean + (flat - mean) / (epoch + 1).astype(flat.dtype)
        squares += (flat - mean) * (flat - moved)
        visits = _Visits(step_size, moved, squares, latest.at[epoch % self.rank].set(flat))
        return learner._replace(notes=visits)


@compiled(static_argnames=("members", "snapshots", "draws"))
def _fit(
    key: jax.Array, problem: Problem, wander: _Wander, members: int, snapshots: int, draws: int
) -> tuple[Members, TrainingInfo]:
    train_key, wander_key, draw_key, statistics_key = jax.random.split(key, 4)
    first = train(train_key, problem, Recipe(), members)
    again = replace(problem, epochs=snapshots, validation=None, patience=None)
    last = train(wander_key, again, wander, members, (first.free, first.state), phase=1)

    weights = _drawn(draw_key, last.free, last.notes, snapshots, draws)
    states = map_leaves(lambda leaf: jnp.repeat(leaf, draws, axis=0), last.state)
    states = fresh_statistics(statistics_key, problem, attrgetter("params"), weights, states)

    spreads = last.notes.squares.sum(axis=1)
    info = replace(first.info, losses=jnp.hstack([first.info.losses, last.info.losses]))
    info = info.with_problems(
        not_finite=first.info.problems["not_finite"] | jnp.isnan(last.notes.step_size),
        diverged=first.info.problems["diverged"] | ~last.info.ok,
        no_spread=spreads == 0,
    )
    return Members._of(problem, info.status, weights, states, False), info


@jit(static_argnums=(3, 4))
def _drawn(key: jax.Array, like: Weights, visits: _Visits, snapshots: int, draws: int) -> Weights:
    """Stacked, with each member's draws together."""

    def of_member(key: jax.Array, like: Weights, visits: _Visits) -> Weights:
        _, mean, squares, latest = visits
        own_key, shared_key = jax.random.split(key)
        own = jax.random.normal(own_key, (draws, len(mean)), mean.dtype)
        shared = jax.random.normal(shared_key, (draws, len(latest)), mean.dtype)
        diagonal = own * jnp.sqrt(jnp.maximum(squares, 0) / (snapshots - 1))[None]
        low_rank = matmul(shared, latest - mean[None]) / (len(latest) - 1) ** 0.5
        drawn: Weights = vmap(ravel_pytree(like)[1])(mean[None] + (diagonal + low_rank) / 2**0.5)
        return drawn

    drawn = vmap(of_member)(jax.random.split(key, len(visits.mean)), like, visits)
    return map_leaves(lambda leaf: lax.collapse(leaf, 0, 2), drawn)
