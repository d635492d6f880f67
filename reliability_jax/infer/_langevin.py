"""Stochastic-gradient MCMC: SGLD and SGHMC.

BlackJAX's `sghmc` draws a new momentum at every call, which biases it and ignores the temperature.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers, checked_count, checked_scalar
from reliability_jax._numerics.fusions import fenced
from reliability_jax._numerics.gradients import without_gradient
from reliability_jax._numerics.keys import scan_keys
from reliability_jax._numerics.newton import DENSE_LIMIT
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.infer._diagnostics import FEWEST_DRAWS, ChainInfo
from reliability_jax.infer._digits import checked
from reliability_jax.infer._settling import settled
from reliability_jax.infer._target import sampled, starts
from reliability_jax.infer._whitening import frame_gradient, frames, plain_frames
from reliability_jax.joint import LogJoint, terms_at
from reliability_jax.posterior import (
    GaussianPosterior,
    SampledPosterior,
)

Schedule: TypeAlias = Callable[[jax.Array], Numbers]

_PROBES = 32
_BATCHES_AT_ONCE = 32
_UNEVEN_CURVATURE = 0.15


@pytree
class LangevinInfo(ChainInfo):
    """The report of `sgld` and `sghmc`. No check sees the bias of too large a step.

    Attributes:
        step_size: Each chain's first step size; in whitened coordinates if it was chosen for you.
    """

    step_size: jax.Array


@without_gradient
@checked
def sgld(
    key: jax.Array,
    joint: LogJoint,
    *,
    init: PyTree = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    thin: int = 20,
    batch_size: int | None = None,
    step_size: Numbers | Schedule | None = None,
    cycles: int | None = None,
    warmup_temperature: Numbers = 1.0,
) -> tuple[SampledPosterior, LangevinInfo]:
    """Stochastic gradient Langevin dynamics: z += h grad log p(z) + sqrt(2h) noise.

    Nothing is rejected, so the draws are biased. On N(0, 1), with gradient noise of variance v,
    their variance is (1 + h v / 2) / (1 - h / 2). Differentiating it raises. Welling and Teh
    (2011), doi:10.5555/3104482.3104568.

    Args:
        key, joint, init, chains, draws: As in `nuts`.
        warmup: Steps that are not kept, at the start of each cycle.
        thin: Steps for each draw that is kept.
        batch_size: Rows for each step, by default all.
        step_size: h, or a function from the step's number to h, such as an optax schedule. By
            default each chain first finds the Laplace approximation on all rows, and moves it to
            the posterior's mass if it fits badly. It works in that Gaussian's coordinates, uses
            the gradients at its centre as control variates, and takes an h that inflates
            variances by about 3%. That needs at most 1,000 parameters.
        cycles: Split the draws among this many cycles, over each of which the step size falls
            along a cosine to 0 (Zhang, Li, Zhang, Chen and Wilson, 2020, arXiv:1902.03932). Large
            steps change modes.
        warmup_temperature: Scales the variance of the noise in the warm-ups. 0 makes them ascents.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [1.0, 2.0, 3.0]}, rows="y")
        >>> posterior, info = rj.infer.sgld(jax.random.key(0), joint, batch_size=2)
        >>> print(f"{posterior.draws['mean'].mean():.1f} {posterior.draws['mean'].std():.1f}")
        1.5 0.5
    """
    plan = _plan(warmup, draws, thin, batch_size, cycles, step_size)
    return _sample(key, joint, init, chains, plan, step_size, warmup_temperature, None)


@without_gradient
@checked
def sghmc(
    key: jax.Array,
    joint: LogJoint,
    *,
    init: PyTree = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    thin: int = 10,
    batch_size: int | None = None,
    step_size: Numbers | Schedule | None = None,
    cycles: int | None = None,
    warmup_temperature: Numbers = 1.0,
    friction: Numbers = 1.0,
) -> tuple[SampledPosterior, LangevinInfo]:
    """Stochastic gradient Hamiltonian Monte Carlo, with a momentum p that lasts.

    With c = exp(-friction h), a step is

        p += h grad log p(z);  z += h p / 2;  p = c p + sqrt(1 - c^2) noise;  z += h p / 2

    On N(0, 1) the variance is exactly 1 for any h < 2, plus about h v / (2 friction) for gradient
    noise of variance v. Differentiating it raises. Chen, Fox and Guestrin (2014), arXiv:1402.4102.

    Args:
        key, joint, init, chains, warmup, draws, thin, batch_size, cycles: As in `sgld`.
        step_size, warmup_temperature: Likewise. This h is like the square root of that one.
        friction: The rate at which the momentum is forgotten.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [1.0, 2.0, 3.0]})
        >>> posterior, info = rj.infer.sghmc(jax.random.key(0), joint, step_size=0.2)
        >>> print(f"{posterior.draws['mean'].mean():.1f} {posterior.draws['mean'].std():.1f}")
        1.5 0.5
    """
    plan = _plan(warmup, draws, thin, batch_size, cycles, step_size)
    return _sample(key, joint, init, chains, plan, step_size, warmup_temperature, friction)


class _Plan(NamedTuple):
    """What is static. `warmup` and `draws` are for one cycle."""

    warmup: int
    draws: int
    thin: int
    batch_size: int | None
    cycles: int | None
    schedule: Schedule | None


class _Particle(NamedTuple):
    position: jax.Array
    momentum: jax.Array


def _plan(
    warmup: int,
    draws: int,
    thin: int,
    batch_size: int | None,
    cycles: int | None,
    step_size: Numbers | Schedule | None,
) -> _Plan:
    each, left = divmod(
        checked_count("draws", draws, FEWEST_DRAWS),
        1 if cycles is None else checked_count("cycles", cycles),
    )
    if left:
        raise InputError(f"cycles must divide the {draws} draws, but is {cycles}")
    warmup, thin = checked_count("warmup", warmup, 0), checked_count("thin", thin)
    return _Plan(warmup, each, thin, batch_size, cycles, step_size if callable(step_size) else None)


def _sample(
    key: jax.Array,
    joint: LogJoint,
    init: PyTree,
    chains: int,
    plan: _Plan,
    step_size: Numbers | Schedule | None,
    heat: Numbers,
    friction: Numbers | None,
) -> tuple[SampledPosterior, LangevinInfo]:
    start_key, chain_key = jax.random.split(key)
    positions = starts(start_key, joint, init, checked_count("chains", chains))
    heat = checked_scalar("warmup_temperature", heat, checks.NON_NEGATIVE, joint.dtype)
    if friction is not None:
        friction = checked_scalar("friction", friction, checks.POSITIVE, joint.dtype)
    if step_size is not None:
        gaussians, given = (
            plain_frames(joint, positions, 1.0),
            1.0 if callable(step_size) else step_size,
        )
        step = checked_scalar("step_size", given, checks.POSITIVE, joint.dtype)
    elif joint.size > DENSE_LIMIT:
        raise InputError(f"give a step_size: it is chosen only up to {DENSE_LIMIT:,} parameters")
    else:
        gaussians, step = frames(joint, positions), None
    posterior, first = _run(chain_key, joint, gaussians, step, heat, friction, plan)
    return posterior, LangevinInfo._of_chains(posterior, {}, step_size=first)


@jit(static_argnames="plan")
def _run(
    key: jax.Array,
    joint: LogJoint,
    gaussians: GaussianPosterior,
    step_size: jax.Array | None,
    heat: jax.Array,
    friction: jax.Array | None,
    plan: _Plan,
) -> tuple[SampledPosterior, jax.Array]:
    chain = fenced(partial(_chain, joint, step_size, heat, friction, plan))
    vectors, first = jax.vmap(chain)(jax.random.split(key, len(gaussians.loc)), gaussians)
    return sampled(joint, vectors), first


def _chain(
    joint: LogJoint,
    step_size: jax.Array | None,
    heat: jax.Array,
    friction: jax.Array | None,
    plan: _Plan,
    key: jax.Array,
    frame: GaussianPosterior,
) -> tuple[jax.Array, jax.Array]:
    probe_key, momentum_key, steps_key = jax.random.split(key, 3)
    origin = jnp.zeros_like(frame.loc)
    if step_size is None:
        settle_key, probe_key = jax.random.split(probe_key)
        frame, moved = settled(settle_key, joint, frame, _larger_batch(joint, plan.batch_size))
    gradient = frame_gradient(joint, frame, plan.batch_size, anchored=step_size is None)
    peak = step_size
    if peak is None:
        peak = _choose_step(probe_key, gradient, origin, moved, friction)
    period = plan.warmup + plan.draws * plan.thin

    def size_at(index: jax.Array) -> jax.Array:
        size = peak * jnp.asarray(plan.schedule(index)) if plan.schedule else peak
        if plan.cycles:
            size *= jnp.cos(jnp.pi / 2 * (index % period) / period) ** 2
        return jnp.asarray(size, joint.dtype)

    def step(index: jax.Array, now: _Particle) -> _Particle:
        batch_key, noise_key = jax.random.split(jax.random.fold_in(steps_key, index))
        (position, momentum), h = now, size_at(index)
        noise = jax.random.normal(noise_key, origin.shape, origin.dtype)
        noise *= jnp.where(index % period < plan.warmup, jnp.sqrt(heat), 1)
        force = gradient(batch_key, position)
        if friction is None:
            return _Particle(position + h * force + jnp.sqrt(2 * h) * noise, momentum)
        kicked = momentum + h * force
        damped = jnp.exp(-friction * h) * kicked + jnp.sqrt(-jnp.expm1(-2 * friction * h)) * noise
        return _Particle(position + h * (kicked + damped) / 2, damped)

    def steps_until(draws: jax.Array) -> jax.Array:
        return -(-draws // plan.draws) * plan.warmup + draws * plan.thin

    def draw(now: _Particle, number: jax.Array) -> tuple[_Particle, jax.Array]:
        now = lax.fori_loop(steps_until(number), steps_until(number + 1), step, now)
        return now, frame._from_noise(now.position)

    numbers = jnp.arange(plan.draws * (plan.cycles or 1))
    start = _Particle(origin, jax.random.normal(momentum_key, origin.shape, origin.dtype))
    return lax.scan(draw, start, numbers)[1], size_at(numbers[0])


def _larger_batch(joint: LogJoint, batch_size: int | None) -> int | None:
    """Rows enough that a batch's noise is not taken for a poor frame; None for all of them."""
    if batch_size is None:
        return None
    rows = jax.eval_shape(terms_at, joint, jnp.zeros(joint.size, joint.dtype)).rows.size
    larger = _BATCHES_AT_ONCE * max(checked_count("batch_size", batch_size), joint.size)
    return larger if larger < rows else None


def _choose_step(
    key: jax.Array,
    gradient: Callable[[jax.Array, jax.Array], jax.Array],
    origin: jax.Array,
    moved: jax.Array,
    friction: jax.Array | None,
) -> jax.Array:
    """From the squared gradient at typical points: 1 for N(0, I), plus the noise of a batch."""
    point_key, batch_key = jax.random.split(key)
    points = jax.random.normal(point_key, (_PROBES, len(origin)), origin.dtype)
    points = jnp.concatenate([points, points])  # each with two batches
    keys = jax.random.split(batch_key, len(points))
    _, forces = scan_keys(lambda _, *probe: (None, gradient(*probe)), None, keys, points)
    excess = jnp.nanmean((forces + points) ** 2, axis=0).max()
    # A frame that was moved has the mean curvature, and one far probe should not stall its chain.
    noise = jnp.nanmean((forces[:_PROBES] - forces[_PROBES:]) ** 2, axis=0).max() / 2
    excess = jnp.where(moved, noise + _UNEVEN_CURVATURE, excess)
    if friction is None:
        return 0.06 / (1 + excess)
    return 0.25 / (1 + 4 * excess / friction)
