"""Weights for covariate shift."""

from __future__ import annotations

from typing import ClassVar

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers, as_array
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.logistic import fit_logistic
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.rows import checked_weights
from reliability_jax._numerics.typed import jit
from reliability_jax.fit import Fit


@pytree
class DensityRatio(Fit):
    """exp((x - centre) . slopes + offset). Leading axes from `vmap` are allowed.

    Attributes:
        ok: False if an input was invalid, or the fit did not converge.
    """

    ok: jax.Array
    centre: jax.Array
    slopes: jax.Array
    offset: jax.Array

    remedies: ClassVar = {
        "not_fitted": (
            "The logistic regression did not converge. If the two sets of inputs can be separated, "
            "raise ridge; otherwise check them for invalid values."
        )
    }

    def __call__(self, x: Numbers) -> jax.Array:
        """p_target(x) / p_source(x) for `x` `(..., rows, features)`, capped to keep sums finite."""
        x = checks.checked("x", as_array(x), checks.FINITE, self.slopes.dtype)
        if x.ndim < 2 or x.shape[-1] != self.slopes.shape[-1]:
            raise InputError(f"x must have shape (rows, {self.slopes.shape[-1]}), not {x.shape}")
        return map_leading(_ratio, (self, x), (self.ok.shape, x.shape[:-2]))


def density_ratio(
    source: Numbers,
    target: Numbers,
    *,
    ridge: Numbers = 1.0,
    source_weights: Numbers | None = None,
    target_weights: Numbers | None = None,
) -> DensityRatio:
    """Estimate p_target(x) / p_source(x), as the odds of a logistic regression between the two.

    Its logarithm is linear in the features, so add any others that the shift needs. Weighted
    conformal prediction is only as good as this estimate, and assumes that p(y | x) has not moved.
    The fit differentiates implicitly. Tibshirani, Barber, Candès and Ramdas (2019),
    arXiv:1904.06019.

    Args:
        source: Inputs like the calibration rows', `(rows, features)`.
        target: Inputs like the test rows'. No targets are needed.
        ridge: The precision of a normal prior on the standardised slopes. At 0, inputs that can be
            separated have no fit.
        source_weights, target_weights: For each row. One of weight 0 is ignored, whatever it holds.

    Example:
        >>> source, target = [[0.0], [0.0], [0.0], [1.0]], [[0.0], [1.0]]
        >>> rj.conformal.density_ratio(source, target, ridge=0)([[0.0], [1.0]])
        Array([0.6667, 2.    ], dtype=float32)
    """
    dtype, sides = checks.float_dtype(source, target), []
    for name, x, weights in (
        ("source", source, source_weights),
        ("target", target, target_weights),
    ):
        with jax.ensure_compile_time_eval():
            x = as_array(x)
            if x.ndim != 2 or not x.size:
                raise InputError(f"{name} must have shape (rows, features), not {x.shape}")
            weights = checked_weights(weights, x.shape[:1], dtype)
            x = weighted.shown(x, weights[:, None])
        sides.append((checks.checked(name, x, checks.FINITE, dtype), weights))
    widths = [x.shape[1] for x, _ in sides]
    if widths[0] != widths[1]:
        raise InputError(f"source has {widths[0]} features, and target has {widths[1]}")
    return _fit(
        sides[0], sides[1], checks.checked_scalar("ridge", ridge, checks.NON_NEGATIVE, dtype)
    )


def effective_sample_size(weights: Numbers) -> jax.Array:
    """(sum w)^2 / sum w^2 along the last axis: how many unweighted rows would be as informative.

    Near 1 / alpha or below, weighted regions are often whole.

    Example:
        >>> print(rj.conformal.effective_sample_size([2.0, 2.0, 0.0]))
        2.0
    """
    weights = jnp.atleast_1d(as_array(weights))
    return weighted.effective_size(
        checked_weights(weights, weights.shape, checks.float_dtype(weights))
    )


@jit
def _fit(
    source: tuple[jax.Array, jax.Array], target: tuple[jax.Array, jax.Array], ridge: jax.Array
) -> DensityRatio:
    x, weights = map(jnp.concatenate, zip(source, target, strict=True))
    is_target = (jnp.arange(len(x)) >= len(source[0])).astype(x.dtype)
    centre, slopes, offset, ok = fit_logistic(x, is_target, weights, ridge)
    return DensityRatio(ok, centre, slopes, offset + jnp.log(source[1].sum() / target[1].sum()))


@jit
def _ratio(fit: DensityRatio, x: jax.Array) -> jax.Array:
    logs = matmul(x - fit.centre[None], fit.slopes) + fit.offset
    most = jnp.log(jnp.finfo(x.dtype).max) / 2
    return jnp.exp(jnp.where(logs > most, most, logs))
