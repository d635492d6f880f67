"""The evidence lower bound."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics import checks
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.typed import jit
from reliability_jax.infer._target import log_density
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import (
    GaussianPosterior,
    Gradient,
    Posterior,
    at_params_of,
    over_fits,
)


def elbo(
    key: jax.Array, q: Posterior, joint: LogJoint, *, draws: int, gradient: str = "reparam"
) -> jax.Array:
    """An unbiased estimate of E_q[log p(z, data) - log q(z)] = log evidence - KL(q, posterior).

    Its gradient in `q` and in the joint's data and hyperparameters is unbiased too. For a minibatch
    estimate, pass `joint.minibatch(indices)`. Ranganath, Gerrish and Blei (2014), arXiv:1401.0118.

    Args:
        key: A random key.
        q: A posterior with a density, such as a Gaussian. The result has its leading axes.
        joint: The log-joint.
        draws: The number of draws of z.
        gradient: "reparam" differentiates through the draws. "score" uses the score function with
            a leave-one-out baseline, which needs no derivative of the model and two draws or more.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [1.0, 2.0, 3.0]})
        >>> exact = rj.GaussianPosterior(joint, [1.5], 0.5)
        >>> print(f"{rj.infer.elbo(jax.random.key(0), exact, joint, draws=4):.4f}")
        -5.9500
    """
    draws = checked_estimator(gradient, draws)
    return _elbo(key, q, joint, draws, gradient == "score")


def checked_estimator(gradient: str, draws: int) -> int:
    """The number of draws, which must suit the gradient."""
    checks.check_choice("gradient", gradient, ("reparam", "score"))
    return checks.checked_count("draws", draws, 2 if gradient == "score" else 1)


def log_ratios(
    key: jax.Array, q: Posterior, joint: LogJoint, draws: int
) -> tuple[jax.Array, jax.Array]:
    """Draws from q, and log p(z, data) - log q(z) for each."""
    joint = at_params_of(q, joint)

    def one(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        vector, log_q = q.draw(key)
        return vector, log_density(joint)(vector) - log_q

    return map_bounded(one, jax.random.split(key, draws))


def estimate(
    key: jax.Array, q: Posterior, joint: LogJoint, draws: int, gradient: Gradient
) -> jax.Array:
    """The ELBO of one fit. With "path", only the first derivative is right."""
    joint = at_params_of(q, joint)
    if gradient == "total":
        return log_ratios(key, q, joint, draws)[1].mean()
    if gradient == "path" and isinstance(q, GaussianPosterior):
        # Mirrored pairs cancel all the noise that a Gaussian posterior puts in the mean's gradient.
        noise = jax.random.normal(key, (-(-draws // 2), *q.loc.shape), q.loc.dtype)
        mirrored = jnp.concatenate([noise, -noise])[:draws]
        vectors = jax.vmap(q._from_noise)(mirrored)
        log_q = jax.vmap(lax.stop_gradient(q).log_density)(vectors)
    else:
        vectors, log_q = jax.vmap(partial(q.draw, gradient=gradient))(jax.random.split(key, draws))
    log_p = map_bounded(log_density(joint), vectors)
    if gradient == "path":
        return jnp.mean(log_p - log_q)
    ratios = log_p - lax.stop_gradient(log_q)
    advantage = lax.stop_gradient(ratios - ratios.mean())
    return ratios.mean() + sum_of(advantage * (log_q - lax.stop_gradient(log_q))) / (draws - 1)


@jit(static_argnums=(3, 4))
@guarded
def _elbo(key: jax.Array, q: Posterior, joint: LogJoint, draws: int, score: bool) -> jax.Array:
    one_fit = partial(estimate, draws=draws, gradient="score" if score else "total")
    return over_fits(one_fit, key, q, joint)
