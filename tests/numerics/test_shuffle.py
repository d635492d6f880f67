import math

import jax
import numpy as np
import pytest
from scipy import stats

import reliability_jax as rj


def orders(rows, count):
    keys = jax.random.split(jax.random.key(0), count)
    return np.asarray(jax.vmap(lambda key: rj.permutation(key, rows))(keys))


@pytest.mark.parametrize("rows", [2, 3, 6])
def test_all_orders_are_equally_likely(rows):
    _, counts = np.unique(orders(rows, 100_000), axis=0, return_counts=True)
    assert len(counts) == math.factorial(rows)
    assert stats.chisquare(counts).pvalue > 1e-4


def test_a_long_order_forgets_places_and_neighbours():
    found, rows = orders(1503, 2000), np.arange(1503)
    np.testing.assert_array_equal(np.sort(found), np.broadcast_to(rows, found.shape))
    for moves in (found - rows, found + rows, np.diff(found)):
        counts = np.bincount(moves.ravel() % 1503)[1:]
        assert stats.chisquare(counts).pvalue > 1e-4
    assert orders(1, 1) == 0
