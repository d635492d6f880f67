"""Training on several devices, which share out either the members or each batch's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.thin_products import fast_thin_products
from reliability_jax._numerics.typed import PyTree, jit, vmap

T = TypeVar("T")

_AXIS = "devices"
_SPLIT, _WHOLE = PartitionSpec(_AXIS), PartitionSpec()


def free_devices(given: PyTree) -> Sequence[Any]:
    """The local ones, unless the user has chosen a device or a mesh, or has placed an array."""
    default = jax.default_device.value
    devices = jax.local_devices(backend=default) if isinstance(default, str | None) else []
    if len(devices) < 2 or not jax.sharding.get_abstract_mesh().empty:
        return []
    arrays = (leaf for leaf in jax.tree.leaves(given) if isinstance(leaf, jax.Array))
    placed = any(isinstance(leaf, jax.core.Tracer) or leaf.committed for leaf in arrays)
    return [] if placed else devices


def each_member(fn: Callable[..., T], in_turn: bool) -> Callable[..., T]:
    """`vmap(fn)`. With `in_turn`, a CPU runs one member after another.

    That suits convolutions: `vmap` interleaves the members' channels, which a CPU must part again.
    """
    if not in_turn:
        return vmap(fn)

    def one_by_one(*own: PyTree) -> PyTree:
        return lax.map(lambda one: fn(*one), own)

    return partial(lax.platform_dependent, cpu=one_by_one, default=vmap(fn))


@dataclass(frozen=True)
class Spread:
    """Where the members train. With no mesh, that is wherever JAX puts them."""

    mesh: Mesh | None = None
    by_members: bool = False
    in_turn: bool = False

    @staticmethod
    def over(devices: Sequence[Any], members: int, batch_size: int) -> "Spread":
        """The even split that uses the most devices. Members win a tie, as they need not talk."""

        def most(total: int) -> int:
            return max((n for n in range(1, len(devices) + 1) if total % n == 0), default=1)

        count = max(most(members), most(batch_size))
        if count == 1:
            return Spread()
        return Spread(Mesh(np.array(devices[:count]), (_AXIS,)), most(members) == count)

    @property
    def batch_sharding(self) -> NamedSharding | None:
        """Of a batch's rows, if they are split."""
        return None if self.mesh is None or self.by_members else NamedSharding(self.mesh, _SPLIT)

    def shared(self, tree: T) -> T:
        """With a copy on each device."""
        return self._put(tree, _WHOLE)

    def own(self, tree: T) -> T:
        """With each member's part where that member trains."""
        return self._put(tree, _SPLIT if self.by_members else _WHOLE)

    def batch(self, block: T, *, own: bool) -> T:
        """Rows where they are needed. With `own`, each member has others, along a first axis."""
        if self.by_members:
            return self.own(block) if own else self.shared(block)
        return self._put(block, PartitionSpec(None, _AXIS) if own else _SPLIT)

    def gathered(self, tree: T) -> T:
        """As if no other device had been used."""
        return tree if self.mesh is None else cast(T, jax.device_put(jax.device_get(tree)))

    def each(self, fn: Callable[..., T], shared: tuple[PyTree, ...], *own: PyTree) -> T:
        """`fn(*shared, *own)` for each member, compiled. `own` has their axis."""
        return cast(T, _each(self, fn, shared, own))

    def _put(self, tree: T, spec: PartitionSpec) -> T:
        if self.mesh is None:
            return tree
        return cast(T, jax.device_put(tree, NamedSharding(self.mesh, spec)))


@jit(static_argnums=(0, 1))
def _each(spread: Spread, fn: Callable[..., PyTree], shared: PyTree, own: PyTree) -> PyTree:
    @fast_convolutions
    @guarded
    @fast_thin_products
    def members(shared: PyTree, own: PyTree) -> PyTree:
        return each_member(partial(fn, *shared), spread.in_turn)(*own)

    if spread.mesh is None:
        return members(shared, own)
    if not spread.by_members:
        whole = NamedSharding(spread.mesh, _WHOLE)
        return lax.with_sharding_constraint(members(shared, own), whole)
    # Sharded automatically, a loop over the members' convolutions would gather them all.
    apart = jax.shard_map(
        members, mesh=spread.mesh, in_specs=(_WHOLE, _SPLIT), out_specs=_SPLIT, check_vma=False
    )
    return apart(shared, own)
