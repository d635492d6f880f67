import io

import jax
import numpy as np
import pytest

import reliability_jax as rj


@pytest.mark.slow
def test_any_slice_of_a_study_draws():
    axes = {"n": [4, 8], "d": [2, 4, 9], "ridge": [0, 0.01, 1, 100], "input_noise_std": [0, 1]}
    result = rj.studies.gaussian_risk(jax.random.key(0), trials=20, **axes)
    for picks, label, blocks in [
        ({}, "features d", 4),
        ({"d": [4], "input_noise_std": [1]}, "training rows n", 1),
        ({"d": [4], "n": [4], "input_noise_std": [0]}, "penalty λ", 1),
        ({"d": [4], "n": [4], "ridge": [0]}, "input noise", 1),
        ({"d": [4], "n": [4], "ridge": [0], "input_noise_std": [0]}, "features d", 1),
    ]:
        part = result.sel(picks)
        figure = rj.report.risk_figure(part)
        figure.savefig(io.BytesIO(), dpi=30)
        assert len(figure.axes) == 8 * blocks
        assert figure.axes[-1].get_xlabel() == label

    drawn = rj.report.risk_figure(result).axes[4].lines[2].get_ydata()
    np.testing.assert_array_equal(
        drawn, result["ood_risk"].sel(n=4, ridge=1, input_noise_std=0).squeeze()
    )
