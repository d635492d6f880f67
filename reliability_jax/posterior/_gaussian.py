"""A Gaussian over the unconstrained parameters."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.linalg import lower_solve, matmul
from reliability_jax._numerics.pytree import pytree, set_fields, without_checks
from reliability_jax._numerics.typed import PyTree
from reliability_jax.joint import LogJoint
from reliability_jax.posterior._base import Gradient, Posterior, constrained


@pytree
class GaussianPosterior(Posterior):
    """N(loc, scale scale') over `joint.flatten(z)`, as from `rj.infer.laplace` and `rj.infer.vi`.

    Args:
        joint: The joint whose parameters it describes.
        loc: The mean, `(size,)`.
        scale: Standard deviations, a scalar or `(size,)`; or a lower-triangular `(size, size)`
            factor of the covariance with a positive diagonal.

    Example:
        >>> joint = rj.log_joint(rj.models.beta_bernoulli, {"y": [1]})
        >>> rj.GaussianPosterior(joint, [2.0], 0.5).params
        {'p': Array(0.8808, dtype=float32)}
    """

    loc: jax.Array
    scale: jax.Array

    def __init__(self, joint: LogJoint, loc: Numbers, scale: Numbers) -> None:
        loc = checks.checked("loc", loc, checks.FINITE, joint.dtype)
        scale, size = checks.checked("scale", scale, checks.FINITE, joint.dtype), joint.size
        if loc.shape != (size,) or scale.shape not in ((), (size,), (size, size)):
            raise InputError(
                f"for {size} parameters, loc must be a vector and scale a scalar, a vector or a "
                f"matrix, but they have the shapes {loc.shape} and {scale.shape}"
            )
        with jax.ensure_compile_time_eval():
            if scale.ndim < 2:
                scale = checks.checked("scale", scale, checks.POSITIVE, joint.dtype)
                scale = jnp.broadcast_to(scale, loc.shape)
            else:
                valid = (jnp.triu(scale, 1) == 0).all() & (jnp.diagonal(scale) > 0).all()
                if not checks.is_traced(valid) and not valid:
                    raise InputError("scale must be lower triangular, with a positive diagonal")
                scale = jnp.where(valid, jnp.tril(scale), jnp.nan)
        set_fields(self, _coordinates=joint._coordinates.lean(), loc=loc, scale=scale)

    @classmethod
    def of(cls, joint: LogJoint, *fields: Numbers, **named: Numbers) -> GaussianPosterior:
        """The same as calling the class."""
        return cls(joint, *fields, **named)

    @property
    def is_diagonal(self) -> bool:
        """Whether `scale` holds standard deviations, and not a matrix."""
        return self.scale.ndim == self.loc.ndim

    @property
    def std(self) -> jax.Array:
        """The marginal standard deviations, `(..., size)`."""
        return self.scale if self.is_diagonal else jnp.linalg.norm(self.scale, axis=-1)

    @property
    def covariance(self) -> jax.Array:
        """`(..., size, size)`."""
        return matmul(self._factor, self._factor.mT)

    @property
    def params(self) -> PyTree:
        """{site: constrained value} at `loc`. For a scalar site this is its median."""
        return constrained(self._coordinates, self.loc)

    def log_prob(self, z: PyTree) -> jax.Array:
        """The log density at z, whose leading axes broadcast against those of the fits."""

        def one(loc: jax.Array, scale: jax.Array, vector: jax.Array) -> jax.Array:
            return self._with_moments(loc, scale).log_density(vector)

        signature = f"(n),{'(n)' if self.is_diagonal else '(n,n)'},(n)->()"
        with jax.numpy_rank_promotion("allow"):
            vectors = self._coordinates.layout.flatten(z)
            return jnp.asarray(
                jnp.vectorize(one, signature=signature)(self.loc, self.scale, vectors)
            )

    @property
    def _factor(self) -> jax.Array:
        """`scale` as a matrix."""
        if not self.is_diagonal:
            return self.scale
        identity = jnp.eye(self.loc.shape[-1], dtype=self.loc.dtype)
        return self.scale[..., None] * jnp.expand_dims(identity, range(self.loc.ndim - 1))

    @property
    def _log_volume(self) -> jax.Array:
        """log det scale, for one fit."""
        return jnp.log(self.scale if self.is_diagonal else jnp.diagonal(self.scale)).sum()

    def _with_moments(self, loc: jax.Array, scale: jax.Array) -> GaussianPosterior:
        """Other moments, unchecked."""
        return without_checks(
            GaussianPosterior, _coordinates=self._coordinates, loc=loc, scale=scale
        )

    def _from_noise(self, noise: jax.Array) -> jax.Array:
        """loc + scale noise, for one fit and one vector."""
        return self.loc + (self.scale * noise if self.is_diagonal else matmul(self.scale, noise))

    def _to_noise(self, vector: jax.Array) -> jax.Array:
        """The inverse of `_from_noise`."""
        if self.is_diagonal:
            return (vector - self.loc) / self.scale
        return lower_solve(self.scale, vector - self.loc)

    def log_density(self, vector: jax.Array) -> jax.Array:
        """`log_prob` for one fit and one vector."""
        return self._log_prob_of_noise(self._to_noise(vector))

    def _log_prob_of_noise(self, noise: jax.Array) -> jax.Array:
        return -(jnp.sum(noise**2) + len(noise) * math.log(2 * math.pi)) / 2 - self._log_volume

    def draw(self, key: jax.Array, gradient: Gradient = "total") -> tuple[jax.Array, jax.Array]:
        """One vector and its log q."""
        noise = self._noise(key)
        vector = self._from_noise(noise)
        if gradient == "total":
            return vector, self._log_prob_of_noise(noise)
        if gradient == "path":
            return vector, lax.stop_gradient(self).log_density(vector)
        return lax.stop_gradient(vector), self.log_density(lax.stop_gradient(vector))

    def _noise(self, key: jax.Array) -> jax.Array:
        return jax.random.normal(key, self.loc.shape, self.loc.dtype)
