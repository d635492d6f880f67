"""A Kronecker product for each dense or convolutional layer, and a diagonal for other weights.

A layer's block of G is taken as (sum a a') x (mean g g'), over its rows and positions: a is what
it reads, and g the slope in its result along a root of the likelihood's curvature. Martens and
Grosse (2015), arXiv:1503.05671; Grosse and Martens (2016), arXiv:1602.01407.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree, map_leaves, vmap
from reliability_jax.bnn._curvature import Curvature, Whiten, chunk_size, information_roots
from reliability_jax.bnn._inputs import Inputs
from reliability_jax.bnn._last_layer import Places
from reliability_jax.bnn._layers import Layers, find_layers
from reliability_jax.bnn._network import Apply
from reliability_jax.bnn._problem import Problem, Weights


@pytree
class Blocks:
    """A block-diagonal curvature: the layers' blocks, and then one for each other array."""

    blocks: tuple[Curvature, ...]
    places: tuple[Places, ...] = static()

    @property
    def values(self) -> jax.Array:
        """All the eigenvalues."""
        return jnp.concatenate([block.values.ravel() for block in self.blocks])

    def layers(self, apply: Apply, params: PyTree, state: PyTree, row: Inputs) -> Layers:
        """Those that the blocks belong to."""
        layers = find_layers(apply, params, state, row)
        shapes = [block.values.shape for block in self.blocks if block.bases]
        if (layers.places, [layer.shape for layer in layers.found]) != (self.places, shapes):
            raise InputError(
                "the network has other layers than it had in the fit: give the same code, and "
                "inputs of the same kind"
            )
        return layers

    def move(self, layers: Layers, prior_std: jax.Array, white: jax.Array) -> jax.Array:
        """A draw's flat offset from the trained weights, for standard normal numbers."""
        ends = np.cumsum([block.values.size for block in self.blocks])[:-1]
        moves = [
            block.move(prior_std, part.reshape(block.values.shape))
            for block, part in zip(self.blocks, jnp.split(white, ends), strict=True)
        ]
        by_place = dict(zip(layers.rest, moves[len(layers.found) :], strict=True))
        for layer, matrix in zip(layers.found, moves, strict=False):
            by_place.update(zip(layer.places, layer.as_weights(matrix), strict=True))
        return jnp.concatenate([by_place[place].ravel() for place in sorted(by_place)])

    def whitener(
        self, layers: Layers, prior_std: jax.Array, row: Inputs, directions: int
    ) -> tuple[jax.Array, Whiten]:
        """A row's outputs, and its whitened slopes, which will be taken in so many directions."""
        out, pull, read = jax.vjp(lambda v: layers.run(v, row), layers.start(), has_aux=True)

        def whiten(direction: jax.Array) -> list[jax.Array]:
            (slopes,), parts = pull(direction), []
            for block, layer, own, slope in zip(
                self.blocks, layers.found, read, slopes, strict=False
            ):
                sides = layer.features(own), layer.by_position(slope)
                parts.append(_whitened(block, prior_std, *sides, directions))
            others = zip(self.blocks[len(parts) :], slopes[len(parts) :], strict=True)
            return parts + [block.scaled(prior_std, slope.ravel()) for block, slope in others]

        return out, whiten


def _whitened(
    block: Curvature, prior_std: jax.Array, features: jax.Array, slopes: jax.Array, directions: int
) -> jax.Array:
    """Of a layer's gradient, features' slopes, by whichever way is cheapest."""
    positions, outputs = slopes.shape
    if positions > directions * outputs:
        return block.times_root(prior_std, matmul(features.T, slopes))
    left, right = map(matmul, (features, slopes), lax.stop_gradient(block.bases))
    if positions == 1:
        return block.scaled_outer(prior_std, left[0], right[0])
    return block.scaled(prior_std, matmul(left.T, right))


def kronecker(problem: Problem, weights: Weights, state: PyTree) -> Blocks:
    """In one pass over the rows, with a backward pass for each output."""
    layers = find_layers(problem.network.apply, weights.params, state, problem.row)
    if not layers.found:
        raise InputError(
            "the network has no dense or convolutional layer with weights of its own, outside "
            "loops and branches: use curvature='low_rank', 'full' or 'diagonal'"
        )
    count = len(layers.found)

    def squares(slopes: list[jax.Array]) -> list[jax.Array]:
        """Of a batch's slopes in one direction."""
        of_layers = [
            _gram(vmap(layer.by_position)(slope).astype(problem.prior_std.dtype))
            for layer, slope in zip(layers.found, slopes, strict=False)
        ]
        return of_layers + [jnp.sum(slope**2, axis=0).ravel() for slope in slopes[count:]]

    def passed(x: Inputs, y: jax.Array, shown: jax.Array) -> PyTree:
        # Each row gets its own copy of what is varied, so that their slopes stay apart.
        start = [jnp.broadcast_to(own, (len(y), *own.shape)) for own in layers.start()]
        out, pull, read = jax.vjp(lambda v: vmap(layers.run)(v, x), start, has_aux=True)
        features = [vmap(a.features)(own) for a, own in zip(layers.found, read, strict=True)]
        return pull, features, information_roots(problem, weights, out, y, shown)

    def sums(x: Inputs, y: jax.Array, shown: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        pull, features, roots = passed(x, y, shown)

        def add(total: list[jax.Array], root: jax.Array) -> tuple[list[jax.Array], None]:
            return map_leaves(jnp.add, total, squares(*pull(root))), None

        zeros = map_leaves(
            jnp.zeros_like, jax.eval_shape(squares, jax.eval_shape(pull, roots[:, 0])[0])
        )
        of_slopes, _ = lax.scan(add, zeros, roots.swapaxes(0, 1))
        return [_gram(own * shown[:, None, None]) for own in features], of_slopes

    of_features, of_slopes = problem.data.sum(jax.checkpoint(sums), chunk_size(problem, passed))
    factored = [
        Curvature.of_factors(first, second / (problem.rows * layer.positions))
        for layer, first, second in zip(layers.found, of_features, of_slopes, strict=False)
    ]
    diagonal = [Curvature((own,), ()) for own in of_slopes[count:]]
    return Blocks((*factored, *diagonal), layers.places)


def _gram(each: jax.Array) -> jax.Array:
    """The sum of v v' over `(rows, positions)`."""
    flat = lax.collapse(each, 0, 2)
    return matmul(flat.T, flat)
