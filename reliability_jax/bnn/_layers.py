"""Find the dense and convolutional layers of any network, in its traced program.

A layer is a product or a convolution of something that depends on the input with an array of
weights that nothing else reads. On their way there the weights may be rearranged or cast.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._numerics import editing, programs
from reliability_jax._numerics.programs import Equation
from reliability_jax._numerics.typed import PyTree
from reliability_jax.bnn._last_layer import Places
from reliability_jax.bnn._network import Apply, of_row

Variable: TypeAlias = Any
Axes = tuple[int, ...]

_WIDEST = 8192  # features or outputs. The eigenvectors of more would take too long
_MOVES = {"squeeze", "transpose", "rev", "copy", "sharding_constraint", "reshard"}


@dataclass(frozen=True, eq=False)
class Layer:
    """At each of its positions, `features @ matrix`. A bias is the matrix's last row.

    Attributes:
        equation, side: The operation, and which of its operands is the weights.
        way: The operations that lead back from that operand to the parameter.
        kernel_axes: That operand's axes: first the features', and then the outputs'.
        out_axes: The result's axes: first the positions', and then the outputs'.
    """

    places: Places
    equation: Equation
    side: int
    way: list[Equation]
    kernel_axes: Axes
    out_axes: Axes
    outputs: int

    @property
    def shape(self) -> tuple[int, int]:
        """Of the matrix."""
        return math.prod(self._kernel_shape) // self.outputs + len(self.places) - 1, self.outputs

    @property
    def positions(self) -> int:
        """How often a row meets the matrix: once for each pixel or token."""
        return math.prod(self.result.shape) // self.outputs

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        """What the operation gives for one row."""
        like: Variable = self.equation.outvars[0]
        return jax.ShapeDtypeStruct(like.aval.shape, like.aval.dtype)

    def features(self, read: jax.Array) -> jax.Array:
        """`(positions, features)` from the other operand, with a 1 for the bias."""
        if self.equation.primitive is lax.conv_general_dilated_p:
            parts = _patches(self.equation, read)
        else:
            summed = self.equation.params["dimension_numbers"][0][1 - self.side]
            parts = [read.transpose(*_others(read.ndim, summed), *summed)]
        parts = [part.reshape(self.positions, -1) for part in parts]
        return jnp.hstack([*parts, jnp.ones((self.positions, len(self.places) - 1), read.dtype)])

    def by_position(self, result: jax.Array) -> jax.Array:
        """`(positions, outputs)`."""
        return result.transpose(self.out_axes).reshape(-1, self.outputs)

    def as_weights(self, matrix: jax.Array) -> list[jax.Array]:
        """A matrix as the parameters at `places`, up to their shapes."""
        kernel, *bias = (matrix[:-1], matrix[-1]) if len(self.places) == 2 else (matrix,)
        kernel = kernel.reshape([self._kernel_shape[axis] for axis in self.kernel_axes])
        kernel = kernel.transpose(np.argsort(self.kernel_axes).tolist())
        for step in self.way:
            if step.primitive is lax.transpose_p:
                kernel = kernel.transpose(np.argsort(step.params["permutation"]).tolist())
            elif step.primitive is lax.rev_p:
                kernel = jnp.flip(kernel, step.params["dimensions"])
            kernel = kernel.reshape(_shape(step.invars[0]))
        return [kernel, *bias]

    @property
    def _kernel_shape(self) -> Axes:
        return _shape(self.equation.invars[self.side])


@dataclass(frozen=True, eq=False)
class Layers:
    """A network at some weights, as a program of one row.

    Attributes:
        rest: The places of the weights that belong to no layer.
    """

    program: programs.Program
    weights: list[jax.Array]
    found: list[Layer]
    rest: Places

    @property
    def places(self) -> tuple[Places, ...]:
        """Of each layer, and then of each other array."""
        return *(layer.places for layer in self.found), *((place,) for place in self.rest)

    def start(self) -> list[jax.Array]:
        """What `run` varies: a nudge to each layer's result, and then the other weights."""
        nudges = [jnp.zeros_like(layer.result) for layer in self.found]
        return nudges + [self.weights[place] for place in self.rest]

    def run(self, varied: list[jax.Array], row: PyTree) -> tuple[jax.Array, list[jax.Array]]:
        """A row's outputs, and what each layer reads."""
        numbers = {layer.equation.outvars[0]: number for number, layer in enumerate(self.found)}
        weights, read = list(self.weights), {}
        for place, own in zip(self.rest, varied[len(self.found) :], strict=True):
            weights[place] = own

        def after(
            equation: Equation, operands: list[jax.Array], results: list[jax.Array]
        ) -> list[jax.Array]:
            if len(results) != 1 or (number := numbers.get(equation.outvars[0])) is None:
                return results
            read[number] = operands[1 - self.found[number].side]
            return [results[0] + varied[number]]

        (out,) = editing.evaluated(self.program, weights + jax.tree.leaves(row), after)
        return out, [read[number].astype(out.dtype) for number in range(len(self.found))]


def find_layers(apply: Apply, params: PyTree, state: PyTree, row: PyTree) -> Layers:
    """Those in loops, branches and functions with a derivative of their own are not seen."""
    weights = jax.tree.leaves(params)
    nested = jax.make_jaxpr(lambda params, row: of_row(apply, params, state, row))(params, row)
    program = jax.make_jaxpr(partial(editing.evaluated, nested))(weights + jax.tree.leaves(row))
    graph = _Graph(program, len(weights))
    found = [layer for step in programs.bare(program).eqns if (layer := graph.layer_at(step))]
    found.sort(key=lambda layer: layer.places)
    taken = {place for layer in found for place in layer.places}
    return Layers(program, weights, found, _others(len(weights), taken))


class _Graph:
    """Which operation makes each variable, and which read it."""

    def __init__(self, program: programs.Program, weights: int) -> None:
        jaxpr = programs.bare(program)
        self.places = {variable: place for place, variable in enumerate(jaxpr.invars[:weights])}
        self.of_input = set(jaxpr.invars[weights:])
        self.makers: dict[Variable, Equation] = {}
        self.readers: dict[Variable, list[Equation | None]] = defaultdict(list)
        for step in jaxpr.eqns:
            read = [atom for atom in step.invars if not programs.is_literal(atom)]
            self.makers.update(dict.fromkeys(step.outvars, step))
            for variable in read:
                self.readers[variable].append(step)
            if self.of_input.intersection(read):
                self.of_input.update(step.outvars)
        if not programs.is_literal(jaxpr.outvars[0]):
            self.readers[jaxpr.outvars[0]].append(None)

    def layer_at(self, step: Equation) -> Layer | None:
        """The layer that this operation is, if it is one."""
        for side in _sides(step):
            other, source = step.invars[1 - side], self._source(step.invars[side])
            if source is None or programs.is_literal(other) or other not in self.of_input:
                continue
            place, way = source
            layer = Layer((place,), step, side, way, *_axes(step, side))
            if not all(map(_keeps_size, way)) or 0 in layer.result.shape:
                continue
            if min(layer.shape) > 0 and max(layer.shape) <= _WIDEST:
                return replace(layer, places=(place, *self._bias(layer)))
        return None

    def _source(self, variable: Variable) -> tuple[int, list[Equation]] | None:
        """The parameter that a variable shows, if nothing else reads that, and the way back."""
        way: list[Equation] = []
        while not programs.is_literal(variable) and len(self.readers[variable]) == 1:
            if variable in self.places:
                return self.places[variable], way
            if variable not in self.makers or not _rearranges(self.makers[variable]):
                break
            way.append(self.makers[variable])
            variable = way[-1].invars[0]
        return None

    def _bias(self, layer: Layer) -> Places:
        """A parameter with a number for each output, which is added at once, and only there."""
        variable, shape = layer.equation.outvars[0], layer.result.shape
        # Follow each output's number to the sum, and see that it meets the same of the bias.
        numbers = np.tile(np.arange(layer.outputs), layer.positions)
        numbers = numbers.reshape([shape[axis] for axis in layer.out_axes])
        numbers = numbers.transpose(np.argsort(layer.out_axes))
        while len(self.readers[variable]) == 1 and (step := self.readers[variable][0]):
            if step.primitive is lax.add_p and _shape(step.outvars[0]) == numbers.shape:
                (other,) = (atom for atom in step.invars if atom is not variable)
                if (source := self._source(other)) is None:
                    break
                own = _shape(source[1][-1].invars[0] if source[1] else other)
                met = np.arange(math.prod(own)).reshape(own)
                for move in reversed(source[1]):
                    met = _rearranged(move, met)
                return source[:1] if np.all(met == numbers) and met.size else ()
            if not (_rearranges(step) and _keeps_size(step)):
                break
            variable, numbers = step.outvars[0], _rearranged(step, numbers)
        return ()


def _sides(step: Equation) -> Axes:
    """Which of an operation's operands may be a layer's weights."""
    if step.primitive is lax.dot_general_p:
        return () if step.params["dimension_numbers"][1][0] else (1, 0)
    if step.primitive is lax.conv_general_dilated_p:
        return (
            (1,)
            if step.params["feature_group_count"] == step.params["batch_group_count"] == 1
            else ()
        )
    return ()


def _axes(step: Equation, side: int) -> tuple[Axes, Axes, int]:
    """A layer's `kernel_axes`, `out_axes` and `outputs`."""
    given, shape = step.params["dimension_numbers"], _shape(step.invars[side])
    if step.primitive is lax.conv_general_dilated_p:
        (outputs, inputs, *window), (rows, channels, *space) = given.rhs_spec, given.out_spec
        return (*window, inputs, outputs), (rows, *space, channels), shape[outputs]
    summed = given[0][side]
    free, axes = _others(len(shape), summed), tuple(range(len(_shape(step.outvars[0]))))
    # A product's result has the left operand's free axes first.
    out_axes = axes if side else axes[len(free) :] + axes[: len(free)]
    return (*summed, *free), out_axes, math.prod(shape[axis] for axis in free)


def _patches(convolution: Equation, images: jax.Array) -> list[jax.Array]:
    """For each place in the kernel, the pixels that it meets: `(rows, *space, channels)`."""
    options = convolution.params
    given = options["dimension_numbers"]
    images = images.transpose(given.lhs_spec[0], *given.lhs_spec[2:], given.lhs_spec[1])
    edges = zip(options["padding"], options["lhs_dilation"], strict=True)
    padding = [(0, 0, 0), *((low, high, gap - 1) for (low, high), gap in edges), (0, 0, 0)]
    padded = lax.pad(images, jnp.zeros((), images.dtype), padding)
    window = [_shape(convolution.invars[1])[axis] for axis in given.rhs_spec[2:]]
    space = np.array([_shape(convolution.outvars[0])[axis] for axis in given.out_spec[2:]], int)
    strides = options["window_strides"]

    def met_by(place: Axes) -> jax.Array:
        first = np.multiply(place, options["rhs_dilation"])
        ends = first + (space - 1) * strides + 1
        return lax.slice(
            padded,
            (0, *first.tolist(), 0),
            (len(padded), *ends.tolist(), padded.shape[-1]),
            (1, *strides, 1),
        )

    return [met_by(place) for place in np.ndindex(*window)]


def _rearranges(step: Equation) -> bool:
    """Whether it only moves, repeats or casts the numbers of one real array."""
    name = step.primitive.name
    if name == "reshape":
        return step.params["dimensions"] is None
    if name == "broadcast_in_dim":
        return list(step.params["broadcast_dimensions"]) == sorted(
            step.params["broadcast_dimensions"]
        )
    if name == "convert_element_type":
        return bool(jnp.issubdtype(step.params["new_dtype"], jnp.floating))
    return name in _MOVES


def _rearranged(step: Equation, array: np.ndarray) -> np.ndarray:
    shape = _shape(step.outvars[0])
    if step.primitive is lax.transpose_p:
        return array.transpose(step.params["permutation"])
    if step.primitive is lax.rev_p:
        return np.flip(array, step.params["dimensions"])
    if step.primitive is lax.broadcast_in_dim_p:
        new = _others(len(shape), step.params["broadcast_dimensions"])
        return np.broadcast_to(np.expand_dims(array, new), shape)
    return array.reshape(shape)


def _keeps_size(step: Equation) -> bool:
    return math.prod(_shape(step.invars[0])) == math.prod(_shape(step.outvars[0]))


def _others(count: int, taken: Sequence[int] | set[int]) -> Axes:
    return tuple(number for number in range(count) if number not in taken)


def _shape(variable: Variable) -> Axes:
    return tuple(variable.aval.shape)
