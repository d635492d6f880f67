"""Leave-one-out cross-validation from one fit."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.gradients import without_gradient
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_axes, map_bounded
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree, jit, map_leaves
from reliability_jax.fit import Fit, Info
from reliability_jax.infer import _pareto
from reliability_jax.infer._elbo import log_ratios
from reliability_jax.joint import LogJoint, counted_rows, row_log_likelihoods, scored_arguments
from reliability_jax.posterior import (
    Data,
    PointPosterior,
    Posterior,
    Result,
    SampledPosterior,
    has_density,
    over_fits,
    with_its_data,
)

_FEWEST_DRAWS = 25


@pytree
class Loo(Info):
    """The result of `loo`. `ok` is false if any row's Pareto k is too high.

    Attributes:
        elpd, elpd_standard_error: The sum of `pointwise`, and its standard error over rows.
        nll: Minus their mean, on the scale of `rj.metrics.nll`.
        effective_parameters: How much better the rows score when they are not left out.
        pointwise: log p(row | the other rows), `(rows,)`, and 0 for a row that does not count.
        pareto_k: The tail shape of each row's ratios.
        counted: Which rows count: those that no mask hides, and that are not imputed.
        scored: The arguments that hold each site's data, by which `elpd_difference` sees that two
            results score unlike data.
    """

    elpd: jax.Array
    elpd_standard_error: jax.Array
    nll: jax.Array
    effective_parameters: jax.Array
    pointwise: jax.Array
    pareto_k: jax.Array
    counted: jax.Array | None = None
    scored: tuple[tuple[str, ...], ...] = static(default=())

    remedies: ClassVar = {
        "not_sampled": (
            "The members are no sample of a posterior, so none shows what leaving a row out would "
            "do, and this is about the training score. Use a sampler, or held-out rows."
        ),
        "influential_rows": (
            "Leaving some rows out changes the posterior too much for importance sampling: see "
            "pareto_k. Refit without those rows, or use k-fold cross-validation."
        ),
    }


@without_gradient
def loo(key: jax.Array, posterior: Result, joint: Data, *, draws: int = 4000) -> Loo:
    """PSIS-LOO: weigh each draw by 1 / p(row | draw), and smooth the weights.

    For an approximation with a density, the weights also correct it towards the posterior. A fit
    with a closed form, as a process has, is scored by that. It holds an array of draws x rows,
    and differentiating it raises. Vehtari, Gelman and Gabry (2017), arXiv:1507.04544.

    A row's score covers every site of the likelihood. To score an outcome without an input that is
    modelled too, name the outcome in `rj.log_joint(..., likelihood=)`.

    Args:
        key: A random key.
        posterior: A posterior, an exact fit, a process or a network's fit, with any leading axes.
        joint: The log-joint, with one term for each row; or for a fit, the `(x, y)` that it saw.
        draws: The number of draws. A sampler's own draws are all used.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [1.0, 2.0, 3.0]})
        >>> exact = rj.GaussianPosterior(joint, [1.5], 0.5)
        >>> print(f"{rj.infer.loo(jax.random.key(0), exact, joint).nll:.1f}")
        1.7
    """
    count = checks.checked_count("draws", draws, _FEWEST_DRAWS)
    match with_its_data(posterior, joint):
        case PointPosterior(), _:
            raise TypeError("loo needs a posterior with a spread, not a point")
        case Posterior() as q, LogJoint() as own:
            return _of_posteriors(key, q, own, count)
        case Fit() as fit, (x, y):
            batch = fit.status.ok.shape
            keys = jax.random.split(key, batch) if batch else key
            return map_axes(lambda key, fit: _of_fit(key, fit, x, y, count), len(batch))(keys, fit)
    raise AssertionError("with_its_data gives nothing else")


@jit(static_argnames="draws")
@guarded
def _of_posteriors(key: jax.Array, posterior: Posterior, joint: LogJoint, draws: int) -> Loo:
    def one_fit(key: jax.Array, posterior: Posterior, joint: LogJoint) -> Loo:
        correction = None
        if has_density(posterior):
            vectors, correction = log_ratios(key, posterior, joint, draws)
        elif isinstance(posterior, SampledPosterior):
            vectors = lax.collapse(joint.flatten(posterior.unconstrained_draws), 0, 2)
        else:
            vectors = posterior.vectors(key, draws)
        rows = row_log_likelihoods(joint, vectors)
        found = _reweighed(rows, correction, joint.likelihood_power, counted_rows(joint))
        return replace(found, scored=scored_arguments(joint))

    return over_fits(one_fit, key, posterior, joint)


def _of_fit(key: jax.Array, fit: Fit, x: PyTree, y: jax.Array, draws: int) -> Loo:
    if (left_out := fit.left_out(x, y)) is not None:
        pointwise, fitted = left_out.log_prob(y), fit.predictive(key, x).log_prob(y)
        return _report(pointwise, fitted, jnp.zeros_like(pointwise), None, draws)
    found = fit.posterior_draws(key, x, y, draws)
    pooled = map_leaves(lambda a: lax.collapse(a, 0, 2), (found.log_likelihood, found.log_weights))
    return _reweighed(*pooled, 1.0, None).with_problems(not_sampled=not found.sampled)


@jit
@guarded
def _reweighed(
    rows: jax.Array, correction: jax.Array | None, power: jax.Array | float, mask: jax.Array | None
) -> Loo:
    """From log likelihoods `(draws, rows)`, and the log weights that correct the draws."""
    if rows.shape[1] < 2:
        raise InputError(
            f"loo needs a term for each row, but the likelihood has {rows.shape[1]}. Rows that "
            "share a discrete latent have one between them: score forecasts of held-out rows "
            "instead"
        )
    log_weights = jnp.zeros(len(rows), rows.dtype) if correction is None else correction

    def one_row(logs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        ratios = log_weights - power * logs
        if len(rows) < _FEWEST_DRAWS:  # too few to have a tail
            without, shape = jax.nn.log_softmax(ratios), jnp.full((), jnp.inf, rows.dtype)
        else:
            without, shape = _pareto.smoothed(ratios)
        return logsumexp(without + logs), logsumexp(jax.nn.log_softmax(log_weights) + logs), shape

    return _report(*map_bounded(one_row, rows.T), mask, len(rows))


def _report(
    pointwise: jax.Array, fitted: jax.Array, shape: jax.Array, mask: jax.Array | None, draws: int
) -> Loo:
    mask = jnp.ones(len(pointwise), bool) if mask is None else mask
    pointwise, fitted, shape = (jnp.where(mask, x, 0) for x in (pointwise, fitted, shape))
    count, elpd = mask.sum(dtype=pointwise.dtype), pointwise.sum()
    return Loo.judged(
        {
            "not_finite": ~jnp.isfinite(elpd),
            "influential_rows": _pareto.too_heavy(shape, draws).any(),
        },
        elpd=elpd,
        elpd_standard_error=jnp.sqrt(count * pointwise.var(where=mask)),
        nll=-elpd / count,
        effective_parameters=fitted.sum() - elpd,
        pointwise=pointwise,
        pareto_k=shape,
        counted=mask,
    )
