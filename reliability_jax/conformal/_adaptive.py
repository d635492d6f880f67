"""Adaptive conformal inference, for streams that drift."""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, Shape
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.gradients import refusing_gradient, without_gradient
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.regions import Intervals, Sets
from reliability_jax._numerics.typed import jit
from reliability_jax.conformal._named import chosen
from reliability_jax.conformal._scores import Score, region, target_scores
from reliability_jax.conformal._split import INVALID_ROWS, of_same_kind
from reliability_jax.conformal._threshold import select
from reliability_jax.fit import Fit
from reliability_jax.predictive import (
    Predictive,
    Takes,
    checked_predictive,
    checked_targets,
    may_hide_rows,
)


@pytree
class Adaptive(Fit):
    """The state of a stream, which `adaptive` starts. Leading axes from `vmap` are allowed.

    Attributes:
        level: The miscoverage that the next region is built for. At 0 or below that region is
            whole, and at 1 or above it is empty.
    """

    level: jax.Array
    _alpha: jax.Array
    _step_size: jax.Array
    _score: Score
    _recent: jax.Array
    _oldest: jax.Array
    _classes: int = static()
    _event_shape: Shape = static(default=())

    remedies = INVALID_ROWS

    @property
    def ok(self) -> jax.Array:
        """False once an input has been invalid."""
        return ~jnp.isnan(self.level)

    def __call__(self, predictive: Predictive) -> Intervals | Sets:
        """The regions of rows whose targets are not known yet."""
        return _regions(self, of_same_kind(predictive, self._classes, self._event_shape))

    def update(
        self, predictive: Predictive, y: Numbers, *, mask: Numbers | None = None
    ) -> tuple[Adaptive, Intervals | Sets]:
        """Take rows in their order in time: the new state, and the region that each was given.

        Each region uses only the targets before it. A row whose `mask` is false teaches nothing.
        """
        predictive = of_same_kind(predictive, self._classes, self._event_shape)
        y, weights = checked_targets(predictive, y, mask, empty=True, takes=Takes.VECTORS)
        inputs = self, predictive, y, weights
        return refusing_gradient(_update(*inputs), inputs, "Adaptive.update")

    def _limit(self) -> jax.Array:
        return select(self._recent, self.level, None)


@without_gradient
def adaptive(
    predictive: Predictive,
    y: Numbers,
    *,
    alpha: Numbers,
    step_size: Numbers = 0.01,
    score: str | Score | None = None,
    penalty: Numbers = 0.01,
    free_ranks: int = 5,
) -> Adaptive:
    """Start a stream. After each row, level += step_size (alpha - [missed]).

    On any sequence at all, the share of T rows that are missed is within
    (max(alpha, 1 - alpha) + step_size) / (step_size T) of alpha. Thresholds come from a sliding
    window of scores, so they follow a drift without needing whole regions for long. Asking it or
    `update` for a gradient raises. Gibbs and Candès (2021), arXiv:2106.00170.

    Args:
        predictive, y: Held-out rows, oldest first. They fill the window, and set its length.
        alpha, score, penalty, free_ranks: As in `split`.
        step_size: Higher follows a change sooner, and makes the sizes jump about more.

    Example:
        >>> stream = rj.conformal.adaptive(rj.Normal(jnp.zeros(9), 1), jnp.arange(9.0), alpha=0.2)
        >>> stream, intervals = stream.update(rj.Normal(jnp.zeros(2), 1), [20.0, 0.0])
        >>> intervals.upper
        Array([ 7., 20.], dtype=float32)
    """
    predictive = checked_predictive(predictive)
    score, alpha = chosen(predictive, score, alpha, penalty, free_ranks)
    step_size = checks.checked_scalar("step_size", step_size, checks.NON_NEGATIVE, alpha.dtype)
    y, weights = checked_targets(predictive, y, None, takes=Takes.VECTORS)
    if may_hide_rows(predictive):
        with jax.ensure_compile_time_eval():
            if not checks.is_traced(weights) and not weights.all():
                raise InputError(
                    "every row fills the window, but the model masks some, whose targets are "
                    "missing or padding: pick the others with rj.take_rows"
                )
        weights = jnp.where(weights == 0, jnp.nan, weights)
    return _start(score, alpha, step_size, predictive, y, weights)


@jit
@guarded
def _start(
    score: Score,
    alpha: jax.Array,
    step_size: jax.Array,
    predictive: Predictive,
    y: jax.Array,
    weights: jax.Array,
) -> Adaptive:
    def one(predictive: Predictive, y: jax.Array, weights: jax.Array) -> Adaptive:
        (scores,) = target_scores(score, predictive, y, None, 1)
        recent, oldest = spoiled_by(scores, weights).astype(alpha.dtype), jnp.zeros((), jnp.int32)
        level = jnp.where(jnp.isnan(recent).any(), jnp.nan, spoiled_by(alpha, step_size))
        kind = predictive.class_count, predictive.event_shape
        return Adaptive(level, alpha, step_size, score, recent, oldest, *kind)

    leads = predictive.row_shape[:-1], weights.shape[:-1], weights.shape[:-1]
    return map_leading(one, (predictive, y, weights), leads)


@jit
@guarded
def _regions(streams: Adaptive, predictive: Predictive) -> Intervals | Sets:
    def one(stream: Adaptive, predictive: Predictive) -> Intervals | Sets:
        return region(stream._score, predictive, stream._limit()[None, None, None], None)

    return map_leading(one, (streams, predictive), (streams.level.shape, predictive.row_shape[:-1]))


def _step(stream: Adaptive, row: tuple[jax.Array, jax.Array]) -> tuple[Adaptive, jax.Array]:
    (score, weight), limit, place = row, stream._limit(), stream._oldest
    missed = jnp.where(jnp.isnan(score + weight), jnp.nan, score > limit)
    level = stream.level + stream._step_size * (stream._alpha - missed)
    seen = weight != 0
    return replace(
        stream,
        level=jnp.where(seen, level, stream.level),
        _recent=stream._recent.at[place].set(jnp.where(seen, score, stream._recent[place])),
        _oldest=(place + seen) % len(stream._recent),
    ), limit


@jit
@guarded
def _update(
    streams: Adaptive, predictive: Predictive, y: jax.Array, weights: jax.Array
) -> tuple[Adaptive, Intervals | Sets]:
    def one(
        stream: Adaptive, predictive: Predictive, y: jax.Array, weights: jax.Array
    ) -> tuple[Adaptive, Intervals | Sets]:
        (scores,) = target_scores(stream._score, predictive, y, None, 1)
        after, limits = lax.scan(_step, stream, (scores.astype(stream.level.dtype), weights))
        return after, region(stream._score, predictive, limits[None, :, None], None)

    leads = streams.level.shape, predictive.row_shape[:-1], weights.shape[:-1], weights.shape[:-1]
    return map_leading(one, lax.stop_gradient((streams, predictive, y, weights)), leads)
