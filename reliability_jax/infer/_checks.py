"""Predictive checks: does the model produce data like the data?"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import jit
from reliability_jax.joint import (
    RECORD_ADVICE,
    LogJoint,
    Record,
    check_joint,
    needs_record,
    replicated,
    roles,
    shown_data,
    shown_rows,
    site_data,
)
from reliability_jax.posterior import Posterior, over_fits


@pytree
class PredictiveCheck:
    """A statistic of the data, beside that of simulated data sets.

    Attributes:
        value: The statistic of the data.
        replicates: That of each simulated set, `(draws, *value.shape)`.
        p_value: The share of those above it, with ties counted half. Near 0 or 1, the model cannot
            produce this feature of the data.
    """

    value: jax.Array
    replicates: jax.Array
    p_value: jax.Array


def prior_predictive_check(
    key: jax.Array,
    joint: LogJoint,
    statistic: Callable[..., Numbers],
    *,
    site: str | None = None,
    draws: int = 1000,
    record: Record | None = None,
) -> PredictiveCheck:
    """Simulate the data with parameters from the prior, and compare a statistic.

    Where a model also reads its data as an input, as an autoregression does, that input stays the
    real data: each simulated value is one step ahead of it. Box (1980), doi:10.2307/2982063.

    Args:
        key: A random key.
        joint: The log-joint of a NumPyro model whose prior can be drawn from.
        statistic: From a site's data to an array, such as `jnp.std`; the identity keeps the data
            sets whole. It sees no masked or imputed entry: they are cut out, or passed as
            `where=`, as `jnp.std` takes it. Under `jit` or `vmap` it must take that.
        site: The observed site, by default the likelihood's only one.
        draws: The number of data sets, which are simulated in chunks.
        record: As in `joint.simulate`. A censored site needs it, to be compared like with like.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [9.0, 11.0]})
        >>> print(rj.infer.prior_predictive_check(jax.random.key(0), joint, jnp.mean).p_value)
        0.0
    """
    check_joint(joint)
    return _check(key, None, joint, *_settings(joint, statistic, site, draws, record))


def posterior_predictive_check(
    key: jax.Array,
    posterior: Posterior,
    joint: LogJoint,
    statistic: Callable[..., Numbers],
    *,
    site: str | None = None,
    draws: int = 1000,
    record: Record | None = None,
) -> PredictiveCheck:
    """Simulate the same rows again with parameters from the posterior, and compare a statistic.

    The data is used twice, so these p-values lean towards one half. Rubin (1984),
    doi:10.1214/aos/1176346785.

    Args:
        key, joint, statistic, site, draws, record: As in `prior_predictive_check`.
        posterior: A fit of `joint`. The results have its leading axes.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [-9.0, 9.0]})
        >>> q = rj.GaussianPosterior(joint, [0.0], 3**-0.5)
        >>> print(rj.infer.posterior_predictive_check(jax.random.key(0), q, joint, jnp.std).p_value)
        0.0
    """
    settings = _settings(joint, statistic, site, draws, record)
    return over_fits(lambda key, q, joint: _check(key, q, joint, *settings), key, posterior, joint)


class _Settings(NamedTuple):
    statistic: Callable[..., Numbers]
    site: str
    draws: int
    record: Record | None


def _settings(
    joint: LogJoint,
    statistic: Callable[..., Numbers],
    site: str | None,
    draws: int,
    record: Record | None,
) -> tuple[tuple[np.ndarray, ...] | None, _Settings]:
    """With the places of the entries that count, unless `where=` is to hide the others."""
    model = roles(joint, "a predictive check")
    name = model.observed_site(site)
    checks.check_choice("site", name, list(dict(model.observed)))
    if record is None and (reason := needs_record(joint, name)):
        raise InputError(f"{reason}. To compare like with like, {RECORD_ADVICE}")
    settings = _Settings(statistic, name, checks.checked_count("draws", draws), record)
    shown = None if joint.prior_power.ndim else shown_data(joint, name)
    where = _where_parameter(statistic)
    is_wanted = where and (joint.mask is not None or where.default is where.empty)
    if shown is None or is_wanted:
        return None, settings
    if checks.is_traced(shown) or (record and name in model.masked):
        if where:
            return None, settings
        raise InputError(f"the site {name!r} is masked, so the statistic must take where=")
    with jax.ensure_compile_time_eval():
        entries, rows = np.atleast_1d(shown), np.asarray(shown_rows(shown))
    return np.nonzero(rows if entries[rows].all() else entries), settings


def _where_parameter(statistic: Callable[..., Numbers]) -> inspect.Parameter | None:
    try:
        parameters = inspect.signature(statistic).parameters.values()
    except ValueError:  # some built-in callables have none to show
        return None
    return next((p for p in parameters if p.name == "where" or p.kind is p.VAR_KEYWORD), None)


@jit(static_argnames="settings")
@guarded
def _check(
    key: jax.Array,
    posterior: Posterior | None,
    joint: LogJoint,
    places: tuple[np.ndarray, ...] | None,
    settings: _Settings,
) -> PredictiveCheck:
    statistic, site, draws, record = settings
    draw_key, data_key = jax.random.split(key)

    def measure(data: jax.Array, owner: LogJoint) -> jax.Array:
        if places is not None:
            return jnp.asarray(statistic(jnp.atleast_1d(data)[places]))
        if (shown := shown_data(owner, site)) is None:
            return jnp.asarray(statistic(data))
        return jnp.asarray(statistic(data, where=shown))

    def one(key: jax.Array, vector: jax.Array | None) -> jax.Array:
        return measure(*replicated(key, joint, vector, site, record))

    vectors = None if posterior is None else posterior.vectors(draw_key, draws)
    replicates = map_bounded(one, jax.random.split(data_key, draws), vectors)
    observed = measure(site_data(joint, site), joint)
    # Half for a tie, and NaN for NaN.
    above = (jnp.sign(replicates.astype(joint.dtype) - observed.astype(joint.dtype)[None]) + 1) / 2
    return PredictiveCheck(observed, replicates, above.mean(axis=0))
