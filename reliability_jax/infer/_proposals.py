"""Distributions that importance sampling and SMC start from."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.linalg import guarded, matmul
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.newton import DENSE_LIMIT
from reliability_jax._numerics.pytree import pytree, select
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax._numerics.weighted import effective_size
from reliability_jax.infer._elbo import log_ratios
from reliability_jax.infer._laplace import rough_gaussian
from reliability_jax.infer._settling import settled
from reliability_jax.infer._target import starts
from reliability_jax.joint import LogJoint, draw_prior, has_drawable_prior, terms_at
from reliability_jax.posterior import (
    GaussianPosterior,
    Gradient,
    Posterior,
)

_TRIALS = 2


@pytree
class HeavyTailed(Posterior):
    """A Gaussian's Student-t twin, whose ratios stay bounded where the Gaussian's would not."""

    gaussian: GaussianPosterior

    @property
    def _df(self) -> int:
        # A fixed df would waste nearly all draws on the wrong radius in many dimensions.
        return len(self.gaussian.loc) + 4

    def draw(self, key: jax.Array, gradient: Gradient = "total") -> tuple[jax.Array, jax.Array]:
        loc = self.gaussian.loc
        noise, spare = jnp.split(
            jax.random.normal(key, (len(loc) + self._df,), loc.dtype), [len(loc)]
        )
        noise /= jnp.sqrt(jnp.mean(spare**2))
        return self.gaussian._from_noise(noise), self._log_prob_of_noise(noise)

    def log_density(self, vector: jax.Array) -> jax.Array:
        return self._log_prob_of_noise(self.gaussian._to_noise(vector))

    def _log_prob_of_noise(self, noise: jax.Array) -> jax.Array:
        df, size = self._df, len(noise)
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2)
        constant -= size / 2 * math.log(df * math.pi)
        decay = (df + size) / 2 * jnp.log1p(jnp.sum(noise**2) / df)
        return constant - self.gaussian._log_volume - decay


@pytree
class Prior(Posterior):
    """The latent sites' own distribution, untempered."""

    joint: LogJoint

    def vectors(self, key: jax.Array, draws: int) -> jax.Array:
        return map_bounded(lambda key: draw_prior(key, self.joint), jax.random.split(key, draws))

    def log_density(self, vector: jax.Array) -> jax.Array:
        terms = terms_at(self.joint, vector)
        return terms.latent_prior + terms.log_jacobian


@pytree
class Blend(Posterior):
    """Two distributions with equal weights."""

    first: Posterior
    second: Posterior

    def vectors(self, key: jax.Array, draws: int) -> jax.Array:
        first_key, second_key, coin_key = jax.random.split(key, 3)
        coins = jax.random.bernoulli(coin_key, shape=(draws, 1))
        return jnp.where(
            coins, self.first.vectors(first_key, draws), self.second.vectors(second_key, draws)
        )

    def log_density(self, vector: jax.Array) -> jax.Array:
        return jnp.logaddexp(
            self.first.log_density(vector), self.second.log_density(vector)
        ) - math.log(2)


def widest(key: jax.Array, joint: LogJoint, init: PyTree) -> Posterior:
    """The prior if it can be drawn from, beside the mode that `init` leads to."""
    if not has_drawable_prior(joint):
        return around_the_mode(key, joint, init)
    prior = Prior.of(joint, joint)
    return prior if init is None else Blend.of(joint, prior, around_the_mode(key, joint, init))


def around_the_mode(key: jax.Array, joint: LogJoint, init: PyTree) -> HeavyTailed:
    """The Laplace approximation with heavier tails."""
    return HeavyTailed.of(joint, rough_gaussian(joint, starts(key, joint, init)))


def around_the_mass(
    key: jax.Array, joint: LogJoint, init: PyTree, draws: int
) -> tuple[HeavyTailed, jax.Array | bool]:
    """The same if it fits, or else one that is matched to trial runs; and whether it had to be."""
    start_key, move_key = jax.random.split(key)
    proposal = around_the_mode(start_key, joint, init)
    if joint.size > DENSE_LIMIT:
        return proposal, False
    return _moved(move_key, joint, proposal, draws)


@jit(static_argnames="draws")
@guarded
def _moved(
    key: jax.Array, joint: LogJoint, proposal: HeavyTailed, draws: int
) -> tuple[HeavyTailed, jax.Array]:
    settle_key, trials_key = jax.random.split(key)

    # The ELBO's best Gaussian is too narrow to propose from.
    def matched(trial: jax.Array, q: GaussianPosterior) -> GaussianPosterior:
        own_key = jax.random.fold_in(trials_key, trial)
        vectors, ratios = log_ratios(own_key, replace(proposal, gaussian=q), joint, draws)
        weights = jax.nn.softmax(jnp.where(jnp.isnan(ratios), -jnp.inf, ratios))
        # Truncated, so that no few draws decide.
        weights = jnp.minimum(weights, draws**-0.5)
        weights, noise = weights / weights.sum(), jax.vmap(q._to_noise)(vectors)
        shift = matmul(weights, noise)
        stds = jnp.sqrt(matmul(weights, (noise - shift[None]) ** 2))
        following = q._with_moments(q._from_noise(shift), q.scale * stds[None])
        return select(effective_size(weights) > joint.size, following, q)

    q, moved = settled(settle_key, joint, proposal.gaussian)
    return replace(proposal, gaussian=lax.fori_loop(0, _TRIALS * moved, matched, q)), moved
