"""Weighted logistic regression with an intercept, at any scale of the inputs."""

import jax
import jax.numpy as jnp

from reliability_jax._numerics import weighted
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.newton import minimise_convex


def fit_logistic(
    X: jax.Array, targets: jax.Array, weights: jax.Array, ridge: jax.Array | float
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The centre, slopes and offset of logit = (x - centre) . slopes + offset; and convergence.

    Targets lie in [0, 1]. The loss is their summed cross-entropy, plus ridge / 2 times the squared
    slopes of the standardised inputs. A constant input gets no slope.
    """
    columns = weighted.shown(X.T, weights)
    centre = weighted.mean(columns, weights)
    deviations = weighted.shown(columns - centre[:, None], weights)
    top = jnp.max(weighted.shown(columns, weights, -jnp.inf), axis=1)
    varies = top > jnp.min(weighted.shown(columns, weights, jnp.inf), axis=1)
    spread = jnp.sqrt(jnp.where(varies, weighted.mean(deviations**2, weights), 1))
    units = jnp.where(varies, 1 / spread, 0)
    standard, penalty = deviations * units[:, None], jnp.where(varies, ridge, 1)

    def loss(theta: jax.Array) -> jax.Array:
        logits = matmul(theta[1:], standard) + theta[0]
        fits = targets * jax.nn.log_sigmoid(logits) + (1 - targets) * jax.nn.log_sigmoid(-logits)
        return sum_of(penalty * theta[1:] ** 2) / 2 - sum_of(weights * fits)

    found = minimise_convex(loss, jnp.zeros(len(columns) + 1, X.dtype))
    theta = spoiled_by(found.x, loss(found.x))
    return centre, theta[1:] * units, theta[0], found.converged
