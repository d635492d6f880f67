import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import reliability_jax as rj
from reliability_jax._numerics.gram import factorise
from reliability_jax._numerics.linalg import matmul

X = np.arange(12.0, dtype="f4").reshape(3, 4) ** 2


def _everything(X, prior_std):
    fit = rj.exact.linear(X, X[:, 0], prior_std=prior_std, noise_std=1)
    results = (
        rj.exact.ridge(X, X[:, 0], prior_std),
        (fit.log_evidence, fit.covariance, fit.predict(X), fit.sample(jax.random.key(0), 2)),
        rj.risk.conditional(X, X[0], prior_std, noise_std=1, id_cov=np.eye(4, dtype="f4")),
        rj.risk.expected(3, 4, prior_std, noise_std=1),
    )
    return sum(leaf.sum() for leaf in jax.tree.leaves(results))


def _equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


@pytest.mark.slow
def test_the_gram_matrix_keeps_float32_precision():
    _, gram = factorise(np.full((256, 256), 1 + 2**-12, "f4"))
    root = matmul(gram.core, gram.basis.T)
    np.testing.assert_allclose(matmul(root.T, root), 256.12502, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_every_product_asks_for_full_precision():
    """A CPU ignores the request, so read it off the program, gradients included."""
    jaxpr = jax.make_jaxpr(jax.value_and_grad(_everything, (0, 1)))(X, np.float32(1)).jaxpr
    products = [e for e in _equations(jaxpr) if e.primitive.name == "dot_general"]
    assert {e.params["precision"] for e in products} == {(jax.lax.Precision.HIGHEST,) * 2}
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_programs_lower_for_accelerators(platform):
    with jax.enable_x64(False):
        lowered = jax.jit(_everything).trace(X, 1.0).lower(lowering_platforms=(platform,))
    assert "lapack" not in lowered.as_text()


def test_penalties_share_one_factorisation():
    def fits(priors):
        return jax.vmap(lambda s: rj.exact.linear(X, X[:, 0], prior_std=s, noise_std=1).mean)(
            priors
        )

    equations = _equations(jax.make_jaxpr(fits)(np.ones(5, "f4")).jaxpr)
    assert {e.invars[0].aval.ndim for e in equations if "svd" in e.primitive.name} == {2}
