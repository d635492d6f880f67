"""Temperature scaling."""

from __future__ import annotations

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.maps import map_in_cache
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.roots import increasing_root
from reliability_jax.calibrate._base import Calibrator, fitted, with_logits
from reliability_jax.predictive import Categorical, Predictive, as_categorical

_WIDEST = 30.0  # |log T|


@pytree
class Temperature(Calibrator):
    """softmax(log p / temperature).

    Attributes:
        temperature: Above 1, the model was overconfident.
        impossible_rows: How many rows gave their label the probability 0, and were left out.
    """

    temperature: jax.Array
    impossible_rows: jax.Array

    remedies: ClassVar = {
        "not_fitted": (
            "No temperature is best: no row is wrong, the model is no better than chance, or an "
            "input is invalid. Calibrate on more rows that the model was not trained on."
        )
    }

    def apply(self, predictive: Predictive) -> Categorical:
        """For one fit and one set of rows."""
        original = as_categorical(predictive)
        never = original.log_probs == -jnp.inf
        logits = jnp.where(never, 0, original.log_probs) / self.temperature
        return with_logits(original, jnp.where(never, -jnp.inf, logits))


def temperature(
    predictive: Predictive, y: Numbers, *, weights: Numbers | None = None
) -> Temperature:
    """The T > 0 at which softmax(log p / T) has the least NLL. It keeps the order of the classes.

    T differentiates implicitly. If the optimum lies at 0 (no row is wrong) or at infinity (the
    model is no better than chance), T is 1 and `ok` is false. A probability of 0 stays 0, so a row
    that gave it to its label has the same infinite loss at every T, and is left out. A mixture is
    pooled first. Guo, Pleiss, Sun and Weinberger (2017), arXiv:1706.04599.

    Args:
        predictive: Predictions of classes, `(..., rows)`.
        y: The labels.
        weights: For each row. A row of weight 0 is ignored, whatever it holds.

    Example:
        >>> sure = rj.Categorical(logits=[[6.0, 0.0]] * 4)
        >>> calibrator = rj.calibrate.temperature(sure, [0, 0, 0, 1])
        >>> print(f"{calibrator.temperature:.3f} {calibrator(sure).probs[0, 0]:.2f}")
        5.461 0.75
    """
    return fitted(_fit, predictive, y, weights=weights)


def _fit(predictive: Predictive, y: jax.Array, weights: jax.Array) -> Temperature:
    """At the optimum, the expected gap below the top logit equals the labels' mean gap."""
    logs = as_categorical(predictive).log_probs
    logs = jnp.broadcast_to(logs, (len(y), logs.shape[-1]))
    top = logs.max(axis=1)
    own = top - jnp.take_along_axis(logs, y[:, None], axis=1)[:, 0]
    impossible = (own == jnp.inf) & (weights > 0)
    weights = jnp.where(impossible, 0, weights)
    target, eps = weighted.mean(own, weights), jnp.finfo(logs.dtype).eps
    # A huge gap stands in for a probability of 0, and for whatever a hidden row holds.
    huge = jnp.finfo(logs.dtype).max ** 0.5

    def expected_gap(log_temperature: jax.Array) -> jax.Array:
        def of_rows(logs: jax.Array, top: jax.Array) -> jax.Array:
            gaps = top[:, None] - logs
            gaps = jnp.where(gaps < huge, gaps, huge)
            odds = jnp.exp(-gaps * jnp.exp(-log_temperature))
            return weighted.ratio(sum_of(odds * gaps, axis=1), odds.sum(axis=1))

        return weighted.mean(map_in_cache(of_rows, logs, top), weights)

    at_chance = lax.stop_gradient(expected_gap(jnp.full((), _WIDEST, logs.dtype)))
    ok = (target > 0) & (target < at_chance * (1 - 8 * eps))
    safe = jnp.where(ok, target, 1)
    reach = jnp.where(ok, _WIDEST, 0).astype(logs.dtype)
    # In these logarithms the equation is nearly linear, so Newton's method takes about four steps.
    root = increasing_root(
        lambda t: jnp.log(jnp.where(ok, expected_gap(t), 1) / safe),
        -reach,
        reach,
        last_step=float(eps) ** 0.5,
    )
    ok &= lax.stop_gradient(abs(root)) < _WIDEST - 1
    spoiled = jnp.isnan(target) & ~(weights == 0).all()
    value = jnp.where(spoiled, jnp.nan, jnp.exp(jnp.where(ok, root, 0)))
    return Temperature(ok, value, impossible.sum())
