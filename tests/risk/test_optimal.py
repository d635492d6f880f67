import numpy as np
import pytest
from oracles import assert_gradients

import reliability_jax as rj


def test_reference_value():
    best = rj.risk.optimal_ridge([100, 7], 200, noise_std=0.5, input_noise_std=0.5)
    np.testing.assert_allclose(best.id_ridge, 50)
    assert best.ood_ridge[0] == pytest.approx(95.416, abs=5e-4)


@pytest.mark.parametrize("noise_std", [0.0, 0.4])
def test_no_penalty_on_a_fine_grid_does_better(noise_std):
    n, d = 20, np.array([[1], [12], [19], [20], [22], [90]])
    scales = {"input_noise_std": 0.6, "covariate_shift_std": 0.5, "signal_norm": 2.0}
    best = rj.risk.optimal_ridge(n, d, noise_std=noise_std, **scales)
    for name, ridge in [("id_risk", best.id_ridge), ("ood_risk", best.ood_ridge)]:
        rivals = np.broadcast_to(np.logspace(-6, 4, 300), (len(d), 300))
        ridges = np.c_[ridge, ridge * 0.999, ridge * 1.001, rivals]
        risks = getattr(rj.risk.expected(n, d, ridges, noise_std=noise_std, **scales), name)
        np.testing.assert_array_less(risks[:, 0], risks.min(axis=1) + 1e-12)


def test_edge_cases():
    best = rj.risk.optimal_ridge(9, 4, noise_std=[1, 0, 1], signal_norm=[0, 1, 1])
    np.testing.assert_allclose([best.id_ridge, best.ood_ridge], [[np.inf, 0, 4]] * 2)


@pytest.mark.slow
def test_gradients_are_implicit():
    def best(noise, jitter):
        return rj.risk.optimal_ridge(10, [4, 30], noise_std=noise, input_noise_std=jitter)

    assert_gradients(best, 0.5, 0.7)
