"""Pytree registration for classes that check their arguments."""

import dataclasses
from typing import Any, TypeVar

import jax

T = TypeVar("T")


def set_fields(instance: T, **values: Any) -> T:
    """Fill in the fields of a frozen dataclass."""
    vars(instance).update(values)
    return instance


def register_checked(cls: type[T]) -> type[T]:
    """Register a dataclass that unflattens without `__init__`.

    JAX rebuilds pytrees from gradients, shapes and placeholders, which would fail the checks.
    """
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    jax.tree_util.register_pytree_with_keys(
        cls,
        lambda self: ([(jax.tree_util.GetAttrKey(n), getattr(self, n)) for n in names], None),
        lambda _, leaves: set_fields(object.__new__(cls), **dict(zip(names, leaves, strict=True))),
    )
    return cls
