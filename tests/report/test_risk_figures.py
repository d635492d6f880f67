import dataclasses
import io

import jax
import numpy as np
import pytest
import xarray as xr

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


def own_sweep(**own_dims):
    """As `rj.sweep.grid` lays out a `Risk` over d and three penalties, with d out of order."""
    coords = {"d": [9, 2, 4], "ridge": [0.0, 1, 10]}
    sizes = {"d": 3, **own_dims, "ridge": 3}
    values = np.random.default_rng(0).random((10, *sizes.values()))
    names = [field.name for field in dataclasses.fields(rj.risk.Risk)]
    return xr.Dataset({k: (list(sizes), v) for k, v in zip(names, values, strict=True)}, coords)


@pytest.mark.parametrize("draws", [{}, {"repeat": 4}, {"repeat": 2, "trial": 3}])
def test_a_users_sweep_gives_means_and_honesty(draws):
    result = own_sweep(**draws)
    panels, mean = rj.report.risk_figure(result).axes, result.mean(list(draws)).sortby("d")
    honesty = (mean["noise_variance"] + mean["id_risk"]) / mean["id_predictive_variance"]
    np.testing.assert_allclose(panels[4].lines[1].get_ydata(), mean["ood_risk"].sel(ridge=1))
    np.testing.assert_allclose(panels[3].lines[2].get_ydata(), honesty.sel(ridge=10))
    assert len(panels[0].collections) == 3 * bool(draws)


def test_a_panel_names_what_it_lacks_and_an_axis_keeps_its_name():
    result = own_sweep()[["id_risk", "ood_risk"]].rename(d="width").sel(ridge=1)
    panels = rj.report.risk_figure(result).axes
    assert "gap_signal" in panels[1].texts[0].get_text()
    assert panels[-1].get_xlabel() == "width"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda result: result[["gap"]], "needs 'id_risk', 'ood_risk', but the results are 'gap'"),
        (lambda result: result.drop_vars("ridge"), "labels for the dimension 'ridge'.*coords="),
        (lambda result: result.isel(d=0, ridge=0), "needs an axis of numbers"),
        (lambda result: result.isel(d=[0, 0]), "labels of 'd' repeat"),
    ],
)
def test_a_sweep_that_cannot_be_drawn_is_told_why(change, message):
    with pytest.raises(rj.InputError, match=message):
        rj.report.risk_figure(change(own_sweep()))


def test_a_negative_gap_stays_in_view():
    result = own_sweep()
    panel = rj.report.risk_figure(result.assign(gap_signal=result["gap_signal"] - 0.5)).axes[1]
    assert panel.get_ylim()[0] <= result["gap_signal"].min() - 0.5 < 0


def test_only_ridge_zero_is_called_the_minimum_norm_fit():
    figure = rj.report.risk_figure(own_sweep().assign_coords(ridge=[-2.0, 0, 1]))
    labels = [text.get_text() for text in figure.subfigs[0].legends[0].get_texts()]
    assert labels[:3] == ["λ = -2", "minimum norm (λ = 0)", "λ = 1"]


@pytest.mark.parametrize(("d", "scale"), [([10, 30, 100], "log"), ([10, 50, 100], "linear")])
def test_sizes_in_even_ratios_get_a_log_axis(d, scale):
    assert rj.report.risk_figure(own_sweep().assign_coords(d=d)).axes[0].get_xscale() == scale
