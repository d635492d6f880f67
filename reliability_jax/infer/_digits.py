"""Whether the log density itself can be trusted where a fit lies. Every method ends with this."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from reliability_jax._numerics.checks import is_traced
from reliability_jax._numerics.pytree import path_name, pytree
from reliability_jax._numerics.rounding import AMPLIFICATION, rounded_otherwise
from reliability_jax._numerics.typed import jit
from reliability_jax.fit import Info
from reliability_jax.joint import (
    LogJoint,
    checked_batch_size,
    gradient_faults,
    guided_batch,
    has_row_latents,
    terms_at,
)
from reliability_jax.posterior import (
    GaussianPosterior,
    PointPosterior,
    Posterior,
    SampledPosterior,
    at_params_of,
)

Method = TypeVar("Method", bound=Callable[..., tuple[Posterior, Info]])

_HARMLESS = 0.2  # nats
_ROUNDINGS = 40  # that any row may be off by, so that many rows alone raise no alarm
# One point may round luckily. Those around a single one lie this many roundings from it.
_OFFSETS = 0, 37, -101, 251
_MOST_ROWS = 2**16  # that are examined after a fit on minibatches
_SIGNS_OF_NO_GRADIENT = "not_finite", "hessian", "not_converged", "divergences", "stuck"


@pytree
class MethodInfo(Info):
    """The report of a method that is `checked`."""

    remedies: ClassVar = {
        "digits": (
            "The log density has lost its digits, so that rounding moves it near the fit. Look for "
            "large terms that cancel, as log-gammas of large counts do; a probability that rounds "
            "to 1 (give logits, or the logarithm of a far tail); and data that needs centring. "
            "Or use float64."
        ),
        "gradient": (
            "The gradient in {site} is not finite, though the log density is. Look for a root, "
            "norm or power at 0, an infinite bound, or a jnp.where whose other branch is NaN. If "
            'it is at one point only, start elsewhere; vi with gradient="score" needs no gradient.'
        ),
    }


def checked(method: Method) -> Method:
    """Decorate a method, whose info then has the problems of its log density too."""

    @wraps(method)
    def with_checks(key: jax.Array, joint: LogJoint, **options: Any) -> tuple[Posterior, Info]:
        posterior, info = method(key, joint, **options)
        size, family = options.get("batch_size"), options.get("family")
        guide = family if callable(family) else None
        if guide:
            size = checked_batch_size(joint, size, has_guide=True)
        verdict, point = _judged(posterior, joint, info.problems, size, guide)
        info = replace(info, ok=verdict.ok, problems=verdict.problems)

        # Only the host can name a site, and only a fit that has failed pays for that.
        needs_gradient = options.get("gradient") != "score" and options.get("proposal") is None
        signs = [info.problems.get(name, False) for name in _SIGNS_OF_NO_GRADIENT]
        if needs_gradient and len(point) == joint.size and not is_traced(signs) and any(signs):
            info = _with_gradient_named(info, at_params_of(posterior, joint), point)
        return posterior, info

    return cast(Method, with_checks)


def _with_gradient_named(info: Info, joint: LogJoint, point: jax.Array) -> Info:
    """If it is not finite where the fit stopped or, for a fit that is NaN, at a start."""
    if is_traced(joint, point):
        return info
    z = joint.unflatten(point) if np.isfinite(point).all() else joint.init(jax.random.key(0))
    faults = jax.tree.leaves_with_path(gradient_faults(Partial(LogJoint.log_density, joint), z))
    sites = ", ".join(repr(path_name(path) or "z") for path, is_faulty in faults if is_faulty)
    return info.with_problems(**{f"gradient in the site {sites}": True}) if sites else info


@jit(static_argnames=("batch_size", "guide"))
def _judged(
    posterior: Posterior,
    joint: LogJoint,
    problems: dict[str, jax.Array],
    batch_size: int | None,
    guide: Callable[..., object] | None,
) -> tuple[Info, jax.Array]:
    """With one of the points that were examined."""
    posterior, joint = lax.stop_gradient((posterior, at_params_of(posterior, joint)))
    # After minibatches, the work must not grow with the rows.
    if batch_size and guide and has_row_latents(joint):
        joint = guided_batch(jax.random.key(0), joint, guide, batch_size)
        posterior = replace(posterior, _coordinates=joint._coordinates)
    points = _points(posterior, joint)
    if batch_size and not has_row_latents(joint):
        rows = jax.eval_shape(terms_at, joint, points[0]).rows.size
        joint = joint.subsample(jax.random.key(0), _MOST_ROWS) if rows > _MOST_ROWS else joint
    # One at a time, since a model with a callback may not allow vmap.
    lost = lax.map(lambda point: _has_lost_digits(joint, point), points)
    return Info.judged(problems | {"digits": lost.any()}), points[0]


def _points(posterior: Posterior, joint: LogJoint) -> jax.Array:
    """A few vectors where the fit lies. Random ones would take longer to compile."""
    match posterior:
        case SampledPosterior():
            pooled = lax.collapse(joint.flatten(posterior.unconstrained_draws), 0, 2)
            return pooled[np.linspace(len(pooled) - 1, 0, len(_OFFSETS)).astype(np.int32)]
        case GaussianPosterior():
            return _around(posterior.loc)
        case PointPosterior():
            return _around(joint.flatten(posterior.z))
    return _around(posterior.vectors(jax.random.key(0), 1)[0])


def _around(point: jax.Array) -> jax.Array:
    offsets = jnp.array(_OFFSETS, point.dtype)[:, None] * float(jnp.finfo(point.dtype).eps)
    return point[None] + jnp.maximum(abs(point), 1)[None] * offsets


def _has_lost_digits(joint: LogJoint, point: jax.Array) -> jax.Array:
    """Whether other roundings move one term, or their sum, by more than is harmless.

    Terms are compared before they are summed, so the size of the sum plays no part.
    """

    def terms(vector: jax.Array) -> jax.Array:
        found = terms_at(joint, vector)
        return jnp.append(found.rows, found.prior)

    usual, other = terms(point), rounded_otherwise(terms)(point)
    counts = jnp.isfinite(usual) & ~jnp.isinf(other)
    errors = jnp.where(counts, other - usual, 0) / AMPLIFICATION
    allowed = jnp.where(counts, _ROUNDINGS * jnp.finfo(usual.dtype).eps * (1 + abs(usual)), 0)
    in_a_term = ~(abs(errors) <= _HARMLESS + allowed).all()
    return in_a_term | (abs(errors.sum()) > _HARMLESS + allowed.sum())
