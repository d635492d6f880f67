"""Mixtures over draws: what ensembles and posteriors predict."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, crps
from reliability_jax._numerics.checks import Numbers, Shape, checked
from reliability_jax._numerics.extremes import largest, smallest
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.pytree import pytree, set_fields, without_checks
from reliability_jax._numerics.roots import first_reaching, implicit_solution, increasing_root
from reliability_jax._numerics.rows import shape_with_targets
from reliability_jax._numerics.typed import jit, map_leaves
from reliability_jax.predictive._base import (
    Predictive,
    Rows,
    checked_predictive,
    dtype_of,
    entropy,
    non_negative,
    require_numbers,
)
from reliability_jax.predictive._categorical import Categorical, as_categorical
from reliability_jax.predictive._location_scale import LocationScale
from reliability_jax.predictive._marks import Marks
from reliability_jax.predictive._normal import Normal
from reliability_jax.predictive._samples import Samples, empirical_quantile, pooled_draws
from reliability_jax.predictive._stretched import stretched


@pytree
class Mixture(Predictive):
    """p(y) = sum_k w_k p_k(y) for each row. It has the attributes of its members' kind.

    Args:
        members: A predictive whose rows have an axis of draws before them: `(..., draws, rows)`,
            as `jax.vmap` gives. A mixture of mixtures becomes one flat mixture. Vector rows are
            mixed whole, not component by component.
        log_weights: `(..., draws)`, up to a constant. By default the weights are equal.

    Example:
        >>> mixture = rj.Mixture(rj.Normal([[0.0], [1.0]], 1.0))
        >>> mixture.variance, mixture.quantile(0.9)
        (Array([1.25], dtype=float32), Array([1.9394], dtype=float32))
    """

    members: Predictive
    log_weights: jax.Array
    _marks: Marks | None = field(default=None, init=False, repr=False)

    def __init__(self, members: Predictive, log_weights: Numbers | None = None) -> None:
        if not isinstance(members, Predictive):
            raise TypeError(f"members must be one predictive, not {type(members).__name__}")
        members = checked_predictive(members)
        shape = members.row_shape
        if len(shape) < 2 or not shape[-2]:
            raise InputError(f"members must have shape (..., draws, rows), not {shape}")
        if any(jnp.shape(x)[: len(shape) - 1] != shape[:-1] for x in jax.tree.leaves(members)):
            raise InputError(f"each array of members must start with their axes, {shape[:-1]}")
        dtype = dtype_of(members)
        given = 0.0 if log_weights is None else log_weights
        weights = checked("log_weights", given, checks.LOGIT, dtype)
        if checks.broadcast_shape(draws=shape[:-1], log_weights=weights.shape) != shape[:-1]:
            raise InputError(f"log_weights has shape {weights.shape} for members of shape {shape}")
        with jax.ensure_compile_time_eval():
            weights = jnp.broadcast_to(weights, shape[:-1])
            checked("the largest of log_weights", weights.max(-1), checks.FINITE, dtype)
        weights = jax.nn.log_softmax(weights)
        marks = members._marks and members._marks.over_draws()
        members = members._with_marks(None)
        if isinstance(members, Mixture):
            axis = weights.ndim - 1
            members, weights = jax.tree.map(
                lambda x: jax.lax.collapse(x, axis, axis + 2),
                (members.members, weights[..., None] + members.log_weights),
            )
        set_fields(self, members=members, log_weights=weights, _marks=marks)

    @property
    def row_shape(self) -> Shape:
        """`(..., rows)`, without the axis of draws."""
        *lead, _, rows = self.members.row_shape
        return (*lead, rows)

    @property
    def event_shape(self) -> Shape:
        """The members'."""
        return self.members.event_shape

    @property
    def class_count(self) -> int:
        """The members'."""
        return self.members.class_count

    @property
    def is_continuous(self) -> bool:
        """The members'."""
        return self.members.is_continuous

    @property
    def mean(self) -> jax.Array:
        """The weighted mean of the members' means."""
        means = self.members.mean
        # Averaging differences keeps the digits that a large common part would take.
        centre = jax.lax.stop_gradient(self._average(means))
        return centre + self._average(means - self._each(centre))

    @property
    def variance(self) -> jax.Array:
        """The mean of the members' variances, plus the variance of their means."""
        return self._average(self.members.variance) + self._disagreement()

    @property
    def probs(self) -> jax.Array:
        """The mean probabilities, `(..., rows, classes)`."""
        return checks.within_unit(_over_last(self._weighted_sum, self.members.probs, 1))

    @property
    def log_probs(self) -> jax.Array:
        """Their logarithms, which do not underflow."""
        return _over_last(self._log_average, self.members.log_probs, 1)

    @property
    def entropy(self) -> jax.Array:
        """The entropy of the mean probabilities."""
        return entropy(self.probs, self.log_probs)

    def log_prob(self, y: Numbers) -> jax.Array:
        """log sum_k w_k p_k(y), for `y` of shape `(..., rows)`."""
        return self._log_average(self.members._row_log_prob(self._against_members(y)))

    def cdf(self, y: Numbers) -> jax.Array:
        """P(Y <= y) for `y` of shape `(..., rows)`, or for one number."""
        return checks.within_unit(self._average(self.members.cdf(self._against_members(y))))

    def quantile(self, q: Numbers) -> jax.Array:
        """The inverse of `cdf`, differentiated implicitly. `q` broadcasts against the rows."""
        members = self.members
        if isinstance(members, Samples) and not self.event_shape:
            return empirical_quantile(*pooled_draws(members, self.log_weights), q)
        q = checked("q", q, checks.PROBABILITY, checks.float_dtype(*jax.tree.leaves(members), q))
        shape = checks.broadcast_shape(predictions=self.row_shape + self.event_shape, q=q.shape)
        solve = _symmetric_quantile if isinstance(members, LocationScale) else _any_quantile
        return solve(self, jnp.broadcast_to(q, shape))

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Draws of shape `(..., draws, rows)`. All rows of one draw come from the same member."""
        pick_key, noise_key = jax.random.split(key)
        *batch, _ = self.log_weights.shape
        shape = (*batch, checks.checked_count("draws", draws))
        picks = jax.random.categorical(pick_key, self.log_weights[..., None, :], shape=shape)

        def picked(leaf: jax.Array) -> jax.Array:
            places = jnp.expand_dims(picks, range(picks.ndim, leaf.ndim))
            return jnp.take_along_axis(leaf, places, axis=len(batch))

        values = map_leaves(picked, self.members).sample(noise_key, 1)
        return values.reshape(*shape, -1, *self.event_shape)

    def collapse(self) -> Normal | Categorical:
        """One `Normal` with the same mean and variance, or one `Categorical` with the same probs.

        The split of `rj.uncertainty` is kept, and the axis of draws is dropped.
        """
        if self.class_count:
            return as_categorical(self)._with_marks(self._marks)
        aleatoric, epistemic = self.split_uncertainty()
        scale = jnp.sqrt(aleatoric + epistemic)
        fields = {"loc": self.mean, "scale": scale, "epistemic_variance": epistemic}
        return without_checks(Normal, **fields, event_shape=self.event_shape, _marks=self._marks)

    def crps(self, y: Numbers) -> jax.Array:
        """Each row's `rj.metrics.crps`: exact for normals and for draws."""
        require_numbers(self)
        match self.members:
            case Normal(loc=loc, variance=variance):
                return crps.of_normals(loc, variance, self.log_weights, self._for_rows(y))
            case Samples() as members:
                return crps.of_draws(*pooled_draws(members, self.log_weights), self._for_rows(y))
        return super().crps(y)

    def take_rows(self, rows: Rows) -> Mixture:
        """What `rj.take_rows` gives."""
        marks = self._marks and self._marks.take_rows(rows)
        return self._with(self.members.take_rows(rows))._with_marks(marks)

    def stretched(self, factor: jax.Array | float, centre: jax.Array) -> Mixture:
        """The distribution of centre + factor (Y - centre)."""
        return self._with(stretched(self.members, factor, self._each(centre)))

    @jit
    def split_uncertainty(self) -> tuple[jax.Array, jax.Array]:
        """The mean of the members' aleatoric parts, and all the rest."""
        aleatoric, epistemic = map(self._average, self.members.split_uncertainty())
        if self.class_count:
            return aleatoric, non_negative(self.entropy - aleatoric)
        return aleatoric, epistemic + self._disagreement()

    def _with(self, members: Predictive) -> Mixture:
        fields = {"members": members, "log_weights": self.log_weights, "_marks": self._marks}
        return without_checks(Mixture, **fields)

    @property
    def _takes_gaps(self) -> bool:
        return self.members._takes_gaps

    @property
    def _axis(self) -> int:
        """That of the draws, in the members' results for each component."""
        return -2 - len(self.event_shape)

    def _each(self, values: jax.Array) -> jax.Array:
        """The same for each member."""
        return jnp.expand_dims(values, self._axis)

    @jit
    def _disagreement(self) -> jax.Array:
        return self._average((self.members.mean - self._each(self.mean)) ** 2)

    def _against_members(self, y: Numbers) -> jax.Array:
        with jax.ensure_compile_time_eval():
            y = jnp.asarray(y)
            shape_with_targets(self.row_shape, y.shape, self.event_shape)
            return self._each(y) if y.ndim > len(self.event_shape) else y

    def _average(self, values: jax.Array) -> jax.Array:
        """Over the axis of draws, for each component of each row."""
        return _over_last(self._weighted_sum, values, len(self.event_shape))

    @jit
    def _weighted_sum(self, values: jax.Array) -> jax.Array:
        """Of `(..., draws, rows)`. A member with no weight counts for nothing, even if infinite."""
        weights = jnp.broadcast_to(jnp.exp(self.log_weights)[..., None], values.shape)
        return sum_of(weights * jnp.where(weights == 0, 0, values), axis=-2)

    @jit
    def _log_average(self, logs: jax.Array) -> jax.Array:
        log_weights = jnp.broadcast_to(self.log_weights[..., None], logs.shape)
        return log_sum(log_weights + jnp.where(log_weights == -jnp.inf, 0, logs))


def log_sum(terms: jax.Array) -> jax.Array:
    """logsumexp over the draws of `(..., draws, rows)`, with no NaN slope where all are -inf."""
    # Written out, since a further pass over the terms would make XLA compute them again.
    top = jax.lax.stop_gradient(terms).max(axis=-2)
    shift = jnp.where(jnp.isfinite(top), top, 0)
    total = jnp.exp(terms - shift[..., None, :]).sum(axis=-2)
    never = total == 0  # not by `top`, which on a CPU can be -inf where all the terms are NaN
    return jnp.where(never, -jnp.inf, shift + jnp.log(jnp.where(never, 1, total)))


def _over_last(
    average: Callable[[jax.Array], jax.Array], values: jax.Array, axes: int
) -> jax.Array:
    """`average` of `(..., draws, rows)`, for values with this many more axes after the rows."""
    if not axes:
        return average(values)
    rows = values.ndim - axes - 1
    flat = average(jax.lax.collapse(values, rows))
    return flat.reshape(values.shape[: rows - 1] + values.shape[rows:])


@jit
def _symmetric_quantile(mixture: Mixture, q: jax.Array) -> jax.Array:
    members: Any = mixture.members
    end = (q == 0) | (q == 1)
    # Reflecting the upper half keeps the tail that is solved for small, and so accurate.
    sign, tail = jnp.where(q <= 0.5, 1, -1), jnp.where(end, 0.5, jnp.where(q <= 0.5, q, 1 - q))
    each, shape = mixture._each, q.shape[: mixture._axis + 1] + members.loc.shape[mixture._axis :]
    members = jax.tree.map(lambda x: jnp.broadcast_to(x, shape), members)
    set_fields(members, loc=each(sign) * members.loc)

    low, high = _bracket(mixture, members.quantile(each(tail)))
    root = increasing_root(lambda y: mixture._average(members.cdf(each(y))) / tail - 1, low, high)
    return sign * jnp.where(end | (low == -jnp.inf), -jnp.inf, root)


@jit
def _any_quantile(mixture: Mixture, q: jax.Array) -> jax.Array:
    """For members of any shape."""
    fixed, level = jax.lax.stop_gradient((mixture, q))
    low, high = _bracket(fixed, fixed.members.quantile(fixed._each(level)).astype(q.dtype))
    return inverse_cdf(mixture, q, low, high)


def inverse_cdf(predictive: Predictive, q: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """Between these bounds, for a cdf that may have steps. On a step, the quantile's slope is 0."""

    def excess(y: jax.Array) -> jax.Array:
        return predictive.cdf(y) - q

    def divide(times: Callable[[jax.Array], jax.Array], push: jax.Array) -> jax.Array:
        density = times(jnp.ones_like(push))
        return jnp.where(density == 0, 0, push / jnp.where(density == 0, 1, density))

    fixed, level = jax.lax.stop_gradient((predictive, q))
    root = first_reaching(lambda y: (fixed.cdf(y) >= level) & (level < 1), low, high)
    if not predictive.is_continuous:
        # A cdf that rounds its argument has its steps an ulp or so from the whole numbers.
        rounding = 4 * jnp.finfo(root.dtype).eps * jnp.maximum(abs(root), 1)
        root = jnp.where(abs(root - root.round()) <= rounding, root.round(), root)
    inside = jnp.isfinite(root) & (level > 0) & (level < 1)
    return jnp.where(inside, implicit_solution(excess, jnp.where(inside, root, 0), divide), root)


def _bracket(mixture: Mixture, own: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The least and the greatest of the members' own quantiles, which enclose the mixture's."""
    axis = mixture._axis
    counts = jnp.expand_dims(mixture.log_weights > -jnp.inf, range(axis + 1, 0))
    counts = jnp.broadcast_to(counts, own.shape)
    low = smallest(jnp.where(counts, own, jnp.inf), axis)
    return low, largest(jnp.where(counts, own, -jnp.inf), axis)
