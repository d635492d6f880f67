"""What makes a call the same call: its description, and a fingerprint of its computation."""

import ast
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._numerics.digests import digest
from reliability_jax._numerics.fusions import FENCE
from reliability_jax._numerics.programs import Program, bare, is_literal, is_program
from reliability_jax.sweep._plan import Plan
from reliability_jax.sweep._program import Cell
from reliability_jax.sweep._results import Variable

# These say where a program runs or what it is called, not what it computes.
_INCIDENTAL = re.compile("name$|sharding|layout|mesh|debug")
_AXIS_DIGEST = re.compile(r"\(digest [0-9a-f]+\)$")
FUNCTION = "the function"


class FunctionDiffers(InputError):
    """A store holds this call and these data, but from another traced program."""


class Call:
    """A call of `grid`. Its methods take its plan, or that plan cut to what a store holds."""

    def __init__(
        self, cells: Sequence[Cell], found: dict[str, Variable], key: jax.Array | None, data: Any
    ) -> None:
        self.plan, self.found, self._cells, self._key = cells[0].plan, found, cells, _key_text(key)
        parts = (
            {f"data[{k!r}]": v for k, v in data.items()} if type(data) is dict else {"data": data}
        )
        self._data = {name: digest(jax.tree.leaves(part)) for name, part in parts.items()}
        self._functions: dict[tuple[int, ...], str] = {}

    def description(self, plan: Plan) -> dict[str, str]:
        """All that a later call must match, but for its repeats and fingerprint, as text."""
        record = {"dimensions": str(list(plan.sizes)), "reduce": str(plan.reduced)}
        for name, labels in (plan.labels | plan.own_labels).items():
            record[axis_entry(name)] = described(labels)
        record["key"] = self._key
        record["independent"] = str(list(plan.independent))
        record["results"] = str(sorted(self.found))
        for name, variable in self.found.items():
            own = dict(zip(variable.dims, variable.shape, strict=True))
            record[f"result {name!r}"] = f"{variable.dtype} {own or ''}".strip()
        return record

    def fingerprint(self, plan: Plan) -> dict[str, str]:
        """Digests of the traced programs, with the arrays that they close over, and of the data."""
        if (sizes := tuple(plan.sizes[dim] for dim in plan.static_dims)) not in self._functions:
            cells = (c for c in self._cells if all(map(operator.lt, c.program.values(), sizes)))
            # A jaxpr knows its results by place alone.
            named = ([list(each.out_info), each.jaxpr] for each in map(Cell.as_on_a_cpu, cells))
            self._functions[sizes] = digest(part for each in named for part in _parts(each))
        return self._data | {FUNCTION: self._functions[sizes]}


def _key_text(key: jax.Array | None) -> str:
    if key is None:
        return "None"
    text = f"{jax.random.key_impl(key)} {np.asarray(jax.random.key_data(key)).tolist()}"
    # This setting changes the draws, and no jaxpr shows it.
    return text + " with jax_threefry_partitionable off" * (not jax.threefry_partitionable.value)


def axis_entry(name: str) -> str:
    """Where a description has an axis."""
    return f"axis {name!r}"


def axes_of(description: dict[str, str]) -> dict[str, str]:
    """What it says of each axis, by name."""
    entries = ((*entry.partition(" ")[::2], text) for entry, text in description.items())
    return {ast.literal_eval(name): text for kind, name, text in entries if kind == "axis"}


def described(labels: NDArray[Any]) -> str:
    """A few of the labels, and a digest of them all."""
    values = storable(labels)
    shown = np.array2string(values, threshold=6, separator=", ", max_line_width=1000)
    content = values.tolist() if values.dtype == object else [_widest(values)]
    return f"{shown} (digest {digest(content)})"


def are_described(labels: NDArray[Any], description: str) -> bool:
    """Whether these are the labels that `described` was given."""
    return _decisive(described(labels)) == _decisive(description)


def difference(
    there: dict[str, str], here: dict[str, str], shown: dict[str, str] | None = None
) -> str | None:
    """The first entry on which two descriptions disagree, in words: ours as `shown` has it."""
    for name in there | here:
        if _decisive(there.get(name, "")) != _decisive(here.get(name, "")):
            both = there.get(name, "absent"), (shown or here).get(name, "absent")
            plain = [_AXIS_DIGEST.sub("", entry).rstrip() for entry in both]
            # The digests help only where the few values that are shown agree.
            theirs, ours = both if plain[0] == plain[1] else plain
            return f"{name} was {theirs}, and is {ours} here"
    return None


def _decisive(entry: str) -> str:
    """An axis goes by its digest, since NumPy's print options change how its values are shown."""
    found = _AXIS_DIGEST.search(entry)
    return found[0] if found else entry


def storable(labels: NDArray[Any]) -> NDArray[Any]:
    """Numbers as they are, and anything else as text that is the same in every process."""
    if labels.dtype.kind in "biuf":
        return labels
    return np.array([_text(getattr(label, "__name__", label)) for label in labels], object)


def _text(value: object) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _widest(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype("<f8" if values.dtype.kind == "f" else "<i8")


def _parts(value: Any) -> Iterator[object]:
    """Texts and arrays that spell out a jaxpr or its parameters. Printing would elide arrays."""
    if is_program(value):
        yield from getattr(value, "consts", ())
        yield from _equations(value)
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from _parts(item)
    elif isinstance(value, np.ndarray | jax.Array):
        yield value
    elif not callable(value) and not hasattr(value, "call_wrapped"):
        yield _text(sorted(map(str, value)) if isinstance(value, set | frozenset) else value)


def _equations(program: Program) -> Iterator[object]:
    jaxpr = bare(program)
    numbers: dict[object, int] = {}
    before_fence: dict[object, object] = {}

    def unfenced(variable: object) -> object:
        return variable if is_literal(variable) else before_fence.get(variable, variable)

    def named(variables: Iterable[Any]) -> Iterator[object]:
        for variable in cast(Iterable[Any], map(unfenced, variables)):
            if is_literal(variable):
                yield variable.val
            else:
                kind = [getattr(variable.aval, name, None) for name in ("dtype", "shape")]
                yield f"{numbers.setdefault(variable, len(numbers))} {kind}"

    yield from named([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        if equation.primitive is FENCE:  # it computes nothing, and only one jaxlib has it
            before_fence[equation.outvars[0]] = unfenced(equation.invars[0])
            continue
        yield equation.primitive.name
        yield from named([*equation.invars, *equation.outvars])
        for name, value in sorted(equation.params.items()):
            if not _INCIDENTAL.search(name):
                yield from _parts(value)
    yield from named(jaxpr.outvars)
