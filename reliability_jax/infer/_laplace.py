"""The Gaussian at the mode."""

import math

import jax
import jax.numpy as jnp
import optax
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.linalg import cholesky, lower_inverse
from reliability_jax._numerics.newton import DENSE_LIMIT, Minimum, hessian, implicit_minimum
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.infer._approximation import CHECK_DRAWS, Approximated, judge_approximation
from reliability_jax.infer._digits import checked
from reliability_jax.infer._elbo import log_ratios
from reliability_jax.infer._map import (
    STEPS,
    OptimumInfo,
    find_mode,
    negative_log_density,
    optimum_problems,
)
from reliability_jax.infer._target import starts
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import (
    GaussianPosterior,
)

LARGEST_GAUSSIAN = 20_000


@pytree
class LaplaceInfo(OptimumInfo, Approximated):
    """The report of `laplace`. `log_density` is that of z, with the Jacobian.

    Attributes:
        log_evidence: log_density + log det(2 pi covariance) / 2.
        pareto_k: The tail shape of the ratios p / q, or None if they were not drawn.
        mean_error, spread_error: The most that weighing the draws by those ratios moves a mean
            of z, in standard deviations, and a spread, as a share. Either fails if it is above 0.1
            by more than its Monte Carlo error. They are None beyond 1,000 parameters too.
    """

    log_evidence: jax.Array
    pareto_k: jax.Array | None
    mean_error: jax.Array | None = None
    spread_error: jax.Array | None = None


@checked
def laplace(
    key: jax.Array,
    joint: LogJoint,
    *,
    init: PyTree = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = STEPS,
    check_draws: int = CHECK_DRAWS,
) -> tuple[GaussianPosterior, LaplaceInfo]:
    """N(z*, H^-1), where z* maximises `joint.log_density` and H is minus its Hessian there.

    The mean, covariance and evidence differentiate implicitly in the data and hyperparameters.
    H is dense, and at most 20,000 parameters are taken. If it is not positive definite, the
    covariance is NaN and `info.ok` is false. Tierney and Kadane (1986),
    doi:10.1080/01621459.1986.10478240.

    Args:
        key, joint, init, optimizer, steps: As in `map_estimate`.
        check_draws: Draws with which to test the Gaussian against the posterior. 0 skips the test.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [1.0, 2.0, 3.0]})
        >>> posterior, info = rj.infer.laplace(jax.random.key(0), joint)
        >>> posterior.loc, posterior.std
        (Array([1.5], dtype=float32), Array([0.5], dtype=float32))
    """
    start_key, check_key = jax.random.split(key)
    start = starts(start_key, joint, init)
    if joint.size > LARGEST_GAUSSIAN:
        raise InputError(
            f"laplace takes {LARGEST_GAUSSIAN:,} parameters, not {joint.size:,}: use vi"
        )
    found = find_mode(joint, start, optimizer, checks.checked_count("steps", steps, 0), True)
    return _result(check_key, joint, found, checks.checked_count("check_draws", check_draws, 0))


def rough_gaussian(joint: LogJoint, start: jax.Array) -> GaussianPosterior:
    """The posterior's place and shape, for other methods to begin from. It has no derivative.

    It is the Laplace approximation if that is affordable and exists, and else N(start, 0.1^2 I).
    """
    joint, start = lax.stop_gradient((joint, start))
    if joint.size > DENSE_LIMIT:
        return narrow_gaussian(joint, start)
    return _or_narrow(joint, find_mode(joint, start, None, STEPS, True), start)


@jit
def narrow_gaussian(joint: LogJoint, start: jax.Array) -> GaussianPosterior:
    """N(start, 0.1^2 I)."""
    return GaussianPosterior(joint, start, 0.1)


def _gaussian_at(joint: LogJoint, mode: jax.Array) -> GaussianPosterior:
    curvature = hessian(negative_log_density(joint, jacobian=True), mode)
    # Factorising in reverse order makes the inverse's factor lower triangular.
    lower = jnp.flip(cholesky(jnp.flip(curvature))).T
    scale = lower_inverse(lower)
    return GaussianPosterior(joint, mode, jnp.tril(scale))


@jit
def _or_narrow(joint: LogJoint, found: Minimum, start: jax.Array) -> GaussianPosterior:
    q, narrow = _gaussian_at(joint, found.x), narrow_gaussian(joint, start)
    usable = found.converged & jnp.isfinite(q.scale).all()
    return q._with_moments(
        jnp.where(usable, q.loc, start), jnp.where(usable, q.scale, narrow._factor)
    )


@jit(static_argnames="check_draws")
def _result(
    key: jax.Array, joint: LogJoint, found: Minimum, check_draws: int
) -> tuple[GaussianPosterior, LaplaceInfo]:
    objective = negative_log_density(joint, jacobian=True)
    q = _gaussian_at(joint, implicit_minimum(objective, found.x))
    value, curved = -objective(q.loc), found.curved & jnp.isfinite(q.scale).all()
    log_evidence = value + q._log_volume + joint.size * math.log(2 * math.pi) / 2
    problems = optimum_problems(found._replace(curved=curved), value)
    figures = {"log_density": value, "steps": found.steps, "distance": found.distance}
    if not check_draws:
        return q, LaplaceInfo.judged(problems, **figures, log_evidence=log_evidence, pareto_k=None)
    verdict = judge_approximation(*log_ratios(key, *lax.stop_gradient((q, joint)), check_draws))
    problems |= {name: curved & failed for name, failed in verdict.problems.items()}
    return q, LaplaceInfo.judged(problems, **figures, **verdict.figures, log_evidence=log_evidence)
