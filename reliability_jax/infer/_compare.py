"""How far a posterior is from a reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError, MissingMethod
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extremes import largest
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.pytree import path_name, pytree
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.fit import Fit
from reliability_jax.infer._elbo import elbo
from reliability_jax.infer._kl import Gaussian, kl
from reliability_jax.joint import LogJoint
from reliability_jax.posterior import (
    Data,
    Inferred,
    Posterior,
    Result,
    SampledPosterior,
    first_result,
    has_density,
    new_rows,
    predict,
    rows_of,
)
from reliability_jax.predictive import Mixture, uncertainty

# {site: (mean, standard deviation)}
Moments: TypeAlias = dict[str, tuple[jax.Array, jax.Array]]


@pytree
class Comparison:
    """The result of `compare`. What cannot be computed is None.

    Attributes:
        mean_error: {site: (mean - reference mean) / reference standard deviation}.
        spread_ratio: {site: standard deviation / reference standard deviation}.
        worst_mean_error: The largest of the former in size, without its sign.
        worst_spread_ratio: The one of the latter that is farthest from 1, as a factor.
        kl: KL(posterior, reference), in nats.
        evidence_error: The log evidence, less the reference's.
    """

    mean_error: PyTree
    spread_ratio: PyTree
    worst_mean_error: jax.Array
    worst_spread_ratio: jax.Array
    kl: jax.Array | None
    evidence_error: jax.Array | None


def compare(
    key: jax.Array,
    posterior: Result,
    joint: Data,
    reference: Result | Mapping[str, tuple[Numbers, Numbers]],
    *,
    log_evidence: Numbers | None = None,
    reference_log_evidence: Numbers | None = None,
    draws: int = 10_000,
) -> Comparison:
    """The errors of a posterior's means, spreads and evidence, on the constrained scale.

    The KL divergence exists if the posterior has a density. It is in closed form against a Gaussian
    and otherwise, if the reference's evidence is known, that evidence less the ELBO.

    Given `(x, y)`, or a process or a network on either side, it compares what they have learned at
    the rows of x: the site "mean" of a prediction, or its "probs". Weights that differ can give the
    same function.

    Args:
        key: A random key.
        posterior: One posterior of `joint`, or one fit; use `vmap` for many.
        joint: The log-joint, or `(x, y)`.
        reference: A fit, another posterior, or {site: (mean, standard deviation)}. The sites that
            it names are compared, and may be deterministic ones.
        log_evidence: The method's estimate, such as `info.log_evidence` or `info.elbo`.
        reference_log_evidence: The true value. A fit that has an evidence brings its own.
        draws: Draws for a posterior's moments and ELBO. A sampler's own are used as they are.

    Example:
        >>> joint = rj.log_joint(rj.models.linear, {"x": [[1.0]], "y": [2.0]})
        >>> exact = rj.exact.linear([[1.0]], [2.0], prior_std=1, noise_std=1)
        >>> narrow = rj.GaussianPosterior(joint, exact.mean, 0.5**0.5 / 2)
        >>> result = rj.infer.compare(jax.random.key(0), narrow, joint, exact)
        >>> print(f"{result.worst_spread_ratio:.1f} {result.kl:.3f}")
        0.5 0.318
    """
    own_key, reference_key, elbo_key = jax.random.split(key, 3)
    draws = checks.checked_count("draws", draws, 2)
    fit = first_result(posterior)
    other = reference if isinstance(reference, Mapping) else first_result(reference)
    estimate, truth = (
        _log_evidence(source) if given is None else jnp.asarray(given)
        for source, given in ((fit, log_evidence), (other, reference_log_evidence))
    )
    if isinstance(joint, LogJoint) and all(map(_has_sites, (fit, other))):
        fit, other = (x.posterior if isinstance(x, Inferred) else x for x in (fit, other))  # type: ignore[assignment]
        moments: Callable[..., Moments] = partial(_of_sites, draws=draws)
    else:
        moments = partial(_of_predictions, data=joint, draws=draws)
    own = moments(own_key, fit)
    wanted = _stated(other, own) if isinstance(other, Mapping) else moments(reference_key, other)
    _require_sites(wanted, own)
    errors, ratios, worst_error, worst_ratio = _distances({k: own[k] for k in wanted}, wanted)

    divergence = None
    if isinstance(fit, Gaussian) and isinstance(other, Gaussian):
        divergence = kl(fit, other)
    elif truth is not None and isinstance(fit, Posterior) and has_density(fit):
        assert isinstance(joint, LogJoint)
        divergence = truth - elbo(elbo_key, fit, joint, draws=draws)
    evidence_error = None if estimate is None or truth is None else estimate - truth
    return Comparison(errors, ratios, worst_error, worst_ratio, divergence, evidence_error)


def _log_evidence(source: object) -> jax.Array | None:
    return getattr(source.info if isinstance(source, Inferred) else source, "log_evidence", None)


def _has_sites(source: object) -> bool:
    return isinstance(source, Posterior | Inferred | Mapping) or hasattr(type(source), "moments")


def _of_sites(key: jax.Array, fit: Fit | Posterior, draws: int) -> Moments:
    return _of_draws(key, fit, draws) if isinstance(fit, Posterior) else dict(fit.moments)  # type: ignore[attr-defined]


def _of_predictions(key: jax.Array, fit: Fit | Posterior, data: Data, draws: int) -> Moments:
    """The mean and the epistemic spread of each row's mean, or of its probabilities."""
    x = rows_of(data)[0] if isinstance(data, LogJoint) else data[0]
    if isinstance(fit, Posterior):
        if not isinstance(data, LogJoint):
            raise TypeError(
                "a posterior needs its joint, as in rj.as_fit((posterior, info), joint)"
            )
        predictive = predict(key, fit, data, new_rows(data, x), draws=draws)
    else:
        predictive = fit.predictive(key, x)
    if len(predictive.row_shape) > 1:
        raise InputError(f"compare takes one fit, not {predictive.row_shape[:-1]}: use jax.vmap")
    if not predictive.class_count:
        return {"mean": (predictive.mean, jnp.sqrt(uncertainty(predictive).epistemic))}
    if not isinstance(predictive, Mixture):
        raise MissingMethod.of(predictive, "members", ", so its probabilities have no spread")
    squares = (predictive.members.probs - predictive.probs[None]) ** 2
    variances = jnp.average(squares, axis=0, weights=jnp.exp(predictive.log_weights))
    return {"probs": (predictive.probs, jnp.sqrt(variances))}


@jit(static_argnames="draws")
@guarded
def _of_draws(key: jax.Array, posterior: Posterior, draws: int) -> Moments:
    if posterior.batch_shape:
        raise InputError(f"compare takes one fit, not {posterior.batch_shape}: use jax.vmap")
    if isinstance(posterior, SampledPosterior):
        values = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), posterior.draws)
    else:
        values = posterior.sample(key, draws)
    named = jax.tree.leaves_with_path(values)
    return {path_name(path) or "z": _mean_and_std(x) for path, x in named}


def _mean_and_std(draws: jax.Array) -> tuple[jax.Array, jax.Array]:
    """About the first draw, so that a constant has no spread at all."""
    offsets = draws.astype(checks.float_dtype(draws)) - draws[:1]
    return draws[0] + offsets.mean(0), offsets.std(0)


def _stated(stated: Mapping[str, tuple[Numbers, Numbers]], own: Moments) -> Moments:
    if not stated:
        raise TypeError("reference must be a fit, a posterior or {site: (mean, std)}")
    dtype = checks.float_dtype(*jax.tree.leaves(own))
    return {
        name: (
            checks.checked(f"the mean of {name!r}", mean, checks.FINITE, dtype),
            checks.checked(f"the std of {name!r}", std, checks.POSITIVE_OR_INFINITE, dtype),
        )
        for name, (mean, std) in stated.items()
    }


def _require_sites(wanted: Moments, own: Moments) -> None:
    for name, moments in wanted.items():
        checks.check_choice("a site of the reference", name, list(own))
        if (shapes := {x.shape for x in moments}) != {own[name][0].shape}:
            raise InputError(
                f"{name!r} has shape {own[name][0].shape}, but {shapes} in the reference"
            )


@jit
def _distances(own: Moments, wanted: Moments) -> tuple[PyTree, PyTree, jax.Array, jax.Array]:
    errors, ratios = {}, {}
    for name, (mean, std) in wanted.items():
        # A constant that both agree on, such as the diagonal of a correlation matrix.
        same = (std == 0) & (own[name][1] == 0) & (own[name][0] == mean)
        errors[name] = jnp.where(same, 0, (own[name][0] - mean) / std)
        ratios[name] = jnp.where(same, 1, own[name][1] / std)
    error, ratio = (jnp.concatenate([x.ravel() for x in d.values()]) for d in (errors, ratios))
    return errors, ratios, largest(abs(error)), ratio[jnp.argmax(abs(jnp.log(ratio)))]
