"""Results are made up, so that each sentence can be checked by eye."""

import numpy as np
import pytest
import xarray as xr

import reliability_jax as rj

INF, NAN = np.inf, np.nan
SIZES = [5, 10, 20, 40]


def study(risk=(1, 4, 2, 1), d=SIZES, ridge=(0, 1), noise=0.5, shift=0.5, honesty=1.0):
    coords = {"n": [10], "d": d, "ridge": list(ridge), "noise_std": [noise]}
    result = xr.Dataset(coords=coords | {"input_noise_std": np.atleast_1d(shift)})
    ones = xr.DataArray(np.ones(list(result.sizes.values())), result.coords, list(result.sizes))
    tuned, by_size = ones.isel(ridge=0, drop=True), xr.DataArray(np.ones(len(d)), dims="d")
    return result.assign(
        id_risk=ones * (by_size * np.array(risk)),
        id_honesty=0.5 * ones,
        ood_honesty=ones,
        best_id_ridge=tuned * result["d"],
        best_id_risk=0.25 * tuned,
        best_ood_ridge=tuned * result["d"] * (1 + result["input_noise_std"]),
        best_ood_risk=0.75 * tuned,
        tuned_id_honesty=tuned,
        tuned_ood_honesty=tuned * (by_size * np.array(honesty)),
    )


def test_the_usual_case_in_full():
    assert rj.report.risk_conclusion(study(honesty=[2, 1.2, 1.05, 0.5])) == (
        "At n = 10, the mean ID risk of the minimum-norm fit peaks at d = 10 (4) among the sizes "
        "swept. At d = 40 the best ridge is 40 in distribution (risk 0.25) and 60 under shift "
        "(0.75). With the best ID ridge for each size, the intervals in distribution are honest at "
        "every d swept; under shift they are too narrow at d = 5 to 10 and too wide at d = 40 "
        "(honest means real squared error and claimed variance within 10%)."
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"risk": [1, INF, INF, 1]}, "peaks at d = 10 to 20, where it is infinite."),
        ({"d": [1, 2, 5, 10, 20], "risk": [1, 2, 1, 4, 1]}, "with a lower peak at d = 2 (2)."),
        ({"d": [1, 2, 5, 10, 20], "risk": [1, 2, 1, INF, 1]}, "infinite, with a lower peak at"),
        ({"d": [1, 2, 5, 10, 20], "risk": [1, 2, 1.9, 4, 1]}, "(4) among the sizes swept. At"),
        ({"risk": INF}, "is infinite at every d swept."),
        ({"risk": [1, 2, 3, 4]}, "has no peak among the sizes swept, and is highest at d = 40 (4)"),
        ({"risk": [4, 1, 2, 3]}, "has no peak among the sizes swept, and is highest at d = 5 (4)"),
        ({"risk": [1, 1.0001, 1, 1]}, "has no peak among the sizes swept, and is level at 1."),
        ({"risk": [1, 3, 2, 4]}, "at d = 10 (3) among the sizes swept, but is highest at d = 40"),
        ({"d": [5, 9, 20, 40]}, "peaks at d = 9 (4) among the sizes swept, which skip d = n."),
        ({"risk": [1, NAN, 2, 1]}, "swept; it could not be computed at d = 10."),
        ({"risk": NAN}, "fit could not be computed at every d swept."),
        ({"risk": 2, "d": [7]}, "is 2 at d = 7, and one size cannot show a peak."),
        ({"risk": INF, "d": [10]}, "is infinite at d = 10, and one size cannot show a peak."),
        ({"ridge": [3]}, "With ridge 3, the intervals in distribution are too wide at every d"),
        ({"ridge": [3, 30]}, "the mean ID risk with ridge 3 peaks"),
        ({"shift": 0}, "40 in distribution (risk 0.25), and no shift was set."),
        ({"shift": 0, "honesty": 9}, "are honest at every d swept (honest means"),
        ({"shift": [0, 2]}, "At n = 10, input noise = 2 (one of 2 settings), the"),
        ({"shift": [0, 2]}, "120 under shift"),
        ({}, "are honest at every d swept, in distribution and under shift (honest means"),
        ({"noise": 0}, "so it has no intervals."),
        ({"honesty": [INF, NAN, 2, 0]}, "narrow at d = 5 and 20 and too wide at d = 40 and undef"),
        ({"risk": 1, "d": range(1, 9), "honesty": [2, 1] * 4}, "4 of the 7 sizes from d = 1 to 7"),
    ],
)
def test_the_odd_cases(changes, words):
    conclusion = rj.report.risk_conclusion(study(**changes))
    assert words in conclusion
    assert conclusion.count(". ") == 2


def test_a_selection_and_a_sweep_along_n():
    result = study().rename(n="d", d="n")
    assert "At d = 10, the mean ID risk of the minimum-norm fit peaks at n = 10" in (
        rj.report.risk_conclusion(result.isel(n=[3, 1, 0, 2]))
    )
    assert "with ridge 1 is 2 at d = 20" in rj.report.risk_conclusion(study().sel(d=20, ridge=1))
    shifted = study(shift=0).assign_attrs(ood_spectrum="i^-1")
    assert "40 under shift" in rj.report.risk_conclusion(shifted)
    with pytest.raises(rj.InputError, match="whole result of a risk study"):
        rj.report.risk_conclusion(study()[["id_risk"]])


def scores(penalty, **results):
    coords = {"n": [10], "input_noise_std": [1], "d": [5, 10, 20], penalty: [0.5, 2]}
    return xr.Dataset({k: (list(coords), [[v]]) for k, v in results.items()}, coords)


def test_a_table_has_only_the_ridges_that_were_swept():
    result = scores(
        "ridge",
        id_error=[[2, 3], [9, 2], [NAN, 1]],
        ood_error=[[2, 3], [9, 2], [4, 5]],
        id_coverage=[[0.9, 0.1], [0.1, 0.9], [NAN, 0.99]],
        ood_coverage=[[0.5, 0.9], [0.9, 0.5], [0.9, 0.9]],
    ).expand_dims(statistic=["q50"])
    conclusion = rj.report.risk_conclusion(result)
    assert "of those swept is 2 in distribution (median error 1) and 0.5 under shift" in conclusion
    assert "too wide at d = 20; under shift they are too narrow at d = 5 to 10" in conclusion
    one = rj.report.risk_conclusion(result.sel(ridge=[2]))
    assert "none can be called best: at d = 20 its median error is 1 in distribution and 5" in one


def test_classes_are_judged_by_their_weakest_prior():
    nll, ece = [[0.6, 0.7], [0.6, 2], [0.65, 1]], [[0, 0.01], [0, 0.3], [0, 0.2]]
    results = {"id_nll": nll, "ood_nll": nll, "id_ece": ece, "ood_ece": np.add(ece, 0.1)}
    signs = [[0, -1], [0, 1], [0, 1]]
    result = scores("prior_std", **results, id_overconfidence=signs, ood_overconfidence=signs)
    conclusion = rj.report.risk_conclusion(result)
    assert "NLL with prior std 2 peaks at d = 10 (2)" in conclusion
    assert "the best prior std of those swept is 0.5 in distribution (NLL 0.65)" in conclusion
    assert "they are overconfident at d = 10 to 20 and underconfident at d = 5" in conclusion
