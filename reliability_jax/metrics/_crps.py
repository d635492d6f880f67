"""The continuous ranked probability score."""

from __future__ import annotations

import jax

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.crps import of_draws
from reliability_jax.metrics._rows import built_in
from reliability_jax.predictive import Predictive, as_real, held_draws


def crps(
    predictive: Predictive,
    y: Numbers,
    *,
    fair: bool = False,
    weights: Numbers | None = None,
    per_row: bool = False,
) -> jax.Array:
    """The mean of E|X - y| - E|X - X'| / 2, in the units of y. X and X' follow the predictive.

    It is in closed form for `Normal`, `StudentT` (+inf for df <= 1/2) and mixtures of normals,
    whose m^2 pairs take memory for m. Draws cost O(m log m). Any other predictive with no
    `crps` of its own goes by quadrature over quantiles, to about three digits if it has one mode.
    Gneiting and Raftery (2007), doi:10.1198/016214506000001437.

    Args:
        predictive, y, weights, per_row: As in `nll`.
        fair: For draws. By default their own empirical distribution is scored. The fair score is
            unbiased for the distribution that they came from, and needs two draws or more.

    Example:
        >>> ensemble = rj.Samples([[4.0], [0.0], [1.0], [9.0]])
        >>> print(rj.metrics.crps(ensemble, [2.0]))
        1.125
    """
    return (_fair if fair else _plain)(predictive, y, weights=weights, per_row=per_row)


@built_in
def _plain(predictive: Predictive, y: jax.Array) -> jax.Array:
    return as_real(predictive).crps(y)


@built_in
def _fair(predictive: Predictive, y: jax.Array) -> jax.Array:
    if (values := held_draws(predictive)) is None:
        raise InputError(f"fair=True is for rj.Samples, not a {type(predictive).__name__}")
    if (count := values.shape[-2]) < 2:
        raise InputError(f"the fair CRPS needs an ensemble size of 2 or more, not {count}")
    return of_draws(values.astype(y.dtype), None, y, count / (count - 1))
