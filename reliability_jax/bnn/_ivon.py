"""IVON: mean-field variational inference by an online Newton step, at the cost of Adam."""

from __future__ import annotations

from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree
from reliability_jax.bnn._data import Data, Minibatch
from reliability_jax.bnn._likelihoods import Likelihood
from reliability_jax.bnn._loops import train
from reliability_jax.bnn._network import Network
from reliability_jax.bnn._problem import Problem, Training, Weights, checked_problem, compiled
from reliability_jax.bnn._training import Learner, Recipe, TrainingInfo, without_derivative
from reliability_jax.bnn._vi import MeanField

_MOMENTUM, _LEARNING_RATE = 0.9, 0.1
# By default the curvature forgets its start this many times over in a run, if that leaves it a
# memory of so many epochs and steps: its noise is about 1 / sqrt(2 epochs) of itself.
_FORGETTINGS, _LEAST_EPOCHS, _LEAST_STEPS = 10, 3, 50
_LARGEST_MOVE = 0.3  # of one weight, in units of the learning rate


def ivon(
    key: jax.Array,
    network: Network,
    likelihood: Likelihood,
    x: Data,
    y: Numbers | None = None,
    *,
    temperature: Numbers = 1.0,
    first_curvature: Numbers = 1.0,
    memory: Numbers | None = None,
    **training: Unpack[Training],
) -> tuple[MeanField, TrainingInfo]:
    """Improved variational online Newton: the independent normals that `vi` seeks, found faster.

    Each weight has a mean m, a curvature h of the loss for one row, and the variance
    s^2 = temperature / (rows h). A step draws w = m + s e, takes the gradient g there, and sets

        h += (g e / s - h) / memory + (g e / s - h)^2 / (2 h memory^2)
        m -= learning_rate * (the running mean of g) / h

    The second term keeps h positive. A Newton step longer than 0.3 is cut to that. The rate starts
    at 0.1 by default, and falls to 0 along a cosine. Validation scores the mean weights. Shen,
    Daheim, Cong and others (2024), arXiv:2402.17641.

    Args:
        key, network, likelihood, x, y, training: As in `single`, but with no `optimizer`.
        temperature: Below 1, the variances are that much smaller: the paper's effective sample
            size is rows / temperature. Large networks underfit at 1.
        first_curvature: Where h starts.
        memory: The steps that h is a mean over: 1 / (1 - beta_2). By default a tenth of all, but
            at least three epochs. The paper's is longer than its runs, so that h stays near its
            start; with the default, `ok` is false if it has.

    Example:
        >>> key, x = jax.random.key(0), jnp.linspace(-1, 1, 50)
        >>> problem = rj.bnn.mlp(1, ()), rj.bnn.Gaussian(0.5), x, 2 * x
        >>> fitted, info = rj.bnn.ivon(key, *problem, epochs=3000)
        >>> print(f"{fitted.params['output']['kernel'][0, 0]:.0f} {info.ok}")
        2 True
    """
    if training.get("optimizer") is not None:
        raise InputError("ivon is an optimizer of its own: leave out optimizer=")
    if training.get("learning_rate") is None:
        training["learning_rate"] = _LEARNING_RATE
    problem = checked_problem(network, likelihood, x, y, training, retrain=True)

    def scalar(name: str, value: Numbers, domain: checks.Domain = checks.POSITIVE) -> jax.Array:
        return checks.checked_scalar(name, value, domain, problem.prior_std.dtype)

    steps = problem.steps * max(problem.epochs / _FORGETTINGS, _LEAST_EPOCHS)
    at_least_one = checks.Domain("at least 1", lambda x: x >= 1)
    newton = _OnlineNewton(
        scalar("temperature", temperature),
        scalar("first_curvature", first_curvature),
        scalar("memory", max(steps, _LEAST_STEPS) if memory is None else memory, at_least_one),
    )
    return without_derivative("bnn.ivon", _fit, key, problem, newton, judged=memory is None)


class _Estimates(NamedTuple):
    """Of the flat weights."""

    steps: jax.Array
    slope: jax.Array
    curvature: jax.Array  # with the prior's


@pytree
class _OnlineNewton(Recipe):
    temperature: jax.Array
    first_curvature: jax.Array
    memory: jax.Array

    def stds(self, problem: Problem, estimates: _Estimates) -> jax.Array:
        """Of the flat weights."""
        return jnp.sqrt(self.temperature / (problem.rows * estimates.curvature))

    def learner(self, problem: Problem, free: Weights, state: PyTree) -> Learner:
        zeros = jnp.zeros_like(ravel_pytree(free)[0])
        estimates = _Estimates(jnp.zeros((), jnp.int32), zeros, zeros + self.first_curvature)
        return Learner(free, state, None, estimates)

    def step(
        self, problem: Problem, learner: Learner, batch: Minibatch, key: jax.Array
    ) -> tuple[Learner, jax.Array]:
        (mean, unravel), (steps, slope, curvature) = ravel_pytree(learner.free), learner.notes
        draw_key, loss_key = jax.random.split(key)
        white = jax.random.normal(draw_key, mean.shape, mean.dtype)
        stds = self.stds(problem, learner.notes)

        def loss(flat: jax.Array) -> tuple[jax.Array, PyTree]:
            return self.loss(problem, unravel(flat), learner.state, batch, loss_key)

        (value, state), gradient = jax.value_and_grad(loss, has_aux=True)(mean + stds * white)
        change = (gradient * white / stds - curvature) / self.memory
        curvature += change + change**2 / (2 * curvature)
        slope = _MOMENTUM * slope + (1 - _MOMENTUM) * gradient
        unbiased = slope / (1 - _MOMENTUM ** (steps + 1).astype(mean.dtype))

        total = max(problem.steps * problem.epochs, 1)
        rate = optax.cosine_decay_schedule(problem.learning_rate, total)(steps)
        move = rate * jnp.clip(unbiased / curvature, -_LARGEST_MOVE, _LARGEST_MOVE)
        estimates = _Estimates(steps + 1, slope, curvature)
        return Learner(unravel(mean - move.astype(mean.dtype)), state, None, estimates), value


@compiled(static_argnames="judged")
def _fit(
    key: jax.Array, problem: Problem, newton: _OnlineNewton, judged: bool
) -> tuple[MeanField, TrainingInfo]:
    weights, state, estimates, info = train(key, problem, newton)
    stds = ravel_pytree(weights)[1](newton.stds(problem, estimates))
    start = newton.first_curvature * (1 - 1 / newton.memory) ** estimates.steps
    info = info.with_problems(
        not_finite=info.problems["not_finite"] | jnp.isnan(sum(jax.tree.leaves(newton))),
        diverged=info.problems["diverged"] | ~jnp.isfinite(estimates.curvature).all(),
        unlearned=judged & (jnp.median(start / estimates.curvature) > 0.5),
    )
    return MeanField._with_draws(key, problem, info.status, weights, state, stds), info
