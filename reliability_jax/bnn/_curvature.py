"""The generalised Gauss-Newton matrix G = sum_rows J' F J, in a basis that makes it diagonal.

Eigenvectors have no derivative where eigenvalues repeat, though every result here has one. So a
basis V is held constant, and its tangent carries the coupling instead: V' dG V off the diagonal.
"""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from reliability_jax._numerics.extended import safe_sqrt
from reliability_jax._numerics.gradients import refusing_gradient
from reliability_jax._numerics.linalg import eigh, matmul, plain_cholesky, with_diagonal
from reliability_jax._numerics.memory import default_batch_size, for_device
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, vmap
from reliability_jax.bnn._inputs import Inputs, take
from reliability_jax.bnn._last_layer import LastLayer
from reliability_jax.bnn._likelihoods import Information, Likelihood, Noise, class_count
from reliability_jax.bnn._network import of_row, outputs
from reliability_jax.bnn._problem import Problem, Weights

Arrays = tuple[jax.Array, ...]
Pair = tuple[jax.Array, jax.Array]
# From a direction in a row's outputs to arrays whose sum of squares is the variance along it.
Whiten = Callable[[jax.Array], list[jax.Array]]

_einsum = partial(jnp.einsum, precision="highest")
_FIRST_ORDER = "the gradient of bnn.laplace's curvature"


@pytree
class Curvature:
    """For weights of the shape of `values`: `(size,)`, or `(features, outputs)` for a layer.

    Attributes:
        spectra: The eigenvalues; or those of the two Kronecker factors.
        bases: No eigenvectors if it is diagonal; those of the flat weights; or those of each axis.
    """

    spectra: Arrays
    bases: Arrays

    @staticmethod
    def of_factors(*factors: jax.Array) -> "Curvature":
        """The Kronecker product of two matrices."""
        return Curvature(*zip(*map(_eigen, factors), strict=True))

    @property
    def values(self) -> jax.Array:
        """The eigenvalues. Only a sum of one function of them has a derivative."""
        return reduce(jnp.outer, self.spectra)

    def rotate(self, weights: jax.Array, *, back: bool = False) -> jax.Array:
        """Into the eigenvectors' coordinates, or back out of them."""
        match [basis if back else basis.T for basis in lax.stop_gradient(self.bases)]:
            case [basis]:
                return matmul(basis, weights.ravel()).reshape(weights.shape)
            case [left, right]:
                return matmul(matmul(left, weights), right.T)
        return weights

    def times_root(self, prior_std: jax.Array, weights: jax.Array) -> jax.Array:
        """(G + I / prior_std^2)^-1/2 weights, in the eigenvectors' coordinates."""
        return self.scaled(prior_std, self.rotate(weights))

    def scaled(self, prior_std: jax.Array, rotated: jax.Array) -> jax.Array:
        """`times_root`, of weights that are in those coordinates already."""
        stds = lax.rsqrt(self.values + prior_std**-2)
        return _scaled(self, stds, rotated) if self.bases else stds * rotated

    def scaled_outer(self, prior_std: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
        """For `scaled(outer(left, right))`, vectors like `right` with the same inner products."""
        return _scaled_outer(self, lax.rsqrt(self.values + prior_std**-2), left, right)

    def move(self, prior_std: jax.Array, white: jax.Array) -> jax.Array:
        """A draw's offset from the trained weights, for standard normal numbers."""
        # The symmetric root keeps a key's draw continuous, though eigenvectors may jump.
        return self.rotate(self.times_root(prior_std, white), back=True)


def chunk_size(problem: Problem, fn: Callable[..., object]) -> int:
    """How many rows `fn(x, y, shown)` can take at once. It leaves out what all rows share."""
    one_row = *take(problem.data.example, slice(1)), np.ones(1, bool)
    return min(default_batch_size(jax.make_jaxpr(fn)(*one_row)), for_device(1024))


def lower_root(matrix: jax.Array) -> jax.Array:
    """A Cholesky factor, even where the matrix is singular."""
    kind = jnp.finfo(matrix.dtype)
    slack = 4 * len(matrix) * kind.eps * lax.stop_gradient(abs(matrix).max()) + kind.tiny**0.5
    return plain_cholesky(with_diagonal(matrix, slack))


def information_roots(
    problem: Problem, weights: Weights, out: jax.Array, y: jax.Array, shown: jax.Array
) -> jax.Array:
    """For each row, R with R'R = F, its curvature in the outputs. It is 0 where not shown."""
    information = partial(_information, problem.likelihood, weights.noise)
    return vmap(_root)(vmap(information)(out, y)) * shown[:, None, None]


def _information(likelihood: Likelihood, noise: Noise, out: jax.Array, y: jax.Array) -> Information:
    """A pair, or a root R with R'R = F."""
    found = likelihood.information(out, noise, y)
    return found if isinstance(found, tuple) else lower_root(found.astype(out.dtype)).T


def gauss_newton(
    problem: Problem, weights: Weights, state: PyTree, layer: LastLayer | None, form: str
) -> Curvature:
    """Over all the rows, a bounded number at a time."""
    apply, likelihood = problem.network.apply, problem.likelihood
    flat, unravel = ravel_pytree(weights.params)
    information = partial(_information, likelihood, weights.noise)

    def of_last_layer(row: Inputs, y: jax.Array, shown: jax.Array) -> tuple[jax.Array, Information]:
        assert layer is not None
        out, features = layer.run(row)
        return features * shown, jax.tree.map(lambda part: part * shown, information(out, y))

    def roots_of(row: Inputs, y: jax.Array, shown: jax.Array) -> jax.Array:
        """Rows R with R'R = J'FJ."""
        if layer is not None:
            features, found = of_last_layer(row, y, shown)
            return jnp.kron(features[None], _root(found))
        out, pull = jax.vjp(lambda flat: of_row(apply, unravel(flat), state, row), flat)
        return jnp.asarray(vmap(pull)(_root(information(out, y)) * shown)[0])

    def sums(x: Inputs, y: jax.Array, shown: jax.Array) -> Arrays:
        if layer is not None:
            return _last_layer_sums(form, *vmap(of_last_layer)(x, y, shown))
        roots = lax.collapse(vmap(roots_of)(x, y, shown), 0, 2)
        return (jnp.sum(roots**2, axis=0) if form == "diagonal" else matmul(roots.T, roots),)

    size = chunk_size(problem, vmap(of_last_layer if layer else roots_of))
    total, *second = problem.data.sum(jax.checkpoint(sums), size)
    if form == "diagonal":
        return Curvature((jnp.maximum(total, 0),), ())
    if form == "kronecker":
        return Curvature.of_factors(total, second[0] / problem.rows)
    shape = total.shape[: total.ndim // 2]
    values, basis = _eigen(lax.collapse(lax.collapse(total, len(shape)), 0, len(shape)))
    rough = lax.stop_gradient(basis)

    def rotated_sums(x: Inputs, y: jax.Array, shown: jax.Array) -> jax.Array:
        rotated = matmul(lax.collapse(vmap(roots_of)(x, y, shown), 0, 2), rough)
        return matmul(rotated.T, rotated)

    # A small noise makes G so large that float32 rounds its flat directions by more than the prior.
    out = jax.eval_shape(outputs, apply, weights.params, state, problem.data.example[0])
    if values.dtype != jnp.float64 and not class_count(likelihood, out):
        again = problem.data.sum(jax.checkpoint(rotated_sums), size)
        values, basis = _refined(lax.stop_gradient(values), rough, again)
    return Curvature((values.reshape(shape),), (basis,))


def _root(information: Information) -> jax.Array:
    if not isinstance(information, tuple):
        return information
    d, u = information
    return safe_sqrt(d)[:, None] * (jnp.eye(len(d), dtype=d.dtype) - u[None])


def _last_layer_sums(form: str, features: jax.Array, information: Information) -> Arrays:
    if not isinstance(information, tuple):
        each = matmul(information.mT, information)
        if form == "full":
            return (_einsum("ni,nkl,nj->ikjl", features, each, features),)
        diagonals, whole = jnp.diagonal(each, 0, 1, 2), each.sum(axis=0)
    else:
        d, u = information
        if form == "full":
            blocks, mixed = (
                _einsum("ni,nk,nj->ikj", features, d, features),
                features[:, :, None] * u[:, None],
            )
            identity = jnp.eye(d.shape[1], dtype=d.dtype)[None, :, None]
            return (blocks[..., None] * identity - _einsum("nik,njl->ikjl", mixed, mixed),)
        diagonals, whole = d - u**2, jnp.diag(d.sum(axis=0)) - matmul(u.T, u)
    if form == "diagonal":
        return (matmul(features.T**2, diagonals),)
    return matmul(features.T, features), whole


def _eigen(matrix: jax.Array) -> Pair:
    values, basis = eigh(lax.stop_gradient(matrix))
    return _coupled(matrix, basis, jnp.maximum(values, 0), basis)


def _refined(values: jax.Array, basis: jax.Array, again: jax.Array) -> Pair:
    """The small eigenvalues anew, from the matrix summed `again` in this basis, less the large."""
    limit = jnp.finfo(values.dtype).eps ** 0.5 * values[-1]
    small = values < limit
    # The large directions get a value that keeps them last, and apart from the rest.
    apart = jnp.diag(jnp.full_like(values, 2 * limit))
    finer, turn = _eigen(jnp.where(small[:, None] & small[None], lax.stop_gradient(again), apart))
    turn = jnp.where(small[None], turn, jnp.eye(len(turn), dtype=turn.dtype))
    return _coupled(again, turn, jnp.where(small, finer, values), matmul(basis, turn))


@jax.custom_jvp
def _coupled(matrix: jax.Array, vectors: jax.Array, values: jax.Array, basis: jax.Array) -> Pair:
    """`values` and `basis`, whose tangents are the change in `matrix`, seen from its `vectors`."""
    return values, basis


@_coupled.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Pair, Pair]:
    vectors = refusing_gradient(primals[1], primals[0], _FIRST_ORDER)
    change = matmul(vectors.T, matmul(tangents[0], vectors))
    return _coupled(*primals), (jnp.diagonal(change), change - jnp.diag(jnp.diagonal(change)))


@jax.custom_jvp
def _scaled(curvature: Curvature, stds: jax.Array, rotated: jax.Array) -> jax.Array:
    return stds * rotated


@partial(_scaled.defjvp, symbolic_zeros=True)
def _(primals: PyTree, tangents: PyTree) -> Pair:
    (curvature, stds, rotated), (couplings, d_stds, d_rotated) = primals, tangents
    spectra, stds = refusing_gradient((curvature.spectra, stds), curvature, _FIRST_ORDER)
    change = jnp.zeros_like(rotated)
    for first, second in (d_stds, rotated), (d_rotated, stds):
        change += 0 if isinstance(first, SymbolicZero) else first * second
    return _scaled(*primals), change + _by_couplings(couplings, spectra, stds, rotated)


@jax.custom_jvp
def _scaled_outer(_: Curvature, stds: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    return _lengths(stds, left) * right


@partial(_scaled_outer.defjvp, symbolic_zeros=True)
def _(primals: PyTree, tangents: PyTree) -> Pair:
    (curvature, stds, left, right), (couplings, *others) = primals, tangents
    spectra, stds = refusing_gradient((curvature.spectra, stds), curvature, _FIRST_ORDER)
    moves = [jnp.zeros(d.shape, d.dtype) if isinstance(d, SymbolicZero) else d for d in others]
    _, change = jax.jvp(lambda s, a, b: _lengths(s, a) * b, [stds, left, right], moves)
    if not all(isinstance(each, SymbolicZero) for each in couplings.bases):
        # Of a column's change, only the part along that column reaches an inner product.
        columns = _by_couplings(couplings, spectra, stds, jnp.outer(left, right))
        lengths = _lengths(stds, left)
        change += matmul(left, stds * columns) / jnp.where(lengths == 0, 1, lengths)
    return _scaled_outer(*primals), change


def _lengths(stds: jax.Array, left: jax.Array) -> jax.Array:
    """Of the columns of stds * left[:, None]."""
    return safe_sqrt(matmul(left**2, stds**2))


def _by_couplings(
    couplings: Curvature, spectra: Arrays, stds: jax.Array, rotated: jax.Array
) -> jax.Array:
    """The change in `_scaled` that the bases' tangents carry."""
    match [None if isinstance(each, SymbolicZero) else each for each in couplings.bases]:
        case [left, right]:
            by_left = _mixed(left, stds, rotated * spectra[1][None])
            return by_left + _mixed(right, stds.T, rotated.T * spectra[0][None]).T
        case [whole]:
            return _mixed(whole, stds.reshape(-1, 1), rotated.reshape(-1, 1)).reshape(stds.shape)
    return jnp.zeros_like(rotated)


def _mixed(coupling: jax.Array | None, stds: jax.Array, columns: jax.Array) -> jax.Array:
    """What a coupling within each column adds, by the divided differences of x^-1/2."""
    if coupling is None:
        return jnp.zeros_like(columns)
    product = stds[:, None] * stds[None]
    slopes = -product / (stds[:, None] + stds[None]) * product
    return _einsum("ijk,jk->ik", slopes * coupling[..., None], columns)
