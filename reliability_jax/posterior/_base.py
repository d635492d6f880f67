"""What every posterior can do, and those that are only a list of points."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError, MissingMethod
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Shape
from reliability_jax._numerics.keys import beside
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_axes, map_bounded
from reliability_jax._numerics.pytree import pytree, require_pytree, set_fields
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.joint import (
    FREE_PARAMS,
    Coordinates,
    LogJoint,
    constrained_params,
    free_params,
    require_fitted_params,
    with_params,
)

T = TypeVar("T")
P = TypeVar("P", bound="Posterior")
# What carries the gradient of a draw z and its log q(z): both, the draw alone, or q alone.
Gradient: TypeAlias = Literal["total", "path", "score"]


@dataclass(frozen=True, eq=False)
class Posterior:
    """What the methods of `rj.infer` return: a pytree that stays usable after `vmap`.

    For your own, subclass it as an `rj.pytree`, write `vectors`, and make one with `of`. With a
    `log_density` too it has an ELBO, serves as a proposal, and is corrected in `loo`. Both are
    written for one fit, on the vectors of `joint.flatten(z)`.
    """

    _coordinates: Coordinates

    @classmethod
    def of(cls, joint: LogJoint, *fields: PyTree, **named: PyTree) -> Self:
        """One over this joint's parameters, with the subclass's own fields."""
        posterior = cls(joint._coordinates.lean(), *fields, **named)
        if cls.log_density is not Posterior.log_density:
            require_pytree(posterior)
            vector = jax.ShapeDtypeStruct((joint.size,), joint.dtype)
            if shape := jax.eval_shape(cls.log_density, posterior, vector).shape:
                raise InputError(f"{cls.__name__}.log_density must give a scalar, not {shape}")
        return posterior

    @staticmethod
    def from_draws(joint: LogJoint, draws: PyTree) -> "SampledPosterior":
        """The posterior of your own sampler.

        Args:
            joint: The joint whose `log_density` it sampled.
            draws: Unconstrained draws, as z with the leading axes `(chains, draws)` or `(draws,)`.

        Example:
            >>> joint = rj.log_joint(rj.models.beta_bernoulli, {"y": [1]})
            >>> rj.Posterior.from_draws(joint, {"p": jnp.array([0.0, 2.0])}).draws
            {'p': Array([[0.5   , 0.8808]], dtype=float32)}
        """
        flat = joint._layout.flatten(draws, "draws")
        if flat.ndim not in (2, 3) or not flat.size:
            raise InputError(f"draws need the axes (chains, draws) or (draws,): {flat.shape[:-1]}")
        return SampledPosterior.of(joint, flat.reshape(-1, *flat.shape[-2:]))

    @property
    def batch_shape(self) -> Shape:
        """The leading axes that `vmap` has added."""
        return self._coordinates.anchor.shape

    @property
    def model_params(self) -> dict[str, PyTree]:
        """{site: value} for the model's `numpyro.param` sites, as they were fitted."""
        return _model_params(self._coordinates)

    def sample(self, key: jax.Array, draws: int) -> PyTree:
        """{site: constrained draws}, each `(..., draws, *shape)`, deterministic sites included.

        Discrete sites are drawn given the other latents of each draw, and the data.
        """
        require_pytree(self)
        return _sample(key, self, checks.checked_count("draws", draws), constrained=True)

    def sample_unconstrained(self, key: jax.Array, draws: int) -> PyTree:
        """The z of the draws that `sample` gives for this key."""
        require_pytree(self)
        return _sample(key, self, checks.checked_count("draws", draws), constrained=False)

    def vectors(self, key: jax.Array, draws: int) -> jax.Array:
        """Unconstrained draws of one fit, `(draws, size)`."""
        if type(self).draw is Posterior.draw:
            raise MissingMethod.of(self, "vectors")
        return map_bounded(lambda key: self.draw(key)[0], jax.random.split(key, draws))

    def log_density(self, vector: jax.Array) -> jax.Array:
        """log q at one unconstrained vector, normalised."""
        raise MissingMethod.of(self, "log_density", ": give a Gaussian or a guide")

    def draw(self, key: jax.Array, gradient: Gradient = "total") -> tuple[jax.Array, jax.Array]:
        """One vector and its log q. Write this instead of those two if they only come together.

        The gradient passes through both the draw and q, the draw's "path" alone, or q's "score".
        """
        vector = self.vectors(key, 1)[0]
        vector = lax.stop_gradient(vector) if gradient == "score" else vector
        return vector, (lax.stop_gradient(self) if gradient == "path" else self).log_density(vector)


@pytree
class PointPosterior(Posterior):
    """All the mass at one point, as from `rj.infer.map_estimate`."""

    _vector: jax.Array

    @property
    def params(self) -> PyTree:
        """{site: constrained value}, deterministic sites included."""
        return constrained(self._coordinates, self._vector)

    @property
    def z(self) -> PyTree:
        """The unconstrained point."""
        return self._coordinates.layout.unflatten(self._vector)

    def vectors(self, key: jax.Array, draws: int) -> jax.Array:
        """The point, repeated."""
        return jnp.broadcast_to(self._vector, (draws, *self._vector.shape))


@pytree
class SampledPosterior(Posterior):
    """Draws of equal weight. `sample` picks among them, and repeats none until all are used."""

    _chains: jax.Array

    @property
    def draws(self) -> PyTree:
        """{site: constrained draws}, each `(..., chains, draws, *shape)`, but no discrete site."""
        return constrained(self._coordinates, self._chains)

    @property
    def unconstrained_draws(self) -> PyTree:
        """The same draws as z."""
        return self._coordinates.layout.unflatten(self._chains)

    def vectors(self, key: jax.Array, draws: int) -> jax.Array:
        """Some of all the chains' draws."""
        pooled = lax.collapse(self._chains, 0, 2)
        return pooled[jnp.resize(jax.random.permutation(key, len(pooled)), (draws,))]


def has_density(posterior: Posterior) -> bool:
    """Whether `draw` works."""
    own = type(posterior)
    return own.log_density is not Posterior.log_density or own.draw is not Posterior.draw


def require_fit_of(
    posterior: Posterior, joint: LogJoint | None, name: str = "the posterior"
) -> None:
    """Refuse anything but a posterior over this joint's parameters."""
    if not isinstance(posterior, Posterior):
        raise TypeError(
            f"{name} must be an rj.Posterior, the first result of a method, "
            f"not {type(posterior).__name__}"
        )
    require_pytree(posterior)
    if joint is None:
        return
    own, other = posterior._coordinates.layout, joint._coordinates.layout
    if (own.structure, own.shapes) != (other.structure, other.shapes):
        raise InputError(
            f"{name} is over {own.named_shapes}, but the joint is over {other.named_shapes}"
        )


def at_params_of(fit: Posterior, joint: LogJoint) -> LogJoint:
    """The joint, with its `numpyro.param` sites as they were fitted."""
    require_fitted_params(fit._coordinates)
    return with_params(joint, free_params(fit._coordinates))


def with_params_of(joint: LogJoint, fit: P) -> P:
    """The other way round."""
    if not (free := free_params(joint)):
        return fit
    own = fit._coordinates
    coordinates = replace(own, arguments=own.arguments.with_leaves(FREE_PARAMS, free))
    return set_fields(copy.copy(fit), _coordinates=coordinates)


def with_discrete(key: jax.Array, joint: LogJoint, vectors: jax.Array) -> PyTree:
    """What `sample` gives, at these vectors `(draws, size)`."""
    return _completed(key, joint._coordinates, vectors)


def over_fits(
    fn: Callable[..., T], key: jax.Array, posterior: Posterior, joint: LogJoint | None = None
) -> T:
    """`fn(key, posterior, joint)` for each fit of a batch, with keys of their own."""
    require_fit_of(posterior, joint)
    batch = posterior.batch_shape
    keys = jax.random.split(key, batch) if batch else key

    def one_fit(key: jax.Array, fit: Posterior, joint: LogJoint | None) -> T:
        return fn(key, fit, joint and at_params_of(fit, joint))

    if joint is None or not joint.prior_power.ndim:
        return map_axes(lambda key, fit: one_fit(key, fit, joint), len(batch))(keys, posterior)
    if joint.prior_power.shape != batch:
        raise InputError(f"the fits have axes {batch}, and the joints {joint.prior_power.shape}")
    return map_axes(one_fit, len(batch))(keys, posterior, joint)


@jit
@guarded
def constrained(coordinates: Coordinates, vectors: jax.Array) -> PyTree:
    """The parameters at vectors of shape `(*batch, ..., size)`."""

    def one_fit(coordinates: Coordinates, vectors: jax.Array) -> PyTree:
        values = map_bounded(coordinates.constrain, vectors.reshape(-1, vectors.shape[-1]))
        return jax.tree.map(lambda x: x.reshape(vectors.shape[:-1] + x.shape[1:]), values)

    return map_axes(one_fit, coordinates.anchor.ndim)(coordinates, vectors)


@jit
@guarded
def _completed(key: jax.Array, coordinates: Coordinates, vectors: jax.Array) -> PyTree:
    return map_bounded(coordinates.complete, jax.random.split(key, len(vectors)), vectors)


@jit
def _model_params(coordinates: Coordinates) -> dict[str, PyTree]:
    return map_axes(constrained_params, coordinates.anchor.ndim)(coordinates)


@jit(static_argnames=("draws", "constrained"))
@guarded
def _sample(key: jax.Array, posterior: Posterior, draws: int, constrained: bool) -> PyTree:
    def one_fit(key: jax.Array, fit: Posterior, _: None) -> PyTree:
        vectors, coordinates = fit.vectors(key, draws), fit._coordinates
        if constrained:
            return _completed(beside(key), coordinates, vectors)
        return coordinates.layout.unflatten(vectors)

    return over_fits(one_fit, key, posterior)
