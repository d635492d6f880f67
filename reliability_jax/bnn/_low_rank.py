"""The leading part of the Gauss-Newton matrix, from its products with a block of vectors.

One pass over the rows finds a subspace Q, and a second gives Nystrom's G Q (Q'G Q)^+ Q'G. That
never exceeds G, so what it leaves out only makes the posterior wider. Halko, Martinsson and Tropp
(2011), arXiv:0909.4061.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import eigh, guarded, matmul
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit, vmap
from reliability_jax.bnn._curvature import chunk_size, information_roots
from reliability_jax.bnn._inputs import Inputs
from reliability_jax.bnn._network import of_row
from reliability_jax.bnn._problem import Problem, Weights

_PROBES = 16  # random vectors that measure what is left out


@pytree
class LowRank:
    """basis' diag(values) basis, for orthonormal rows `(rank, weights)`.

    Attributes:
        missed: An estimate of the trace of G less this, with what rounding may have hidden.
    """

    values: jax.Array
    basis: jax.Array
    missed: jax.Array

    def times_root(self, prior_std: jax.Array, weights: jax.Array) -> jax.Array:
        """(G + I / prior_std^2)^-1/2 weights."""
        shrinking = lax.rsqrt(self.values + prior_std**-2) - prior_std
        return prior_std * weights + matmul(shrinking * matmul(self.basis, weights), self.basis)

    move = times_root

    def left_out(self, prior_std: jax.Array) -> jax.Array:
        """The share of the variance at the training rows that comes of the rank, at most."""
        kept, lost = (
            jnp.sum(self.values / (self.values + prior_std**-2)),
            self.missed * prior_std**2,
        )
        return lost / jnp.where(lost == 0, 1, kept + lost)


def low_rank(
    key: jax.Array, problem: Problem, weights: Weights, state: PyTree, rank: int
) -> LowRank:
    """It is G itself once `rank` reaches that of G."""
    flat, unravel = ravel_pytree(weights.params)
    rank = min(rank, len(flat))

    def passed(x: Inputs, y: jax.Array, shown: jax.Array) -> PyTree:
        def network(params: PyTree) -> jax.Array:
            return vmap(lambda row: of_row(problem.network.apply, params, state, row))(x)

        out, push = jax.linearize(network, weights.params)
        return push, information_roots(problem, weights, out, y, shown)

    def products(x: Inputs, y: jax.Array, shown: jax.Array, vectors: jax.Array) -> jax.Array:
        push, roots = passed(x, y, shown)
        pull = jax.linear_transpose(push, weights.params)

        def product(vector: jax.Array) -> jax.Array:
            bent = matmul(roots.mT, matmul(roots, push(unravel(vector))[..., None]))
            return jnp.asarray(ravel_pytree(pull(bent[..., 0]))[0])

        return map_bounded(product, vectors)

    times = problem.data.summer(products, chunk_size(problem, passed))
    start = jax.random.normal(key, (rank + _PROBES, len(flat)), flat.dtype)
    subspace, probes = _subspace(times(start[:rank]), start[rank:])
    return _nystrom(subspace, probes, times(jnp.vstack([subspace, probes])))


@jit
@guarded
def _subspace(products: jax.Array, probes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Orthonormal rows, and the part of each probe that lies outside them."""
    subspace = jnp.linalg.qr(products.T)[0].T
    return subspace, probes - matmul(matmul(probes, subspace.T), subspace)


@jit
@guarded
def _nystrom(subspace: jax.Array, probes: jax.Array, products: jax.Array) -> LowRank:
    products, probed = products[: len(subspace)], products[len(subspace) :]
    # QR leaves the rows in rough order of size. So each entry is taken from the smaller of its two
    # products, and the rows are brought to one scale, which keeps small eigenvalues' digits.
    eps, inner = jnp.finfo(products.dtype).eps, matmul(subspace, products.T)
    inner, own = jnp.triu(inner) + jnp.triu(inner, 1).T, jnp.diagonal(inner)
    least = eps**0.5 * abs(own).max()
    units = lax.rsqrt(jnp.where(least == 0, 1, jnp.maximum(own, least)))
    values, turn = eigh(units[:, None] * inner * units[None])
    floor = 8 * eps * values[-1]
    rounding = values <= floor
    scales = jnp.where(rounding, 0, lax.rsqrt(jnp.where(rounding, 1, values)))
    root = matmul(scales[:, None] * turn.T * units[None], products)
    # By way of QR, since a tall matrix's SVD may ask for a square factor.
    tall, square = jnp.linalg.qr(root.T)
    left, singular, _ = jnp.linalg.svd(square)
    # The approximation is exact within the subspace, so the probes lose nothing by avoiding it.
    missed = (sum_of(probes * probed) - jnp.sum(matmul(probes, root.T) ** 2)) / len(probes)
    return LowRank(singular**2, matmul(tall, left).T, abs(missed) + rounding.sum() * floor * least)
