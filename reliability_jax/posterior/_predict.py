"""The posterior predictive of any model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.typed import jit, map_leaves
from reliability_jax._text import several
from reliability_jax.joint import Arguments, LogJoint, SitePredictive, fault_error, roles
from reliability_jax.posterior._base import Posterior, over_fits
from reliability_jax.predictive import Predictive, joined, mix_members


def predict(
    key: jax.Array,
    posterior: Posterior,
    joint: LogJoint,
    arguments: Mapping[str, Any],
    *,
    site: str | None = None,
    draws: int = 1000,
    collapse: bool = False,
    keep: str | Iterable[str] = (),
    redraw: str | Iterable[str] | Mapping[str, Numbers] = (),
) -> Predictive:
    """p(y | arguments, data) = the mean of p(y | arguments, theta) over posterior draws of theta.

    Latents of independent rows are drawn afresh for the new rows. All others keep their posterior.
    If the arguments make a site longer, its fitted steps or groups come first, and the new ones are
    drawn given those. Gradients pass through the draws, as far as the posterior's method allows.

    Args:
        key: A random key.
        posterior: A fit of `joint`. Both may have leading axes from `vmap`.
        joint: The model and its fitted arguments.
        arguments: The arguments to change. The others keep their fitted values, except that row
            arguments become None if the model can run without them. The site's own data gives
            only its shape and any padding, so a model with no inputs predicts as many rows as it is
            given, and otherwise one.
        site: The site to predict, by default the likelihood's only observed one. It may be
            deterministic.
        draws: The number of posterior draws. They are computed in chunks that bound memory.
        collapse: Keep only the moments or the mean probabilities, and never hold all the draws.
        keep: Latent sites of the training rows to use as fitted, to predict those same rows again.
        redraw: Latent sites to draw afresh given their parents, as for a new group or series. If
            the arguments add groups to one, only those are new. A dict says which entries are, by
            booleans along the site's first axes.

    Returns:
        For `(..., rows)`: a `Mixture` for normal, Student-t, Bernoulli and categorical sites,
        `Samples` for a deterministic one, and a `SiteMixture` for any other, vectors included. With
        `collapse`, a `Normal` or a `Categorical`.

    Raises:
        InputError: If an index is out of range, or the rows do not begin with the fitted ones
            where a latent ties them together. Traced, those give NaN.

    Example:
        >>> key, x = jax.random.key(0), jnp.array([[1.0], [2.0]])
        >>> joint = rj.log_joint(rj.models.linear, {"x": x, "y": [1.0, 2.0]}, rows=("x", "y"))
        >>> q = rj.GaussianPosterior(joint, [1.0], 1e-6)
        >>> rj.predict(key, q, joint, {"x": [[3.0]]}).quantile(0.975)
        Array([4.96], dtype=float32)
    """
    model = roles(joint, "predict")
    name = model.observed_site(site)
    draws = checks.checked_count("draws", draws)
    entries = redraw if isinstance(redraw, Mapping) else dict.fromkeys(several(redraw))
    for argument, latents in (("keep", several(keep)), ("redraw", entries)):
        for latent in latents:
            checks.check_choice(argument, latent, model.latents + model.discrete)
    if both := [latent for latent in several(keep) if latent in entries]:
        raise InputError(f"the site {both[0]!r} is in both keep and redraw")
    changes = Arguments.of(arguments)
    settings = _Settings(name, draws, bool(collapse), tuple(several(keep)))
    fresh = Arguments.of({latent: _booleans(latent, own) for latent, own in entries.items()})
    predictive, faults = _predict(key, posterior, joint, changes, fresh, settings)
    for message, fault in faults.items():
        if not checks.is_traced(fault) and fault.any():
            raise fault_error(message, name, joint, changes.values())
    return predictive


class _Settings(NamedTuple):
    site: str
    draws: int
    collapse: bool
    keep: tuple[str, ...]


def _booleans(site: str, entries: Numbers | None) -> jax.Array | bool | None:
    if entries is None or isinstance(entries, bool):
        return entries
    if (array := jnp.asarray(entries)).dtype != bool:
        raise InputError(f"redraw needs booleans for the site {site!r}, not {array.dtype}")
    return array


@jit(static_argnames="settings")
@guarded
def _predict(
    key: jax.Array,
    posterior: Posterior,
    joint: LogJoint,
    changes: Arguments,
    redraw: Arguments,
    settings: _Settings,
) -> tuple[Predictive, dict[str, jax.Array]]:
    site, draws, collapse, keep = settings

    def one_fit(
        key: jax.Array, fit: Posterior, joint: LogJoint
    ) -> tuple[Predictive, dict[str, jax.Array]]:
        member = SitePredictive(joint, changes, site, keep, redraw.values())
        faults = lax.stop_gradient(member.faults())
        draw_key, run_key = jax.random.split(key)
        inputs = jax.random.split(run_key, draws), fit.vectors(draw_key, draws)
        members = mix_members(member, inputs, collapse)
        return _spoilt(members if collapse else joined(members), faults), faults

    return over_fits(one_fit, key, posterior, joint)


def _spoilt(predictive: Predictive, faults: dict[str, jax.Array]) -> Predictive:
    """NaN throughout, if there is a fault."""
    if not faults:
        return predictive
    fault = jnp.array(list(faults.values())).any()
    return map_leaves(
        lambda x: jnp.where(fault, jnp.nan, x) if x.dtype.kind == "f" else x, predictive
    )
