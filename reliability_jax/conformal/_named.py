"""The scores that have names."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.linalg import matmul, plain_cholesky
from reliability_jax._numerics.pytree import pytree, require_pytree, static
from reliability_jax._numerics.regions import require_vector
from reliability_jax._numerics.score_names import CLASSES, REAL, VECTORS
from reliability_jax.conformal._scores import Score
from reliability_jax.predictive import (
    DRAWS_FOR_A_COMPONENT,
    Categorical,
    Predictive,
    dtype_of,
    map_draws,
)

_PENALTY, _FREE_RANKS = 0.01, 5  # the defaults
# Below this, what is left of 1 has lost too many digits.
_RESOLVED = 1e-3


@pytree
class Named(Score):
    """A score, with the options of the call that named it."""

    alpha: jax.Array
    penalty: jax.Array
    name: str = static()
    free_ranks: int = static()


@pytree
class Residual(Named):
    """The distance below or above the mean, or the central 1 - alpha interval."""

    def tails(self, predictive: Predictive, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        low, high, unit = self._frame(predictive)
        # A hit with no spread is 0 / 0.
        below, above = (jnp.where((m == 0) & (unit == 0), 0, m / unit) for m in (low - y, y - high))
        return below, above

    def interval(self, predictive: Predictive, limit: jax.Array) -> tuple[jax.Array, jax.Array]:
        low, high, unit = self._frame(predictive)
        # With an infinite unit every target scores 0, so all are in or none is.
        endless = jnp.isinf(unit)
        finite = limit * jnp.where(endless, 0, unit)
        reach = jnp.where(endless, jnp.where(limit < 0, -jnp.inf, jnp.inf), finite)
        return low - reach, high + reach

    def _frame(self, predictive: Predictive) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Misses are measured below the first and above the second, in units of the third."""
        one = jnp.ones_like(self.alpha)
        if self.name == "quantile":
            return predictive.quantile(self.alpha / 2), predictive.quantile(1 - self.alpha / 2), one
        mean = predictive.mean
        return mean, mean, jnp.sqrt(predictive.variance) if self.name == "normalised" else one


@pytree
class Mahalanobis(Named):
    """The distance from the mean of a row's draws, in units of their covariance."""

    def ellipsoid(self, predictive: Predictive) -> tuple[jax.Array, jax.Array]:
        # With the same noise in each row, the score is one function of a row and its target.
        draws = DRAWS_FOR_A_COMPONENT * predictive.event_shape[0]
        return map_draws(_centre_and_factor, predictive, draws, alike=True)


@pytree
class Improbability(Named):
    """1 - p, which is "lac"."""

    offset = 1.0

    def of_classes(self, predictive: Categorical, key: jax.Array | None) -> jax.Array:
        return -_masses(predictive)


@pytree
class LikelierMass(Named):
    """The mass of the likelier classes, and a penalty for each later rank: "aps" and "raps"."""

    offset = 1.0

    def of_classes(self, predictive: Categorical, key: jax.Array | None) -> jax.Array:
        masses = _masses(predictive)
        places = lax.broadcasted_iota(jnp.int32, masses.shape, 1)
        negated, order = lax.sort((-masses, places), dimension=1)
        falling = -negated
        share = 0 if key is None else jax.random.uniform(key, (len(masses), 1), masses.dtype)
        before = jnp.cumulative_sum(falling[:, :-1], axis=1, include_initial=True)
        left = 1 - (before + share * falling)
        # Where little is left, it is summed from the unlikely end.
        summed = lax.cumsum(falling, axis=1, reverse=True) - share * falling
        summed = jnp.where(falling > _faint(masses), jnp.minimum(summed, _RESOLVED), falling)
        scores = -jnp.where(left > _RESOLVED, left, summed)
        if self.name == "raps":
            scores += self.penalty * jnp.maximum(places + 1 - self.free_ranks, 0)
        return spoiled_by(jnp.put_along_axis(masses, order, scores, axis=1, inplace=False), masses)


def chosen(
    predictive: Predictive, score: str | Score | None, alpha: Numbers, penalty: Numbers, free: int
) -> tuple[Score, jax.Array]:
    """The score and alpha, from the user's options."""
    require_vector(predictive.event_shape)
    dtype = dtype_of(predictive)
    alpha = checks.checked_scalar("alpha", alpha, checks.FRACTION, dtype)
    if isinstance(score, Score):
        require_pytree(score)
        if checks.is_traced(penalty) or penalty != _PENALTY:
            raise InputError('penalty is for score="raps": make it a field of your own score')
        if free != _FREE_RANKS:
            raise InputError('free_ranks is for score="raps": make it a field of your own score')
        return score, alpha
    if not isinstance(score, str | None):
        raise InputError(f"score must be a name or an instance of rj.conformal.Score: {score!r}")
    names = CLASSES if predictive.class_count else VECTORS if predictive.event_shape else REAL
    name = names[0] if score is None else score
    checks.check_choice(f"for a {type(predictive).__name__}, score", name, names)
    penalty = checks.checked_scalar("penalty", penalty, checks.NON_NEGATIVE, dtype)
    others: dict[str, type[Named]] = {"mahalanobis": Mahalanobis, "lac": Improbability}
    kind = Residual if name in REAL else others.get(name, LikelierMass)
    return kind(alpha, penalty, name, checks.checked_count("free_ranks", free, 0)), alpha


def key_for(score: Score, predictive: Predictive, key: jax.Array | None) -> jax.Array | None:
    """None for a named score that draws nothing, so that one call serves a loop over the names."""
    if isinstance(score, Residual | Mahalanobis | Improbability):
        return None
    if key is not None and not predictive.class_count:
        raise InputError("key is for scores of classes, not for intervals")
    return key


def _centre_and_factor(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of draws `(components, draws)`, which may lie in a plane, as shares that sum to 1 do."""
    components, count = values.shape
    if count <= components:
        raise InputError(f'score="mahalanobis" needs more draws than components, not {count}')
    centre, limits = values.mean(axis=1), jnp.finfo(values.dtype)
    errors = values - centre[:, None]
    covariance = matmul(errors, errors.T) / count
    floor = (limits.eps * centre) ** 2 + limits.tiny**0.5
    ridge = jnp.diag(covariance) * max(components / count, 1e-3) + floor
    return centre, plain_cholesky(covariance + jnp.diag(ridge))


def _faint(like: jax.Array) -> float:
    return 1e8 * float(jnp.finfo(like.dtype).tiny)


def _masses(predictive: Categorical) -> jax.Array:
    """The probabilities. Those that are about to underflow get stand-ins, in the same order."""
    faint = _faint(predictive.probs)
    stand_ins = faint * math.log(faint) / jnp.minimum(predictive.log_probs, math.log(faint))
    return jnp.where(predictive.probs < faint, stand_ins, predictive.probs)
