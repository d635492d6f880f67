"""Whether some slice of the rows has more misses than chance explains."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from reliability_jax._numerics import binomial, checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.gradients import without_gradient
from reliability_jax._numerics.maps import map_vectors
from reliability_jax._numerics.masks import counted_columns, tally
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.rows import label_domain
from reliability_jax._numerics.typed import jit


@pytree
class Slices:
    """What `worst_slice` returns. An invalid traced input makes the rates and p-values NaN.

    Attributes:
        rows: How many each slice has, `(..., count)`.
        rate: The share of them that missed: NaN for an empty slice.
        p_values: Each slice's own, one-sided and unadjusted: 1 for an empty slice.
        worst: The index of the least of those, even if several underflow to 0, `(...)`.
        p_value: That least one times the number of slices that have rows, and at most 1.
    """

    rows: jax.Array
    rate: jax.Array
    p_values: jax.Array
    worst: jax.Array
    p_value: jax.Array


@without_gradient
def worst_slice(
    missed: Numbers,
    slices: Numbers,
    *,
    count: int,
    expected: Numbers | None = None,
    weights: Numbers | None = None,
) -> Slices:
    """Test each slice for too many misses, and correct for having searched them (Bonferroni).

    By default the null is that misses fall on all rows alike. A slice with n of the N rows and k of
    the M misses then gets the smaller of P(Binomial(n, M / N) >= k) and P(Binomial(M, n / N) >= k).
    With `expected`, the null is that rows miss independently with those chances, and it gets
    P(Binomial(n, their mean) >= k). Either bounds the exact tail if k is at least 1 above its mean;
    any other slice gets 1. So false alarms are no more frequent than the level, at any size.
    Hoeffding (1956), "On the distribution of the number of successes in independent trials".

    Choose the slices without looking at the misses. Asking for a gradient raises.

    Args:
        missed: 1 for an error, or for a target outside its region, and else 0: `(..., rows)`.
        slices: Each row's slice, from 0 to `count` - 1. Leading axes broadcast, and are not
            corrected for.
        count: The number of slices, which is static.
        expected: Each row's stated chance of a miss, such as 1 - max p.
        weights: A boolean mask. A hidden row is ignored, whatever it holds.

    Example:
        >>> found = rj.metrics.worst_slice([0] * 16 + [1] * 4, [0] * 15 + [1] * 5, count=2)
        >>> print(found.worst, found.rate, f"{found.p_value:.4f}")
        1 [0.  0.8] 0.0078
    """
    count = checks.checked_count("count", count)
    # The first column sets the dtype.
    chances = {} if expected is None else {"expected": (expected, checks.NEARLY_PROBABILITY)}
    *stated, missed, slices, weights = counted_columns(
        weights, **chances, missed=(missed, checks.BINARY), slices=(slices, label_domain(count))
    )
    return _tested(count, missed, slices, weights, *stated)


@jit(static_argnums=0)
def _tested(count: int, *columns: jax.Array) -> Slices:
    def one(missed: jax.Array, slices: jax.Array, weights: jax.Array, *stated: jax.Array) -> Slices:
        index = slices.astype(jnp.int32)
        rows, misses = tally(weights > 0, index, count), tally(missed > 0, index, count)
        sizes, misses = rows.astype(weights.dtype), misses.astype(weights.dtype)
        if stated:
            means = weighted.bin_sums(checks.within_unit(stated[0]), index, count)
            logs = _against_stated(misses, sizes, means)
        else:
            logs = _against_others(misses, sizes)
        worst = jnp.argmin(jnp.where(rows > 0, logs, 1))
        p_values = spoiled_by(jnp.exp(logs), weights.sum())
        p_value = jnp.minimum(p_values[worst] * jnp.maximum((rows > 0).sum(), 1), 1)
        return Slices(rows, spoiled_by(misses / sizes, weights.sum()), p_values, worst, p_value)

    return map_vectors(one, *columns)


def _against_others(misses: jax.Array, rows: jax.Array) -> jax.Array:
    """Log p-values. A hypergeometric count is a sum of n independent trials, and also of M."""
    total = rows.sum()
    trials = jnp.stack([rows, jnp.full_like(rows, misses.sum())])
    p, q = trials[::-1] / total, (total - trials[::-1]) / total
    tails = binomial.log_tail(misses, trials - misses[None], p, q)
    applies = (misses > 0) & ((misses - 1) * total >= rows * misses.sum())
    return jnp.where(applies, tails.min(axis=0), 0)


def _against_stated(misses: jax.Array, rows: jax.Array, means: jax.Array) -> jax.Array:
    """Log p-values, for the sums of the stated chances."""
    chance = weighted.ratio(means, rows)
    # The slack keeps a mean that is a whole number from being rounded past it.
    applies = misses - 1 >= means * (1 - 4 * jnp.finfo(means.dtype).eps)
    return jnp.where(applies, binomial.log_tail(misses, rows - misses, chance, 1 - chance), 0)
