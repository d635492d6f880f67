import jax
import numpy as np
import pytest
import scoringrules
from oracles import assert_gradients
from scipy import integrate, stats

import reliability_jax as rj

RNG = np.random.default_rng(0)
Y = 2 * RNG.standard_normal(5)


def each(predictive, y=Y, **options):
    return rj.metrics.crps(predictive, y, per_row=True, **options)


def by_definition(cdf, y):
    below = integrate.quad(lambda x: cdf(x) ** 2, -np.inf, y, epsrel=1e-11)[0]
    return below + integrate.quad(lambda x: (1 - cdf(x)) ** 2, y, np.inf, epsrel=1e-11)[0]


def test_plain_and_fair_crps_of_a_small_ensemble():
    ensemble = rj.Samples([[4.0], [0.0], [1.0], [9.0]])
    assert rj.metrics.crps(ensemble, [2]) == pytest.approx(1.125)
    assert rj.metrics.crps(ensemble, [2], fair=True) == pytest.approx(0.5)
    assert rj.metrics.crps(rj.Samples([[4.0]]), [2]) == 2
    with pytest.raises(ValueError, match="ensemble size"):
        rj.metrics.crps(rj.Samples([[4.0]]), [2], fair=True)


@pytest.mark.parametrize("members", [1, 4, 7])
def test_against_scoringrules(members):
    loc, scale = RNG.standard_normal((members, 5)), RNG.uniform(0.2, 2, (members, 5))
    shares = RNG.dirichlet(np.ones(members))
    np.testing.assert_allclose(each(rj.Normal(loc, scale)), scoringrules.crps_normal(Y, loc, scale))
    peer = scoringrules.crps_mixnorm(Y, loc.T, scale.T, np.tile(shares, (5, 1)))
    np.testing.assert_allclose(each(rj.Mixture(rj.Normal(loc, scale), np.log(shares))), peer, 1e-12)
    np.testing.assert_allclose(
        each(rj.Samples(loc)), scoringrules.crps_ensemble(Y, loc.T, estimator="nrg")
    )


def test_weighted_draws_equal_repeated_ones():
    values = RNG.standard_normal((2, 3, 5))
    mixture = rj.Mixture(rj.Samples(values), np.log([1, 2]))
    np.testing.assert_allclose(each(mixture), each(rj.Samples(np.concatenate(values[[0, 1, 1]]))))


def test_student_t_at_any_degrees_of_freedom():
    df = np.array([0.8, 1.0, 1.02, 1.04, 3.0, 1e12])
    wanted = [by_definition(stats.t(v, 1, 2).cdf, 2.5) for v in df]
    np.testing.assert_allclose(each(rj.StudentT(df, 1, 2), np.full(6, 2.5)), wanted, 1e-7)
    single = rj.StudentT(*np.float32([df, 1 + 0 * df, 2 + 0 * df]))
    np.testing.assert_allclose(each(single, np.full(6, 2.5, np.float32)), wanted, 1e-4)
    assert each(rj.StudentT([0.5], 0, 1), [0.0]) == np.inf


def test_a_student_t_mixture_by_quadrature():
    loc, y = np.array([[0.0], [1.0]]), np.array([[-0.3], [30.0]])
    wanted = [by_definition(lambda x: stats.t.cdf(x, 4, loc).mean(), v) for v in y[:, 0]]
    np.testing.assert_allclose(rj.metrics.crps(rj.Mixture(rj.StudentT(4, loc, 1)), y), wanted, 1e-3)


@pytest.mark.slow
def test_gradients():
    def scores(loc, scale, df):
        normals = rj.Mixture(rj.Normal(loc, scale), df[:3])
        kinds = normals, rj.Samples(loc), rj.StudentT(df, loc[0], scale[0])
        return [rj.metrics.crps(kind, Y) for kind in kinds]

    df = np.array([1.0, 1.01, 2.0, 5.0, 0.9])
    assert_gradients(scores, RNG.standard_normal((3, 5)), RNG.uniform(0.5, 2, (3, 5)), df)


def test_a_large_common_part_does_not_cancel_in_float32():
    with jax.enable_x64(False):
        assert rj.metrics.crps(rj.Samples(1e6 + np.array([[4], [0], [1], [9]])), [1e6 + 2]) == 1.125
