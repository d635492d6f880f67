"""Gaussian families for VI, with free parameters that are all of size about 1."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from reliability_jax._numerics.linalg import lower_inverse, matmul
from reliability_jax.posterior import GaussianPosterior

FAMILIES = ("mean_field", "full_rank")


def parameterise(
    start: GaussianPosterior, family: str
) -> tuple[dict[str, jax.Array], Callable[[Any], GaussianPosterior]]:
    """Zeros, and the function from free parameters to a posterior, which takes zeros to `start`.

    The parameters are in units of `start`, so one learning rate suits every model.
    """
    size, zeros = len(start.loc), jnp.zeros_like(start.loc)
    free = {"shift": zeros, "log_scale": zeros}
    if family == "full_rank":

        def full_rank(free: dict[str, jax.Array]) -> GaussianPosterior:
            # Dividing keeps the optimiser's noise in a whole row as small as that of one entry.
            change = jnp.diag(jnp.exp(free["log_scale"])) + jnp.tril(free["lower"], -1) / size**0.5
            return start._with(start._colour(free["shift"]), matmul(start._factor, change))

        return free | {"lower": jnp.diag(zeros)}, full_rank

    stds = start.scale
    if not start.is_diagonal:
        # The mean-field optimum for a Gaussian: each coordinate's spread given all the others.
        inverse = lower_inverse(start.scale)
        stds = 1 / jnp.linalg.norm(inverse, axis=0)

    def mean_field(free: dict[str, jax.Array]) -> GaussianPosterior:
        return start._with(start._colour(free["shift"]), stds * jnp.exp(free["log_scale"]))

    return free, mean_field
