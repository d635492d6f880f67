"""NUTS and HMC, on BlackJAX's kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
from blackjax.mcmc.hmc import HMCState
from blackjax.mcmc.metrics import default_metric
from jax import lax

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, checked_count
from reliability_jax._numerics.fusions import fenced
from reliability_jax._numerics.gradients import without_gradient
from reliability_jax._numerics.keys import unchecked
from reliability_jax._numerics.lapack import without_hang
from reliability_jax._numerics.linalg import full_precision
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit, map_leaves
from reliability_jax.infer._diagnostics import FEWEST_DRAWS, ChainInfo
from reliability_jax.infer._digits import checked
from reliability_jax.infer._info import DIVERGENCES
from reliability_jax.infer._target import given_starts, log_density, random_starts, sampled, widened
from reliability_jax.infer._warmup import Tuning, Warmup
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import (
    SampledPosterior,
)

# A sound run meets a stray divergence now and then; a funnel gives dozens.
_DIVERGENT_SHARE = 0.001
_FIGURES = ("energy", "log_density", "acceptance_rate", "leapfrog_steps")


@pytree
class HamiltonianInfo(ChainInfo):
    """The report of `nuts` and `hmc`, on the kept steps.

    Attributes:
        divergences: How many steps diverged. More than one in 1,000 fails.
        diverged: Which ones, `(chains, draws)`.
        acceptance_rate, step_size, leapfrog_steps: For each chain; the last is a mean for one draw.
        each_step: The "energy", "log_density", "acceptance_rate" and "leapfrog_steps" of each step,
            `(chains, draws)`.
    """

    divergences: jax.Array
    diverged: jax.Array
    acceptance_rate: jax.Array
    step_size: jax.Array
    leapfrog_steps: jax.Array
    each_step: dict[str, jax.Array] | None = None

    remedies: ClassVar = {"divergences": DIVERGENCES}


@without_gradient
@checked
def nuts(
    key: jax.Array,
    joint: LogJoint,
    *,
    init: PyTree = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    target_acceptance: Numbers = 0.8,
    dense_mass: bool = False,
    max_depth: int = 10,
) -> tuple[SampledPosterior, HamiltonianInfo]:
    """The No-U-Turn sampler: exact as the draws grow, and the reference for the other methods.

    Hoffman and Gelman (2014), arXiv:1111.4246. Differentiating it raises.

    Args:
        key: A random key. Chains differ, even from one start.
        joint: The log-joint.
        init: An unconstrained start, or one for each chain. By default each has its own.
        chains: The number of chains, which run side by side.
        warmup: Steps that tune each chain's step size and mass matrix, and are not stored.
        draws: Steps that each chain keeps.
        target_acceptance: What the step size is tuned to. Higher gives fewer divergences.
        dense_mass: Learn correlations too, which pays for a few strongly correlated parameters.
        max_depth: A step takes fewer than 2^max_depth gradients.

    Example:
        >>> joint = rj.log_joint(rj.models.beta_bernoulli, {"y": [1, 1, 0]})
        >>> posterior, info = rj.infer.nuts(jax.random.key(0), joint)
        >>> print(posterior.draws["p"].shape, f"{posterior.draws['p'].mean():.1f}")
        (4, 1000) 0.6
    """
    kernel = _Nuts(checked_count("max_depth", max_depth))
    return _sample(key, joint, kernel, init, chains, warmup, draws, target_acceptance, dense_mass)


@without_gradient
@checked
def hmc(
    key: jax.Array,
    joint: LogJoint,
    *,
    init: PyTree = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    target_acceptance: Numbers = 0.8,
    dense_mass: bool = False,
    leapfrog_steps: int = 16,
) -> tuple[SampledPosterior, HamiltonianInfo]:
    """Hamiltonian Monte Carlo, whose cost is fixed in advance, which suits wide `vmap`s.

    Neal (2011), arXiv:1206.1901. Differentiating it raises.

    Args:
        key, joint, init, chains, warmup, draws, target_acceptance, dense_mass: As in `nuts`.
        leapfrog_steps: The mean length of a path. Lengths vary from 1 to twice that, so that paths
            cannot resonate, and are the same for all chains, so that none waits for another.

    Example:
        >>> joint = rj.log_joint(rj.models.beta_bernoulli, {"y": [1, 1, 0]})
        >>> posterior, info = rj.infer.hmc(jax.random.key(0), joint, chains=2)
        >>> print(f"{posterior.draws['p'].mean():.1f}")
        0.6
    """
    kernel = _Hmc(checked_count("leapfrog_steps", leapfrog_steps))
    return _sample(key, joint, kernel, init, chains, warmup, draws, target_acceptance, dense_mass)


@dataclass(frozen=True)
class _Nuts:
    max_depth: int

    def __call__(self, index: jax.Array, *arguments: object) -> tuple[HMCState, PyTree]:
        state, info = blackjax.nuts.build_kernel()(*arguments, self.max_depth)
        return state, info


@dataclass(frozen=True)
class _Hmc:
    mean_steps: int

    def __call__(self, index: jax.Array, *arguments: object) -> tuple[HMCState, PyTree]:
        # Multiples of the golden ratio spread the lengths evenly.
        share = index * 0.6180339887 % 1
        steps = 1 + (share * (2 * self.mean_steps - 1)).astype(int)
        state, info = blackjax.hmc.build_kernel()(*arguments, steps)
        # BlackJAX gives the energy of the proposal, even if the chain refused it.
        kinetic = default_metric(arguments[-1]).kinetic_energy(info.momentum)
        energy = jnp.where(info.is_accepted, info.energy, kinetic - state.logdensity)
        return state, info._replace(energy=energy)


def _sample(
    key: jax.Array,
    joint: LogJoint,
    kernel: _Nuts | _Hmc,
    init: PyTree,
    chains: int,
    warmup: int,
    draws: int,
    target_acceptance: Numbers,
    dense_mass: bool,
) -> tuple[SampledPosterior, HamiltonianInfo]:
    chains = checked_count("chains", chains)
    given = given_starts(joint, init, chains)
    target = checks.checked_scalar(
        "target_acceptance", target_acceptance, checks.FRACTION, joint.dtype
    )
    lengths = checked_count("warmup", warmup), checked_count("draws", draws, FEWEST_DRAWS)
    posterior, record, step_size = _run(
        key, joint, given, target, kernel, chains, *lengths, bool(dense_mass)
    )
    # A program of its own, which compiles while the chains run.
    return posterior, _report(posterior, record, step_size)


class _Record(NamedTuple):
    """What is kept of a chain's steps."""

    diverged: jax.Array
    figures: jax.Array  # `_FIGURES` along the last axis, so that one write keeps them all


class _Chain(NamedTuple):
    state: HMCState
    tuning: Tuning
    vectors: jax.Array
    record: _Record


@jit
def _report(posterior: SampledPosterior, record: _Record, step_size: jax.Array) -> HamiltonianInfo:
    count = record.diverged.sum()
    each_step = dict(zip(_FIGURES, jnp.unstack(record.figures, axis=-1), strict=True))
    return HamiltonianInfo._of_chains(
        posterior,
        {"divergences": count > _DIVERGENT_SHARE * record.diverged.size},
        divergences=count,
        diverged=record.diverged,
        acceptance_rate=each_step["acceptance_rate"].mean(axis=1),
        step_size=step_size,
        leapfrog_steps=each_step["leapfrog_steps"].mean(axis=1),
        each_step=each_step,
    )


@jit(static_argnames=("kernel", "chains", "warmup", "draws", "dense"))
def _run(
    key: jax.Array,
    joint: LogJoint,
    given: jax.Array | None,
    target: jax.Array,
    kernel: _Nuts | _Hmc,
    chains: int,
    warmup: int,
    draws: int,
    dense: bool,
) -> tuple[SampledPosterior, _Record, jax.Array]:
    start_key, key = jax.random.split(key)
    positions = random_starts(start_key, joint, chains) if given is None else given
    density, tuner = log_density(joint), Warmup(warmup, widened(target), dense)
    move = without_hang(kernel) if dense else kernel  # it factorises a dense mass matrix

    def chain(key: jax.Array, position: jax.Array) -> tuple[jax.Array, _Record, jax.Array]:
        def step(index: jax.Array, now: _Chain) -> _Chain:
            settings = density, now.tuning.step_size, now.tuning.inverse_mass
            state, info = move(index, jax.random.fold_in(key, index), now.state, *settings)
            # Warm-up steps all write to the first place, and the first kept step overwrites them.
            place = jnp.maximum(index - warmup, 0)

            def written(whole: jax.Array, value: jax.Array) -> jax.Array:
                return jnp.asarray(
                    lax.dynamic_update_index_in_dim(
                        whole, jnp.asarray(value, whole.dtype), place, 0
                    )
                )

            acceptance = info.acceptance_rate
            figures = info.energy, state.logdensity, acceptance, info.num_integration_steps
            record = _Record(info.is_divergent, jnp.array(figures, joint.dtype))
            kept = map_leaves(written, (now.vectors, now.record), (state.position, record))
            return _Chain(state, tuner.update(index, now.tuning, state.position, acceptance), *kept)

        kept = (
            jnp.zeros((draws, joint.size), joint.dtype),
            _Record(jnp.zeros(draws, bool), jnp.zeros((draws, len(_FIGURES)), joint.dtype)),
        )
        first = _Chain(blackjax.hmc.init(widened(position), density), tuner.init(joint.size), *kept)
        last = lax.fori_loop(0, warmup + draws, step, first)
        vectors = jnp.where(jnp.isfinite(last.state.logdensity + target), last.vectors, jnp.nan)
        return vectors, last.record, last.tuning.step_size.astype(joint.dtype)

    with jax.numpy_rank_promotion("allow"), full_precision(), unchecked(key) as words:
        keys = jax.random.split(words, chains)
        vectors, record, step_size = jax.vmap(fenced(chain))(keys, positions)
    return sampled(joint, vectors), record, step_size
