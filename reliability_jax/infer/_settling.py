"""Move a Gaussian from the posterior's mode to its mass, where the two lie apart.

The mode of a hierarchy has a scale far from any likely one, and a curvature that holds nowhere
else. Noisy natural-gradient steps on the ELBO mend that. They end near the best Gaussian, which
Pathfinder's is not, and can run on minibatches.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.linalg import guarded, matmul
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import all_finite, select
from reliability_jax._numerics.typed import jit
from reliability_jax.infer._whitening import frame_gradient
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import GaussianPosterior

_ROUNDS, _PAIRS = 100, 16
# A Gaussian stays where it is if its gradient is, in mean square, this near to the posterior's.
_NEAR = 1.0


class _Round(NamedTuple):
    number: jax.Array | int
    more: jax.Array | bool
    q: GaussianPosterior


@jit(static_argnames="batch_size")
@guarded
def settled(
    key: jax.Array, joint: LogJoint, q: GaussianPosterior, batch_size: int | None = None
) -> tuple[GaussianPosterior, jax.Array]:
    """One near the best Gaussian, or `q` itself if 32 gradients show it to fit; and if it moved."""

    def advance(now: _Round) -> _Round:
        noise_key, batch_key = jax.random.split(jax.random.fold_in(key, now.number))
        half = jax.random.normal(noise_key, (_PAIRS, joint.size), joint.dtype)
        noise = jnp.concatenate([half, -half])
        gradient = frame_gradient(joint, now.q, batch_size, anchored=True)
        # In q's own coordinates its gradient is -noise, so this is 0 if q is the posterior.
        misfit = map_bounded(gradient, jax.random.split(batch_key, len(noise)), noise) + noise
        usable = jnp.isfinite(misfit).all(axis=1, keepdims=True)
        misfit = jnp.where(usable, misfit, 0)
        stays = (now.number == 0) & (jnp.mean(misfit**2, axis=0).max() < _NEAR)
        # The pace falls to a fifth at the end, which averages the noise away.
        moved = _step(now.q, noise, misfit, jnp.minimum(1, 2.2 - 2 * now.number / _ROUNDS))
        keep = stays | ~all_finite((moved.loc, moved.scale))
        return _Round(now.number + 1, ~stays, select(keep, now.q, moved))

    first = _Round(0, True, q._with_moments(q.loc, q._factor))
    last = lax.while_loop(lambda now: now.more & (now.number < _ROUNDS), advance, first)
    return last.q, jnp.asarray(last.more)


def _step(
    q: GaussianPosterior, noise: jax.Array, misfit: jax.Array, pace: jax.Array
) -> GaussianPosterior:
    """By Stein's identity, the mean of misfit noise' is I less the mean curvature."""
    shift, excess = misfit.mean(axis=0), matmul(misfit.T, noise) / len(noise)
    excess = (excess + excess.T) / 2
    # The draws span few directions of many, and no one round may change q by much.
    largest = jnp.maximum(abs(shift).max(), jnp.linalg.norm(excess, axis=1).max())
    rate = pace.astype(noise.dtype) / jnp.maximum(2 + len(shift) / len(noise), largest)
    change = jnp.diag(jnp.exp(rate * jnp.diagonal(excess) / 2)) + rate * jnp.tril(excess, -1)
    return q._with_moments(q._from_noise(rate * shift), matmul(q.scale, change))
