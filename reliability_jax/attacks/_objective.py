"""What an attack raises, and which of two points is the better one."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extremes import largest
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.rows import checked_labels
from reliability_jax.attacks._threat import Threat, per_row
from reliability_jax.predictive import Categorical, Predictive, logits_of

LogitsFn = Callable[..., jax.Array | Predictive]
Loss = str | Callable[[jax.Array, jax.Array], jax.Array]


def averaged(key: jax.Array, logits_fn: LogitsFn, draws: int) -> Callable[[jax.Array], jax.Array]:
    """The mean prediction of a random model `logits_fn(key, x)`, over `draws` fixed keys.

    It is log(mean softmax), which keeps its gradient when the softmax saturates. Athalye, Carlini
    and Wagner (2018), arXiv:1802.00420.

    Example:
        >>> noisy = lambda key, x: x + jax.random.normal(key, x.shape)
        >>> rj.attacks.averaged(jax.random.key(0), noisy, 100)(jnp.zeros((3, 2))).shape
        (3, 2)
    """
    count = checks.checked_count("draws", draws)

    def mean_logits(x: jax.Array) -> jax.Array:
        keys = jax.random.split(jax.random.clone(key), count)
        each = jax.vmap(lambda key: logits_of(lambda x: logits_fn(key, x), x))(keys)
        return logsumexp(jax.nn.log_softmax(each), axis=0) - jnp.log(count).astype(each.dtype)

    return mean_logits


class Found(NamedTuple):
    """A point for each row, its loss, and whether the attack has succeeded there."""

    point: jax.Array
    value: jax.Array
    fooled: jax.Array

    def best(self, other: "Found") -> "Found":
        """Success counts first, and then the loss."""
        better = jnp.where(self.fooled == other.fooled, other.value > self.value, other.fooled)
        return Found(
            *(jnp.where(per_row(better, a), b, a) for a, b in zip(self, other, strict=True))
        )


class Objective(NamedTuple):
    """A model and checked labels. `valid` is false for a traced label that was wrong."""

    logits_fn: LogitsFn
    y: jax.Array
    valid: jax.Array
    loss: Loss
    targeted: bool
    draws: int | None

    def logits(self, key: jax.Array | None, x: jax.Array) -> jax.Array:
        """A random model takes fresh draws for each key."""
        if self.draws is None or key is None:
            return logits_of(self.logits_fn, x)
        return logits_of(averaged(key, self.logits_fn, self.draws), x)

    def at(self, key: jax.Array | None, x: jax.Array) -> Found:
        """The loss at these points."""
        return self._judged(x, self.logits(key, x))

    def with_slope(
        self, key: jax.Array | None, x: jax.Array, rival: jax.Array | None = None
    ) -> tuple[Found, jax.Array]:
        """And its gradient; or the gradient of a rival class's lead, if one is given."""

        def total(x: jax.Array) -> tuple[jax.Array, Found]:
            logits = self.logits(key, x)
            found = self._judged(x, logits)
            rising = found.value if rival is None else _own(logits, rival) - _own(logits, self.y)
            return rising.sum(), found

        slope, found = jax.grad(total, has_aux=True)(x)
        return found, slope

    def finish(self, threat: Threat, point: jax.Array) -> jax.Array:
        """With NaN for the rows whose labels were wrong."""
        return threat.attached(jnp.where(per_row(self.valid, point), point, jnp.nan))

    def _judged(self, x: jax.Array, logits: jax.Array) -> Found:
        if callable(self.loss):
            value, fooled = self.loss(logits, self.y), jnp.zeros(len(x), bool)
            if value.shape != fooled.shape:
                raise InputError(f"loss must give shape {fooled.shape}, but gives {value.shape}")
        elif self.y.ndim == 1:
            value, fooled = self._on_labels(logits, self.y)
        else:
            is_label = self.y.max(axis=1) == 1
            value, fooled = self._on_labels(logits, self.y.argmax(axis=1))
            soft = -sum_of(jnp.where(self.y > 0, self.y * jax.nn.log_softmax(logits), 0), axis=1)
            value, fooled = jnp.where(is_label, value, soft), is_label & fooled
        return Found(x, -value if self.targeted else value, fooled)

    def _on_labels(self, logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
        others = jnp.where(jax.nn.one_hot(labels, logits.shape[1], dtype=bool), -jnp.inf, logits)
        # The log odds of an error: cross-entropy is its softplus, whose slope underflows.
        rest = logsumexp(others, axis=1) if self.loss == "cross_entropy" else largest(others, 1)
        return rest - _own(logits, labels), is_right(logits, labels) == self.targeted


def is_right(logits: jax.Array, y: jax.Array) -> jax.Array:
    """A prediction that holds NaN is wrong."""
    return (logits.argmax(axis=1) == y) & ~jnp.isnan(logits).any(axis=1)


def checked_objective(
    logits_fn: LogitsFn, x: jax.Array, y: Numbers, loss: Loss, targeted: bool, draws: int | None
) -> Objective:
    """Labels; or probabilities, for cross-entropy; or anything, for a loss of the caller's own."""
    with jax.ensure_compile_time_eval():
        y = checks.as_array(y)
    objective = Objective(logits_fn, y, jnp.ones(len(x), bool), loss, bool(targeted), draws)
    if callable(loss):
        return objective
    checks.check_choice("loss", loss, ("cross_entropy", "margin"))
    out = jax.eval_shape(lambda x: objective.logits(jax.random.key(0), x), x)
    if out.shape[1] < 2:
        raise InputError(f"logits_fn must give a logit for each class, but gives shape {out.shape}")
    if y.shape == out.shape and loss == "cross_entropy":
        probs = Categorical(probs=y).probs
        return objective._replace(y=probs.astype(out.dtype), valid=~jnp.isnan(probs).any(axis=1))
    if y.shape != out.shape[:1]:
        raise InputError(f"logits_fn gives shape {out.shape}, and y has shape {y.shape}")
    labels, valid = checked_labels(y, out.shape[1])
    return objective._replace(y=labels, valid=valid)


def _own(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.sum(logits, axis=1, where=jax.nn.one_hot(labels, logits.shape[1], dtype=bool))
