"""Coordinates in which a chain sees its part of the posterior as roughly N(0, I)."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from reliability_jax._numerics.typed import jit, vmap
from reliability_jax.infer._laplace import rough_gaussian
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import (
    GaussianPosterior,
)


def frames(joint: LogJoint, positions: jax.Array) -> GaussianPosterior:
    """A Gaussian for each chain. Each finds its own mode, so that R-hat can see a second one."""
    return vmap(partial(rough_gaussian, joint))(positions)


@jit
def plain_frames(joint: LogJoint, positions: jax.Array, scale: float) -> GaussianPosterior:
    """N(position, scale^2 I) for each chain."""
    return vmap(lambda start: GaussianPosterior(joint, start, scale))(positions)


def in_frame(joint: LogJoint, frame: GaussianPosterior, white: jax.Array) -> jax.Array:
    """The log density at whitened coordinates, in their dtype."""
    vector = frame._from_noise(white.astype(joint.dtype))
    return jnp.asarray(joint.log_density(joint.unflatten(vector)), white.dtype)


def frame_gradient(
    joint: LogJoint, frame: GaussianPosterior, batch_size: int | None, anchored: bool
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """An unbiased gradient in the frame. Anchored, a batch only estimates its change from 0."""
    exact: Callable[..., jax.Array] = jax.grad(in_frame, argnums=2)
    origin = jnp.zeros_like(frame.loc)
    if batch_size is None:
        return lambda _, white: exact(joint, frame, white)
    at_origin = exact(joint, frame, origin) if anchored else None

    def estimate(key: jax.Array, white: jax.Array) -> jax.Array:
        batch = joint.subsample(key, batch_size)
        value = exact(batch, frame, white)
        return value if at_origin is None else value - exact(batch, frame, origin) + at_origin

    return estimate
