"""Pathfinder: the best of the Gaussians that L-BFGS implies on its way to a mode.

BlackJAX's holds the draws of all steps at once, and so needs their number fixed and small.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import checked_count
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.gradients import without_gradient
from reliability_jax._numerics.linalg import guarded, matmul, plain_cholesky
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.newton import Objective, rounding
from reliability_jax._numerics.optimise import apply_step
from reliability_jax._numerics.pytree import pytree, select
from reliability_jax._numerics.typed import PyTree, jit, map_leaves, vmap
from reliability_jax.infer._approximation import CHECK_DRAWS, Approximated, judge_approximation
from reliability_jax.infer._digits import MethodInfo, checked
from reliability_jax.infer._elbo import log_ratios
from reliability_jax.infer._laplace import LARGEST_GAUSSIAN
from reliability_jax.infer._map import STEPS, negative_log_density
from reliability_jax.infer._target import starts
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import GaussianPosterior

_MEMORY = 20
_PATIENCE = 3


@pytree
class PathfinderInfo(MethodInfo, Approximated):
    """The report of `pathfinder`.

    Attributes:
        elbo, elbo_standard_error: On `check_draws` new draws, and its Monte Carlo standard error.
        steps: The steps that each path took, `(paths,)`.
        pareto_k, mean_error, spread_error: As in `LaplaceInfo`.
    """

    elbo: jax.Array
    elbo_standard_error: jax.Array
    steps: jax.Array
    pareto_k: jax.Array
    mean_error: jax.Array | None
    spread_error: jax.Array | None


@without_gradient
@checked
def pathfinder(
    key: jax.Array,
    joint: LogJoint,
    *,
    init: PyTree = None,
    paths: int = 4,
    steps: int = STEPS,
    draws: int = 32,
    check_draws: int = CHECK_DRAWS,
) -> tuple[GaussianPosterior, PathfinderInfo]:
    """The Gaussian with the highest ELBO among those along some paths of L-BFGS.

    At a point z with the gradient g, the last 20 steps estimate an inverse Hessian C, and so the
    Gaussian N(z + C g, C). A path crosses the posterior's mass even where the mode is far from it
    or does not exist, as in a hierarchy. The result is rough: it serves as the `init` of `vi`, or
    the `proposal` of `importance` and `smc`. Its covariance is dense, so at most 20,000 parameters
    are taken. Centre the inputs first: a path can stall across a long, thin ridge, and the fit is
    then too narrow, and flagged. Differentiating it raises. Zhang, Carpenter, Gelman and Vehtari
    (2022), arXiv:2108.03782.

    Args:
        key: A random key.
        joint: The log-joint.
        init: An unconstrained start, or one for each path. By default each has its own.
        paths: The number of paths, which run side by side.
        steps: The most steps of a path. It ends once the density stops rising.
        draws: Draws for the ELBO of each step's Gaussian.
        check_draws: Draws for the final ELBO, and to test the Gaussian against the posterior.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [1.0, 2.0, 3.0]})
        >>> posterior, info = rj.infer.pathfinder(jax.random.key(0), joint)
        >>> print(f"{posterior.loc[0]:.2f} {posterior.std[0]:.2f} {info.elbo:.2f}")
        1.50 0.50 -5.95
    """
    start_key, run_key = jax.random.split(key)
    sizes = (
        checked_count("steps", steps),
        checked_count("draws", draws, 2),
        checked_count("check_draws", check_draws, 25),
    )
    positions = starts(start_key, joint, init, checked_count("paths", paths))
    if joint.size > LARGEST_GAUSSIAN:
        raise InputError(
            f"pathfinder takes {LARGEST_GAUSSIAN:,} parameters, not {joint.size:,}: use vi"
        )
    return _run(run_key, joint, positions, *sizes)


class _Curvature(NamedTuple):
    """A diagonal inverse Hessian, and the last steps and changes of gradient, oldest first."""

    diagonal: jax.Array
    moves: jax.Array
    changes: jax.Array

    def learn(self, move: jax.Array, change: jax.Array) -> "_Curvature":
        """With one more step, if the function curved upwards along it."""
        along, old = matmul(move, change), self.diagonal
        size = sum_of(old * change**2) / along
        diagonal = 1 / (
            size / old * (1 - move**2 / old / jnp.sum(move**2 / old)) + change**2 / along
        )
        # Only their ratio matters, and at this length neither overflows.
        moves, changes = (
            jnp.concatenate([kept[1:], new[None] / jnp.sqrt(along)])
            for kept, new in ((self.moves, move), (self.changes, change))
        )
        usable = (along > 0) & (jnp.isfinite(diagonal) & (diagonal > 0)).all()
        return select(usable, _Curvature(diagonal, moves, changes), self)


class _Local(NamedTuple):
    """N(loc, R R'), with R = diag(stds) (I + basis (inner - I) basis'). A draw costs O(size)."""

    loc: jax.Array
    stds: jax.Array
    basis: jax.Array
    inner: jax.Array

    @classmethod
    def at(cls, x: jax.Array, gradient: jax.Array, curvature: _Curvature) -> "_Local":
        """BFGS updates of the diagonal, made within the span of the steps and their changes."""
        stds = jnp.sqrt(curvature.diagonal)
        moves, changes = curvature.moves / stds[None], curvature.changes * stds[None]
        basis = jnp.linalg.qr(jnp.concatenate([moves, changes]).T)[0]
        identity = jnp.eye(basis.shape[1], dtype=x.dtype)

        def update(inverse: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            shear = identity - jnp.outer(*pair)
            return matmul(matmul(shear, inverse), shear.T) + jnp.outer(pair[0], pair[0]), None

        inverse, _ = lax.scan(update, identity, (matmul(moves, basis), matmul(changes, basis)))
        slope = stds * gradient
        newton = slope + matmul(basis, matmul(inverse - identity, matmul(slope, basis)))
        return cls(x - stds * newton, stds, basis, plain_cholesky(inverse))

    def offset(self, noise: jax.Array) -> jax.Array:
        """R noise."""
        within = matmul(noise, self.basis)
        return self.stds * (noise + matmul(self.basis, matmul(self.inner, within) - within))

    def bound(self, objective: Objective, noise: jax.Array) -> jax.Array:
        """The ELBO up to a constant, and minus infinity in place of NaN."""
        energy = map_bounded(lambda own: objective(self.loc + self.offset(own)), noise).mean()
        value = jnp.log(self.stds).sum() + jnp.log(jnp.diagonal(self.inner)).sum() - energy
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    def factor(self) -> jax.Array:
        """The covariance's Cholesky factor. Forming the covariance would lose half the digits."""
        transposed = jax.vmap(self.offset)(jnp.eye(len(self.loc), dtype=self.loc.dtype))
        lower = jnp.linalg.qr(transposed, mode="r").T
        return lower * jnp.sign(jnp.diagonal(lower))[None]


class _Walk(NamedTuple):
    steps: jax.Array | int
    stalls: jax.Array | int
    x: jax.Array
    state: optax.OptState
    curvature: _Curvature
    best: _Local
    highest: jax.Array


def _walk(objective: Objective, noise: jax.Array, steps: int, start: jax.Array) -> _Walk:
    """One path, of which only the best Gaussian so far is kept."""
    optimizer = optax.lbfgs(memory_size=_MEMORY)

    def evaluated(state: optax.OptState) -> tuple[jax.Array, jax.Array]:
        return optax.tree.get(state, "value"), optax.tree.get(state, "grad")

    def step(now: _Walk) -> _Walk:
        value, gradient = evaluated(now.state)
        x, state = apply_step(optimizer, objective, now.x, now.state, value, gradient)
        new_value, new_gradient = evaluated(state)
        curvature = now.curvature.learn(x - now.x, new_gradient - gradient)
        local = _Local.at(x, new_gradient, curvature)
        bound = local.bound(objective, noise)
        best = select(bound > now.highest, (local, bound), (now.best, now.highest))
        stalls = jnp.where(new_value < value - rounding(value), 0, now.stalls + 1)
        return _Walk(now.steps + 1, stalls, x, state, curvature, *best)

    value, gradient = jax.value_and_grad(objective)(start)
    state = optax.tree.set(optimizer.init(start), value=value, grad=gradient)
    blank = jnp.zeros((_MEMORY, len(start)), start.dtype)
    flat = _Curvature(jnp.ones_like(start), blank, blank)
    shapes = jax.eval_shape(_Local.at, start, gradient, flat)
    none = map_leaves(lambda leaf: jnp.full_like(leaf, jnp.nan), shapes)
    first = _Walk(0, 0, start, state, flat, none, jnp.full_like(value, -jnp.inf))
    return lax.while_loop(lambda now: (now.steps < steps) & (now.stalls < _PATIENCE), step, first)


def _even_noise(key: jax.Array, draws: int, like: jax.Array) -> jax.Array:
    """Mirrored and orthogonal draws. All steps share them, so that luck picks no winner."""
    size, half = len(like), draws // 2
    normal = jax.random.normal(key, (max(size, half), min(size, half)), like.dtype)
    orthogonal = jnp.linalg.qr(normal)[0] * len(normal) ** 0.5
    noise = orthogonal if half >= size else orthogonal.T
    return jnp.concatenate([noise, -noise])


@jit(static_argnums=(3, 4, 5))
@guarded
def _run(
    key: jax.Array, joint: LogJoint, positions: jax.Array, steps: int, draws: int, check_draws: int
) -> tuple[GaussianPosterior, PathfinderInfo]:
    noise_key, check_key = jax.random.split(key)
    objective = negative_log_density(joint, jacobian=True)
    noise = _even_noise(noise_key, draws, positions[0])
    walks = vmap(lambda start: _walk(objective, noise, steps, start))(positions)
    best = map_leaves(lambda leaf: leaf[jnp.argmax(walks.highest)], walks.best)
    q = GaussianPosterior(joint, best.loc, best.factor())
    vectors, ratios = log_ratios(check_key, q, joint, check_draws)
    problems, figures = judge_approximation(vectors, ratios)
    return q, PathfinderInfo.judged(
        {"not_finite": ~jnp.isfinite(ratios.mean())} | problems,
        elbo=ratios.mean(),
        elbo_standard_error=ratios.std() / check_draws**0.5,
        steps=walks.steps,
        **figures,
    )
