"""The predictive for classes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from reliability_jax._errors import InputError, MissingMethod
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Domain, Numbers, checked
from reliability_jax._numerics.extended import safe_log
from reliability_jax._numerics.pytree import pytree, set_fields, without_checks
from reliability_jax._numerics.rows import checked_labels, shape_with_targets
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive._base import Predictive, checked_predictive, entropy
from reliability_jax.predictive._marks import Marks

# Wide enough for probabilities that were saved in half precision or to three decimals.
_NEAR_ONE = Domain("1, to within 0.01", lambda total: abs(total - 1) <= 0.01 + 1e-6)
_LEAST = -1e-5
_NEARLY_PROBABILITY = Domain("between 0 and 1", lambda p: (p >= _LEAST) & (p <= 1.01))


@pytree
class Categorical(Predictive):
    """One distribution over the classes 0, 1, ... for each row.

    Say which of `logits` and `probs` you have: it is never guessed from the values.

    Args:
        logits: Log probabilities up to a constant, `(..., rows, classes)`. -inf rules a class out.
        probs: Probabilities of that shape, kept as given but cut to 0 and 1. Zeros are allowed.
        epistemic_entropy: For each row, the part of the entropy that more data would remove.

    Example:
        >>> rj.Categorical(logits=[[0.2, 0.8]]).log_prob([1])
        Array([-0.4375], dtype=float32)
    """

    probs: jax.Array
    log_probs: jax.Array
    epistemic_entropy: jax.Array
    _marks: Marks | None = field(default=None, init=False, repr=False)

    def __init__(
        self,
        *,
        logits: Numbers | None = None,
        probs: Numbers | None = None,
        epistemic_entropy: Numbers = 0.0,
    ) -> None:
        if (logits is None) == (probs is None):
            raise InputError("give one of logits= and probs=")
        dtype = checks.float_dtype(logits, probs, epistemic_entropy)
        with jax.ensure_compile_time_eval():
            if probs is None:
                logits = _with_classes("logits", checked("logits", logits, checks.LOGIT, dtype))
                largest, log_probs, values = _normalised(logits)
                checked("the largest of a row's logits", largest, checks.FINITE, dtype)
            else:
                values = _checked_probs(probs, dtype)
                log_probs = safe_log(values)
            rows = values.shape[:-1]
            epistemic = checked("epistemic_entropy", epistemic_entropy, checks.NON_NEGATIVE, dtype)
            if checks.broadcast_shape(rows=rows, epistemic_entropy=epistemic.shape) != rows:
                raise InputError(f"epistemic_entropy has shape {epistemic.shape} for rows {rows}")
            epistemic = checks.broadcast_to(epistemic, rows)
        set_fields(self, probs=values, log_probs=log_probs, epistemic_entropy=epistemic)

    is_continuous = False

    @property
    def row_shape(self) -> checks.Shape:
        """`(..., rows)`."""
        return self.probs.shape[:-1]

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return self.probs.shape[-1]

    @property
    def entropy(self) -> jax.Array:
        """-sum(p log p) for each row, with 0 log 0 = 0."""
        return entropy(self.probs, self.log_probs)

    def log_prob(self, y: Numbers) -> jax.Array:
        """The log probability of the labels `y`, `(..., rows)`. It is never clipped."""
        *rows, classes = self.log_probs.shape
        labels, valid = checked_labels(y, classes)
        shape = shape_with_targets(tuple(rows), labels.shape)
        log_probs = jnp.broadcast_to(self.log_probs, (*shape, classes))
        chosen = jnp.take_along_axis(log_probs, jnp.broadcast_to(labels, shape)[..., None], -1)
        return jnp.where(jnp.broadcast_to(valid, shape), chosen[..., 0], jnp.nan)

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Independent labels of shape `(..., draws, rows)`. A row of NaN gives -1."""
        shape = (checks.checked_count("draws", draws), *self.probs.shape[:-1])
        labels = jax.random.categorical(key, self.log_probs[None], shape=shape)
        labels = jnp.where(jnp.isnan(self.probs).any(-1)[None], -1, labels)
        return jnp.moveaxis(labels, 0, max(len(shape) - 2, 0))


def as_categorical(predictive: Predictive) -> Categorical:
    """The mean probabilities of any predictive of classes, and its epistemic entropy."""
    if isinstance(predictive, Categorical):
        return predictive
    if not checked_predictive(predictive).class_count:
        raise MissingMethod.of(predictive, "log_probs", ": give it predictions of classes")
    return _pooled(predictive)


def log_odds(predictive: Categorical) -> jax.Array:
    """log(p / (1 - p)) for each class, with no loss where p rounds to 1."""
    logs = predictive.log_probs
    top = jax.nn.one_hot(logs.argmax(axis=-1), logs.shape[-1], dtype=bool)
    others = logsumexp(jnp.where(top, -jnp.inf, logs), axis=-1, keepdims=True)
    return logs - jnp.where(top, others, jnp.log1p(-jnp.where(top, 0, predictive.probs)))


def logits_of(fn: Callable[[jax.Array], jax.Array | Predictive], x: jax.Array) -> jax.Array:
    """`(rows, outputs)`, from a function that gives those or a predictive of classes."""
    with jax.numpy_rank_promotion("allow"):
        out = fn(x)
    logits = jnp.asarray(out if hasattr(out, "shape") else as_categorical(out).log_probs)
    if logits.ndim != 2 or len(logits) != len(x):
        raise InputError(f"for {len(x)} rows, logits_fn gives {logits.shape}, not (rows, classes)")
    return logits


@jit
def _pooled(predictive: Predictive) -> Categorical:
    fields = {"probs": predictive.probs, "log_probs": predictive.log_probs}
    return without_checks(
        Categorical, **fields, epistemic_entropy=predictive.split_uncertainty()[1]
    )


@jit(inline=True)
def _normalised(logits: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each row's largest logit, the log probabilities and the probabilities, in one program."""
    log_probs = jax.nn.log_softmax(logits)
    return logits.max(-1), log_probs, jnp.exp(log_probs)


def _checked_probs(given: Numbers, dtype: checks.DType) -> jax.Array:
    """What rounding has put just outside 0 to 1 goes back to the end."""
    if not checks.is_traced(given):
        probs = _with_classes("probs", checked("probs", given, _NEARLY_PROBABILITY, dtype))
        host = np.asarray(probs)
        checks.require("the sum of a row's probs", host.sum(-1), _NEAR_ONE)
        return probs if checks.PROBABILITY.contains(host).all() else jnp.asarray(host.clip(0, 1))
    # Judged by rows, since a test of each entry would take longer than most metrics.
    probs = _with_classes("probs", jnp.asarray(given, dtype))
    valid = (probs.min(-1) >= _LEAST) & _NEAR_ONE.contains(probs.sum(-1))
    probs = jnp.where(probs > 1, 1, jnp.where(probs < 0, 0, probs))
    return probs * jnp.where(valid, 1, jnp.nan).astype(dtype)[..., None]


def _with_classes(name: str, values: jax.Array) -> jax.Array:
    if values.ndim == 0 or values.shape[-1] < 2:
        raise InputError(
            f"{name} must have shape (..., rows, classes) with two classes or more, "
            f"but has shape {values.shape}"
        )
    return values
