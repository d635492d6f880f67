"""Stochastic gradient ascent on a noisy bound, and how far from its top it has ended."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from reliability_jax._numerics.extremes import largest
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.keys import scan_keys
from reliability_jax._numerics.optimise import update
from reliability_jax._numerics.typed import PyTree

# From a key and the free parameters to an estimate.
Bound: TypeAlias = Callable[[jax.Array, PyTree], jax.Array]

_LEARNING_RATE = 0.05
_STANDARD_ERRORS = 4
_CURVATURE_DRAWS = 32


class _Climb(NamedTuple):
    free: PyTree
    optimizer_state: optax.OptState


def climb(
    key: jax.Array,
    bound: Bound,
    free: PyTree,
    optimizer: optax.GradientTransformation | None,
    steps: int,
    keep_every: int | None,
) -> tuple[PyTree, PyTree, jax.Array]:
    """The last free parameters, those after each stretch, and the estimate before each step."""
    # A short memory for squares, since the first gradients can be huge.
    chosen = optimizer or optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps), b2=0.99)

    def step(now: _Climb, index: jax.Array) -> tuple[_Climb, jax.Array]:
        # A line search calls the loss again, and must see the same draws.
        free, optimizer_state, value = update(
            chosen, lambda free: -bound(jax.random.fold_in(key, index), free), *now
        )
        return _Climb(free, optimizer_state), -value

    def stretch(now: _Climb, indices: jax.Array) -> tuple[_Climb, PyTree]:
        now, values = lax.scan(step, now, indices)
        return now, (now.free, values)

    indices = jnp.arange(steps).reshape(-1, keep_every or steps)
    last, (kept, values) = lax.scan(stretch, _Climb(free, chosen.init(free)), indices)
    return last.free, kept, values.ravel()


class Slopes(NamedTuple):
    """Moments of noisy gradients, for each parameter.

    Attributes:
        sure: The mean gradient, moved towards 0 by four standard errors.
        square: The mean of its square.
        fisher: The mean square of q's score.
    """

    sure: jax.Array
    square: jax.Array
    fisher: jax.Array

    @classmethod
    def of(
        cls,
        gradient_and_score: Callable[[jax.Array, PyTree], tuple[PyTree, PyTree]],
        like: PyTree,
        keys: jax.Array,
        inputs: PyTree = None,
    ) -> "Slopes":
        """From a gradient and a score for each key and input."""

        def add(sums: jax.Array, key: jax.Array, own: PyTree) -> tuple[jax.Array, None]:
            gradient, score = (ravel_pytree(part)[0] for part in gradient_and_score(key, own))
            return sums + jnp.stack([gradient, gradient**2, score**2]), None

        flat = ravel_pytree(like)[0]
        sums = scan_keys(add, jnp.zeros((3, len(flat)), flat.dtype), keys, inputs)[0]
        mean, square, fisher = sums / len(keys)
        noise = _STANDARD_ERRORS * jnp.sqrt(square / len(keys))
        return cls(jnp.sign(mean) * jnp.maximum(abs(mean) - noise, 0), square, fisher)

    @property
    def distance(self) -> jax.Array:
        """The largest gradient, in units of q's spread, or else of its own noise."""
        unit = jnp.where(self.fisher > 0, self.fisher, self.square)
        return largest(abs(self.sure) / jnp.sqrt(jnp.where(unit > 0, unit, 1)))


def newton_distance(key: jax.Array, bound: Bound, free: PyTree, draws: int) -> jax.Array:
    """How far the top is along the gradient, in standard deviations as the curvature gives them."""
    flat, unravel = ravel_pytree(free)
    slope_key, curve_key = jax.random.split(key)

    def gradient(key: jax.Array, flat: jax.Array) -> jax.Array:
        return jnp.asarray(jax.grad(lambda flat: bound(key, unravel(flat)))(flat))

    keys = jax.random.split(slope_key, draws)
    sure = Slopes.of(lambda key, _: (gradient(key, flat), flat), flat, keys).sure
    length = jnp.linalg.norm(sure)
    direction = sure / jnp.where(length > 0, length, 1)

    def add(total: jax.Array, key: jax.Array, _: None) -> tuple[jax.Array, None]:
        change = jax.jvp(lambda flat: gradient(key, flat), (flat,), (direction,))[1]
        return total - sum_of(direction * change) / _CURVATURE_DRAWS, None

    keys = jax.random.split(curve_key, _CURVATURE_DRAWS)
    curvature = scan_keys(add, jnp.zeros_like(length), keys, None)[0]
    return jnp.where(length == 0, 0, length / jnp.sqrt(jnp.maximum(curvature, 0)))
