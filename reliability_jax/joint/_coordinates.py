"""The part of a log-joint that a posterior keeps: the map from vectors to parameters."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import Shape
from reliability_jax._numerics.linalg import full_precision
from reliability_jax._numerics.pytree import path_name, pytree, static
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.joint._arguments import Arguments
from reliability_jax.joint._layout import Layout
from reliability_jax.joint._model import Model
from reliability_jax.joint._numpyro import NumPyroModel


@pytree
class Coordinates:
    """A model, its arguments and the layout of its parameters."""

    # A scalar, whose shape shows which axes vmap has added.
    anchor: jax.Array
    arguments: Arguments
    model: Model = static()
    layout: Layout = static()

    def __repr__(self) -> str:
        return f"<over {self.layout.named_shapes}>"

    @jit
    def lean(self) -> "Coordinates":
        """With only the arguments that supports, deterministic and discrete sites read."""
        if not isinstance(self.model, NumPyroModel):
            # Without the functions, which may be closures.
            return replace(self, arguments=Arguments.of({}), model=Model((), None))

        def everything(arguments: Arguments) -> PyTree:
            origin = jnp.zeros(self.layout.size, self.layout.dtype)
            return replace(self, arguments=arguments).complete(jax.random.key(0), origin)

        return replace(self, arguments=self.arguments.needed_by(everything))

    def constrain(self, flat: jax.Array) -> PyTree:
        """The parameters at one vector, deterministic sites included."""
        return self.model.constrain(self.arguments, self.layout.unflatten(flat), deterministic=True)

    def complete(self, key: jax.Array, flat: jax.Array) -> PyTree:
        """The same, with the discrete sites drawn given this vector and the data."""
        if not getattr(self.model, "discrete", ()):
            return self.constrain(flat)
        return self.model.complete(key, self.arguments, self.layout.unflatten(flat))

    def unconstrain(self, params: PyTree) -> tuple[jax.Array, jax.Array]:
        """The vector of one set of parameters, and the log Jacobian of `constrain` there."""
        z = self.layout.checked(self.model.unconstrain(self.arguments, params), "a draw")
        return self.layout.flatten(z), self.model.log_jacobian(self.arguments, z)

    def _without_code(self) -> "SavedCoordinates":
        """What `rj.io.save` keeps."""
        shapes = self.arguments.shapes(self.anchor.ndim)
        arrays = {name: own for name, own in self.arguments.arrays.items() if own}
        marks = self._marks(shapes) if self.arguments.skeletons else None
        return SavedCoordinates(self.anchor, arrays, shapes, self._sites(), marks)

    def _sites(self) -> dict[str, tuple[Shape, str]]:
        z = jax.eval_shape(self.layout.unflatten, jnp.zeros(self.layout.size, self.layout.dtype))
        named = jax.tree.leaves_with_path(z)
        return {path_name(path) or "z": (x.shape, str(x.dtype)) for path, x in named}

    def _marks(self, shapes: dict[str, list[tuple[Shape, str]]]) -> jax.Array:
        """Numbers that tell one model's code from another's, whatever data it was given."""

        @jit  # traced, so that NumPyro does not check these made-up values
        def densities(arguments: Arguments) -> jax.Array:
            with full_precision():
                terms = self.model.terms(arguments, made_up_z(self.layout))
            return jnp.stack([terms.prior, terms.rows.sum(), terms.log_jacobian, terms.other_data])

        def fill(name: str, shape: Shape, dtype: str, least: float) -> jax.Array:
            # 1 lies in the support of nearly any data, and 0 is always an index.
            if name in dict(getattr(self.model, "observed", ())).values():
                return jnp.ones(shape, dtype)
            if not jnp.issubdtype(dtype, jnp.floating):
                return jnp.zeros(shape, dtype)
            return made_up(shape, dtype, least if shape else 0.5, phase=sum(name.encode()))

        # Arrays of both signs tell the most, but may be invalid.
        fills = (partial(fill, least=least) for least in (0.1, -0.9))
        return jnp.stack([densities(self.arguments.filled(shapes, each)) for each in fills])


def made_up(shape: Shape, dtype: DTypeLike, least: float, phase: int = 0) -> jax.Array:
    """Uneven numbers from `least` to 0.9, the same in every process."""
    wave = (1 + np.cos(phase + 2.4 * np.arange(math.prod(shape)))) / 2
    return jnp.asarray((least + (0.9 - least) * wave).reshape(shape), dtype)


def made_up_vector(layout: Layout) -> jax.Array:
    """A point at which to probe a model. Unlike 0, it lets every parameter matter."""
    return made_up((layout.size,), layout.dtype, -0.5)


def made_up_z(layout: Layout) -> PyTree:
    """The same point, as z."""
    return layout.unflatten(made_up_vector(layout))


def marks_agree(saved: jax.Array, found: jax.Array) -> bool:
    """To within rounding. One that was not finite says nothing."""
    return bool((np.isclose(found, saved, 1e-3, 1e-3) | ~np.isfinite(saved)).all())


class SavedCoordinates(NamedTuple):
    """`Coordinates` as data. `marks` is None if none of the model's code was kept."""

    anchor: jax.Array
    arrays: dict[str, list[jax.Array]]
    shapes: dict[str, list[tuple[Shape, str]]]
    sites: dict[str, tuple[Shape, str]]
    marks: jax.Array | None

    def _with_code(self, like: Sequence[object]) -> Coordinates:
        """With the model of the joint in `like`, which must be the model that was fitted."""
        # A joint's is a property of its class, and a posterior's is not.
        found = [part._coordinates for part in like if hasattr(type(part), "_coordinates")]  # type: ignore[attr-defined]
        if not found:
            raise InputError("it holds a posterior, so like= must give its joint")
        given: Coordinates = replace(found[0], anchor=self.anchor)
        if given._sites() != self.sites:
            raise InputError(f"it is over {self.sites}, but like's joint is over {given._sites()}")
        if self.marks is None:
            return replace(given, arguments=Arguments.of({}), model=Model((), None))
        counts = [
            {k: len(v) for k, v in own.items()} for own in (self.shapes, given.arguments.shapes(0))
        ]
        if counts[0] != counts[1]:
            raise InputError(
                f"its joint had arrays for the arguments {list(counts[0])}, but like's joint has "
                f"them for {list(counts[1])}"
            )
        if not marks_agree(self.marks, given._marks(self.shapes)):
            raise InputError("like's joint has the same sites, but is of another model")
        blank = given.arguments.filled(self.shapes, lambda _, *form: jnp.zeros(*form))
        return replace(given, arguments=blank.keeping(self.arrays))
