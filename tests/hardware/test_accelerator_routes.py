"""What only an accelerator would run, run on a CPU and held to float64."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import chex
import h100
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_gradients, exact_ridge

import reliability_jax as rj
from reliability_jax._numerics import checks, memory
from reliability_jax._numerics.convolutions import fast_convolutions
from reliability_jax._numerics.svd import scaled_svd

KEY, EPS = jax.random.key(0), np.finfo("f4").eps


@contextmanager
def as_on_a_gpu():
    def branch(*args, default, cuda=None, **others):
        return (cuda or default)(*args)

    with mock.patch.object(jax.lax, "platform_dependent", branch), h100.as_default_device():
        yield


def designs(rows, columns):
    """Each with its rank."""
    rng, full = np.random.default_rng(0), min(rows, columns)
    plain = rng.standard_normal((rows, columns))
    left, _, right = np.linalg.svd(plain, full_matrices=False)
    return [
        (plain, full),
        (1e-15 * plain, full),
        (1e15 * plain, full),
        (left @ right, full),
        (left * np.logspace(0, -3, full) @ right, full),
        (plain[:, :5] @ plain[:5], 5),
        (plain[np.arange(rows) % 3], 3),
        (plain[:, np.arange(columns) % 3], 3),
        (np.ones_like(plain), 1),
        (np.eye(rows, columns), full),
        (0 * plain, 0),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2100, 33), (12, 40)])
def test_a_batch_of_svds(shape):
    X, ranks = map(np.array, zip(*designs(*shape), strict=True))
    with as_on_a_gpu():
        svd = jax.device_get(jax.jit(jax.vmap(scaled_svd))(X.astype("f4")))
    np.testing.assert_array_equal((svd.values != 0).sum(axis=1), ranks)
    assert not svd.doubtful.any()
    for matrix, left, values, right, rank in zip(X, *svd[:3], ranks, strict=True):
        wanted = np.linalg.svd(matrix, compute_uv=False)
        # The library counts 50 eps of the largest value as rounding, and 16 eps of a basis.
        np.testing.assert_allclose(values, wanted, 0, 50 * EPS * wanted[0])
        np.testing.assert_allclose(left * values @ right.T, matrix, 0, 50 * EPS * wanted[0])
        for basis in (np.float64(left[:, :rank]), np.float64(right[:, :rank])):
            np.testing.assert_allclose(basis.T @ basis, np.eye(rank), 0, 16 * EPS)


@pytest.mark.parametrize(("dtype", "decades", "shape"), [("f4", 8, (45, 30)), ("f8", 15, (28, 36))])
def test_columns_of_wildly_different_scales(dtype, decades, shape):
    rng = np.random.default_rng(0)
    scales = 10 ** rng.uniform(-decades, decades, shape[1])
    X = (rng.standard_normal(shape) * scales).astype(dtype)
    y = rng.standard_normal(len(X)).astype(dtype)
    with as_on_a_gpu():
        found = rj.exact.ridge(X, y, 0) * scales
    wanted = exact_ridge(X, y, 0)[0] * scales
    # With its columns scaled, X has a condition number of about 30.
    np.testing.assert_allclose(found, wanted, 0, 300 * np.finfo(dtype).eps * abs(wanted).max())


def test_the_gradient_at_a_design_of_low_rank():
    with as_on_a_gpu():
        assert_gradients(rj.exact.ridge, np.outer([1.0, 2, 3], [1, 200]), np.arange(3.0), 0.7)


@pytest.mark.slow
def test_risks_and_their_slopes_are_those_of_a_cpu():
    # 16 and 31 fill the last trip of a loop, and the others start part of the way through one.
    n, d = np.array([[1], [16], [31], [7], [20]]), np.array([[4], [40], [31], [3], [21]])

    def risks(ridge):
        drawn = rj.risk.sample(KEY, n, d, ridge, trials=3, noise_std=0.5)
        return drawn, rj.risk.expected(n, d, ridge, noise_std=0.5)

    with_slopes = partial(jax.jvp, risks, (np.array([0.1, 3]),), (np.ones(2),))
    wanted = with_slopes()
    with as_on_a_gpu():
        chex.assert_trees_all_close(with_slopes(), wanted, rtol=1e-10)


def test_filters_are_those_of_a_cpu():
    images = np.random.default_rng(0).random((2, 9, 12, 3))
    wanted = rj.corrupt.zoom_blur(KEY, images, 3)
    with as_on_a_gpu():
        np.testing.assert_allclose(rj.corrupt.zoom_blur(KEY, images, 3), wanted, rtol=1e-12)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_convolutions_are_left_as_they_are(platform):
    def convolve(x, w):
        return jax.lax.conv(x, w, (1, 1), "SAME")

    traced = jax.jit(fast_convolutions(convolve)).trace(
        np.ones((2, 3, 8, 8)), np.ones((4, 3, 3, 3))
    )
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "[b, f, 0, 1]x[o, i, 0, 1]" in text
    assert "transpose" not in text


@pytest.mark.parametrize(
    ("limit", "working"), [(h100.MEMORY * 3 // 4, 2**31), (12e9, 2**29), (3e9, 2**27), (0, 2**28)]
)
def test_sizes_follow_the_devices_limit_and_not_what_is_free(limit, working):
    stats = {"bytes_limit": limit, "bytes_in_use": limit - 1} if limit else None
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    program = jax.make_jaxpr(jnp.sin)(np.ones(2**18, "f4"))
    with mock.patch.object(memory, "default_device", return_value=device):
        assert memory.default_batch_size(program) == memory.for_device(256) == working // 2**20


def test_a_large_array_is_fetched_from_its_device_only_to_word_an_error():
    good, bad = jnp.ones(3), jnp.array([1, jnp.nan])
    with mock.patch.object(checks, "_is_large_and_remote", return_value=True):
        with mock.patch.object(checks, "require", side_effect=AssertionError):
            assert checks.checked("x", good, checks.FINITE, good.dtype) is good
        with pytest.raises(ValueError, match="x must be finite"):
            checks.checked("x", bad, checks.FINITE, bad.dtype)
