"""What calibrators share: leading axes, and the way that rows reach a fit."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp

from reliability_jax._errors import MissingMethod
from reliability_jax._numerics import weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import require_pytree, set_fields
from reliability_jax._numerics.typed import jit
from reliability_jax.fit import Fit
from reliability_jax.predictive import (
    Categorical,
    Predictive,
    checked_predictive,
    checked_targets,
    require_numbers,
)


@dataclass(frozen=True, eq=False)
class Calibrator(Fit):
    """Call it on a predictive. Its leading axes from `vmap` broadcast against the predictive's.

    For your own, subclass it as an `rj.pytree`, give it `apply`, and fit it with `fitted`. The
    class's `remedies = {"not_fitted": advice}` is what its `status` says when `ok` is false.

    Attributes:
        ok: False if the rows did not determine the fit, or an input was invalid.
    """

    ok: jax.Array

    def __call__(self, predictive: Predictive) -> Predictive:
        """The recalibrated predictions."""
        require_pytree(self)
        require_numbers(predictive := checked_predictive(predictive))
        return _applied(self, predictive)

    def predictive(self, key: jax.Array, x: Predictive) -> Predictive:
        """The same as calling it on the predictions `x`. It has no use for the key."""
        return self(x)

    def apply(self, predictive: Predictive) -> Predictive:
        """What a subclass gives: the call for one fit and one set of rows, with no leading axes."""
        raise MissingMethod.of(self, "apply")


C = TypeVar("C", bound=Calibrator)


def fitted(
    fit: Callable[..., C],
    predictive: Predictive,
    y: Numbers,
    *,
    weights: Numbers | None = None,
    **settings: Hashable,
) -> C:
    """The calibrator that `fit(predictive, y, weights, **settings)` gives, for each set of rows.

    This checks the targets and weights, compiles `fit`, and maps it over leading axes.

    Args:
        fit: It sees one set of rows, and a weight for each. A row of weight 0 holds a stand-in
            target. An invalid traced one has the weight NaN, and then `ok` is set to false.
        predictive, y, weights: As in `rj.metrics.nll`.
        settings: Static, so a new value compiles again.

    Example:
        >>> @rj.pytree
        ... class Shift(rj.calibrate.Calibrator):
        ...     bias: jax.Array
        ...     def apply(self, predictive):
        ...         return rj.Normal(predictive.mean + self.bias, predictive.variance**0.5)
        >>> def fit(predictive, y, weights):
        ...     return Shift(True, jnp.average(y - predictive.mean, weights=weights))
        >>> print(rj.calibrate.fitted(fit, rj.Normal([0.0, 1.0], 1.0), [2.0, 5.0]).bias)
        3.0
    """
    predictive = checked_predictive(predictive)
    y, weights = checked_targets(predictive, y, weights)
    return _fitted(fit, tuple(settings.items()), predictive, y, weights)


def with_logits(original: Categorical, logits: jax.Array) -> Categorical:
    """New probabilities, with the same share of their entropy called epistemic."""
    moved = Categorical(logits=logits)
    share = jnp.minimum(weighted.ratio(original.epistemic_entropy, original.entropy), 1)
    return set_fields(moved, epistemic_entropy=share * moved.entropy)


@jit
@guarded
def _applied(calibrator: Calibrator, predictive: Predictive) -> Predictive:
    def one(calibrator: Calibrator, predictive: Predictive) -> Predictive:
        moved = calibrator.apply(predictive)
        return moved if predictive._marks is None else moved._with_marks(predictive._marks)

    leads = jnp.shape(calibrator.ok), predictive.row_shape[:-1]
    return map_leading(one, (calibrator, predictive), leads)


@jit(static_argnums=(0, 1))
@guarded
def _fitted(
    fit: Callable[..., C],
    settings: tuple[tuple[str, Hashable], ...],
    predictive: Predictive,
    y: jax.Array,
    weights: jax.Array,
) -> C:
    def one(predictive: Predictive, y: jax.Array, weights: jax.Array) -> C:
        found = fit(predictive, y, weights, **dict(settings))
        if not isinstance(found, Calibrator):
            raise TypeError(f"fit must return an rj.calibrate.Calibrator: {type(found).__name__}")
        require_pytree(found)
        return set_fields(copy.copy(found), ok=jnp.all(found.ok) & (weights.sum() > 0))

    leads = predictive.row_shape[:-1], y.shape[:-1], y.shape[:-1]
    return map_leading(one, (predictive, y, weights), leads)
