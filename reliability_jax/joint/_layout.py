"""The unconstrained pytree z as one vector."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import DType, Shape
from reliability_jax._numerics.typed import PyTree


@dataclass(frozen=True)
class Layout:
    """Static, so that it holds no closure. Leading axes pass through both ways."""

    structure: Any
    shapes: tuple[Shape, ...]
    dtype: DType

    @classmethod
    def of(cls, z: PyTree, dtype: DType) -> "Layout":
        """The layout of a pytree of arrays, or of their shapes."""
        leaves, structure = jax.tree.flatten(z)
        return cls(structure, tuple(leaf.shape for leaf in leaves), dtype)

    @property
    def size(self) -> int:
        """The length of the vector."""
        return sum(map(math.prod, self.shapes))

    @property
    def named_shapes(self) -> PyTree:
        """z, with each array's shape in its place."""
        return self.structure.unflatten(self.shapes)

    def leaves(self, z: PyTree, name: str = "z") -> tuple[list[jax.Array], Shape]:
        """The arrays of `z` in this dtype, and the leading axes that they share."""
        wanted = self.named_shapes
        try:
            leaves = [jnp.asarray(leaf, self.dtype) for leaf in self.structure.flatten_up_to(z)]
        except (ValueError, TypeError):
            given = list(z) if isinstance(z, dict) else type(z).__name__
            raise InputError(f"{name} must be arrays of the shapes {wanted}, not {given}") from None
        lead = leaves[0].shape[: max(leaves[0].ndim - len(self.shapes[0]), 0)] if leaves else ()
        if any(x.shape != lead + shape for x, shape in zip(leaves, self.shapes, strict=True)):
            given = self.structure.unflatten(leaf.shape for leaf in leaves)
            raise InputError(f"{name} must have the unconstrained shapes {wanted}, not {given}")
        return leaves, lead

    def checked(self, z: PyTree, name: str = "z") -> PyTree:
        """One point, with no leading axes."""
        leaves, lead = self.leaves(z, name)
        if lead:
            raise InputError(f"{name} has the leading axes {lead}: map over them with jax.vmap")
        return self.structure.unflatten(leaves)

    def flatten(self, z: PyTree, name: str = "z") -> jax.Array:
        """`(..., size)`."""
        leaves, lead = self.leaves(z, name)
        parts = [x.reshape(*lead, math.prod(s)) for x, s in zip(leaves, self.shapes, strict=True)]
        return jnp.concatenate(parts, axis=-1) if parts else jnp.zeros(0, self.dtype)

    def unflatten(self, flat: jax.Array) -> PyTree:
        """The inverse of `flatten`. The dtype is left as it is."""
        if flat.shape[-1:] != (self.size,):
            raise InputError(f"the last axis must have length {self.size}, not shape {flat.shape}")
        parts = jnp.split(
            flat, np.cumsum([math.prod(shape) for shape in self.shapes[:-1]], dtype=int), -1
        )
        return self.structure.unflatten(
            part.reshape(flat.shape[:-1] + shape)
            for part, shape in zip(parts, self.shapes, strict=False)
        )
