"""The user's function as a compiled cell, and as a function of a batch of cell numbers."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.stages import Traced

from reliability_jax._numerics.fusions import fenced
from reliability_jax._numerics.lapack import without_hang
from reliability_jax._numerics.maps import map_chunks
from reliability_jax._numerics.memory import on_cpu
from reliability_jax._numerics.typed import PyTree, map_leaves, vmap
from reliability_jax.sweep._moments import reduce_repeats
from reliability_jax.sweep._plan import REPEAT, Plan, Program, cell_key
from reliability_jax.sweep._results import Variable, as_stored, named_arrays

Results = dict[str, jax.Array]
Shared = tuple[dict[str, Any], dict[str, PyTree]]  # the traced axes, and the key and data
Cells = Callable[[jax.Array, Shared], Results]


class Cell:
    """`fn` at one combination of static values, traced once."""

    def __init__(
        self, fn: Callable[..., Any], plan: Plan, program: Program, given: Any, stored: list[str]
    ) -> None:
        static_values = plan.static_values(program)

        @jax.jit
        def cell(values: dict[str, jax.Array], path: jax.Array, given: dict[str, Any]) -> Results:
            if "key" in given:
                given = given | {"key": cell_key(given["key"], path)}
            arrays = named_arrays(fn(**static_values, **values, **given))
            return OrderedDict(as_stored(arrays, stored))  # JAX would sort a plain dict

        values = {name: jax.ShapeDtypeStruct((), axis.dtype) for name, axis in plan.traced.items()}
        path = jax.ShapeDtypeStruct((1 + len(plan.independent),), jnp.uint32)
        # Without their sharding, which would change the trace, and so the fingerprint.
        given = jax.tree.map(_unplaced, given)
        self.plan, self.program, self._cell = plan, program, cell
        self._trace = partial(cell.trace, values, path, given)
        self.traced = self._trace()

    def as_on_a_cpu(self) -> Traced:
        """The same on all hardware, although the library sizes its chunks to the device."""
        if not on_cpu():
            with suppress(RuntimeError), jax.default_device(jax.local_devices(backend="cpu")[0]):
                return self._trace()
        return self.traced  # also where JAX was started without its CPU back end

    def batched(self, found: dict[str, Variable], span: int, width: int) -> Cells:
        """A function of `(rows, shared)`, where each row is a cell's number and its first repeat.

        When repeats are reduced, a row stands for `span` of them, run `width` at a time.
        """
        dims = {name: variable.dims[:-1] for name, variable in found.items()}

        def one(row: jax.Array, shared: Shared) -> Results:
            if not self.plan.reduced:
                return self._call(row[0], row[1], shared)
            repeats = row[1] + jnp.arange(span, dtype=row.dtype)
            each = jax.vmap(lambda repeat: self._call(row[0], repeat, shared))
            draws = map_chunks(each, repeats, size=width)
            return reduce_repeats(draws, repeats < self.plan.calls_per_cell, dims)

        def cells(rows: jax.Array, shared: Shared) -> Results:
            if len(rows) == 1:  # vmap would turn branches into selects, and mask every loop
                return map_leaves(lambda x: x[None], one(rows[0], shared))
            return vmap(one, (0, None))(rows, shared)

        return cells

    def _call(self, number: jax.Array, repeat: jax.Array, shared: Shared) -> Results:
        axes, given = shared
        places: dict[str, Any] = {REPEAT: repeat, **self.program}
        for dim, size in reversed(self.plan.sizes.items()):
            if dim not in self.program:
                number, places[dim] = jnp.divmod(number, jnp.uint32(size))
        values = {name: axis[places[self.plan.dim_of[name]]] for name, axis in axes.items()}
        path = jnp.array([places[dim] for dim in (REPEAT, *self.plan.independent)], jnp.uint32)
        # The batch is our doing, so the user's factorisations must not hang in it, nor sums err.
        results: Results = without_hang(fenced(self._cell))(values, path, given)
        return results


def _unplaced(array: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, weak_type=jax.typeof(array).weak_type)
