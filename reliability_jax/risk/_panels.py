"""Gauss-Legendre rules for integrals against a normal density."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from reliability_jax._numerics.linalg import matmul


def normal_density(z: jax.Array) -> jax.Array:
    """Of a standard normal."""
    return jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def panels(edges: jax.Array, nodes: int) -> tuple[jax.Array, jax.Array]:
    """The places and weights of a rule with this many nodes between each edge and the next."""
    places, weights = (jnp.asarray(part, edges.dtype) for part in _rule(len(edges) - 1, nodes))
    # As products, since XLA would fuse slices into the integrand, and then not vectorise it.
    return matmul(edges, places), matmul(jnp.diff(edges), weights)


def running_integral(shares: jax.Array, nodes: int) -> jax.Array:
    """The integral from the first edge to each place, from the integrand times the weights."""
    return matmul(shares, jnp.asarray(_running(len(shares) // nodes, nodes), shares.dtype))


def total(shares: jax.Array) -> jax.Array:
    """The sum, as a product, which a CPU takes faster for many short vectors."""
    return matmul(shares, jnp.ones_like(shares))


@functools.cache
def _running(count: int, nodes: int) -> NDArray[np.float64]:
    """Earlier panels count in full, and a place's own as its interpolating polynomial does."""
    x, _ = legendre.leggauss(nodes)
    through_each = legendre.legvander(x, nodes - 1).T * (np.arange(nodes)[:, None] + 0.5)
    own = legendre.legval(x, legendre.legint(through_each, lbnd=-1))
    earlier = np.kron(np.tri(count, k=-1).T, np.ones((nodes, nodes)))
    return np.asarray(earlier + np.kron(np.eye(count), own), float)


@functools.cache
def _rule(count: int, nodes: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The matrices that take the edges to the places, and the widths to the weights."""
    x, weights = legendre.leggauss(nodes)
    left, right = np.eye(count + 1, count), np.eye(count + 1, count, -1)
    places = np.kron(left, (1 - x) / 2) + np.kron(right, (1 + x) / 2)
    return np.asarray(places, float), np.asarray(np.kron(np.eye(count), weights / 2), float)
