"""Mixtures over draws: what ensembles and posteriors predict."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape, checked
from reliability_jax._numerics.extremes import largest, smallest
from reliability_jax._numerics.pytree import register_checked, set_fields, without_checks
from reliability_jax._numerics.roots import increasing_root
from reliability_jax.predictive._categorical import Categorical
from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._rows import shape_with_targets
from reliability_jax.predictive._samples import Samples, empirical_quantile, pooled_draws
from reliability_jax.predictive._student_t import StudentT

Member: TypeAlias = Normal | StudentT | Categorical | Samples


@register_checked
@dataclass(frozen=True, init=False, eq=False)
class Mixture:
    """p(y) = sum_k w_k p_k(y) for each row. It has the attributes of its members' kind.

    Args:
        members: A predictive whose rows have an axis of draws before them: `(..., draws, rows)`,
            as `jax.vmap` gives. A mixture of mixtures becomes one flat mixture.
        log_weights: `(..., draws)`, up to a constant. By default the weights are equal.

    Example:
        >>> mixture = rj.Mixture(rj.Normal([[0.0], [1.0]], 1.0))
        >>> mixture.variance, mixture.quantile(0.9)
        (Array([1.25], dtype=float32), Array([1.9394], dtype=float32))
    """

    members: Member
    log_weights: jax.Array

    def __init__(self, members: "Member | Mixture", log_weights: Numbers | None = None) -> None:
        if not isinstance(members, Member | Mixture):
            raise TypeError(f"members must be one predictive, not {type(members).__name__}")
        shape = row_shape(members)
        if len(shape) < 2 or not shape[-2]:
            raise ValueError(f"members must have shape (..., draws, rows), not {shape}")
        dtype = jax.tree.leaves(members)[0].dtype
        given = 0.0 if log_weights is None else log_weights
        weights = checked("log_weights", given, checks.LOGIT, dtype)
        if checks.broadcast_shape(draws=shape[:-1], log_weights=weights.shape) != shape[:-1]:
            raise ValueError(f"log_weights has shape {weights.shape} for members of shape {shape}")
        with jax.ensure_compile_time_eval():
            weights = jnp.broadcast_to(weights, shape[:-1])
            checked("the largest of log_weights", weights.max(-1), checks.FINITE, dtype)
        weights = jax.nn.log_softmax(weights)
        if isinstance(members, Mixture):
            axis = weights.ndim - 1
            members, weights = jax.tree.map(
                lambda x: jax.lax.collapse(x, axis, axis + 2),
                (members.members, weights[..., None] + members.log_weights),
            )
        set_fields(self, members=members, log_weights=weights)

    @property
    def mean(self) -> jax.Array:
        """The weighted mean of the members' means."""
        means = self._real.mean
        # Averaging differences keeps the digits that a large common part would take.
        centre = jax.lax.stop_gradient(self._average(means))
        return centre + self._average(means - centre[..., None, :])

    @property
    def variance(self) -> jax.Array:
        """The mean of the members' variances, plus the variance of their means."""
        return self._average(self._real.variance) + self._disagreement()

    @property
    def probs(self) -> jax.Array:
        """The mean probabilities, `(..., rows, classes)`."""
        return jnp.minimum(self._over_classes(self._average, self._classes.probs), 1)

    @property
    def log_probs(self) -> jax.Array:
        """Their logarithms, which do not underflow."""
        return self._over_classes(self._log_average, self._classes.log_probs)

    @property
    def entropy(self) -> jax.Array:
        """The entropy of the mean probabilities."""
        return self._mean_classes(0).entropy

    def log_prob(self, y: Numbers) -> jax.Array:
        """log sum_k w_k p_k(y), for `y` of shape `(..., rows)`."""
        return self._log_average(self.members.log_prob(self._against_members(y)))

    def cdf(self, y: Numbers) -> jax.Array:
        """P(Y <= y) for `y` of shape `(..., rows)`, or for one number."""
        return jnp.minimum(self._average(self._real.cdf(self._against_members(y))), 1)

    def quantile(self, q: Numbers) -> jax.Array:
        """The inverse of `cdf`, differentiated implicitly. `q` broadcasts against the rows."""
        members = self._real
        if isinstance(members, Samples):
            return empirical_quantile(*pooled_draws(members, self.log_weights), q)
        q = checked("q", q, checks.PROBABILITY, checks.float_dtype(members.loc, q))
        shape = checks.broadcast_shape(predictions=row_shape(self), q=q.shape)
        return _smooth_quantile(self, jnp.broadcast_to(q, shape))

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Draws of shape `(..., draws, rows)`. All rows of one draw come from the same member."""
        pick_key, noise_key = jax.random.split(key)
        *batch, _ = self.log_weights.shape
        shape = (*batch, checks.checked_count("draws", draws))
        picks = jax.random.categorical(pick_key, self.log_weights[..., None, :], shape=shape)

        def picked(leaf: jax.Array) -> jax.Array:
            places = jnp.expand_dims(picks, range(picks.ndim, leaf.ndim))
            return jnp.take_along_axis(leaf, places, axis=len(batch))

        return jax.tree.map(picked, self.members).sample(noise_key, 1)[..., 0, :]

    def collapse(self) -> Normal | Categorical:
        """One `Normal` with the same mean and variance, or one `Categorical` with the same probs.

        The split of `rj.uncertainty` is kept, and the axis of draws is dropped.
        """
        aleatoric, epistemic = self._parts()
        if isinstance(self.members, Categorical):
            return self._mean_classes(epistemic)
        scale = jnp.sqrt(aleatoric + epistemic)
        return without_checks(Normal, loc=self.mean, scale=scale, epistemic_variance=epistemic)

    @jax.jit
    def _parts(self) -> tuple[jax.Array, jax.Array]:
        aleatoric, epistemic = map(self._average, self.members._parts())
        if isinstance(self.members, Categorical):
            return aleatoric, jnp.maximum(self.entropy - aleatoric, 0)
        return aleatoric, epistemic + self._disagreement()

    @property
    def _real(self) -> Normal | StudentT | Samples:
        if isinstance(self.members, Categorical):
            raise AttributeError("a mixture of classes has probs, but no mean, variance or cdf")
        return self.members

    @property
    def _classes(self) -> Categorical:
        if not isinstance(self.members, Categorical):
            raise AttributeError("only a mixture of classes has probs and an entropy")
        return self.members

    @jax.jit
    def _mean_classes(self, epistemic: Any) -> Categorical:
        probs = self.probs
        return without_checks(
            Categorical,
            probs=probs,
            log_probs=self.log_probs,
            epistemic_entropy=jnp.broadcast_to(epistemic, probs.shape[:-1]),
        )

    @jax.jit
    def _disagreement(self) -> jax.Array:
        return self._average((self._real.mean - self.mean[..., None, :]) ** 2)

    def _against_members(self, y: Numbers) -> Any:
        with jax.ensure_compile_time_eval():
            y = jnp.asarray(y)
            shape_with_targets(row_shape(self), y.shape)
            return y[..., None, :] if y.ndim else y

    @jax.jit
    def _average(self, values: jax.Array) -> jax.Array:
        """Over the axis of draws. A member with no weight counts for nothing, even if infinite."""
        weights = jnp.broadcast_to(jnp.exp(self.log_weights)[..., None], values.shape)
        return jnp.sum(weights * jnp.where(weights == 0, 0, values), axis=-2)

    @jax.jit
    def _log_average(self, logs: jax.Array) -> jax.Array:
        log_weights = jnp.broadcast_to(self.log_weights[..., None], logs.shape)
        terms = log_weights + jnp.where(log_weights == -jnp.inf, 0, logs)
        # logsumexp has a NaN gradient where every term is -inf.
        never = (terms == -jnp.inf).all(axis=-2, keepdims=True)
        return jnp.where(never[..., 0, :], -jnp.inf, logsumexp(jnp.where(never, 0, terms), axis=-2))

    @staticmethod
    def _over_classes(average: Any, values: jax.Array) -> jax.Array:
        flat = average(jax.lax.collapse(values, values.ndim - 2))
        return flat.reshape(values.shape[:-3] + values.shape[-2:])


def row_shape(predictive: Any) -> Shape:
    """`(..., rows)`: the shape of a result with one entry for each row."""
    if isinstance(predictive, Mixture):
        shape = row_shape(predictive.members)
    elif isinstance(predictive, Samples):
        shape = predictive.values.shape
    elif isinstance(predictive, Categorical):
        return predictive.probs.shape[:-1]
    elif hasattr(predictive, "base"):
        return row_shape(predictive.base)
    else:
        return predictive.mean.shape
    return shape[:-2] + shape[-1:]


@jax.jit
def _smooth_quantile(mixture: Mixture, q: jax.Array) -> jax.Array:
    members: Any = mixture.members
    end = (q == 0) | (q == 1)
    # Reflecting the upper half keeps the tail that is solved for small, and so accurate.
    sign, tail = jnp.where(q <= 0.5, 1, -1), jnp.where(end, 0.5, jnp.where(q <= 0.5, q, 1 - q))
    members = jax.tree.map(lambda x: jnp.broadcast_to(x, q.shape[:-1] + x.shape[-2:]), members)
    set_fields(members, loc=sign[..., None, :] * members.loc)

    own = members.quantile(tail[..., None, :])
    counts = jnp.broadcast_to(mixture.log_weights[..., None] > -jnp.inf, own.shape)
    low = smallest(jnp.where(counts, own, jnp.inf), -2)
    high = largest(jnp.where(counts, own, -jnp.inf), -2)
    root = increasing_root(
        lambda y: mixture._average(members.cdf(y[..., None, :])) / tail - 1, low, high
    )
    return sign * jnp.where(end | (low == -jnp.inf), -jnp.inf, root)
