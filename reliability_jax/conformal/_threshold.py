"""The conformal quantile of calibration scores."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers, as_array
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.maps import map_vectors
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.roots import Bracket
from reliability_jax._numerics.rows import checked_columns
from reliability_jax._numerics.typed import jit


def threshold(
    scores: Numbers,
    alpha: Numbers,
    *,
    weights: Numbers | None = None,
    test_weight: Numbers | None = None,
) -> jax.Array:
    """The k-th smallest of n scores, for k = ceil((n + 1)(1 - alpha)), or +inf if k > n.

    A new score is at most this with probability at least 1 - alpha. With weights, it is the lowest
    score at which their running sum reaches 1 - alpha of the total, which includes the test row's
    weight as mass at +inf. The gradient is that of the chosen score. Papers are as in `split`.

    Args:
        scores: `(..., rows)`, higher where a target was stranger.
        alpha: A scalar. A concrete one is read as the decimal that was typed; a traced one, or one
            with weights, gets the same rank up to 66,000 rows in float32.
        weights: Density ratios p_test(x) / p_calibration(x), up to a constant; or a boolean mask.
        test_weight: The test row's ratio, on that scale. An array of them costs one sort, and its
            axes come last in the result.

    Example:
        >>> print(rj.conformal.threshold([7, 1, 30, 2, 12, 4], 0.4))
        12.0
        >>> rj.conformal.threshold([1, 2, 3, 4], 0.25, weights=[4, 3, 1, 1], test_weight=[1, 4])
        Array([ 3., inf], dtype=float32)
    """
    values, masses = checked_columns(weights, empty=True, scores=(scores, checks.NOT_NAN))
    level = checks.checked_scalar("alpha", alpha, checks.FRACTION, values.dtype)
    test = checked_test_weights("test_weight", test_weight, are_ratios(weights), values.dtype)
    if weights is None:
        return _unweighted(spoiled_by(values, masses), level, exact_rank(alpha, values.shape[-1]))
    return _weighted(values, masses, level, test)


def exact_rank(alpha: Numbers, rows: int, tails: int = 1) -> int | None:
    """k for a concrete alpha, which is shared among the tails."""
    if checks.is_traced(alpha):
        return None
    return math.ceil((rows + 1) * (1 - Fraction(str(np.asarray(alpha)[()])) / tails))


def select(scores: jax.Array, alpha: jax.Array, rank: jax.Array | int | None) -> jax.Array:
    """The threshold of a vector of equal weights, by its rank if that is known."""
    if rank is None:
        rank = len(scores) + 1 - jnp.floor(allowance(len(scores) + 1, alpha))
    return spoiled_by(weighted.kth_smallest(scores, jnp.asarray(rank, jnp.int32)), alpha)


def allowance(total: jax.Array | int, alpha: jax.Array) -> jax.Array:
    """The weight that may lie above the threshold. The slack undoes the rounding of a decimal."""
    return total * alpha * (1 + 2 * float(jnp.finfo(alpha.dtype).eps))


def are_ratios(weights: Numbers | None) -> bool:
    """Whether weights were given, and are more than a mask."""
    return weights is not None and as_array(weights).dtype != bool


def checked_test_weights(
    name: str, given: Numbers | None, needed: bool, dtype: checks.DType
) -> jax.Array:
    """1 where the calibration rows have equal weights."""
    if needed != (given is not None):
        raise InputError(
            f"the calibration rows have weights, so the test rows need theirs as {name}="
            if needed
            else f"{name}= needs density ratios for the calibration rows too"
        )
    return checks.checked(name, 1 if given is None else given, checks.NON_NEGATIVE, dtype)


class _Run(NamedTuple):
    group: jax.Array
    mass: jax.Array


@pytree
class ScoreTable:
    """Calibration scores by group and score, and the weight from each to its group's end."""

    groups: jax.Array
    scores: jax.Array
    mass_from: jax.Array

    @staticmethod
    def of(scores: jax.Array, weights: jax.Array, groups: jax.Array | None) -> ScoreTable:
        """From vectors."""
        scores = weighted.shown(scores, weights)
        weights = jnp.where(jnp.isnan(scores).any() | jnp.isnan(weights).any(), jnp.nan, weights)
        if groups is None:
            scores, weights = lax.sort((scores, weights))
            return ScoreTable(
                jnp.zeros(len(scores), jnp.int32), scores, lax.cumsum(weights, reverse=True)
            )

        def add(later: _Run, own: _Run) -> _Run:
            # Each group is summed apart, or a heavy one would round the others away.
            return _Run(own.group, own.mass + jnp.where(own.group == later.group, later.mass, 0))

        groups, scores, weights = lax.sort((groups, scores, weights), num_keys=2)
        runs = lax.associative_scan(add, _Run(groups, weights), reverse=True)
        return ScoreTable(groups, scores, runs.mass)

    def thresholds(self, alpha: jax.Array, weights: jax.Array, groups: jax.Array) -> jax.Array:
        """For test rows of these weights and groups, which broadcast, by a binary search each."""
        start, end = (jnp.searchsorted(self.groups, groups, side) for side in ("left", "right"))
        weights, start, end = jnp.broadcast_arrays(weights, start, end)
        mass = jnp.where(start < end, self.mass_from[start], 0)
        spare = allowance(mass + weights, alpha) - weights

        def halve(_: int, bracket: Bracket) -> Bracket:
            low, high = bracket
            middle = (low + high) // 2
            fits = (middle == high) | (self.mass_from[middle + 1] <= spare)
            return Bracket(jnp.where(fits, low, middle + 1), jnp.where(fits, middle, high))

        place = lax.fori_loop(0, len(self.scores).bit_length(), halve, Bracket(start, end - 1)).high
        found = jnp.where((spare < 0) | (mass == 0), jnp.inf, self.scores[place])
        return jnp.where(jnp.isnan(spare + self.mass_from[0]), jnp.nan, found)


@jit
def _unweighted(scores: jax.Array, alpha: jax.Array, rank: int | None) -> jax.Array:
    return map_vectors(lambda scores: select(scores, alpha, rank), scores)


@jit
def _weighted(
    scores: jax.Array, weights: jax.Array, alpha: jax.Array, test: jax.Array
) -> jax.Array:
    def one(scores: jax.Array, weights: jax.Array) -> jax.Array:
        return ScoreTable.of(scores, weights, None).thresholds(alpha, test, jnp.int32(0))

    return map_vectors(one, scores, weights)
