"""The settings that are arrays over the features. A moment is a scalar, a diagonal or a matrix."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import matmul, plain_cholesky
from reliability_jax._numerics.typed import jit
from reliability_jax.risk._result import checked_setting

# The fields of a `Population`, as the caller gave them.
Vectors: TypeAlias = tuple[Numbers | None, Numbers | None, Numbers | None, Numbers | None]


class Population(NamedTuple):
    """The inputs and the signal, in the eigenbasis of the training covariance."""

    spectrum: jax.Array
    theta: jax.Array | None  # None averages over the directions of a unit vector
    ood_cov: jax.Array | None
    ood_theta: jax.Array | None

    @property
    def energy(self) -> jax.Array:
        """theta^2, or its mean over directions."""
        if self.theta is None:
            return jnp.full_like(self.spectrum, 1 / len(self.spectrum))
        return self.theta**2


def has_features(settings: Vectors) -> bool:
    """Whether any of a `Population`'s settings tells the features apart, or claims to."""
    spectrum, theta, ood_cov, ood_theta = settings
    vectors = any(vector is not None for vector in (spectrum, theta, ood_theta))
    return vectors or (ood_cov is not None and checks.as_array(ood_cov).ndim > 0)


def checked_population(
    d: jax.Array,
    spectrum: Numbers | None,
    theta: Numbers | None,
    ood_cov: Numbers | None = None,
    ood_theta: Numbers | None = None,
) -> tuple[jax.Array, Population]:
    """d, which must be the length of any vector, and the population in its dtype."""
    if theta is None and ood_theta is not None:
        raise InputError("ood_theta is a change from theta, so theta must be given too")
    vectors = {"spectrum": spectrum, "theta": theta, "ood_cov": ood_cov, "ood_theta": ood_theta}
    shapes = {k: checks.as_array(v).shape for k, v in vectors.items() if v is not None}
    # With no vector at all, one eigenvalue stands for all d of them.
    length = next((shape[0] for shape in shapes.values() if shape), 1)
    for name, shape in shapes.items():
        if name != "ood_cov" and (shape != (length,) or not length):
            raise InputError(f"{name} must have shape (d,), but the shapes are {shapes}")
    if any(shapes.values()):
        matches = checks.Domain(f"{length}, to match the shapes {shapes}", lambda x: x == length)
        d = checks.checked("d", d, matches, d.dtype)
    return d, Population(
        checked_setting("spectrum", [1] * length if spectrum is None else spectrum, d.dtype),
        None if theta is None else checked_setting("theta", theta, d.dtype),
        None if ood_cov is None else checked_moment("ood_cov", ood_cov, length, d.dtype),
        None if ood_theta is None else checked_setting("ood_theta", ood_theta, d.dtype),
    )


def checked_moment(name: str, value: Numbers, d: int, dtype: checks.DType) -> jax.Array:
    """A symmetric positive semi-definite second moment of shape (), (d,) or (d, d)."""
    moment = checked_setting(name, value, dtype)
    if moment.shape not in ((), (d,), (d, d)):
        raise InputError(f"{name} must have shape (), ({d},) or ({d}, {d}), not {moment.shape}")
    if moment.ndim < 2:
        return checks.checked(name, moment, checks.NON_NEGATIVE, dtype)
    with jax.ensure_compile_time_eval():
        valid = _is_second_moment(moment)
        if not checks.is_traced(valid) and not valid:
            raise InputError(f"{name} must be symmetric and positive semi-definite")
    return jnp.where(valid, (moment + moment.T) / 2, jnp.nan)


@jit
def _is_second_moment(matrix: jax.Array) -> jax.Array:
    # Lenient, since a float64 matrix may have been rounded to float32 or to print on its way here.
    matrix = jax.lax.stop_gradient(matrix)
    slack = 1e-4 * jnp.abs(matrix).max() + jnp.finfo(matrix.dtype).tiny
    factor = plain_cholesky(matrix + slack * jnp.eye(len(matrix), dtype=matrix.dtype))
    return (jnp.abs(matrix - matrix.T).max() <= slack) & jnp.isfinite(factor).all()


def relation_bias(change: jax.Array, missed: jax.Array, moment: jax.Array) -> jax.Array:
    """What `change` = ood_theta - theta adds to the bias, where `missed` = theta - E theta_hat."""
    return sum_of(times_moment(change, moment) * (change + 2 * missed))


def times_moment(v: jax.Array, moment: jax.Array) -> jax.Array:
    """C v, on the last axis."""
    return matmul(v, moment) if moment.ndim == 2 else v * jnp.broadcast_to(moment, v.shape)


def moment_diagonal(moment: jax.Array, d: int) -> jax.Array:
    """The diagonal of C."""
    return jnp.diagonal(moment) if moment.ndim == 2 else jnp.broadcast_to(moment, (d,))
