"""Microcanonical Langevin Monte Carlo, on BlackJAX's kernel and tuning."""

from __future__ import annotations

from functools import partial
from typing import ClassVar, NamedTuple

import blackjax
import jax
from blackjax.mcmc.integrators import IntegratorState
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, checked_count
from reliability_jax._numerics.extremes import largest
from reliability_jax._numerics.fusions import fenced
from reliability_jax._numerics.gradients import without_gradient
from reliability_jax._numerics.keys import unchecked
from reliability_jax._numerics.linalg import full_precision
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.infer._diagnostics import FEWEST_DRAWS, ChainInfo
from reliability_jax.infer._digits import checked
from reliability_jax.infer._info import DIVERGENCES
from reliability_jax.infer._target import sampled, starts, widened
from reliability_jax.infer._whitening import frames, in_frame, plain_frames
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import (
    GaussianPosterior,
    SampledPosterior,
)

# The last part of the tuning stores its positions, so it does not grow past this.
_LONGEST_RECORD = 300
_ENERGY_SLACK = 20
_FIRST_SPREAD = 0.01


@pytree
class MclmcInfo(ChainInfo):
    """The report of `mclmc`.

    Attributes:
        divergences: How many steps after the warm-up were not finite. Any fails.
        energy_variance: The worst chain's mean squared energy error for each dimension. Twenty
            times its target fails.
        step_size, decoherence_length: For each chain.
    """

    divergences: jax.Array
    energy_variance: jax.Array
    step_size: jax.Array
    decoherence_length: jax.Array

    remedies: ClassVar = {
        "divergences": DIVERGENCES,
        "energy": (
            "The energy error is far above its target (variance {energy_variance:.2g} for each "
            "dimension), so the draws are biased. Warm up longer, or use nuts."
        ),
    }


@without_gradient
@checked
def mclmc(
    key: jax.Array,
    joint: LogJoint,
    *,
    init: PyTree = None,
    chains: int = 4,
    warmup: int = 2000,
    draws: int = 1000,
    thin: int = 5,
    energy_variance: Numbers = 1e-4,
    whiten: bool = True,
) -> tuple[SampledPosterior, MclmcInfo]:
    """Microcanonical Langevin Monte Carlo: two gradients a step, and no rejections.

    So its draws have a small bias. It needs two parameters or more, and differentiating it raises.
    Robnik, De Luca, Silverstein and Seljak (2022), arXiv:2212.08549.

    Args:
        key, joint, init, chains, warmup, draws: As in `nuts`.
        thin: Steps for each draw that is kept.
        energy_variance: The energy error for each dimension that the step size is tuned to. The
            bias falls with it.
        whiten: With at most 1,000 parameters, let each chain first find a mode, and work in the
            Laplace approximation's coordinates. Turn it off where modes are atypical, as in a
            neural network.

    Example:
        >>> joint = rj.log_joint(rj.models.linear, {"x": jnp.eye(2), "y": [2.0, 4.0]})
        >>> posterior, info = rj.infer.mclmc(jax.random.key(0), joint)
        >>> posterior.draws["weights"].mean(axis=(0, 1)).round()
        Array([1., 2.], dtype=float32)
    """
    start_key, chain_key = jax.random.split(key)
    positions = starts(start_key, joint, init, checked_count("chains", chains))
    if joint.size < 2:
        raise InputError("mclmc needs two parameters or more, but the joint has one: use nuts")
    target = checks.checked_scalar("energy_variance", energy_variance, checks.POSITIVE, joint.dtype)
    lengths = (
        checked_count("warmup", warmup, 20),
        checked_count("draws", draws, FEWEST_DRAWS),
        checked_count("thin", thin),
    )
    gaussians = (
        frames(joint, positions) if whiten else plain_frames(joint, positions, _FIRST_SPREAD)
    )
    posterior, chain = _run(chain_key, joint, gaussians, target, *lengths)
    count, error = chain.failures.sum(), largest(chain.energy_variance)
    return posterior, MclmcInfo._of_chains(
        posterior,
        {"divergences": count > 0, "energy": ~(error <= _ENERGY_SLACK * target)},
        divergences=count,
        energy_variance=error,
        step_size=chain.step_size,
        decoherence_length=chain.decoherence_length,
    )


class _Record(NamedTuple):
    """Of one chain."""

    failures: jax.Array
    energy_variance: jax.Array
    step_size: jax.Array
    decoherence_length: jax.Array


@jit(static_argnums=(4, 5, 6))
def _run(
    key: jax.Array,
    joint: LogJoint,
    gaussians: GaussianPosterior,
    target: jax.Array,
    warmup: int,
    draws: int,
    thin: int,
) -> tuple[SampledPosterior, _Record]:
    # Tuning traces the kernel four times over, unless it is a function that jit knows again.
    kernel = jax.jit(blackjax.mclmc.build_kernel(), static_argnames="logdensity_fn")
    last = min(0.3, _LONGEST_RECORD / warmup)

    def chain(key: jax.Array, frame: GaussianPosterior) -> tuple[jax.Array, _Record]:
        start_key, momentum_key, tuning_key, steps_key = jax.random.split(key, 4)
        density = partial(in_frame, joint, frame)
        state = blackjax.mclmc.init(
            jax.random.normal(start_key, (joint.size,)), density, momentum_key
        )
        state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
            kernel,
            warmup,
            state,
            tuning_key,
            logdensity_fn=density,
            frac_tune1=0.4 * (1 - last),
            frac_tune2=0.45 * (1 - last),
            frac_tune3=last,
            desired_energy_var=widened(target),
        )

        def step(state: IntegratorState, key: jax.Array) -> tuple[IntegratorState, PyTree]:
            state, info = kernel(rng_key=key, state=state, logdensity_fn=density, **tuned._asdict())
            return state, (~info.nonans, info.energy_change**2 / joint.size)

        def draw(state: IntegratorState, key: jax.Array) -> tuple[IntegratorState, PyTree]:
            state, (failed, errors) = lax.scan(step, state, jax.random.split(key, thin))
            vector = frame._from_noise(state.position.astype(joint.dtype))
            return state, (vector, failed.sum(), errors.mean())

        _, (vectors, failed, errors) = lax.scan(draw, state, jax.random.split(steps_key, draws))
        figures = (x.astype(joint.dtype) for x in (errors.mean(), tuned.step_size, tuned.L))
        return vectors, _Record(failed.sum(), *figures)

    with jax.numpy_rank_promotion("allow"), full_precision(), unchecked(key) as words:
        keys = jax.random.split(words, len(gaussians.loc))
        vectors, record = jax.vmap(fenced(chain))(keys, gaussians)
    return sampled(joint, vectors), record
