"""The result that every route returns, and its assembly from the terms that X determines."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from reliability_jax._numerics import checks
from reliability_jax._numerics.extended import product
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.risk_settings import SETTINGS
from reliability_jax._numerics.typed import jit, map_leaves


@pytree
class Risk:
    """Excess squared error, averaged over the label noise and the test point.

    All fields have one shape. Each is linear in the per-design values, so the mean of a sampled
    `Risk` over its trials, field by field, is again a `Risk`.

    Attributes:
        squared_bias: The part of `id_risk` that noise-free labels would leave.
        variance: The part of `id_risk` that label noise causes.
        id_risk: `squared_bias + variance`.
        ood_risk: The risk under shift.
        gap: `ood_risk - id_risk`, which is `gap_signal + gap_variance`.
        gap_signal: The gap with noise-free labels: learned signal corrupted by input noise, and
            bias exposed by covariate shift or by a changed relation.
        gap_variance: Variance amplified by the shift.
        id_predictive_variance: The mean variance, noise included, that the Bayesian fit with prior
            variance `noise_std^2 / ridge` claims for its predictions.
        ood_predictive_variance: The same on shifted inputs.
        noise_variance: `noise_std^2`. Add it to a risk to get the mean squared error.
    """

    squared_bias: jax.Array
    variance: jax.Array
    id_risk: jax.Array
    ood_risk: jax.Array
    gap: jax.Array
    gap_signal: jax.Array
    gap_variance: jax.Array
    id_predictive_variance: jax.Array
    ood_predictive_variance: jax.Array
    noise_variance: jax.Array

    @property
    def id_honesty(self) -> jax.Array:
        """Real squared error over claimed variance: 1 is honest, above 1 is overconfident.

        It is NaN where both are infinite, or both 0.
        """
        return (self.noise_variance + self.id_risk) / self.id_predictive_variance

    @property
    def ood_honesty(self) -> jax.Array:
        """As `id_honesty`, under shift."""
        return (self.noise_variance + self.ood_risk) / self.ood_predictive_variance


class Terms(NamedTuple):
    """What X and the penalty determine for a test second moment C, with G = (X'X + ridge I)^-1."""

    bias: jax.Array  # e'C e for e = ridge G theta
    variance: jax.Array  # tr(C G X'X G), or +inf
    uncertainty: jax.Array  # tr(C G), or +inf


class Relation(NamedTuple):
    """What a changed relation at test time adds to the bias: see `relation_bias`."""

    isotropic: jax.Array  # for C = I
    shifted: jax.Array  # for the OOD moment, which by default is the familiar one


class Parts(NamedTuple):
    """The arguments of `assemble` that follow the scales."""

    fitted: jax.Array
    isotropic: Terms
    familiar: Terms | None = None
    shifted: Terms | None = None
    relation: Relation | None = None
    added_variance: jax.Array | None = None


def checked_setting(name: str, value: object, dtype: checks.DType) -> jax.Array:
    """An argument, held to the domain in its record."""
    return checks.checked(name, value, checks.Domain(*SETTINGS[name].domain), dtype)


class Scales(NamedTuple):
    """The checked arguments that only weigh the terms."""

    noise_std: jax.Array
    input_noise_std: jax.Array
    covariate_shift_std: jax.Array
    signal_norm: jax.Array

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> dict[str, checks.Numbers]:
        """Those among a route's arguments, with the defaults of any that it does not take."""
        return {name: arguments.get(name, SETTINGS[name].default) for name in cls._fields}

    @classmethod
    def checked(cls, given: Mapping[str, checks.Numbers], dtype: checks.DType) -> "Scales":
        """Check what `among` found."""
        return cls(**{name: checked_setting(name, value, dtype) for name, value in given.items()})

    def shape_with(self, **shapes: checks.Shape) -> checks.Shape:
        """The shape that these and other named arguments broadcast to."""
        own = {name: value.shape for name, value in self._asdict().items()}
        return checks.broadcast_shape(**shapes, **own)


@jit
def assemble(
    scales: Scales,
    fitted: jax.Array,
    isotropic: Terms,
    familiar: Terms | None = None,
    shifted: Terms | None = None,
    relation: Relation | None = None,
    added_variance: jax.Array | None = None,
) -> Risk:
    """The risks, from `fitted` = |E theta_hat|^2 and the terms for C = I, ID and OOD.

    `familiar` defaults to `isotropic`, and `shifted` to `familiar`. `added_variance` is their
    difference in variance, for a route that knows it even where both are +inf. All broadcast.
    """
    parts = Parts(fitted, isotropic, familiar, shifted, relation, added_variance)
    leaves, structure = jax.tree.flatten((scales, parts))
    scales, parts = jax.tree.unflatten(structure, jnp.broadcast_arrays(*leaves))
    fitted, isotropic, familiar, shifted, relation, added_variance = parts
    familiar = familiar or isotropic
    noise, jitter = scales.noise_std**2, scales.input_noise_std**2
    drift, signal = scales.covariate_shift_std**2, scales.signal_norm**2

    squared_bias, variance = product(signal, familiar.bias), product(noise, familiar.variance)
    gap_signal = product(signal * jitter, fitted) + product(signal * drift, isotropic.bias)
    if relation is not None:
        gap_signal += signal * (relation.shifted + drift * relation.isotropic)
    gap_variance = product(noise * (jitter + drift), isotropic.variance)
    ood = shifted or familiar
    ood_risk = product(signal, ood.bias) + product(noise, ood.variance) + gap_signal + gap_variance
    if shifted is not None:
        gap_signal += product(signal, shifted.bias) - squared_bias
        if added_variance is None:
            gap_variance += product(noise, shifted.variance) - variance
        else:
            # With no label noise, not even an undefined difference adds anything.
            finite = jnp.isfinite(added_variance)
            gap_variance += noise * jnp.where(finite, added_variance, 0)
            gap_variance += jnp.where(finite | (noise == 0), 0, added_variance)
    ood_uncertainty = ood.uncertainty + product(jitter + drift, isotropic.uncertainty)

    risk = Risk(
        squared_bias=squared_bias,
        variance=variance,
        id_risk=squared_bias + variance,
        ood_risk=ood_risk,
        gap=gap_signal + gap_variance,
        gap_signal=gap_signal,
        gap_variance=gap_variance,
        id_predictive_variance=product(noise, 1 + familiar.uncertainty),
        ood_predictive_variance=product(noise, 1 + ood_uncertainty),
        noise_variance=noise,
    )
    # One invalid traced argument spoils the whole cell, not only the fields that it enters.
    spoiled = jnp.isnan(noise + jitter + drift + signal + fitted + familiar.bias + ood.bias)
    if relation is not None:
        spoiled |= jnp.isnan(relation.shifted)
    return map_leaves(lambda field: jnp.where(spoiled, jnp.nan, field), risk)
