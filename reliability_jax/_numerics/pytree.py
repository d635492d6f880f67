"""Pytree registration, and operations on whole pytrees."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

T = TypeVar("T")


def set_fields(instance: T, **values: Any) -> T:
    """Fill in the fields of a frozen dataclass."""
    vars(instance).update(values)
    return instance


def without_checks(cls: type[T], **fields: Any) -> T:
    """An instance of a frozen dataclass whose fields are known to be sound, or are placeholders."""
    return set_fields(object.__new__(cls), **fields)


def path_name(path: Any) -> str:
    """A leaf's place in a pytree, as in "left.amplitude". It is empty for a bare array."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def static(**options: Any) -> Any:
    """A dataclass field that `jax.tree_util.register_dataclass` keeps out of the leaves."""
    return dataclasses.field(metadata={"static": True}, **options)


def select(condition: Any, if_true: T, if_false: T) -> T:
    """One of two pytrees, by a scalar condition that may be traced."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def all_finite(tree: Any) -> jax.Array:
    """Whether no leaf holds a NaN or an infinity."""
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def register_checked(cls: type[T]) -> type[T]:
    """Register a dataclass that unflattens without `__init__`.

    JAX rebuilds pytrees from gradients, shapes and placeholders, which would fail the checks.
    """
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    jax.tree_util.register_pytree_with_keys(
        cls,
        lambda self: ([(jax.tree_util.GetAttrKey(n), getattr(self, n)) for n in names], None),
        lambda _, leaves: without_checks(cls, **dict(zip(names, leaves, strict=True))),
    )
    return cls


def as_pytree(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A function that can be an argument of `jit`. Equal `functools.partial`s compile once."""
    if type(fn) is partial:
        leaves, tree = jax.tree.flatten((fn.func, fn.args, fn.keywords))
        fixed = [None if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
        if all(isinstance(leaf, Hashable) for leaf in fixed):
            arrays = [leaf if isinstance(leaf, jax.Array) else None for leaf in leaves]
            # 1, 1.0 and True are equal, so their types are kept too.
            return _Bound(arrays, tuple((type(leaf), leaf) for leaf in fixed), tree)
    return Partial(fn) if jax.tree_util.all_leaves([fn]) else fn


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Bound:
    arrays: list[jax.Array | None]
    fixed: tuple[tuple[type, Any], ...] = static()
    tree: Any = static()

    def __call__(self, *args: Any, **options: Any) -> Any:
        pairs = zip(self.arrays, self.fixed, strict=True)
        fn, first, named = self.tree.unflatten(own if a is None else a for a, (_, own) in pairs)
        return fn(*first, *args, **(named | options))
