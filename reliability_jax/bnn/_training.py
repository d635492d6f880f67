"""One member's training: its start, its step, and the books of each epoch. `_loops` runs them."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax

from reliability_jax._numerics.gradients import refusing_gradient
from reliability_jax._numerics.optimise import apply_step
from reliability_jax._numerics.pytree import all_finite, pytree, select, static
from reliability_jax._numerics.typed import PyTree, map_leaves
from reliability_jax.augment import jensen_shannon
from reliability_jax.bnn._data import Arrays, Minibatch
from reliability_jax.bnn._network import Key, outputs, run
from reliability_jax.bnn._problem import Problem, Weights, log_prior
from reliability_jax.fit import Info, Status

T = TypeVar("T")


@pytree
class TrainingInfo(Info):
    """The report of a fit. Where there are members or chains, each field has their axis.

    `ok` is false if the loss or the weights stopped being finite, or the loss ended far above where
    it began. It does not say that training converged: look at the losses.

    Attributes:
        losses, validation_losses: Each epoch's, `(..., epochs)`, and NaN after an early stop.
        epochs: How many epochs went into the weights that were kept.
        member_axes: 1 if the last axis of `ok` is the members', which `status` judges as one.
    """

    losses: jax.Array
    validation_losses: jax.Array | None
    epochs: jax.Array
    member_axes: int = static(default=0)

    remedies: ClassVar = {
        "diverged": (
            "Training diverged. Lower the learning rate or step size, and standardise the inputs "
            "and targets."
        ),
        "unmixed": (
            "The chains did not mix, or are too short to show it. They predict differently, or "
            "stand still (see info.rhat), so take the draws for an ensemble and not for the "
            "posterior. Raise draws, warmup and thin."
        ),
        "not_linear": (
            "The outputs are not linear in the layer that was taken for the last. Name it with "
            "last_layer=, remove a final activation or whatever mixes or rescales single outputs, "
            "or use subset='all'."
        ),
        "bad_curvature": (
            "The curvature is not finite, or bends the wrong way. Standardise the inputs and "
            "targets; for your own likelihood, give `information` with no negative eigenvalue."
        ),
        "no_spread": "The weights stood still, so swag finds no doubt. Raise step_size.",
        "unlearned": (
            "The run was too short for ivon to learn the curvature, so most variances still come "
            "from first_curvature. Raise epochs, or lower batch_size or first_curvature."
        ),
        "no_dropout": (
            "Every key gives the same outputs, so dropout finds no doubt. Give the network a "
            "rate above 0, and draw its masks from the key that apply is given."
        ),
    }

    @property
    def status(self) -> Status:
        """Of all the members together."""
        return super().status.over_members(min(self.member_axes, jnp.ndim(self.ok)))


class Learner(NamedTuple):
    """What a step changes: the numbers that it learns, and whatever `notes` its recipe keeps."""

    free: PyTree
    state: PyTree
    optimizer_state: optax.OptState
    notes: PyTree = None


class Trained(NamedTuple):
    """Of the best epoch if there is validation, and else of the last."""

    free: PyTree
    state: PyTree
    notes: PyTree
    info: TrainingInfo


class _Best(NamedTuple):
    validation_loss: jax.Array
    epochs: jax.Array
    free: PyTree
    state: PyTree
    notes: PyTree


class Run(NamedTuple):
    """All that passes from one epoch to the next. A checkpoint stores it under these names."""

    epoch: jax.Array
    learner: Learner
    first_loss: jax.Array
    losses: jax.Array
    validation_losses: jax.Array
    best: _Best | None


@pytree
class Recipe:
    """How a method trains one member. This one descends to the most probable weights."""

    def start(self, key: jax.Array, problem: Problem) -> tuple[PyTree, PyTree]:
        """The first free numbers and state."""
        return problem.start(key)

    def point(self, problem: Problem, free: PyTree) -> Weights:
        """The weights that validation and the transform see."""
        weights: Weights = free
        return weights

    def loss(
        self, problem: Problem, free: PyTree, state: PyTree, batch: Minibatch, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """Minus the log posterior for each row, and the new state."""
        weights = self.point(problem, free)
        return misfit(problem, weights, state, batch, key, log_prior(problem.prior_std, weights))

    def optimizer(self, problem: Problem) -> optax.GradientTransformation:
        """The user's, or Adam with a cosine decay."""
        steps = max(problem.steps * problem.epochs, 1)
        rate = optax.cosine_decay_schedule(problem.learning_rate, steps)
        return problem.optimizer or optax.adam(rate)

    def learner(self, problem: Problem, free: PyTree, state: PyTree) -> Learner:
        """Before the first step."""
        return Learner(free, state, self.optimizer(problem).init(free))

    def step(
        self, problem: Problem, learner: Learner, batch: Minibatch, key: jax.Array
    ) -> tuple[Learner, jax.Array]:
        """After one batch, which is transformed already; and that batch's loss."""

        def loss(free: PyTree, key: jax.Array) -> tuple[jax.Array, PyTree]:
            return self.loss(problem, free, learner.state, batch, key)

        def same_loss(trial: PyTree) -> jax.Array:
            return loss(trial, jax.random.clone(key))[0]

        (value, state), slope = jax.value_and_grad(loss, has_aux=True)(learner.free, key)
        free, inner = apply_step(
            self.optimizer(problem), same_loss, learner.free, learner.optimizer_state, value, slope
        )
        return Learner(free, state, inner, learner.notes), value

    def after_epoch(self, problem: Problem, learner: Learner, epoch: jax.Array) -> Learner:
        """Before the epoch, which counts from 0, is validated."""
        return learner


def without_derivative(name: str, fit: Callable[..., T], *arguments: PyTree, **fixed: object) -> T:
    """`fit(*arguments)`, which raises if differentiated: no rule follows training or sampling."""
    return refusing_gradient(fit(*lax.stop_gradient(arguments), **fixed), arguments, name)


def misfit(
    problem: Problem,
    weights: Weights,
    state: PyTree,
    batch: Minibatch,
    key: Key,
    prior: jax.Array | float = 0.0,
) -> tuple[jax.Array, PyTree]:
    """A batch's estimate of -(log likelihood + `prior`) for each row, and the new state."""
    rows, mask = batch
    out, moved = run(problem.in_training(rows.tap), weights.params, state, rows.x, key, True)
    fit = problem.likelihood.log_prob(out, weights.noise, rows.y).sum(where=mask)
    value = -(fit * problem.batch_scale + prior) / problem.rows
    return value + inconsistency(problem, weights, state, batch, out, key), moved


def inconsistency(
    problem: Problem, weights: Weights, state: PyTree, batch: Minibatch, out: jax.Array, key: Key
) -> jax.Array | float:
    """The loss for disagreeing with `out` on a batch's other views. They share its dropout."""
    rows, mask = batch
    if rows.views is None or rows.consistency is None:
        return 0.0
    apply = problem.in_training(rows.tap)
    key = key if key is None else jax.random.clone(key)
    others = jax.vmap(lambda view: run(apply, weights.params, state, view, key, True)[0])(
        rows.views
    )
    logits = jax.vmap(lambda out: problem.likelihood.predictive(out, weights.noise).log_probs)
    total = jensen_shannon(logits(jnp.concatenate([out[None], others]))).sum(where=mask)
    return rows.consistency * total * problem.batch_scale / problem.rows


def begin(
    problem: Problem, recipe: Recipe, key: jax.Array, start: tuple[PyTree, PyTree] | None
) -> tuple[Run, jax.Array]:
    """Before any epoch or validation; and the key that the epochs share."""
    start_key, key = jax.random.split(key)
    free, state = start or recipe.start(start_key, problem)
    batch = problem.data.first(problem.batch_size)
    first_loss = recipe.loss(problem, free, state, batch, jax.random.clone(key))[0]
    blank = jnp.full(problem.epochs, jnp.nan, problem.prior_std.dtype)
    learner = recipe.learner(problem, free, state)
    return Run(jnp.zeros((), jnp.int32), learner, first_loss, blank, blank, None), key


def step(
    problem: Problem, recipe: Recipe, learner: Learner, key: jax.Array, plain: Minibatch
) -> tuple[Learner, jax.Array]:
    """After one batch, and its loss."""
    transform_key, loss_key = jax.random.split(key)
    if problem.batch_sharding is not None:
        plain = lax.with_sharding_constraint(plain, problem.batch_sharding)
    params = recipe.point(problem, learner.free).params
    rows = problem.transformed(transform_key, plain.rows, params, learner.state)
    moved, value = recipe.step(problem, learner, Minibatch(rows, plain.mask), loss_key)
    return _in_dtypes_of(learner, moved), value


def end_epoch(problem: Problem, recipe: Recipe, now: Run, learner: Learner, loss: jax.Array) -> Run:
    """With the learner that an epoch's steps have made, and their mean loss."""
    learner = _in_dtypes_of(learner, recipe.after_epoch(problem, learner, now.epoch))
    losses = now.losses.at[now.epoch].set(loss)
    return now._replace(epoch=now.epoch + 1, learner=learner, losses=losses)


def held_out_loss(problem: Problem, recipe: Recipe, learner: Learner, rows: Minibatch) -> jax.Array:
    """These validation rows' share of the mean NLL."""
    assert problem.validation
    weights = recipe.point(problem, learner.free)
    out = outputs(problem.network.apply, weights.params, learner.state, rows.rows.x)
    total = problem.likelihood.log_prob(out, weights.noise, rows.rows.y).sum(where=rows.mask)
    return -total / problem.validation.count


def scored(now: Run, loss: jax.Array) -> Run:
    """With the validation loss of its learner, which it keeps if that is the best so far."""
    new = _Best(loss, now.epoch, now.learner.free, now.learner.state, now.learner.notes)
    if now.best is None:
        return now._replace(best=new)
    best = select(loss < now.best.validation_loss, new, now.best)
    losses = now.validation_losses.at[now.epoch - 1].set(loss)
    return now._replace(validation_losses=losses, best=best)


def goes_on(problem: Problem, now: Run) -> jax.Array:
    """Whether it has epochs and patience left."""
    if problem.patience is None or now.best is None:
        return now.epoch < problem.epochs
    return (now.epoch < problem.epochs) & (now.epoch - now.best.epochs < problem.patience)


def finish(problem: Problem, last: Run) -> Trained:
    """What is kept, and the report."""
    last_loss = last.losses[last.epoch - 1] if problem.epochs else last.first_loss
    finite = all_finite((last.learner.free, last.learner.state))
    # A traced number that fails its check is NaN.
    given = [last.first_loss, problem.learning_rate]
    if isinstance(problem.data, Arrays):
        given += [part.sum() for part in jax.tree.leaves(problem.data.example)]
    if last.best:  # no epoch ever beats a first score of NaN
        given.append(last.best.validation_loss)
    info = TrainingInfo.judged(
        {
            "not_finite": jnp.isnan(sum(given)),
            "diverged": ~(finite & stayed_near(last.first_loss, last_loss)),
        },
        losses=last.losses,
        validation_losses=last.validation_losses if last.best else None,
        epochs=last.best.epochs if last.best else last.epoch,
    )
    kept = last.best or last.learner
    return Trained(kept.free, kept.state, kept.notes, info)


def stayed_near(first: jax.Array, last: jax.Array) -> jax.Array:
    """Whether a loss for each row has not ended far above where it began."""
    return last <= first + 10 + 9 * abs(first)


def _in_dtypes_of(old: Learner, new: Learner) -> Learner:
    """Those that the loop began with, which a float64 schedule would widen."""
    return map_leaves(lambda was, now: jnp.asarray(now, was.dtype), old, new)
