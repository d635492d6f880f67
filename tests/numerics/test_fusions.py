"""Sizes at which jaxlib 0.10.2 gives wrong sums of products on a CPU, against NumPy."""

import ast
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reliability_jax as rj
from reliability_jax._numerics import fusions, linalg, programs, weighted
from reliability_jax.sweep._identity import _parts


def drawn(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.uniform(0.5, 1.5, shape).astype(dtype) for shape in shapes]


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, 64 * np.finfo(found.dtype).eps)


def test_means_of_many_scores_under_many_weights():
    values, weights = drawn((100, 3), (500, 3))
    means = jax.vmap(jax.vmap(weighted.mean, (None, 0)), (0, None))
    assert_close(jax.jit(means)(values, weights), values @ weights.T / weights.sum(axis=1))


@pytest.mark.parametrize(
    ("fn", "shapes", "dtype"),
    [
        (lambda a, b: -(b * a).sum(-1), [(100, 500, 3), (1, 500, 3)], np.float32),
        (lambda a, b: (b * a).sum(1), [(2, 3, 32_009), (1, 3, 32_009)], np.float32),
        (lambda a, b: a / (b * a).sum(1, keepdims=True), [(14_950, 7), (1, 7)], np.float32),
        (lambda a, b: ((a @ b.T) ** 2).sum(0), [(3, 3), (20_000, 3)], np.float64),
    ],
)
def test_others_code_is_right_under_a_guard(fn, shapes, dtype):
    arrays = drawn(*shapes, dtype=dtype)
    assert_close(jax.jit(linalg.guarded(jax.jit(fn)))(*arrays), fn(*arrays))


def test_a_thin_matrix_product_is_right():
    a, b = drawn((3, 3), (20_000, 3), dtype=np.float64)
    assert_close(jax.jit(lambda a, b: linalg.matmul(a, b.T).max(0))(a, b), (a @ b.T).max(0))


def test_a_log_density_at_many_points():
    x, points = drawn((500, 3), (100, 3))

    def log_prior(z):
        return jnp.log((jnp.asarray(x) * z[None]).sum(axis=1)).sum()

    with jax.enable_x64(False):
        density = rj.LogJoint.from_functions(log_prior, None, points[0]).log_density
        value = jax.jit(jax.vmap(density))(points)
    assert_close(value, np.log(np.float64(points) @ x.T).sum(axis=1))


def test_fences_do_not_pile_up_or_change_a_stores_fingerprint():
    def fn(a):
        return jnp.sum(a * (a @ a), axis=1)

    plain, twice = (
        jax.make_jaxpr(each)(*drawn((3, 3))) for each in (fn, fusions.fenced(fusions.fenced(fn)))
    )
    assert (
        sum(e.primitive is fusions.FENCE for e in programs.equations(twice)) == 2 * fusions.CAN_ERR
    )
    assert list(_parts(twice)) == list(_parts(plain))


def test_the_library_sums_products_behind_a_fence():
    """Write `sum_of(a * b)` for `jnp.sum(a * b)`. A study's cells get theirs from the sweep."""
    root = Path(rj.__file__).parent
    bare = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        if not path.is_relative_to(root / "studies") and not path.is_relative_to(root / "testing")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) == "jnp.sum"
        and isinstance(getattr(node.args[0], "op", None), ast.Mult)
    ]
    assert not bare
