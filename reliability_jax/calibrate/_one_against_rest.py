"""Calibrators of one probability, applied to bare scores or to each class against the rest."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeAlias, TypeVar, cast, overload

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Domain, Numbers, as_array
from reliability_jax._numerics.extended import safe_log, spoiled_by
from reliability_jax._numerics.maps import map_bounded, map_leading, map_vectors
from reliability_jax._numerics.rows import checked_columns
from reliability_jax._numerics.typed import jit
from reliability_jax.calibrate._base import Calibrator, fitted, with_logits
from reliability_jax.predictive import Categorical, Predictive, as_categorical

_Settings: TypeAlias = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False)
class OneAgainstRest(Calibrator, ABC):
    """A curve from a score to a probability, for each class. Two classes share one, for class 1.

    Attributes:
        classes: Their number; or None if it was fitted on bare scores, which it then maps to bare
            probabilities. Its own fields have an axis of curves after the leading axes.
    """

    classes: int | None = field(kw_only=True, metadata={"static": True})

    remedies: ClassVar = {
        "not_fitted": (
            "A curve did not converge, or an input is invalid. Outside jit, an invalid one is "
            "refused by name."
        )
    }

    @overload
    def __call__(self, predictive: Predictive) -> Predictive: ...
    @overload
    def __call__(self, predictive: Numbers) -> jax.Array: ...
    def __call__(self, predictive: Predictive | Numbers) -> Predictive | jax.Array:
        """The recalibrated predictions, or the probabilities for bare scores `(..., rows)`."""
        if self.classes is not None:
            return super().__call__(cast(Predictive, predictive))
        if isinstance(predictive, Predictive):
            raise TypeError("this calibrator was fitted on bare scores, so it takes an array")
        scores = as_array(predictive)
        scores = checks.checked("scores", scores, self._domain(), checks.float_dtype(scores))
        return _of_bare(self, jnp.atleast_1d(scores))

    def predictive(self, key: jax.Array, x: Predictive | Numbers) -> Predictive:
        """As calling it on `x`, but bare scores give two classes. It has no use for the key."""
        found = self(x)
        if isinstance(found, Predictive):
            return found
        return Categorical(probs=jnp.stack([1 - found, found], axis=-1))

    @staticmethod
    def _domain() -> Domain:
        """The bare scores that are allowed."""
        return checks.NOT_NAN

    @staticmethod
    def _scores(predictive: Categorical) -> jax.Array:
        """`(rows, classes)`."""
        return predictive.probs

    @staticmethod
    @abstractmethod
    def _fit(
        scores: jax.Array, outcomes: jax.Array, weights: jax.Array, *how: Any
    ) -> tuple[jax.Array, ...]:
        """One curve's `ok`, and its other fields."""

    @staticmethod
    @abstractmethod
    def _log_chances(scores: jax.Array, *fields: jax.Array) -> tuple[jax.Array, jax.Array]:
        """log p and log(1 - p), on one curve."""

    def _on_curves(self, scores: jax.Array) -> list[jax.Array]:
        """From `(curves, rows)` to log p and log(1 - p), each `(rows, curves)`."""
        _ok, *fields = jax.tree.leaves(self)
        logs = jax.vmap(self._log_chances)(scores, *fields)
        return [jnp.where(jnp.isnan(scores), jnp.nan, log).T for log in logs]

    def apply(self, predictive: Predictive) -> Categorical:
        """For one fit and one set of rows."""
        original = as_categorical(predictive)
        if original.class_count != self.classes:
            raise InputError(f"it was fitted on {self.classes} classes, not {original.class_count}")
        yes, no = self._on_curves(_curve_inputs(type(self), original))
        if self.classes == 2:
            return with_logits(original, jnp.concatenate([no, yes], axis=1))
        # Where every curve says 0, the original is all there is to go on.
        silent = (yes == -jnp.inf).all(axis=1, keepdims=True)
        return with_logits(original, jnp.where(silent, original.log_probs, yes))


K = TypeVar("K", bound=OneAgainstRest)


def fit_curves(
    kind: type[K],
    predictive: Predictive | Numbers,
    y: Numbers,
    weights: Numbers | None,
    *how: Hashable,
) -> K:
    """One of this kind, whose `_fit` takes the static settings `how`."""
    if isinstance(predictive, Predictive):
        return cast(K, fitted(_fit_classes, predictive, y, weights=weights, kind=kind, how=how))
    scores, y, weights = checked_columns(
        weights, scores=(predictive, kind._domain()), outcomes=(y, checks.BINARY)
    )
    return _fit_bare(kind, how, scores, y, weights)


def log_chances(p: jax.Array) -> tuple[jax.Array, jax.Array]:
    """log p and log(1 - p), with finite slopes at the ends."""
    return safe_log(p), jnp.where(p >= 1, -jnp.inf, jnp.log1p(-jnp.where(p >= 1, 0, p)))


def _curve_inputs(kind: type[OneAgainstRest], predictive: Categorical) -> jax.Array:
    scores = kind._scores(predictive).T
    return scores[1:] if len(scores) == 2 else scores


@jit
def _of_bare(calibrator: OneAgainstRest, scores: jax.Array) -> jax.Array:
    def one(calibrator: OneAgainstRest, scores: jax.Array) -> jax.Array:
        yes, _ = calibrator._on_curves(scores[None])
        return jnp.exp(yes[:, 0])

    return map_leading(one, (calibrator, scores), (calibrator.ok.shape, scores.shape[:-1]))


def _fit_classes(
    predictive: Predictive, y: jax.Array, weights: jax.Array, kind: type[K], how: _Settings
) -> K:
    scores, classes = _curve_inputs(kind, as_categorical(predictive)), predictive.class_count
    return replace(_fit_each(kind, how, scores, classes, y, weights), classes=classes)


@jit(static_argnums=(0, 1))
def _fit_bare(
    kind: type[K], how: _Settings, scores: jax.Array, y: jax.Array, weights: jax.Array
) -> K:
    return map_vectors(
        lambda own, *rows: _fit_each(kind, how, own[None], 2, *rows), scores, y, weights
    )


def _fit_each(
    kind: type[K], how: _Settings, scores: jax.Array, classes: int, y: jax.Array, weights: jax.Array
) -> K:
    """`scores` is `(curves, rows)`, for the last of the classes."""

    def one(scores: jax.Array, label: jax.Array) -> tuple[jax.Array, ...]:
        scores = weighted.shown(scores, weights)
        own = jnp.where(jnp.isnan(scores), jnp.nan, weights)
        ok, *fields = kind._fit(scores, (y == label).astype(scores.dtype), own, *how)
        return ok & (own.sum() > 0), *(spoiled_by(part, own.sum()) for part in fields)

    ok, *fields = map_bounded(one, scores, jnp.arange(classes - len(scores), classes))
    return kind(ok.all(), *fields, classes=None)
