"""A NumPyro guide as a posterior."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from reliability_jax._errors import InputError
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_axes
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.joint import (
    Coordinates,
    LogJoint,
    draw_from_guide,
    guide_mark,
    guide_parameters,
    marks_agree,
)
from reliability_jax.posterior._base import Gradient, Posterior


@pytree
class GuidePosterior(Posterior):
    """What `rj.infer.vi` returns for a NumPyro guide.

    Attributes:
        guide_params: {name: constrained value} for the guide's `numpyro.param` sites.
    """

    guide_params: dict[str, PyTree]
    _guide: Callable[..., object] = static()

    @staticmethod
    def parameterise(
        key: jax.Array, joint: LogJoint, guide: Callable[..., object]
    ) -> tuple[PyTree, Callable[[PyTree], "GuidePosterior"]]:
        """The guide's own start as free parameters, and the function from those to a posterior."""
        free, constrain = guide_parameters(key, joint._coordinates, guide)
        return free, lambda free: GuidePosterior(joint._coordinates, constrain(free), guide)

    @guarded
    def draw(self, key: jax.Array, gradient: Gradient = "total") -> tuple[jax.Array, jax.Array]:
        """One vector and its log density, from one run of the guide."""
        return draw_from_guide(key, self._coordinates, self._guide, self.guide_params, gradient)

    def _without_code(self) -> "SavedGuide":
        """What `rj.io.save` keeps of it."""
        return SavedGuide(self._coordinates, self.guide_params, self._mark())

    @jit
    def _mark(self) -> jax.Array:
        def of_one(fit: GuidePosterior) -> jax.Array:
            return guide_mark(fit._coordinates, fit._guide, fit.guide_params)

        return map_axes(of_one, len(self.batch_shape))(self)


class SavedGuide(NamedTuple):
    """A `GuidePosterior` as data."""

    coordinates: Coordinates
    guide_params: dict[str, PyTree]
    mark: jax.Array

    def _with_code(self, like: Sequence[object]) -> GuidePosterior:
        """With the guide in `like`, which must have the parameters that were fitted."""
        guides = [part for part in like if not isinstance(part, type)]
        guide = next(filter(callable, guides), None)
        if guide is None:
            raise InputError("it holds a fitted guide, so like= must be (joint, guide)")

        def shapes(params: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: leaf.shape[self.coordinates.anchor.ndim :], params)

        def first_params(coordinates: Coordinates) -> PyTree:
            free, constrain = guide_parameters(jax.random.key(0), coordinates, guide)
            return constrain(free)

        given = jax.eval_shape(
            map_axes(first_params, self.coordinates.anchor.ndim), self.coordinates
        )
        if (own := shapes(self.guide_params)) != shapes(given):
            raise InputError(f"its guide has the parameters {own}, but like's has {shapes(given)}")
        posterior = GuidePosterior(self.coordinates, self.guide_params, guide)
        if not marks_agree(self.mark, posterior._mark()):
            raise InputError("like's guide has the same parameters, but is another guide")
        return posterior
