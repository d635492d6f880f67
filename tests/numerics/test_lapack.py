import os
import re
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import reliability_jax as rj
from reliability_jax._numerics import lapack

pytestmark = pytest.mark.skipif(not lapack.CAN_HANG, reason="this jaxlib runs a batch in turn")


def matrices(*batch, side):
    roots = np.random.default_rng(0).standard_normal((*batch, side, 2 * side))
    return roots @ roots.swapaxes(-1, -2) / side


def batches(fn, *arguments):
    """How many matrices each LAPACK call takes on a CPU."""
    text = jax.jit(fn).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
    calls = re.findall(r"@lapack_\w+\(.* : \((.*)\) ->", text)
    shapes = (max(re.findall(r"<([\dx]+)xf", call), key=len).split("x") for call in calls)
    return {int(np.prod([int(length) for length in shape[:-2]])) for shape in shapes}


OPERATIONS = {
    "cholesky": jnp.linalg.cholesky,
    "solve": lambda a: jnp.linalg.solve(a, a[0]),
    "slogdet": lambda a: jnp.linalg.slogdet(a)[1],
    "qr": lambda a: jnp.linalg.qr(a[:, :60])[1],
    "svd": jnp.linalg.svdvals,
    "eigh": jnp.linalg.eigvalsh,
    "tridiagonal": lambda a: jax.lax.linalg.tridiagonal_solve(a[0], 9 + a[1], a[2], a),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients_are_jaxs_own_one_matrix_at_a_time(name):
    def mapped(fn):
        return jax.vmap(jax.vmap(jax.value_and_grad(lambda a: jnp.sin(fn(a)).sum())))

    own, twin = mapped(OPERATIONS[name]), mapped(lapack.without_hang(OPERATIONS[name]))
    many = matrices(3, 1, side=64)
    wanted = jax.tree.map(lambda *x: np.concatenate(x), *(jax.jit(own)(a[None]) for a in many))
    chex.assert_trees_all_close(jax.jit(twin)(many), wanted, atol=1e-9)
    assert batches(own, matrices(3, 2, side=500)) == {6}
    assert batches(twin, matrices(3, 2, side=500)) == {1}


@pytest.mark.parametrize(("count", "side"), [(1001, 7), (5, 200)])
def test_batches_that_do_not_divide_evenly(count, side):
    stack = matrices(count, side=side)
    factors = jax.jit(lapack.without_hang(jnp.linalg.cholesky))(stack)
    np.testing.assert_allclose(factors, np.linalg.cholesky(stack), atol=1e-12)


@pytest.mark.slow
def test_a_users_model_and_a_dense_mass_matrix_are_factorised_in_turn():
    def model(y):
        scales = numpyro.sample("scales", dist.HalfNormal().expand([len(y)]).to_event(1))
        numpyro.sample("y", dist.MultivariateNormal(0, jnp.diag(scales) + 1), obs=y)

    def fit(key):
        posterior, _ = rj.infer.nuts(key, joint, dense_mass=True)
        return rj.predict(key, posterior, joint, {}, draws=4)

    joint = rj.log_joint(model, {"y": np.ones(500)})
    assert batches(fit, jax.random.key(0)) == {1}


@pytest.mark.slow
def test_a_guide_is_factorised_in_turn():
    def model():
        z = numpyro.sample("z", dist.Normal().expand([500]).to_event(1))
        numpyro.sample("y", dist.Normal(z.sum()), obs=1.0)

    def guide():
        variances = numpyro.param("variances", np.ones(500))
        jitter = numpyro.sample("jitter", dist.Normal(), infer={"is_auxiliary": True})
        numpyro.sample("z", dist.MultivariateNormal(0, jnp.diag(variances) + jitter**2))

    def fit(key):
        return rj.infer.vi(key, rj.log_joint(model, {}), family=guide, draws=8)[0].vectors(key, 8)

    assert batches(fit, jax.random.key(0)) == {1}


SIDE_BY_SIDE = """
import jax, numpy as np, reliability_jax as rj
x = np.random.default_rng(0).standard_normal((8, 200, 2), np.float32)
def evidence(x):
    fits = (rj.gp.condition(rj.gp.RBF(s), x, x[:, 0], noise_std=0.5) for s in (1.0, 2.0, 3.0))
    return sum(fit.log_evidence for fit in fits)
run = jax.jit(jax.vmap(jax.grad(evidence)))
assert all(np.isfinite(run(x)).all() for _ in range(20))
def factorised(key):
    basis, triangle = jax.numpy.linalg.qr(jax.random.normal(key, (500, 40)))
    return basis.sum() + jax.scipy.linalg.solve_triangular(triangle, np.eye(40)).sum()
rj.sweep.grid(factorised, {}, key=jax.random.key(0), repeats=400)
"""


@pytest.mark.slow
def test_batches_of_fits_and_a_sweeps_own_factorisations_end_with_two_threads():
    environment = os.environ | {"PJRT_NPROC": "2"}
    subprocess.run([sys.executable, "-c", SIDE_BY_SIDE], env=environment, timeout=300, check=True)
