"""The studies with a spectrum, against the unpadded library and against their own simulation."""

import io
import json

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import reliability_jax as rj
from reliability_jax.cli import app
from reliability_jax.studies._risk import designs

pytestmark = pytest.mark.slow
SPECTRUM, SHIFTED = np.array([4, 2, 1, 0.5, 0.1, 0]), np.array([1, 3, 1, 2, 1, 0.5])
SCALES = {"noise_std": 0.5, "input_noise_std": 0.3, "covariate_shift_std": 0.7, "signal_norm": 2}
TRIALS = 400


def sweep(arguments, status=0):
    done = CliRunner().invoke(app, ["sweep", *arguments.split()], catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study():
    inputs = {"ood_spectrum": SHIFTED, "signal_decay": 1, "trials": TRIALS}
    axes = {"n": [3, 12], "d": [3, 6], "ridge": [0, 2]}
    return rj.studies.spectrum_risk(jax.random.key(0), SPECTRUM, **inputs, **axes, **SCALES)


def from_files():
    np.savetxt("a.txt", SPECTRUM[::-1])
    np.savetxt("b.txt", SHIFTED[::-1])
    scales = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SCALES.items())
    inputs = f"--spectrum a.txt --ood-spectrum b.txt --signal-decay 1 --trials {TRIALS}"
    return sweep(f"{inputs} --n 3,12 --d 3,6 --ridge 0,2 {scales} --json")


@pytest.mark.exhaustive
def test_padding_changes_no_mean_and_simulation_agrees():
    notes = from_files().stderr
    assert "keeps the d largest" in notes
    assert "Give --input-noise-std 0 to see the shift alone" in notes
    result = pd.read_csv("risk.csv").set_index(["n", "d", "ridge"]).to_xarray()
    # At ridge 0 and n = 12 this is least squares, whose means are closed forms.
    cell, moved = result.sel(n=12, d=3, ridge=0), 0.3**2 + 0.7**2
    variance = 0.5**2 * np.sum((SHIFTED[:3] + moved) / SPECTRUM[:3]) / (12 - 3 - 1)
    assert cell["ood_risk"] == pytest.approx(variance + (0.3 * 2) ** 2, rel=1e-7)
    assert cell["ood_predictive_variance"] == pytest.approx(0.5**2 + variance, rel=1e-7)
    # A feature that is 0 in training, but is used, has only its prior.
    assert result["ood_predictive_variance"].sel(n=12, d=6, ridge=0) == np.inf

    proper = result.sel(ridge=2)
    for name in ("id_risk", "ood_risk"):
        errors = (proper[f"{name}_simulated"] - proper[name]) / proper[f"{name}_standard_error"]
        assert (abs(errors) < 5).all()
        assert (result[f"best_{name}"] <= result[name] * (1 + 1e-6)).all()
    assert result["id_risk_standard_error"].sel(n=3, ridge=0).isnull().all()

    curves = [name for name in result if name.startswith(("id_", "ood_"))]
    panel = rj.report.risk_figure(result[curves].sel(n=12)).axes[4]
    drawn = [line.get_ydata() for line in panel.lines]
    for name in ("ood_risk", "ood_risk_limit", "ood_risk_simulated"):
        assert any(np.array_equal(y, proper[name].sel(n=12)) for y in drawn)


@pytest.mark.exhaustive
def test_the_command_gives_the_studys_results():
    document, result = json.loads(from_files().stdout), study()
    pd.testing.assert_frame_equal(pd.read_csv("risk.csv"), rj.report.tidy(result), False)
    assert document["conclusion"] == rj.report.risk_conclusion(result)


@pytest.mark.exhaustive
def test_the_best_ridges_are_those_of_optimal_ridge():
    result, theta = study().squeeze().sel(d=6), 1 / np.arange(1, 7)
    vectors = {"spectrum": SPECTRUM, "theta": theta / np.linalg.norm(theta), "ood_cov": SHIFTED}
    best = rj.risk.optimal_ridge([3, 12], 6, **vectors, **SCALES)
    np.testing.assert_allclose(result["best_id_ridge"], best.id_ridge, 1e-3)
    np.testing.assert_allclose(result["best_ood_ridge"], best.ood_ridge, 1e-3)


@pytest.mark.exhaustive
def test_an_exponent_of_zero_is_the_isotropic_study():
    axes = {"n": 6, "d": [2, 6, 15], "ridge": [0, 2]} | SCALES
    general = rj.studies.spectrum_risk(jax.random.key(0), 0, trials=0, **axes)
    isotropic = rj.studies.gaussian_risk(jax.random.key(0), trials=1, **axes)
    for name in general:
        # The search gives a best ridge three digits, and so its risk six.
        tolerance = {"best_ood_ridge": 1e-3, "best_ood_risk": 1e-6}.get(name, 1e-7)
        np.testing.assert_allclose(general[name], isotropic[name], tolerance, 1e-12, err_msg=name)


@pytest.mark.exhaustive
def test_a_store_grows_and_refuses_another_spectrum(monkeypatch):
    np.savetxt("a.txt", SPECTRUM)
    np.savetxt("b.txt", SPECTRUM * [1, 1, 0.9, 1, 1, 1])
    monkeypatch.setattr(designs, "_MOST_ENTRIES", 20)
    small, grown = "--n 4 --ridge 1 --d 2 --trials 3", "--n 4 --ridge 1 --d 2,4,6 --trials 5"
    sweep(f"{small} --spectrum a.txt --store s")
    done = sweep(f"{grown} --spectrum a.txt --store s --json")
    assert "1 of 3 sizes are too large to simulate" in done.stderr
    assert json.loads(done.stdout)["conclusion"].startswith("At n = 4, ")
    sweep(f"{grown} --spectrum a.txt --out plain")
    pd.testing.assert_frame_equal(pd.read_csv("risk.csv"), pd.read_csv("plain/risk.csv"))
    for change, name in [
        ("--spectrum b.txt --no-check-fingerprint", "--spectrum was 6 values"),
        ("--spectrum 1", "--spectrum was 6 values"),
        ("--spectrum a.txt --signal-decay 1", "--signal-decay was 0"),
        ("--spectrum a.txt --ood-spectrum 1", "--ood-spectrum was absent"),
        ("", "the study was of a spectrum"),
    ]:
        assert name in sweep(f"{grown} --store s {change}", 2).stderr


@pytest.mark.exhaustive
def test_simulated_logistic_fits_lie_near_the_limit_and_are_drawn_both_ways():
    done = sweep(
        "--task classification --n 200 --d 50,100 --prior-std 0.3,1 --signal-norm 2 --json"
    )
    document = json.loads(done.stdout)
    table = pd.DataFrame(document["results"]).set_index(["d", "prior_std"])
    assert "overconfident at every d swept" in document["conclusion"]
    for name in (f"{side}_{score}" for side in ("id", "ood") for score in ("error", "nll", "ece")):
        # The limit is off by a share of the order of 1 / d.
        bound = 5 * table[f"{name}_standard_error"] + table[name] / 50
        assert (abs(table[f"{name}_simulated"] - table[name]) < bound).all()

    figure = rj.report.classification_risk_figure(table.to_xarray())
    figure.savefig(io.BytesIO(), dpi=30)
    assert [figure.axes[k].get_xlabel() for k in (7, 15)] == ["features d", "prior std"]
    np.testing.assert_array_equal(figure.axes[9].lines[1].get_ydata(), table["id_ece"][100])


def test_classification_has_the_known_limit_at_a_padded_size():
    sweep("--task classification --n 400 --d 100,120 --prior-std 1 --signal-norm 2 --trials 2")
    cell = pd.read_csv("risk.csv").iloc[0]
    found = [cell[name] for name in ("id_error", "id_nll", "id_ece", "ood_ece")]
    np.testing.assert_allclose(found, [0.2944, 0.7441, 0.1534, 0.1912], atol=5e-5)
    # One fit's error has a standard deviation of the order of 1 / sqrt(n) times its own size.
    assert abs(cell["id_error_simulated"] - cell["id_error"]) < 5 * 0.2944 / np.sqrt(2 * 400)
