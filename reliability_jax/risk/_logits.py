"""The joint law of the true and the fitted logit of one test row, and the scores that follow."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.pytree import select
from reliability_jax._numerics.roots import Function, implicit_root
from reliability_jax.risk._link import NORMAL_REACH, SIGMOID, SIGMOID_REACH
from reliability_jax.risk._panels import normal_density, panels, total

_NODES = 16
_HALVINGS = 8
_TEMPERATURE_STEPS = 4


class Logits(NamedTuple):
    """For a standard normal z, the fitted logit is scale z, the true one N(slope z, unseen)."""

    scale: jax.Array
    slope: jax.Array
    unseen: jax.Array

    def with_noise(self, variance: jax.Array) -> "Logits":
        """After independent noise is added to the fitted logit."""
        widened = self.scale**2 + variance
        scale = jnp.sqrt(widened)
        lost = self.slope**2 * (variance / widened)
        return Logits(scale, self.slope * (self.scale / scale), self.unseen + lost)

    def frequency(self, z: jax.Array) -> jax.Array:
        """P(y = 1 | z)."""
        return SIGMOID.blurred(self.slope * z, self.unseen)

    def steepness(self) -> jax.Array:
        """P(y = 1 | z) is 0 or 1 where |z| is above `NORMAL_REACH` over this."""
        return self.slope * lax.rsqrt(self.unseen + (SIGMOID_REACH / NORMAL_REACH) ** 2)

    def error(self) -> jax.Array:
        """The chance that two normals differ in sign is the angle between them, over pi."""
        return SIGMOID.mean(jnp.arctan2(self._noise_stds(), self.slope)) / math.pi

    def nll(self) -> jax.Array:
        """E softplus(o) - E[o; y = 1] for the fitted logit o, in two parts that do not cancel."""
        variances = SIGMOID.variances(self.scale)
        doubt = SIGMOID.mean(variances / (jnp.sqrt(self.scale**2 + variances) + self.scale))
        return (doubt + self.scale * self._correlation()[1]) / math.sqrt(2 * math.pi)

    def overconfidence(self) -> jax.Array:
        """Mean confidence less accuracy: a difference of angles, as in `error`."""
        claimed, real = self._probit_slopes()
        return SIGMOID.mean(jnp.arctan2(claimed - real, 1 + claimed * real)) / math.pi

    def ece(self) -> jax.Array:
        """E |confidence - accuracy given z|.

        The log odds of y are convex in z > 0, so the fit is overconfident up to one crossing, and
        underconfident beyond. The integral stops there, and so never meets the kink.
        """

        def excess(z: jax.Array) -> jax.Array:
            return self.frequency(-z) - jax.nn.sigmoid(-self.scale * z)

        # Beyond the end, underconfidence is too rare or too slight to count.
        end = lax.stop_gradient(jnp.minimum(SIGMOID_REACH / self.scale, NORMAL_REACH))
        crossing, found = _turns_negative(excess, end)
        z, weights = panels(jnp.stack([0, crossing]), _NODES)
        before = 2 * total(weights * normal_density(z) * excess(z))
        claimed, real = self._probit_slopes()
        starts_over, whole = SIGMOID.mean(claimed - real) > 0, self.overconfidence()
        return jnp.where(starts_over, jnp.where(found, 2 * before - whole, whole), -whole)

    def best_scale(self) -> jax.Array:
        """The scale of least NLL: that of a calibrated fit whose correlation with y is the same."""

        def odds(logits: Logits) -> jax.Array:
            correlation, shortfall = logits._correlation()
            return correlation * lax.rsqrt(shortfall * (1 + correlation))

        # In this form the equation is linear for one variance, and nearly so for the mixture.
        def residual(scale: jax.Array) -> jax.Array:
            return odds(Logits(scale, scale, jnp.zeros_like(scale))) - target

        def newton(_: int, scale: jax.Array) -> jax.Array:
            value, slope = jax.jvp(residual, (scale,), (jnp.ones_like(scale),))
            return lax.stop_gradient(scale - jnp.divide(value, slope))

        target = odds(self)
        root = lax.fori_loop(0, _TEMPERATURE_STEPS, newton, jnp.zeros_like(target))
        return implicit_root(residual, root)

    def accuracy_beyond(self, margin: jax.Array) -> jax.Array:
        """The chance that the fitted logit has the label's sign and a size above `margin`."""
        first = margin / self.scale
        reach = NORMAL_REACH * lax.rsqrt(1 + self.steepness() ** 2)
        offsets, weights = panels(lax.stop_gradient(reach) * jnp.arange(3) / 2, _NODES)
        z = first + offsets
        wrong = 2 * total(weights * normal_density(z) * self.frequency(-z))
        return lax.erfc(first / math.sqrt(2)) - wrong

    def _noise_stds(self) -> jax.Array:
        return jnp.sqrt(self.unseen + SIGMOID.variances(self.unseen))

    def _probit_slopes(self) -> tuple[jax.Array, jax.Array]:
        """The claimed and the real P(y = 1 | z) are mixtures of Phi(these z)."""
        claimed = self.scale * lax.rsqrt(SIGMOID.variances(self.scale))
        return claimed, self.slope / self._noise_stds()

    def _correlation(self) -> tuple[jax.Array, jax.Array]:
        """The mean correlation of z with the noisy logit whose sign is y, and 1 less that."""
        noise = self._noise_stds()
        whole = jnp.sqrt(self.slope**2 + noise**2)
        shortfall = noise**2 / (whole * (whole + self.slope))
        return SIGMOID.mean(self.slope / whole), SIGMOID.mean(shortfall)


class _Interval(NamedTuple):
    low: jax.Array
    at_low: jax.Array
    high: jax.Array
    at_high: jax.Array


def _turns_negative(fn: Function, end: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where a function that rises from 0 falls below it, and whether it does so before `end`."""

    def halve(_: int, now: _Interval) -> _Interval:
        middle = (now.low + now.high) / 2
        value = lax.stop_gradient(fn(middle))
        lower = now._replace(high=middle, at_high=value)
        return select(value < 0, lower, now._replace(low=middle, at_low=value))

    zero = jnp.zeros_like(end)
    whole = _Interval(zero, zero, end, zero)
    low, at_low, high, at_high = lax.fori_loop(0, _HALVINGS, halve, whole)
    found = at_high < 0
    secant = low + (high - low) * at_low / jnp.where(found, at_low - at_high, 1)
    return implicit_root(fn, secant), found
