"""Inputs that are pytrees give the fits of the same numbers in one array."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import reliability_jax as rj

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((12, 3)), RNG.standard_normal(12)
PARTS = {"a": X[:, :2], "b": {"c": X[:, 2]}}
PLAIN, LIKELIHOOD = rj.bnn.mlp(1, [3], dropout=0.2), rj.bnn.Gaussian(0.5)
KEY = jax.random.key(0)
# Both forms take the same steps, and differ by float64's rounding, which a few steps magnify.
CLOSE = {"rtol": 1e-9, "atol": 1e-9}


class Pair(NamedTuple):
    left: jax.Array
    right: jax.Array


def joined(x):
    return jnp.column_stack(jax.tree.leaves(x))


JOINING = rj.bnn.Network(
    lambda key, x: PLAIN.init(key, joined(x)),
    lambda params, state, x, **options: PLAIN.apply(params, state, joined(x), **options),
)


def given(network, x):
    params = PLAIN.init(KEY, X)[0]
    return rj.bnn.single(KEY, network, LIKELIHOOD, x, Y, params=params, epochs=0)[0]


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("method", "options"),
    [
        (rj.bnn.ensemble, {"members": 2, "mask": np.arange(12) > 1}),
        (rj.bnn.dropout, {}),
        (rj.bnn.vi, {}),
        (rj.bnn.ivon, {}),
        (rj.bnn.swag, {"snapshots": 2, "draws": 2}),
        (rj.bnn.laplace, {}),
        (rj.bnn.laplace, {"subset": "all"}),
        (rj.bnn.sgmcmc, {"chains": 1, "warmup": 2, "draws": 8, "thin": 1}),
    ],
)
def test_a_dict_gives_the_fit_of_its_columns(method, options):
    def mean(network, x):
        training = {"epochs": 2, "batch_size": 5, "validation": (x, Y)}
        fitted, _ = method(KEY, network, LIKELIHOOD, x, Y, **training, **options)
        return fitted.predict(KEY, x, draws=3).mean

    np.testing.assert_allclose(mean(JOINING, PARTS), mean(PLAIN, X), **CLOSE)


@pytest.mark.parametrize("x", [PARTS, Pair(X[:, :2], X[:, 2])], ids=["dict", "own class"])
def test_a_fit_of_a_pytree_is_saved_and_loaded(x, tmp_path):
    fitted = given(JOINING, x)
    rj.io.save(tmp_path / "fit.npz", fitted)
    loaded = rj.io.load(tmp_path / "fit.npz", (JOINING, LIKELIHOOD, Pair))
    exact = PLAIN.apply(PLAIN.init(KEY, X)[0], None, X, key=None, train=False)[0][:, 0]
    np.testing.assert_allclose(loaded.predict(KEY, x).mean, exact, **CLOSE)
    with pytest.raises(rj.InputError, match="form of the training inputs"):
        loaded.predict(KEY, X)


def test_lists_of_rows_and_frames_are_one_array_and_a_tuple_of_arrays_is_not():
    def form(x):
        return jax.eval_shape(lambda: given(JOINING, x))._row

    for x in X.tolist(), list(X), tuple(X), pd.DataFrame(X):
        assert form(x) == ((3,), "float64")
    assert len(form((X[:, :2], X[:, 2])).parts) == 2


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"a": X, "b": X[:5]}, r"x.b has shape \(5, 3\)"),
        ({"a": X, "b": 1.0}, r"x.b has shape \(\)"),
        ({}, "holds no array"),
        ({"a": X[:, :2], "b": np.full(12, np.nan)}, "x.b must be finite"),
    ],
)
def test_a_bad_part_is_named(x, message):
    with pytest.raises(rj.InputError, match=message):
        given(JOINING, x)
