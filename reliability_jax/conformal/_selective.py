"""Which rows to accept, so that few of them are wrong."""

from __future__ import annotations

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import binomial, checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.gradients import without_gradient
from reliability_jax._numerics.maps import map_vectors
from reliability_jax._numerics.masks import counted_columns, tally
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import jit
from reliability_jax.fit import Fit

_CANDIDATE = checks.Domain("finite or +inf", lambda x: x > -np.inf)


@pytree
class Selective(Fit):
    """What `selective` returns. Its leading axes from `vmap` broadcast against the new rows'.

    Attributes:
        ok: False if an input was invalid. The other two are then NaN, and no row is accepted.
        threshold: The highest uncertainty that is accepted. It is -inf if no candidate could be
            shown to keep the bound, which is no failure.
        accepted: The share of the calibration rows that it accepts.
    """

    ok: jax.Array
    threshold: jax.Array
    accepted: jax.Array

    remedies: ClassVar = {
        "not_fitted": (
            "An input was invalid. Check the uncertainties, the outcomes, that the thresholds "
            "rise, max_error and certainty; outside jit, those are refused by name."
        )
    }

    def __call__(self, uncertainty: Numbers) -> jax.Array:
        """Whether to accept each new row, `(..., rows)`. A traced NaN is not accepted."""
        dtype = checks.float_dtype(self.threshold, uncertainty)
        uncertainty = checks.checked("uncertainty", uncertainty, checks.NOT_NAN, dtype)
        checks.broadcast_shape(fits=jnp.shape(self.threshold), uncertainty=uncertainty.shape[:-1])
        return _accepts(self.threshold, uncertainty)


@without_gradient
def selective(
    uncertainty: Numbers,
    wrong: Numbers,
    thresholds: Numbers,
    *,
    max_error: Numbers,
    certainty: Numbers = 0.95,
    weights: Numbers | None = None,
) -> Selective:
    """The highest threshold t that is shown to keep P(wrong | uncertainty <= t) <= `max_error`.

    If these rows and the new ones are independent draws from one distribution, the bound holds
    with probability `certainty` over these rows. The error need not rise with the uncertainty.

    A candidate that accepts n rows, k of them wrong, has the p-value
    P(Binomial(n, max_error) <= k). Each gets an equal share of 1 - certainty as its level. From
    the lowest up, one that passes hands its whole level to the next (the fallback procedure). Tied
    candidates are one test, and pool their shares. Asking for a gradient raises. This is Learn then
    Test: Angelopoulos, Bates, Candès, Jordan and Lei (2021), arXiv:2110.01052.

    Args:
        uncertainty: For held-out rows, `(..., rows)`: higher where the model is less sure.
        wrong: 1 for each of those that it got wrong, and else 0.
        thresholds: The rising candidates, `(..., candidates)`; +inf accepts every row. They must
            not come from these rows: take a fixed grid, or quantiles from other rows.
        max_error, certainty: Scalars, strictly between 0 and 1.
        weights: A boolean mask. A hidden row is ignored, whatever it holds.

    Example:
        >>> uncertainty, candidates = jnp.linspace(0, 1, 1000), [0.25, 0.5, 0.75, 1]
        >>> rule = rj.conformal.selective(uncertainty, uncertainty > 0.7, candidates, max_error=0.1)
        >>> print(rule.threshold, rule([0.6, 0.9]))
        0.75 [ True False]
    """
    uncertainty, wrong, weights = counted_columns(
        weights, uncertainty=(uncertainty, checks.NOT_NAN), wrong=(wrong, checks.BINARY)
    )
    thresholds = checks.checked("thresholds", thresholds, _CANDIDATE, uncertainty.dtype)
    if not thresholds.ndim or not thresholds.shape[-1]:
        raise InputError(f"thresholds must be a vector of candidates, not shape {thresholds.shape}")
    if not checks.is_traced(thresholds) and not _rises(np.asarray(thresholds)):
        raise InputError("thresholds must rise: sort them")
    max_error = checks.checked_scalar("max_error", max_error, checks.FRACTION, uncertainty.dtype)
    certainty = checks.checked_scalar("certainty", certainty, checks.FRACTION, uncertainty.dtype)
    return _fit((uncertainty, wrong, weights, thresholds), max_error, certainty)


def _rises(thresholds: jax.Array | np.ndarray) -> jax.Array | np.bool_:
    return (thresholds[..., 1:] >= thresholds[..., :-1]).all()


@jit
def _accepts(threshold: jax.Array, uncertainty: jax.Array) -> jax.Array:
    threshold, uncertainty = jnp.broadcast_arrays(
        jnp.expand_dims(threshold, (-1,)[: uncertainty.ndim]), uncertainty
    )
    return (uncertainty <= threshold) & (threshold > -jnp.inf)


@jit
def _fit(vectors: tuple[jax.Array, ...], max_error: jax.Array, certainty: jax.Array) -> Selective:
    def one(
        uncertainty: jax.Array, wrong: jax.Array, weights: jax.Array, thresholds: jax.Array
    ) -> Selective:
        # The first candidate that accepts each row. A last bin holds the rows that none accepts.
        first, bins = jnp.searchsorted(thresholds, uncertainty), len(thresholds) + 1
        rows, errors = (tally(x > 0, first, bins).cumsum() for x in (weights, wrong))
        rows, errors = rows.astype(uncertainty.dtype), errors.astype(uncertainty.dtype)
        p_values = jnp.exp(binomial.log_tail(rows - errors, errors, 1 - max_error, max_error))
        passed = _fallback(p_values[:-1], thresholds, 1 - certainty)

        threshold = thresholds.max(where=passed, initial=-jnp.inf)
        accepted = weighted.ratio(rows[:-1].max(where=passed, initial=0), rows[-1])
        ok = _rises(thresholds) & ~jnp.isnan(weights.sum() + thresholds[0] + max_error + certainty)
        return Selective(ok, jnp.where(ok, threshold, jnp.nan), jnp.where(ok, accepted, jnp.nan))

    return map_vectors(one, *vectors)


def _fallback(p_values: jax.Array, thresholds: jax.Array, level: jax.Array) -> jax.Array:
    """Which candidates pass. With probability 1 - level, none that breaks the bound does."""

    def test(handed: jax.Array, own: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        p_value, ties_with_next = own
        passed = p_value <= (handed + 1) * level / len(thresholds)
        return jnp.where(passed | ties_with_next, handed + 1, 0), passed

    ties = thresholds == jnp.roll(thresholds, -1)
    return lax.scan(test, jnp.zeros_like(level), (p_values, ties))[1]
