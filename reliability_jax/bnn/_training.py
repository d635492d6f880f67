"""The one training loop."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax

from reliability_jax._numerics.gradients import refusing_gradient
from reliability_jax._numerics.keys import scan_keys
from reliability_jax._numerics.optimise import apply_step
from reliability_jax._numerics.pytree import all_finite, pytree, select, static
from reliability_jax._numerics.shuffle import shuffle_secrets, shuffled
from reliability_jax._numerics.typed import PyTree, map_leaves
from reliability_jax.augment import Batch, jensen_shannon
from reliability_jax.bnn._inputs import row_count
from reliability_jax.bnn._network import Key, outputs, run
from reliability_jax.bnn._problem import Minibatch, Problem, Weights, log_prior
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
        "no_dropout": (
            "Every key gives the same outputs, so dropout finds no doubt. Give the network a "
            "rate above 0, and draw its masks from the key that apply is given."
        ),
    }

    @property
    def status(self) -> Status:
        """Of all the members together."""
        return super().status.over_members(min(self.member_axes, jnp.ndim(self.ok)))


class _Learner(NamedTuple):
    free: PyTree
    state: PyTree
    optimizer_state: optax.OptState


class _Best(NamedTuple):
    validation_loss: jax.Array
    epochs: jax.Array
    free: PyTree
    state: PyTree


class _Progress(NamedTuple):
    epoch: jax.Array
    learner: _Learner
    losses: jax.Array
    validation_losses: jax.Array
    best: _Best | None


def without_derivative(name: str, fit: Callable[..., T], *arguments: PyTree, **fixed: object) -> T:
    """`fit(*arguments)`, which raises if differentiated: no rule follows training or sampling."""
    return refusing_gradient(fit(*lax.stop_gradient(arguments), **fixed), arguments, name)


def fit_point(key: jax.Array, problem: Problem) -> tuple[Weights, PyTree, TrainingInfo]:
    """One member's most probable weights, and its state."""

    def loss(
        weights: Weights, state: PyTree, batch: Minibatch, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        rows, mask = batch
        apply = problem.in_training(rows.tap)
        out, moved = run(apply, weights.params, state, rows.x, key, True)
        fit = problem.likelihood.log_prob(out, weights.noise, rows.y).sum(where=mask)
        prior = log_prior(problem.prior_std, weights)
        value = -(fit * (row_count(problem.x) / row_count(rows.x)) + prior) / problem.rows
        return value + inconsistency(problem, weights, state, batch, out, key), moved

    start_key, train_key = jax.random.split(key)
    return train(train_key, problem, *problem.start(start_key), loss, lambda weights: weights)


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
    return rows.consistency * total * (row_count(problem.x) / row_count(rows.x)) / problem.rows


def train(
    key: jax.Array,
    problem: Problem,
    free: T,
    state: PyTree,
    loss: Callable[[T, PyTree, Minibatch, jax.Array], tuple[jax.Array, PyTree]],
    point: Callable[[T], Weights],
) -> tuple[T, PyTree, TrainingInfo]:
    """Descend `loss(free, state, batch, key) -> (value, state)`. `point(free)` is validated."""
    rows, size, epochs = row_count(problem.x), problem.batch_size, problem.epochs
    steps, dtype = -(-rows // size), problem.prior_std.dtype
    optimizer = problem.optimizer or optax.adam(
        optax.cosine_decay_schedule(problem.learning_rate, max(steps * epochs, 1))
    )

    def step(now: _Learner, key: jax.Array, picks: jax.Array | None) -> tuple[_Learner, jax.Array]:
        transform_key, loss_key = jax.random.split(key)
        plain, mask = _plain_batch(problem, picks)
        changed = problem.transformed(transform_key, plain, point(now.free).params, now.state)
        batch = Minibatch(changed, mask)
        (value, state), gradient = jax.value_and_grad(loss, has_aux=True)(
            now.free, now.state, batch, loss_key
        )

        def same_loss(trial: T) -> jax.Array:
            return loss(trial, now.state, batch, jax.random.clone(loss_key))[0]

        free, inner = apply_step(
            optimizer, same_loss, now.free, now.optimizer_state, value, gradient
        )
        # In the dtypes that the loop began with, which a float64 schedule would widen.
        return map_leaves(
            lambda a, b: jnp.asarray(b, a.dtype), now, _Learner(free, state, inner)
        ), value

    def validated(epochs: jax.Array, learner: _Learner) -> _Best | None:
        if problem.validation is None:
            return None
        (x, y), weights = problem.validation, point(learner.free)
        out = outputs(problem.network.apply, weights.params, learner.state, x)
        score = -problem.likelihood.log_prob(out, weights.noise, y).mean()
        return _Best(score, epochs, learner.free, learner.state)

    def epoch(now: _Progress) -> _Progress:
        order_key, steps_key = jax.random.split(jax.random.fold_in(key, now.epoch))
        draws = jax.random.split(steps_key, steps), _order(order_key, rows, steps, size)
        learner, values = scan_keys(step, now.learner, *draws)
        losses = now.losses.at[now.epoch].set(values.mean())
        held_out, best = now.validation_losses, now.best
        if best and (new := validated(now.epoch + 1, learner)):
            held_out = held_out.at[now.epoch].set(new.validation_loss)
            best = select(new.validation_loss < best.validation_loss, new, best)
        return _Progress(now.epoch + 1, learner, losses, held_out, best)

    def patient(now: _Progress) -> jax.Array:
        assert now.best
        assert problem.patience
        return (now.epoch < epochs) & (now.epoch - now.best.epochs < problem.patience)

    blank, zero = jnp.full(epochs, jnp.nan, dtype), jnp.zeros((), jnp.int32)
    learner = _Learner(free, state, optimizer.init(free))
    first = last = _Progress(zero, learner, blank, blank, validated(zero, learner))
    first_loss = last_loss = loss(free, state, _plain_batch(problem, jnp.arange(size)), key)[0]
    if epochs:
        # Under vmap, a loop whose length varies by member would select among all of its arrays.
        if problem.patience is None:
            last = lax.fori_loop(0, epochs, lambda _, now: epoch(now), first)
        else:
            last = lax.while_loop(patient, epoch, first)
        last_loss = last.losses[last.epoch - 1]
    sound = all_finite((last.learner.free, last.learner.state)) & stayed_near(first_loss, last_loss)
    invalid = jnp.isnan(
        first_loss
        + problem.learning_rate
        + sum(part.sum() for part in jax.tree.leaves((problem.x, problem.y)))
    )
    if first.best:  # no epoch would ever beat a first score of NaN
        invalid |= jnp.isnan(first.best.validation_loss)
    info = TrainingInfo.judged(
        {"not_finite": invalid, "diverged": ~sound},
        losses=last.losses,
        validation_losses=last.validation_losses if last.best else None,
        epochs=last.best.epochs if last.best else last.epoch,
    )
    kept = last.best or last.learner
    return kept.free, kept.state, info


def stayed_near(first: jax.Array, last: jax.Array) -> jax.Array:
    """Whether a loss for each row has not ended far above where it began."""
    return last <= first + 10 + 9 * abs(first)


def _order(key: jax.Array, rows: int, steps: int, size: int) -> jax.Array | None:
    """Each step's rows. The last batch is filled up from the first."""
    if size == rows:
        return None
    places = jnp.arange(steps * size).reshape(steps, size) % rows
    return shuffled(places, shuffle_secrets(key, rows, 2 * rows.bit_length()), rows)


def _plain_batch(problem: Problem, picks: jax.Array | None) -> Minibatch:
    whole = Minibatch(Batch(problem.x, problem.y), problem.mask)
    if picks is None:
        return whole
    return map_leaves(lambda part: part.at[picks].get(mode="promise_in_bounds"), whole)
