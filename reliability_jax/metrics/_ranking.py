"""Whether uncertainty is of use: for telling shifted rows apart, and for deferring hard ones."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.maps import map_vectors
from reliability_jax._numerics.ranking import (
    RiskCoverage,
    auroc_in_order,
    deferral_in_order,
    flagged,
)
from reliability_jax._numerics.rows import checked_columns
from reliability_jax._numerics.typed import jit

_LOSS = checks.Domain("a number or +inf", lambda x: x > -jnp.inf)


def auroc(scores: Numbers, is_ood: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """The chance that an OOD row scores higher than an ID row, with ties counted half.

    1 is perfect, and 1/2 is chance. Like the other rankings, its gradient in the scores is 0. As
    a test of uncertainty: Hendrycks and Gimpel (2017), arXiv:1610.02136.

    Args:
        scores: `(..., rows)`, higher where a row seems more foreign, as an uncertainty is.
        is_ood: 1 for the rows to be detected, and 0 for the others. Both kinds must occur.
        weights: For each row. A row of weight 0 is ignored, whatever it holds.

    Example:
        >>> print(rj.metrics.auroc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]))
        0.75
    """
    return _detect(auroc_in_order, *_checked(scores, is_ood, weights))


def aupr(scores: Numbers, is_ood: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """Average precision: the mean, over OOD rows, of the share of OOD at that score or above.

    1 is perfect, and chance is the share of OOD rows. Arguments are as in `auroc`.

    Example:
        >>> print(f"{rj.metrics.aupr([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]):.4f}")
        0.8333
    """
    return _detect(_aupr, *_checked(scores, is_ood, weights))


def fpr_at_tpr(
    scores: Numbers, is_ood: Numbers, *, tpr: Numbers = 0.95, weights: Numbers | None = None
) -> jax.Array:
    """The share of ID rows that are flagged at the highest threshold that flags `tpr` of OOD rows.

    Lower is better. Some papers call the ID rows positive; for that, pass `-scores, 1 - is_ood`.
    The other arguments are as in `auroc`.

    Example:
        >>> print(rj.metrics.fpr_at_tpr([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]))
        0.5
    """
    columns = _checked(scores, is_ood, weights)
    return _detect(
        _fpr, *columns, checks.checked_scalar("tpr", tpr, checks.PROBABILITY, columns[0].dtype)
    )


def risk_coverage(
    uncertainty: Numbers, losses: Numbers, *, weights: Numbers | None = None
) -> RiskCoverage:
    """The mean loss of the rows that are kept, as ever more doubtful ones are let in.

    Args:
        uncertainty: `(..., rows)`, such as `rj.uncertainty(predictive).total`.
        losses: Of the same shape, such as `1 - rj.metrics.accuracy(..., per_row=True)`.
        weights: As in `auroc`.

    Example:
        >>> rj.metrics.risk_coverage([0.9, 0.1, 0.5, 0.3], [1, 0, 1, 0]).risk
        Array([0.    , 0.    , 0.3333, 0.5   ], dtype=float32)
    """
    return _deferral(*_checked_losses(uncertainty, losses, weights))[0]


def aurc(uncertainty: Numbers, losses: Numbers, *, weights: Numbers | None = None) -> jax.Array:
    """The area under `risk_coverage`, as steps. A useless uncertainty gives the mean loss.

    Geifman, Uziel and El-Yaniv (2019), arXiv:1805.08206.

    Example:
        >>> print(f"{rj.metrics.aurc([0.9, 0.1, 0.5, 0.3], [1, 0, 1, 0]):.4f}")
        0.2083
    """
    return _deferral(*_checked_losses(uncertainty, losses, weights))[1]


def _checked(scores: Numbers, is_ood: Numbers, weights: Numbers | None) -> tuple[jax.Array, ...]:
    columns = checked_columns(
        weights, scores=(scores, checks.NOT_NAN), is_ood=(is_ood, checks.BINARY)
    )
    if not checks.is_traced(columns[1:]):
        with jax.ensure_compile_time_eval():
            if not all(((columns[1] == k) & (columns[2] > 0)).any(-1).all() for k in (0, 1)):
                raise InputError("is_ood must mark some rows with 1 and some with 0")
    return columns


def _checked_losses(
    uncertainty: Numbers, losses: Numbers, weights: Numbers | None
) -> tuple[jax.Array, ...]:
    return checked_columns(
        weights, uncertainty=(uncertainty, checks.NOT_NAN), losses=(losses, _LOSS)
    )


@jit(static_argnums=0)
def _detect(
    measure: Callable[..., jax.Array],
    scores: jax.Array,
    is_ood: jax.Array,
    weights: jax.Array,
    *options: jax.Array,
) -> jax.Array:
    def one(scores: jax.Array, is_ood: jax.Array, weights: jax.Array) -> jax.Array:
        return measure(*weighted.ordered(-jax.lax.stop_gradient(scores), weights, is_ood), *options)

    return map_vectors(one, scores, is_ood, weights)


def _aupr(keys: jax.Array, weights: jax.Array, is_ood: jax.Array) -> jax.Array:
    hits, alarms = flagged(keys, weights, is_ood)
    return weighted.mean(hits / (hits + alarms), weights * is_ood)


def _fpr(keys: jax.Array, weights: jax.Array, is_ood: jax.Array, tpr: jax.Array) -> jax.Array:
    hits, alarms = flagged(keys, weights, is_ood)
    # The slack keeps a rate that falls on a step from being rounded past it.
    enough = hits >= tpr * hits[-1] * (1 - 4 * jnp.finfo(tpr.dtype).eps)
    return spoiled_by(jnp.where(tpr == 0, 0, alarms[jnp.argmax(enough)]) / alarms[-1], tpr)


@jit
def _deferral(
    uncertainty: jax.Array, losses: jax.Array, weights: jax.Array
) -> tuple[RiskCoverage, jax.Array]:
    rows = uncertainty, weights, losses
    return map_vectors(lambda *rows: deferral_in_order(*weighted.ordered(*rows)), *rows)
