"""Where a learned noise starts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._numerics.newton import minimise_convex
from reliability_jax._numerics.roots import positive_root
from reliability_jax.bnn._data import Streamed
from reliability_jax.bnn._inputs import Inputs
from reliability_jax.bnn._likelihoods import Gaussian, Likelihood, Outputs

_REACH = 1e8  # how far from the targets' spread a noise is sought
_MOST_PASSES = 50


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


def streamed_noise(
    likelihood: Likelihood, network: Callable[[Inputs], jax.Array], data: Streamed
) -> jax.Array:
    """`likeliest_noise`, by a few passes that hold no row. It is NaN if they do not settle.

    Each is a Newton step in 1 / noise^2, so a normal likelihood needs one, and one to confirm it.
    """
    guess = first_noise(likelihood, data.out, data.variance)

    def slopes(x: Inputs, y: jax.Array, shown: jax.Array, logs: jax.Array) -> list[jax.Array]:
        def loss(logs: jax.Array) -> jax.Array:
            noise = jnp.exp(logs).reshape(guess.shape)
            return -likelihood.log_prob(out, noise, y).sum(where=shown)

        out = network(x)
        return [jax.grad(loss)(logs), jax.hessian(loss)(logs)]

    total, first = data.summer(slopes), np.log(np.ravel(guess))
    logs, least = first, first - np.log(_REACH)
    for _ in range(_MOST_PASSES):
        slope, bend = (np.asarray(part, float) for part in total(jnp.asarray(logs, guess.dtype)))
        # A noise that has sunk out of reach stays there.
        free = logs > least
        slope, bend = slope * free, np.where(np.outer(free, free), bend, np.eye(len(logs)))
        if np.isfinite(bend).all() and np.linalg.eigvalsh(bend)[0] > 0:
            move = -np.log(np.clip(1 + 2 * np.linalg.solve(bend, slope), 1e-3, 1e3)) / 2
        else:
            move = -np.sign(slope)
        logs = logs + move
        if not abs(move).max() > jnp.finfo(guess.dtype).eps ** 0.5:
            # Outputs that meet every target say nothing about the noise.
            noise = np.where(logs <= least, 1, np.exp(logs))
            return jnp.asarray(noise.reshape(guess.shape), guess.dtype)
    return jnp.full_like(guess, jnp.nan)
