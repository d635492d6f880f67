"""Where a learned noise starts."""

import jax
import jax.numpy as jnp

from reliability_jax._numerics.newton import minimise_convex
from reliability_jax._numerics.roots import positive_root
from reliability_jax.bnn._likelihoods import Gaussian, Likelihood, Outputs

_REACH = 1e8  # how far from the targets' spread a noise is sought


def first_noise(likelihood: Likelihood, out: Outputs, variance: jax.Array) -> jax.Array:
    """The spread of the targets, from each component's `variance`, in the noise's shape."""
    shape = likelihood.noise_shape(out.shape[1])
    variance = variance if variance.shape == shape else jnp.full(shape, variance.mean())
    return jnp.sqrt(jnp.where(variance == 0, 1, variance)).astype(out.dtype)


def likeliest_noise(
    likelihood: Likelihood, out: jax.Array, y: jax.Array, mask: jax.Array | None = None
) -> jax.Array:
    """The noise under which these outputs give `y` the highest likelihood. It has a gradient."""

    def loss(noise: jax.Array) -> jax.Array:
        return -likelihood.log_prob(out, noise, y).sum(where=mask)

    shown = mask if mask is None else jnp.expand_dims(mask, range(1, y.ndim))
    guess = first_noise(likelihood, out, y.astype(out.dtype).var(axis=0, where=shown))
    least = guess / _REACH
    noise = positive_root(jax.grad(loss), least, guess * _REACH)
    # Outputs that meet every target say nothing about the noise.
    noise = jnp.where(noise < 2 * least, 1, noise)
    if not noise.ndim or type(likelihood) is Gaussian:
        return noise

    # That search takes each noise alone, but a user's may act together.
    def by_logs(logs: jax.Array) -> jax.Array:
        return loss(jnp.exp(logs).reshape(guess.shape))

    found = minimise_convex(by_logs, jnp.log(jax.lax.stop_gradient(guess)).ravel())
    together = jnp.exp(found.x).reshape(guess.shape)
    return jnp.where((together >= 2 * least).all(), together, noise)
