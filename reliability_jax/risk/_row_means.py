"""The means over one training row that close the equations of a logistic fit.

A row whose logit would be o if it were left out has the logit t = o + v g once it is trained on,
where v is the leverage, g = sigmoid(-t) is its pull on the fit, and h = g (1 - g) its curvature.
P is the chance of y = 1 given o, and P' the mean slope of the true sigmoid there.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax.risk._link import (
    NORMAL_REACH,
    ROUGH_SIGMOID,
    SIGMOID,
    SIGMOID_REACH,
    Mixture,
)
from reliability_jax.risk._logits import Logits
from reliability_jax.risk._panels import normal_density, panels, running_integral, total

_TRAINING_STEPS = 6


class _Curve(NamedTuple):
    """At the nodes. A weight's slope is in the true logit, and another function's is in t."""

    value: jax.Array
    slope: jax.Array


class Rule(NamedTuple):
    """How closely to integrate."""

    sigmoid: Mixture
    nodes: int  # in each panel
    error: float  # relative, as measured where the equations are sensitive to it


ROUGH, FINE = Rule(ROUGH_SIGMOID, 8, 1e-4), Rule(SIGMOID, 16, 2e-8)


def row_means(logits: Logits, leverage: jax.Array, unit: jax.Array, rule: Rule) -> jax.Array:
    """A table of three means, each followed by its slopes in log scale, in slope and in log v.

    They are 2 E[P h / (1 + v h)], 2 E[(E[u sigmoid(u) | o] + P') g] for the true logit u, and
    2 E[P g^2]. Each g and h is multiplied by `unit`, which keeps a tiny g^2 from underflow. The
    slopes are at a fixed variance of u.
    """
    # The integral is over t, of which o is a closed form, so no node needs a root.
    edges = _edges(*lax.stop_gradient((logits, leverage)))
    t, weights = panels(edges, rule.nodes)
    g = jax.nn.sigmoid(-t)
    h, o = g * (1 - g), t - leverage * g
    stretch = 1 + leverage * h  # do / dt
    mass = weights * (2 / logits.scale) * normal_density(o / logits.scale)

    # P comes from integrating P', as an exponential costs a third of a normal CDF.
    rate = logits.slope / logits.scale
    rise, bend = rule.sigmoid.blurred_slopes(rate * o, logits.unseen)
    lowest = edges[0] - leverage * jax.nn.sigmoid(-edges[0])
    frequency = rule.sigmoid.blurred(rate * lowest, logits.unseen)
    frequency += rate * running_integral(weights * stretch * rise, rule.nodes)

    def mean(weight: _Curve, f: _Curve, own_slope: jax.Array | float = 0.0) -> jax.Array:
        """E[weight f]. A change of the slope acts on both derivatives, by Price's theorem."""
        value, change = mass * weight.value, mass * weight.value * f.slope
        parts = (
            value * f.value * stretch,
            change * o,
            mass * weight.slope * f.slope * logits.scale,
            (change * g + value * own_slope) * leverage,
        )
        return jnp.stack([total(part) for part in parts])

    positive = _Curve(frequency, rise)
    widened = logits.unseen + 1
    along = _Curve(
        rate * o * frequency + widened * rise, frequency + rate * o * rise + widened * bend
    )
    pull, curvature = unit * g, unit * h
    stiffness = _Curve(curvature / stretch, curvature * (2 * g - 1) / stretch**2)
    return jnp.stack(
        [
            mean(positive, stiffness, -stiffness.value * h),
            mean(along, _Curve(pull, -curvature)),
            mean(positive, _Curve(pull**2, -2 * pull * curvature)),
        ]
    )


def _edges(logits: Logits, leverage: jax.Array) -> jax.Array:
    """Panels in t, on each of which the integrand has one scale."""
    steepness = logits.steepness()
    reach = NORMAL_REACH * logits.scale
    before = reach * jnp.stack([-lax.rsqrt(1 + steepness**2), 0, 1 / jnp.maximum(steepness, 2), 1])
    first, middle, settled, last = _trained(before, leverage)
    last = jnp.minimum(last, middle + SIGMOID_REACH)
    settled = jnp.minimum(settled, middle + 0.3 * SIGMOID_REACH)
    even = first + (middle - first) * jnp.asarray([0.25, 0.5, 0.75], first.dtype)
    turns = jnp.maximum(even, jnp.stack([-SIGMOID_REACH + 3, -3.0, jnp.minimum(middle / 3, 1.5)]))
    return jnp.concatenate([first[None], turns, jnp.stack([middle, settled, last])])


def _trained(before: jax.Array, leverage: jax.Array) -> jax.Array:
    """The root t of t = before + leverage sigmoid(-t)."""
    # By symmetry t >= 0. There the equation is concave, and Newton's method rises to the root.
    mirrored = before < -leverage / 2
    before = jnp.where(mirrored, -before - leverage, before)
    most_moved = jnp.maximum(-before, 0) + jnp.log1p(leverage)
    start = jnp.maximum(before, jnp.log(jnp.maximum(leverage / most_moved - 1, 1)))

    def newton(_: int, t: jax.Array) -> jax.Array:
        pull = jax.nn.sigmoid(-t)
        return t - (t - before - leverage * pull) / (1 + leverage * pull * (1 - pull))

    root = lax.fori_loop(0, _TRAINING_STEPS, newton, start)
    return jnp.where(mirrored, -root, root)
