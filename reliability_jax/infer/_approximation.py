"""Whether an approximation with a density is near the posterior, judged from its own draws."""

from statistics import NormalDist
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from reliability_jax._numerics.extremes import largest
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.newton import DENSE_LIMIT
from reliability_jax.fit import Judged
from reliability_jax.infer import _pareto
from reliability_jax.infer._info import HEAVY_TAIL

CHECK_DRAWS = 2000

# A fit misses if a mean is off by this many standard deviations, or a spread by this share.
_MEAN_BOUND, _SPREAD_BOUND = 0.1, 0.1
# The chance of a flag for a fit whose every mean and spread lies just on its bound.
_FALSE_ALARMS = 0.05


class Approximated(Judged):
    """The advice of a report that holds a `Verdict`."""

    remedies: ClassVar = {
        "pareto_k": HEAVY_TAIL,
        "moments": (
            "The approximation's means or spreads are off: weighing its draws moves a mean by "
            "{mean_error:.2f} standard deviations, and a spread by {spread_error:.0%}, where 0.1 "
            "and 10% are allowed. Correct it with importance(proposal=), or use nuts."
        ),
    }

    @property
    def _caveat(self) -> str:
        """What it does not show that no check failed."""
        if getattr(self, "pareto_k", None) is None:
            return "The approximation was not tested against the posterior: check_draws was 0."
        return (
            "That does not show that the approximation is right. The checks see only where its own "
            "draws fall, so it may still be too narrow, or miss a tail, a funnel's neck or another "
            "mode. Where that matters, compare it with nuts."
        )


class Verdict(NamedTuple):
    """The checks that failed, and the report's fields `pareto_k`, `mean_error`, `spread_error`."""

    problems: dict[str, jax.Array]
    figures: dict[str, jax.Array | None]


def judge_approximation(vectors: jax.Array, log_ratios: jax.Array) -> Verdict:
    """From draws of q, and log p(z, data) - log q(z) at each.

    A Gaussian has too light a tail for nearly any skewed posterior, however close it is. So a high
    k fails only if the weights are also uneven enough to waste half of the draws. Otherwise they
    are good enough to say what the posterior's means and spreads of z are.
    """
    log_weights, shape = _pareto.smoothed(log_ratios)
    even = _pareto.effective_size(log_weights) >= len(log_ratios) / 2
    heavy = _pareto.too_heavy(shape, len(log_ratios)) & ~even
    mean_error, spread_error, off = None, None, jnp.zeros_like(heavy)
    if vectors.shape[1] <= DENSE_LIMIT:  # beyond that, the draws are not worth their memory
        mean_error, spread_error, off = _moment_errors(vectors, jnp.exp(log_weights))
    return Verdict(
        {"pareto_k": heavy, "moments": off & ~heavy},
        {"pareto_k": shape, "mean_error": mean_error, "spread_error": spread_error},
    )


def _moment_errors(vectors: jax.Array, weights: jax.Array) -> tuple[jax.Array, ...]:
    """The worst error of a mean and of a spread, and whether any is surely beyond its bound."""
    critical = NormalDist().inv_cdf(1 - _FALSE_ALARMS / (2 * vectors.shape[1]))
    even = jnp.full_like(weights, 1 / len(weights))

    def of_one(values: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        values -= values[0]  # so that a constant has no spread at all
        own, true = _Moments.of(values, even), _Moments.of(values, weights)
        error, ratio = (own.mean - true.mean) / true.std, own.std / true.std
        # The delta method. Both estimates come from the same draws, so most of their noise cancels.
        error_noise = (own.mean_parts - true.mean_parts) / true.std - error * true.log_std_parts
        ratio_noise = ratio * (own.log_std_parts - true.log_std_parts)
        off = (abs(error) - critical * jnp.linalg.norm(error_noise) > _MEAN_BOUND) | (
            abs(ratio - 1) - critical * jnp.linalg.norm(ratio_noise) > _SPREAD_BOUND
        )
        constant = own.std == 0
        return jnp.where(constant, 0, abs(error)), jnp.where(constant, 0, abs(ratio - 1)), off

    errors, spreads, off = jax.vmap(of_one, 1)(vectors)
    return largest(errors), largest(spreads), off.any()


class _Moments(NamedTuple):
    """Weighted moments, and each draw's part in their Monte Carlo errors."""

    mean: jax.Array
    std: jax.Array
    mean_parts: jax.Array
    log_std_parts: jax.Array

    @classmethod
    def of(cls, values: jax.Array, weights: jax.Array) -> "_Moments":
        mean = sum_of(weights * values)
        squares = (values - mean) ** 2
        variance = sum_of(weights * squares)
        parts = weights * (values - mean), weights * (squares / variance - 1) / 2
        return cls(mean, jnp.sqrt(variance), *parts)
