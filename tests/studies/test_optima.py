import numpy as np

from reliability_jax.studies._risk.optima import best_ridge, scanned_ridges

RIDGES = scanned_ridges(np.array([1, 1e-3, 0]), np.array([100]), np.array([1e4]))


def search(risk_at):
    return best_ridge(risk_at, RIDGES, np.stack([risk_at(ridge) for ridge in RIDGES]))


def test_the_best_shrinkage_of_one_coefficient_has_three_digits():
    noise = np.geomspace(1e-2, 1e4, 200)  # and the best ridge, for a signal of 1
    found = search(lambda ridge: (ridge**2 + 100 * noise) / (100 + ridge) ** 2)
    np.testing.assert_allclose(found, noise, 1e-3)


def test_the_lower_of_two_minima_the_ends_and_an_unknown_neighbour():
    def risk_at(ridge):
        ridge = np.broadcast_to(ridge, 4)
        y = np.log(ridge + 1e-300)
        twice = 3 - np.exp(-((y[0] + 4) ** 2) / 4) - 2 * np.exp(-((y[0] - 5) ** 2) / 4)
        lost = np.nan if ridge[3] < 1 else y[3]
        return np.array([twice, 1 + ridge[1], 1 + 1 / (1 + ridge[2]), lost])

    np.testing.assert_allclose(search(risk_at), [np.exp(5), 0, np.inf, np.nan], 1e-3)
