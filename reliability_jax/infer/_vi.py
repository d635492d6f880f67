"""Variational inference by stochastic gradient ascent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, cast, overload

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.gradients import refusing_gradient
from reliability_jax._numerics.keys import beside, scan_keys
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit, vmap
from reliability_jax.infer._approximation import CHECK_DRAWS, Approximated, judge_approximation
from reliability_jax.infer._ascent import Bound, Slopes, climb, newton_distance
from reliability_jax.infer._digits import MethodInfo, checked
from reliability_jax.infer._elbo import checked_estimator, estimate, log_ratios
from reliability_jax.infer._families import FAMILIES, Family, Free, as_optimum, parameterise
from reliability_jax.infer._info import NOT_CONVERGED
from reliability_jax.infer._laplace import narrow_gaussian, rough_gaussian
from reliability_jax.infer._target import starts
from reliability_jax.joint import (
    LogJoint,
    checked_apart,
    checked_batch_size,
    guided_batch,
    has_row_latents,
    is_amortised,
    ready_to_fit,
    with_params,
    with_weight,
)
from reliability_jax.posterior import (
    GaussianPosterior,
    GuidePosterior,
    Posterior,
    at_params_of,
    require_fit_of,
)

_FARTHEST = 0.3


@pytree
class ViInfo(MethodInfo, Approximated):
    """The report of `vi`.

    Attributes:
        elbo, elbo_standard_error: The final ELBO on all rows, and its Monte Carlo standard error.
        elbo_trace: The noisy estimate before each step, `(steps,)`.
        distance: How far the best member of the family surely still is along any one parameter,
            in units of q's own spread. Above 0.3 the fit has not converged.
        pareto_k, mean_error, spread_error: As in `LaplaceInfo`.
        path: With `keep_every`, q at the start and after each such stretch, as a batch of fits.
    """

    elbo: jax.Array
    elbo_standard_error: jax.Array
    elbo_trace: jax.Array
    distance: jax.Array
    pareto_k: jax.Array | None
    path: Posterior | None
    mean_error: jax.Array | None = None
    spread_error: jax.Array | None = None

    remedies: ClassVar = {"not_converged": NOT_CONVERGED}

    @property
    def _caveat(self) -> str:
        """What it does not show that no check failed."""
        if self.pareto_k is not None:
            return super()._caveat
        return (
            "An amortised guide is not tested against the posterior, and has converged only to "
            "within the noise of a minibatch. Compare it with nuts on a few rows."
        )


@overload
def vi(
    key: jax.Array, joint: LogJoint, *, family: str = ..., **options: PyTree
) -> tuple[GaussianPosterior, ViInfo]: ...
@overload
def vi(
    key: jax.Array, joint: LogJoint, *, family: Callable[..., object], **options: PyTree
) -> tuple[GuidePosterior, ViInfo]: ...
@checked  # type: ignore[misc]
def vi(
    key: jax.Array,
    joint: LogJoint,
    *,
    init: PyTree = None,
    family: str | Callable[..., object] = "mean_field",
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 2000,
    draws: int | None = None,
    batch_size: int | None = None,
    gradient: str = "reparam",
    keep_every: int | None = None,
    check_draws: int = CHECK_DRAWS,
) -> tuple[Posterior, ViInfo]:
    """The q that maximises the ELBO, and so minimises KL(q, posterior).

    `info.ok` is false if the optimiser has not converged, and also if it has, but the family misses
    part of the posterior; `info.problems` says which. Kucukelbir, Tran, Ranganath, Gelman and Blei
    (2017), arXiv:1603.00788.

    The model's `numpyro.param` sites are fitted too. Minibatches of a model with latents in each
    row need a guide. If that is amortised, with no parameters for single rows, then nothing here
    grows with the rows: the final ELBO and the convergence are judged on `check_draws` minibatches,
    q is not tested against the posterior, and differentiating raises.

    q and `info.elbo` differentiate implicitly in the data and hyperparameters, as the optimum of
    the ELBO on `check_draws` draws. With `gradient="score"`, differentiating raises.

    Args:
        key: A random key.
        joint: The log-joint.
        init: For the Gaussian families, a `GaussianPosterior`, or a z with a spread of 0.1. By
            default it is the Laplace approximation, where that exists, has at most 1,000
            parameters and may use the model's gradient. Steps are in units of its spread.
        family: "mean_field" or "full_rank" for a `GaussianPosterior`; or a NumPyro guide, which
            takes the model's arguments and may be automatic, for a `GuidePosterior`.
        optimizer: An optax optimiser. By default Adam, with a rate of 0.05 that decays to 0.
        steps: The number of steps.
        draws: Draws for each step: by default 8, or 64 with the score function.
        batch_size: Rows for each step: by default all, or the `subsample_size` of the model's
            plate.
        gradient: "reparam" or "score", as in `elbo`.
        keep_every: Keep q along the way, in `info.path`. It must divide `steps`.
        check_draws: Draws, each on all rows, for the final ELBO and the checks.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [1.0, 2.0, 3.0]})
        >>> posterior, info = rj.infer.vi(jax.random.key(0), joint)
        >>> print(f"{posterior.loc[0]:.2f} {posterior.std[0]:.2f} {info.elbo:.2f}")
        1.50 0.50 -5.95
    """
    joint = ready_to_fit(joint)
    if not joint.size:
        raise InputError("the model has params but no continuous latent site: use map_estimate")
    batch_size = checked_batch_size(joint, batch_size, has_guide=callable(family))
    default_draws = 64 if gradient == "score" else 8
    settings = _Settings(
        family,
        optimizer,
        checks.checked_count("steps", steps),
        checked_estimator(gradient, default_draws if draws is None else draws),
        batch_size,
        gradient == "score",
        keep_every,
        checks.checked_count("check_draws", check_draws, 25),
    )
    if keep_every is not None and steps % checks.checked_count("keep_every", keep_every):
        raise InputError(f"keep_every must divide the {steps} steps, but is {keep_every}")
    start_key, fit_key = jax.random.split(key)
    if batch_size and has_row_latents(joint) and callable(family):
        joint = checked_apart(joint)
        if is_amortised(joint, family, batch_size):
            return _amortised(fit_key, joint, settings)
    start = _start(start_key, joint, init, settings)
    return _fit(fit_key, joint, lax.stop_gradient(start), settings)


@dataclass(frozen=True)
class _Settings:
    family: str | Callable[..., object]
    optimizer: optax.GradientTransformation | None
    steps: int
    draws: int
    batch_size: int | None
    score: bool
    keep_every: int | None
    check_draws: int


def _start(
    key: jax.Array, joint: LogJoint, init: PyTree, settings: _Settings
) -> GaussianPosterior | None:
    if callable(settings.family):
        if init is not None:
            raise InputError("a guide starts from its own parameters, so it takes no init")
        return None
    checks.check_choice("family", settings.family, FAMILIES)
    if isinstance(init, GaussianPosterior):
        require_fit_of(init, joint, "init")
        return init
    search = init is None and not settings.score
    return (rough_gaussian if search else narrow_gaussian)(joint, starts(key, joint, init))


@jit(static_argnames="settings")
@guarded
def _fit(
    key: jax.Array, joint: LogJoint, start: GaussianPosterior | None, settings: _Settings
) -> tuple[Posterior, ViInfo]:
    guide_key, steps_key, check_key = jax.random.split(key, 3)
    fixed, count = lax.stop_gradient(joint), settings.check_draws
    first, build = parameterise(guide_key, fixed, start, settings.family)
    fitted, kept, trace = _climb(steps_key, _bound(fixed, build, settings), first, settings)
    vectors, ratios = log_ratios(check_key, build(fitted), fixed, count)
    verdict = judge_approximation(vectors, ratios)
    distance = _distance(jax.random.clone(check_key), build, fitted, ratios)
    if fitted.model:
        on_all_rows = _bound(fixed, build, replace(settings, batch_size=None, draws=2))

        def of_params(key: jax.Array, params: PyTree) -> jax.Array:
            return on_all_rows(key, fitted._replace(model=params))

        params_key = beside(check_key)
        distance = jnp.maximum(
            distance, newton_distance(params_key, of_params, fitted.model, count)
        )

    _, rebuild = parameterise(jax.random.clone(guide_key), joint, start, settings.family)
    if settings.score:
        q, bound = refusing_gradient((build(fitted), ratios.mean()), joint, "vi(gradient='score')")
    else:
        q, bound = as_optimum(
            jax.random.clone(check_key), joint, rebuild, fitted, ratios.mean(), count
        )
    problems = {
        "not_finite": ~jnp.isfinite(bound),
        "not_converged": ~(distance <= _FARTHEST),
        **verdict.problems,
    }
    return q, ViInfo.judged(
        problems,
        elbo=bound,
        elbo_standard_error=ratios.std() / count**0.5,
        elbo_trace=trace,
        distance=distance,
        **verdict.figures,
        path=refusing_gradient(_path(build, first, kept, settings), joint, "vi's path"),
    )


def _amortised(key: jax.Array, joint: LogJoint, settings: _Settings) -> tuple[Posterior, ViInfo]:
    # The posterior is put together out here, since a compiled program would copy its data.
    guide_params, model_params, info = _fit_amortised(key, joint, settings)
    guide = cast(Callable[..., object], settings.family)
    return GuidePosterior(with_params(joint, model_params)._coordinates, guide_params, guide), info


@jit(static_argnames="settings")
@guarded
def _fit_amortised(
    key: jax.Array, joint: LogJoint, settings: _Settings
) -> tuple[PyTree, PyTree, ViInfo]:
    guide_key, steps_key, check_key = jax.random.split(key, 3)
    fixed, count = lax.stop_gradient(joint), settings.check_draws
    first, build = parameterise(guide_key, fixed, None, settings.family)
    fitted, kept, trace = _climb(steps_key, _bound(fixed, build, settings), first, settings)
    once = _bound(fixed, build, replace(settings, draws=1 + settings.score))

    def gradient_and_score(key: jax.Array, _: None) -> tuple[Free, Free]:
        def global_log_q(free: Free) -> jax.Array:
            batch_key, draw_key = jax.random.split(jax.random.clone(key))
            batch = with_weight(_batch(batch_key, fixed, settings), 0)
            return _on_rows(build(free), batch).draw(draw_key, "score")[1]

        return jax.grad(once, 1)(jax.random.clone(key), fitted), jax.grad(global_log_q)(fitted)

    distance = Slopes.of(gradient_and_score, fitted, jax.random.split(check_key, count)).distance
    keys = jax.random.split(jax.random.clone(check_key), count)
    bounds = scan_keys(lambda _, key, __: (None, once(key, fitted)), None, keys, None)[1]
    info = ViInfo.judged(
        {"not_finite": ~jnp.isfinite(bounds.mean()), "not_converged": ~(distance <= _FARTHEST)},
        elbo=bounds.mean(),
        elbo_standard_error=bounds.std() / count**0.5,
        elbo_trace=trace,
        distance=distance,
        pareto_k=None,
        path=_path(build, first, kept, settings),
    )
    guide_params = cast(GuidePosterior, build(fitted)).guide_params
    return refusing_gradient((guide_params, fitted.model, info), joint, "amortised vi")


def _bound(joint: LogJoint, build: Family, settings: _Settings) -> Bound:
    """The estimate of the ELBO that each step climbs."""

    def bound(key: jax.Array, free: Free) -> jax.Array:
        batch_key, draw_key = jax.random.split(key)
        q, target = build(free), _batch(batch_key, joint, settings)
        if settings.batch_size and has_row_latents(joint):
            q = _on_rows(q, target)
        return estimate(draw_key, q, target, settings.draws, "score" if settings.score else "path")

    return bound


def _batch(key: jax.Array, joint: LogJoint, settings: _Settings) -> LogJoint:
    if settings.batch_size is None:
        return joint
    if has_row_latents(joint) and callable(settings.family):
        return guided_batch(key, joint, settings.family, settings.batch_size)
    return joint.subsample(key, settings.batch_size)


def _on_rows(q: Posterior, batch: LogJoint) -> Posterior:
    """The same guide, over the latents of a minibatch."""
    return replace(q, _coordinates=at_params_of(q, batch)._coordinates)


def _climb(
    key: jax.Array, bound: Bound, first: Free, settings: _Settings
) -> tuple[Free, Free, jax.Array]:
    found = climb(key, bound, first, settings.optimizer, settings.steps, settings.keep_every)
    return lax.stop_gradient(found)


def _path(build: Family, first: Free, kept: Free, settings: _Settings) -> Posterior | None:
    if not settings.keep_every:
        return None
    return vmap(build)(jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, kept))


def _distance(key: jax.Array, build: Family, free: Free, ratios: jax.Array) -> jax.Array:
    """The gradient is the covariance of the ratios with q's score, at this key's draws."""
    score = jax.grad(lambda own, key: build(free._replace(q=own)).draw(key, "score")[1])

    def gradient_and_score(key: jax.Array, ratio: jax.Array) -> tuple[jax.Array, jax.Array]:
        slope = ravel_pytree(score(free.q, key))[0]
        return slope * ratio, slope

    keys = jax.random.split(key, len(ratios))
    return Slopes.of(gradient_and_score, free.q, keys, ratios - ratios.mean()).distance
