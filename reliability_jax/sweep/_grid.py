"""Run a function over a grid in compiled batches."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from reliability_jax._numerics.checks import checked_count
from reliability_jax._numerics.maps import even_chunk
from reliability_jax._numerics.memory import default_batch_size
from reliability_jax.sweep._plan import Plan, cell_key, make_plan
from reliability_jax.sweep._results import Dims, Results, named_arrays


def grid(
    fn: Callable[..., Any],
    axes: Mapping[str, Any],
    *,
    key: jax.Array | None = None,
    repeats: int | None = None,
    independent: str | Iterable[str] = (),
    data: Any = None,
    dims: Dims | None = None,
    static: str | Iterable[str] = (),
    batch_size: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Evaluate `fn` at every combination of the axes' values.

    `fn` is traced and compiled once for each combination of static values, and vectorised over the
    rest. A cell's key depends only on its repeat and its place on the `independent` axes, so
    comparisons along the other axes are paired, and no result depends on the batch size.

    Args:
        fn: Takes one value of each axis by keyword, and `key=` and `data=` if those are given.
            Returns arrays in a dict or dataclass. Nested names are joined by a dot, and a bare
            array is called `value`.
        axes: The values of each axis, by name.
        key: One random key.
        repeats: Adds a last dimension `repeat` of this length, along which only the key changes.
        independent: Axes along which the key changes too.
        data: A pytree of arrays that reaches every cell whole. It goes to the device once.
        dims: Names for the own axes of results, such as `{"theta": "feature"}`.
        static: Axes whose values reach `fn` as Python values: shapes, strings, functions.
        batch_size: The most cells to run at once. By default, as many as fit in about 256 MiB.
        progress: Whether to draw a bar on standard error. By default, in a terminal or notebook.

    Returns:
        A dataset in which each result has the shape `(*axes, [repeat], *own axes)`.

    Example:
        >>> def error(n, key):
        ...     return {"error": jax.random.normal(key, (n,)).mean()}
        >>> key = jax.random.key(0)
        >>> result = rj.sweep.grid(error, {"n": [10, 1000]}, static="n", key=key, repeats=50)
        >>> dict(result.sizes)
        {'n': 2, 'repeat': 50}
    """
    plan = make_plan(
        axes, has_key=key is not None, repeats=repeats, independent=independent, static=static
    )
    if batch_size is not None:
        checked_count("batch_size", batch_size)
    shared = jax.device_put({k: v for k, v in (("key", key), ("data", data)) if v is not None})

    results: Results | None = None
    with _progress_bar(progress) as bar:
        task = bar.add_task("cells", total=math.prod(plan.shape))
        for program in plan.programs():
            static_values = {name: plan.static[name][place] for name, place in program.items()}
            cell = _cell_function(fn, static_values)
            first = jax.tree.map(lambda x: x[0], plan.inputs(program, np.arange(1)))
            traced = cell.trace(*first, shared)
            results = results or Results(plan, traced.out_info, dims or {})
            results.admit(traced.out_info, static_values)
            size = batch_size or default_batch_size(traced.jaxpr.jaxpr)
            for cells, batch in _batches(cell, plan, program, shared, size):
                results.write(program, cells, batch)
                bar.advance(task, len(cells))
    assert results is not None  # there is always at least one program
    return results.dataset()


def _cell_function(fn: Callable[..., Any], static_values: dict[str, Any]) -> Any:
    @jax.jit
    def cell(values: dict[str, jax.Array], path: jax.Array, shared: dict[str, Any]) -> Any:
        if "key" in shared:
            shared = shared | {"key": cell_key(shared["key"], path)}
        # JAX would sort a plain dict.
        return OrderedDict(named_arrays(fn(**static_values, **values, **shared)))

    return cell


def _batches(
    cell: Any, plan: Plan, program: dict[str, int], shared: dict[str, Any], largest: int
) -> Iterator[tuple[Any, Any]]:
    """Each batch's cell numbers and results, with the next batch already computing."""
    total = plan.cells_per_program
    size = even_chunk(total, largest)
    run = jax.jit(jax.vmap(cell, in_axes=(0, 0, None)))
    waiting = []
    for start in range(0, total, size):
        cells = np.arange(start, start + size)
        # The last batch repeats its last cell, since another shape would compile again.
        batch = run(*plan.inputs(program, np.minimum(cells, total - 1)), shared)
        waiting.append((cells[cells < total], batch))
        if len(waiting) > 1:
            yield waiting.pop(0)
    yield from waiting


def _progress_bar(show: bool | None) -> Progress:
    console = Console(stderr=True)
    visible = console.is_terminal or console.is_jupyter if show is None else show
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=not visible,
        redirect_stdout=False,
    )
