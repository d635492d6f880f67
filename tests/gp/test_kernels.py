import jax
import numpy as np
import pytest
from oracles import assert_gradients
from sklearn.gaussian_process import kernels as peer

from reliability_jax import gp

RNG = np.random.default_rng(0)
SCALES = np.array([0.5, 2.0, 1.0])


@pytest.mark.parametrize(
    ("kernel", "wanted", "features"),
    [
        (gp.RBF(SCALES, amplitude=2), 4 * peer.RBF(SCALES), 3),
        (gp.RBF(6), peer.RBF(6), 37),
        (gp.Matern12(2), peer.Matern(2, nu=0.5), 3),
        (gp.Matern32(SCALES), peer.Matern(SCALES, nu=1.5), 3),
        (gp.Matern52(2), peer.Matern(2, nu=2.5), 3),
        (gp.RationalQuadratic(2, shape=0.5), peer.RationalQuadratic(2, 0.5), 3),
        (gp.Periodic(0.5, period=2), peer.ExpSineSquared(0.5, 2), 1),
        ((gp.Linear() + gp.Constant(amplitude=2)) * gp.RBF(), peer.DotProduct(2) * peer.RBF(), 3),
    ],
)
def test_against_scikit_learn(kernel, wanted, features):
    a, b = RNG.standard_normal((5, features)), RNG.standard_normal((4, features))
    np.testing.assert_allclose(kernel(a, b), wanted(a, b), 1e-12)
    assert kernel(a.astype(np.float32)).dtype == np.float32


def test_near_points_far_from_the_origin_keep_their_distance():
    found = gp.RBF()(np.float32([10000.0]), np.float32([10000.5]))
    np.testing.assert_allclose(found, [[0.882497]], 1e-6)


def test_a_periodic_kernel_in_several_dimensions_is_a_covariance():
    assert np.linalg.eigvalsh(gp.Periodic()(RNG.standard_normal((60, 3)))).min() > -1e-12


def test_gradients_with_the_diagonal_included():
    def matrix(x, scales):
        return (gp.Matern12(scales) + gp.Matern32(scales) * gp.Periodic(scales, period=scales))(x)

    assert_gradients(matrix, RNG.standard_normal((4, 3)), SCALES)


def test_bad_hyperparameters():
    with pytest.raises(ValueError, match="length_scale must be finite and positive"):
        gp.RBF(-1)
    with pytest.raises(ValueError, match="for 2 features"):
        gp.RBF(SCALES)(np.eye(2))
    assert np.isnan(jax.jit(lambda scale: gp.Matern52(scale)(np.eye(2)))(-1.0)).all()
