"""An SVD in plain array operations, so that under `vmap` a whole batch takes each step at once.

An accelerator's own library takes all but tiny matrices one after another. Here Householder's
reflections make the matrix triangular, and Jacobi's rotations then make its rows orthogonal. Both
leave in each column an error in proportion to that column. Drmac and Veselic (2008),
doi:10.1137/050639193.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.linalg import matmul

_MOST_SWEEPS = 60  # about ten are needed


class _Pairs(NamedTuple):
    rows: jax.Array  # (2, pairs, length): row i of the first half meets row i of the second
    cosine: jax.Array  # the largest that this sweep has met


def jacobi_svd(X: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The thin `U, s, V'`, with NaN in `s` if the rotations do not settle.

    The squares of X must not overflow. A singular value whose square is near underflow becomes 0,
    and so does its row of V'.
    """
    q, r = householder_qr(X)
    rotation, rows, settled = _orthogonalised(r)
    squares = jnp.sum(rows**2, axis=1)
    values = jnp.where(squares < _negligible(X), 0, jnp.sqrt(squares))
    order = jnp.argsort(-values)
    right_t = rows / jnp.where(values == 0, jnp.inf, values)[:, None]
    return matmul(q, rotation[order].T), jnp.where(settled, values[order], jnp.nan), right_t[order]


def householder_qr(X: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The thin Q and R."""
    places, m = jnp.arange(len(X)), min(X.shape)

    def clear_below(columns: jax.Array, k: jax.Array) -> tuple[jax.Array, jax.Array]:
        column = jnp.where(places >= k, columns[k], 0)
        square, first = jnp.sum(column**2), column[k]
        length = jnp.copysign(jnp.sqrt(square), first)
        norm = jnp.where(square < _negligible(X), jnp.inf, jnp.sqrt(square + length * first))
        mirror = jnp.where(places == k, first + length, column) / norm
        return _reflected(columns, mirror), mirror

    columns, mirrors = lax.scan(clear_below, X.T, jnp.arange(m))
    axes = jnp.eye(m, len(X), dtype=X.dtype)
    q_t, _ = lax.scan(lambda now, own: (_reflected(now, own), None), axes, mirrors, reverse=True)
    return q_t.T, jnp.triu(columns[:, :m].T)


def _negligible(X: jax.Array) -> float:
    """Below this, a sum of squares may have lost terms to underflow."""
    return float(jnp.finfo(X.dtype).tiny / jnp.finfo(X.dtype).eps)


def _reflected(vectors: jax.Array, mirror: jax.Array) -> jax.Array:
    """Each row, in the plane normal to `mirror`, whose squared length is 2, or 0 for no change."""
    return vectors - sum_of(vectors * mirror[None], axis=1, keepdims=True) * mirror[None]


def _orthogonalised(R: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """An orthogonal J such that J R has orthogonal rows, J R, and whether they have settled."""
    (m, d), half = R.shape, max(-(-len(R) // 2), 2)
    tolerance = max(8, d**0.5) * float(jnp.finfo(R.dtype).eps)  # above the rounding of a cosine
    # A round-robin tournament: one row keeps its seat, and the others move one place round.
    circle = np.r_[1:half, 2 * half - 1 : half - 1 : -1]
    seats = np.arange(2 * half)
    seats[circle] = np.roll(circle, 1)

    def rotate(_: jax.Array, now: _Pairs) -> _Pairs:
        x, y = now.rows[..., :d]
        xx, yy, xy = (sum_of(a * b, axis=1, keepdims=True) for a, b in ((x, x), (y, y), (x, y)))
        empty = jnp.minimum(xx, yy) < _negligible(R)
        cosine = jnp.where(empty, 0, abs(xy) / (jnp.sqrt(xx) * jnp.sqrt(yy)))
        gap = (yy - xx) / 2
        # Even at a cosine below eps: the tiny entries of a graded matrix depend on it.
        tangent = jnp.where(cosine > 0, xy / (gap + jnp.copysign(jnp.hypot(gap, xy), gap)), 0)
        secant = jnp.sqrt(1 + tangent**2)
        # Rutishauser's form, in which small rotations do not stretch the rows.
        sine, half_tangent = tangent / secant, tangent / (1 + secant)
        x, y = now.rows
        turned = jnp.concatenate(
            [x - sine * (y + half_tangent * x), y + sine * (x - half_tangent * y)]
        )
        return _Pairs(turned[seats].reshape(now.rows.shape), jnp.maximum(now.cosine, cosine.max()))

    def sweep(state: tuple[jax.Array, _Pairs]) -> tuple[jax.Array, _Pairs]:
        count, now = state
        return count + 1, lax.fori_loop(0, len(circle), rotate, now._replace(cosine=0 * now.cosine))

    def unsettled(state: tuple[jax.Array, _Pairs]) -> jax.Array:
        count, now = state
        return (count < _MOST_SWEEPS) & (now.cosine > tolerance)

    # J is carried beside R. After a whole sweep, each row is back in its own seat.
    both = jnp.pad(jnp.hstack([R, jnp.eye(m, dtype=R.dtype)]), ((0, 2 * half - m), (0, 0)))
    start = _Pairs(both.reshape(2, half, d + m), jnp.ones((), R.dtype))
    _, last = lax.while_loop(unsettled, sweep, (jnp.asarray(0), start))
    both = last.rows.reshape(both.shape)[:m]
    return both[:, d:], both[:, :d], last.cosine <= tolerance
