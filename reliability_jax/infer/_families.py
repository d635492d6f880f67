"""The families of VI as functions of free parameters, and the derivative of their optimum."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from reliability_jax._numerics.gradients import slope_only
from reliability_jax._numerics.linalg import cholesky, lower_inverse, lower_solve, matmul
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.newton import implicit_minimum
from reliability_jax._numerics.typed import PyTree
from reliability_jax.infer._elbo import log_ratios
from reliability_jax.infer._target import log_density
from reliability_jax.joint import LogJoint, free_params, with_params
from reliability_jax.posterior import (
    GaussianPosterior,
    GuidePosterior,
    Posterior,
    at_params_of,
    with_params_of,
)

FAMILIES = ("mean_field", "full_rank")
Family: TypeAlias = Callable[[PyTree], Posterior]


class Free(NamedTuple):
    """What the optimiser moves: the parameters of q, and the model's `numpyro.param` sites."""

    q: PyTree
    model: PyTree


def parameterise(
    key: jax.Array,
    joint: LogJoint,
    start: GaussianPosterior | None,
    family: str | Callable[..., object],
) -> tuple[Free, Family]:
    """The first free parameters, and the function from those to a posterior."""
    own: Family
    if callable(family):
        first, own = GuidePosterior.parameterise(key, joint, family)
    else:
        assert start is not None
        first, own = _gaussians(GaussianPosterior(joint, start.loc, start.scale), family)

    def build(free: Free) -> Posterior:
        return with_params_of(with_params(joint, free.model), own(free.q))

    return Free(first, free_params(joint)), build


def as_optimum(
    key: jax.Array, joint: LogJoint, build: Family, free: PyTree, bound: jax.Array, draws: int
) -> tuple[Posterior, jax.Array]:
    """`build(free)` and its ELBO, with the derivatives that they have as the ELBO's maximum."""
    flat, unravel = ravel_pytree(free)

    def loss(flat: jax.Array) -> jax.Array:
        q, own_key = build(unravel(flat)), jax.random.clone(key)
        if not isinstance(q, GaussianPosterior):
            return -log_ratios(own_key, q, joint, draws)[1].mean()
        density: Callable[..., jax.Array] = jax.checkpoint(
            lambda noise: log_density(at_params_of(q, joint))(q._from_noise(noise))
        )
        return -map_bounded(density, _balanced_noise(own_key, q.loc, draws)).mean() - q._log_volume

    # At the maximum, only the joint's own change moves the bound.
    slope = slope_only(loss(flat))
    return build(unravel(implicit_minimum(loss, flat))), bound - slope


def _balanced_noise(key: jax.Array, like: jax.Array, draws: int) -> jax.Array:
    """Draws with the first three moments of N(0, I), which make a Gaussian target's ELBO exact."""
    half = jax.random.normal(key, (draws // 2, len(like)), like.dtype)
    if len(half) >= 2 * len(like):
        half = lower_solve(cholesky(matmul(half.T, half) / len(half)), half.T).T
    return jnp.concatenate([half, -half]) / jnp.sqrt(jnp.mean(half**2, axis=0))[None]


def _gaussians(start: GaussianPosterior, family: str) -> tuple[PyTree, Family]:
    """Zeros, and the function from free parameters to a posterior, which takes zeros to `start`.

    The parameters are in units of `start`, so one learning rate suits every model.
    """
    size, zeros = len(start.loc), jnp.zeros_like(start.loc)
    free = {"shift": zeros, "log_scale": zeros}
    if family == "full_rank":

        def full_rank(free: dict[str, jax.Array]) -> GaussianPosterior:
            # Dividing keeps the optimiser's noise in a whole row as small as that of one entry.
            change = jnp.diag(jnp.exp(free["log_scale"])) + jnp.tril(free["lower"], -1) / size**0.5
            return start._with_moments(
                start._from_noise(free["shift"]), matmul(start._factor, change)
            )

        return free | {"lower": jnp.diag(zeros)}, full_rank

    stds = start.scale
    if not start.is_diagonal:
        # The mean-field optimum for a Gaussian: each coordinate's spread given all the others.
        inverse = lower_inverse(start.scale)
        stds = 1 / jnp.linalg.norm(inverse, axis=0)

    def mean_field(free: dict[str, jax.Array]) -> GaussianPosterior:
        return start._with_moments(
            start._from_noise(free["shift"]), stds * jnp.exp(free["log_scale"])
        )

    return free, mean_field
