"""Which rows to accept, so that few of them are wrong."""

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
    """What `selective` returns. Its leading axes from `vmap` broadcast against the doubts'.

    Attributes:
        ok: False if an input was invalid. The other two are then NaN, and no row is accepted.
        threshold: The highest doubt that is accepted. It is -inf if no candidate could be shown to
            keep the bound, which is no failure.
        accepted: The share of the calibration rows that it accepts.
    """

    ok: jax.Array
    threshold: jax.Array
    accepted: jax.Array

    remedies: ClassVar = {
        "not_fitted": (
            "An input was invalid. Check the doubts, the outcomes, that the thresholds rise, "
            "max_error and confidence; outside jit, those are refused by name."
        )
    }

    def __call__(self, doubt: Numbers) -> jax.Array:
        """Whether to accept each new row, `(..., rows)`. A traced NaN is not accepted."""
        dtype = checks.float_dtype(self.threshold, doubt)
        doubt = checks.checked("doubt", doubt, checks.NOT_NAN, dtype)
        checks.broadcast_shape(fits=jnp.shape(self.threshold), doubt=doubt.shape[:-1])
        return _accepts(self.threshold, doubt)


@without_gradient
def selective(
    doubt: Numbers,
    wrong: Numbers,
    thresholds: Numbers,
    *,
    max_error: Numbers,
    confidence: Numbers = 0.95,
    weights: Numbers | None = None,
) -> Selective:
    """The highest threshold t that is shown to keep P(wrong | doubt <= t) within `max_error`.

    If these rows and the new ones are independent draws from one distribution, the bound holds
    with probability `confidence` over these rows. The error need not rise with the doubt.

    A candidate that accepts n rows, k of them wrong, has the p-value
    P(Binomial(n, max_error) <= k). Each gets an equal share of 1 - confidence as its level. From
    the lowest up, one that passes hands its whole level to the next (the fallback procedure). Tied
    candidates are one test, and pool their shares. Asking for a gradient raises. This is Learn then
    Test: Angelopoulos, Bates, Candès, Jordan and Lei (2021), arXiv:2110.01052.

    Args:
        doubt: For held-out rows, `(..., rows)`: higher where the model is less sure.
        wrong: 1 for each of those that it got wrong, and else 0.
        thresholds: The rising candidates, `(..., candidates)`; +inf accepts every row. They must
            not come from these rows: take a fixed grid, or quantiles of other rows' doubts.
        max_error, confidence: Scalars, strictly between 0 and 1.
        weights: A boolean mask. A hidden row is ignored, whatever it holds.

    Example:
        >>> doubt = jnp.linspace(0, 1, 1000)
        >>> rule = rj.conformal.selective(doubt, doubt > 0.7, [0.25, 0.5, 0.75, 1], max_error=0.1)
        >>> print(rule.threshold, rule([0.6, 0.9]))
        0.75 [ True False]
    """
    doubt, wrong, weights = counted_columns(
        weights, doubt=(doubt, checks.NOT_NAN), wrong=(wrong, checks.BINARY)
    )
    thresholds = checks.checked("thresholds", thresholds, _CANDIDATE, doubt.dtype)
    if not thresholds.ndim or not thresholds.shape[-1]:
        raise InputError(f"thresholds must be a vector of candidates, not shape {thresholds.shape}")
    if not checks.is_traced(thresholds) and not _rises(np.asarray(thresholds)):
        raise InputError("thresholds must rise: sort them")
    max_error = checks.checked_scalar("max_error", max_error, checks.FRACTION, doubt.dtype)
    confidence = checks.checked_scalar("confidence", confidence, checks.FRACTION, doubt.dtype)
    return _fit((doubt, wrong, weights, thresholds), max_error, confidence)


def _rises(thresholds: jax.Array | np.ndarray) -> jax.Array | np.bool_:
    return (thresholds[..., 1:] >= thresholds[..., :-1]).all()


@jit
def _accepts(threshold: jax.Array, doubt: jax.Array) -> jax.Array:
    threshold, doubt = jnp.broadcast_arrays(jnp.expand_dims(threshold, (-1,)[: doubt.ndim]), doubt)
    return (doubt <= threshold) & (threshold > -jnp.inf)


@jit
def _fit(vectors: tuple[jax.Array, ...], max_error: jax.Array, confidence: jax.Array) -> Selective:
    def one(
        doubt: jax.Array, wrong: jax.Array, weights: jax.Array, thresholds: jax.Array
    ) -> Selective:
        # The first candidate that accepts each row. A last bin holds the rows that none accepts.
        first, bins = jnp.searchsorted(thresholds, doubt), len(thresholds) + 1
        rows, errors = (tally(x > 0, first, bins).cumsum() for x in (weights, wrong))
        rows, errors = rows.astype(doubt.dtype), errors.astype(doubt.dtype)
        p_values = jnp.exp(binomial.log_tail(rows - errors, errors, 1 - max_error, max_error))
        passed = _fallback(p_values[:-1], thresholds, 1 - confidence)

        threshold = thresholds.max(where=passed, initial=-jnp.inf)
        accepted = weighted.ratio(rows[:-1].max(where=passed, initial=0), rows[-1])
        ok = _rises(thresholds) & ~jnp.isnan(weights.sum() + thresholds[0] + max_error + confidence)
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
