"""One factorisation of X that serves every ridge penalty, and differentiates at any X.

Singular vectors have no derivative where singular values repeat, though every result built on them
has one. So X = U M V' is kept with a square core M, which is diagonal in value but takes a full
matrix as its derivative, while U and V only turn out of their own spans.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.lapack import without_hang
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.svd import WELL_RESOLVED, scaled_svd
from reliability_jax._numerics.typed import PyTree

T = TypeVar("T")
_TWO_DIGITS = 200  # times eps times the largest singular value
_PROJECTION = 16  # the error of projecting on the basis, in units of eps


class Gram(NamedTuple):
    """S = X'X = V M'M V'. Methods act on the last axis; `ridge` is a scalar."""

    basis: jax.Array  # V: (d, m), with zero columns past the rank
    values: jax.Array  # the singular values: (m,), with no derivative of their own
    coupling: jax.Array  # M - diag(values): (m, m) zeros that carry the derivative of M
    seen: jax.Array  # (d,): coordinates known to lie wholly in the row space of X
    doubtful: jax.Array  # this and `hidden` are as in `Svd`
    hidden: jax.Array

    @property
    def rank(self) -> jax.Array:
        """The numerical rank of X."""
        return jnp.sum(self.values != 0)

    @property
    def core(self) -> jax.Array:
        """M."""
        return jnp.diag(self.values) + self.coupling

    @property
    def transposed(self) -> "Gram":
        """With M' for M, so that `solve` inverts X X' + ridge I in the coordinates of U."""
        return self._replace(coupling=self.coupling.T)

    @property
    def keeps_two_digits(self) -> jax.Array:
        """Whether no singular value was dropped, and each is known to about 1%."""
        least = _TWO_DIGITS * float(jnp.finfo(self.values.dtype).eps) * self.values[0]
        return (self.hidden == 0) & ((self.values == 0) | (self.values > least)).all()

    def times_core_gram(self, v: jax.Array) -> jax.Array:
        """M'M v."""
        return matmul(matmul(v, self.core.T), self.core)

    def gains(self, ridge: jax.Array) -> jax.Array:
        """1 / (values^2 + ridge), and 0 past the rank."""
        dropped = self.values == 0
        return jnp.where(dropped, 0, 1 / jnp.where(dropped, 1, self.values**2 + ridge))

    def solve(self, ridge: jax.Array, v: jax.Array) -> jax.Array:
        """(M'M + ridge I)^-1 v within the rank, in O(m) for each vector."""
        gains = jnp.broadcast_to(lax.stop_gradient(self.gains(ridge)), v.shape)
        return jnp.asarray(
            lax.custom_linear_solve(
                lambda x: self.times_core_gram(x) + ridge * x,
                v,
                lambda _, b: gains * b,
                symmetric=True,
            )
        )

    def null_part(self, v: jax.Array) -> jax.Array:
        """The projection of vectors of length d on the null space of X."""
        rest = v - matmul(matmul(v, self.basis), self.basis.T)
        # Callers divide by a tiny or zero ridge, so what is known to be zero must be exactly so.
        rest -= lax.stop_gradient(jnp.where(jnp.broadcast_to(self.seen, v.shape), rest, 0))
        return jnp.where(self.rank == v.shape[-1], 0, rest)

    def null_square(self, rows: jax.Array) -> jax.Array:
        """|null_part|^2 of each row, and 0 where all of that is the projection's own rounding."""
        rest, sizes = self.null_part(rows), abs(self.basis)
        rounding = (
            _PROJECTION * jnp.finfo(rest.dtype).eps * matmul(matmul(abs(rows), sizes), sizes.T)
        )
        square = jnp.sum(rest**2, axis=-1)
        return square - lax.stop_gradient(jnp.where((abs(rest) <= rounding).all(-1), square, 0))

    def resolved(self, ridge: jax.Array) -> jax.Array:
        """Whether the dtype resolves every direction that a fit with this penalty depends on."""
        floor = WELL_RESOLVED * float(jnp.finfo(self.values.dtype).eps) * self.values[0]
        # At 0 the fit is by definition that of the numerical rank.
        swamped = (ridge == 0) | (ridge >= (10 * self.hidden) ** 2)
        return jnp.isfinite(floor) & swamped & (~self.doubtful | (ridge > floor**2))


@jax.custom_jvp
def factorise(X: jax.Array) -> tuple[jax.Array, Gram]:
    """U and the factors of X'X for an (n, d) matrix."""
    left, values, right, doubtful, hidden = scaled_svd(X)
    used = (X != 0).any(axis=0)
    seen = used & (jnp.sum(values != 0) == used.sum())
    return left, Gram(right, values, jnp.zeros(2 * values.shape, X.dtype), seen, doubtful, hidden)


@factorise.defjvp
def _(primals: PyTree, tangents: PyTree) -> tuple[tuple[jax.Array, Gram], tuple[jax.Array, Gram]]:
    (X,), (dX,) = primals, tangents
    left, gram = factorise(X)
    d_core = matmul(left.T, matmul(dX, gram.basis))
    inverse_t = gram.solve(jnp.zeros((), X.dtype), gram.core)
    d_left = matmul(matmul(dX, gram.basis) - matmul(left, d_core), inverse_t.T)
    d_basis = matmul(matmul(dX.T, left) - matmul(gram.basis, d_core.T), inverse_t)
    fixed: PyTree = jax.tree.map(jax.custom_derivatives.zero_from_primal, gram)
    return (left, gram), (d_left, fixed._replace(basis=d_basis, coupling=d_core))


def _differentiated_as(dense: Callable[..., T]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Give a formula in the singular values the derivatives of its twin in the full core."""

    def decorate(diagonal: Callable[..., T]) -> Callable[..., T]:
        fn = jax.custom_jvp(diagonal)
        fn.defjvp(lambda primals, tangents: jax.jvp(dense, primals, tangents))
        return fn

    return decorate


def _dense_traces(gram: Gram, ridge: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    inverse = gram.solve(ridge, jnp.eye(len(weight), dtype=weight.dtype))
    sandwich = gram.solve(ridge, gram.solve(ridge, matmul(gram.core.T, gram.core)).T)
    return sum_of(weight * sandwich), sum_of(weight * inverse)


@_differentiated_as(_dense_traces)
def traces(gram: Gram, ridge: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    """tr(W G M'M G) and tr(W G) within the rank, for G = (M'M + ridge I)^-1 and symmetric W."""
    gains, diagonal = gram.gains(ridge), jnp.diagonal(weight)
    return sum_of(diagonal * (gram.values * gains) ** 2), sum_of(diagonal * gains)


def _dense_row_forms(gram: Gram, ridge: jax.Array, rows: jax.Array) -> jax.Array:
    return sum_of(rows * gram.solve(ridge, rows), axis=-1)


@_differentiated_as(_dense_row_forms)
def row_forms(gram: Gram, ridge: jax.Array, rows: jax.Array) -> jax.Array:
    """v'G v for each row v, with G as in `traces`."""
    return matmul(rows**2, gram.gains(ridge))


@without_hang
def _dense_log_det(gram: Gram, ridge: jax.Array) -> jax.Array:
    identity = jnp.eye(len(gram.values), dtype=ridge.dtype)
    return jnp.asarray(jnp.linalg.slogdet(identity + matmul(gram.core.T, gram.core) / ridge)[1])


@_differentiated_as(_dense_log_det)
def log_det(gram: Gram, ridge: jax.Array) -> jax.Array:
    """log det(I + X'X / ridge), for a positive ridge."""
    return jnp.sum(jnp.log1p(gram.values**2 / ridge))
