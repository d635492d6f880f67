import jax
import numpy as np
import pytest
from scipy import stats

import reliability_jax as rj
from reliability_jax.studies._risk import gaussian


def test_the_closed_form_of_the_limit_is_that_of_asymptotic():
    names = "n", "d", "ridge", "noise_std", "input_noise_std", "covariate_shift_std", "signal_norm"
    values = [5, 1000], [1, 5, 6, 4000], [0, 1e-12, 1, 1e12], [0, 0.5], [0, 2], [0, 1], [0.1, 3]
    settings = dict(zip(names, np.ix_(*values), strict=True))
    limit = rj.risk.asymptotic(**settings)
    # At d = n a root of 1e-12 is near 1e-8, and is the difference of numbers near 1.
    np.testing.assert_allclose(gaussian._limit(**settings), (limit.id_risk, limit.ood_risk), 1e-7)


@pytest.mark.slow
def test_labels_means_and_quantiles(monkeypatch):
    monkeypatch.setattr(gaussian, "_BLOCK_DRAWS", 70_000)  # two blocks, the second padded
    axes = {"n": [12, 5, 30], "d": [1, 12, 9], "ridge": [0, 2], "noise_std": [0.5, 1]}
    result = rj.studies.gaussian_risk(jax.random.key(0), trials=3000, **axes).squeeze()
    cell = result.sel(n=5, d=9, ridge=2, noise_std=1)
    scales = {"noise_std": 1, "input_noise_std": 0.5}
    assert cell["ood_risk"] == pytest.approx(
        float(rj.risk.expected(5, 9, 2, **scales).ood_risk), 1e-9
    )
    assert cell["best_id_ridge"] == 9
    assert (result["best_ood_risk"] <= result["ood_risk"]).all()
    # With one feature, the minimum-norm risk is noise^2 / chi2(n).
    for level in (5, 50, 95):
        risks = result[f"id_risk_q{level:02}"].sel(d=1, ridge=0, noise_std=1)
        found, q = stats.chi2(result["n"]).sf(1 / risks), level / 100
        np.testing.assert_allclose(found, q, atol=5 * np.sqrt(q * (1 - q) / 3000))
