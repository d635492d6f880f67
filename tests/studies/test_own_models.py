"""Users' estimators and predictions in an audit, and rows without labels. Few of them compile."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import reliability_jax as rj
from reliability_jax.studies._audit.own import Material

slow = pytest.mark.slow
ROWS = 1000
FROZEN = FrozenEstimator(LogisticRegression().fit([[0], [1]], [0, 1]))


def table(seed=0, moved=0.0, rows=ROWS):
    """The noise has a standard deviation of 1, about a mean of 100."""
    a, b, noise = np.random.default_rng(seed).standard_normal((3, rows))
    return pd.DataFrame({"a": a + moved, "b": b, "y": 100 + 2 * (a + moved) - b + noise})


def labelled(seed=0):
    frame = table(seed)
    chance = expit(2 * frame["a"] - frame["b"])
    ill = np.random.default_rng(seed + 1).random(ROWS) < chance
    return frame.assign(y=np.where(ill, "ill", "well"), p_ill=chance)


def audit(frame, **options):
    usual = {"methods": "constant", "input_noise_std": ()}
    return rj.studies.audit(jax.random.key(0), frame, "y", **usual | options)


def errors(result, domain="ID"):
    return result["error"].sel(domain=domain, treatment="raw", statistic="value").to_series()


class Broken:
    def fit(self, x, y):
        raise KeyError("no such column")

    def predict(self, x):
        return x


@slow
def test_estimators_are_judged_one_fails_and_the_chosen_one_predicts():
    own = {"broken": Broken(), "tree": DecisionTreeRegressor(), "line": LinearRegression()}
    new = table(1).set_axis(range(5, ROWS + 5))
    result = audit(
        table(), estimators=own, methods=["constant", "boosted"], predict=new[["b", "a"]]
    )
    assert result.failures == {"broken": "in split 1: KeyError: 'no such column'"}
    assert not hasattr(own["line"], "coef_")
    assert result.attrs["model"] == "line"
    assert errors(result)["line"] == pytest.approx(1, abs=5 / np.sqrt(2 * ROWS))
    assert errors(result)["boosted"] < errors(result)["tree"]
    assert "'tree' is clearly behind" in result.verdict["fails"]

    found = result.predictions
    assert found.index.equals(new.index)
    # Three coefficients from 800 rows, and a threshold from 200.
    assert (found["mean"] - (100 + 2 * new["a"] - new["b"])).std() < 5 * np.sqrt(3 / 800)
    covered = new["y"].between(found["lower"], found["upper"]).mean()
    assert covered == pytest.approx(0.9, abs=5 * np.sqrt(0.09 * (1 / 200 + 1 / ROWS)))


@slow
def test_no_baseline_passes_the_gate_for_a_users_model_and_our_spread_is_no_credit():
    frame = table().assign(
        y=lambda rows: (rows["y"] - 100) * np.where(rows["a"] > 0, 3, 1), ours=1.0
    )
    own = {"dummy": DummyRegressor(), "broken": Broken()}
    result = audit(frame.drop(columns="ours"), estimators=own, methods="boosted")
    checked = rj.studies.check_requirements(result, "error<3").set_index("model")["met"]
    assert checked.to_dict() == {"boosted": True, "dummy": False, "broken": False}
    assert audit(frame, judge="ours").verdict["claims"] == ["no_better_than_constant"]


@slow
def test_an_estimator_sees_the_users_own_targets_and_dtypes_whatever_is_predicted():
    class Strict(LinearRegression):
        def fit(self, x, y):
            assert not (y % 1).any()
            assert x.dtypes.to_dict() == {"a": int, "b": float}
            return super().fit(x, y)

    frame = table().round({"a": 0, "y": 0}).astype({"a": int})
    assert audit(frame, estimators={"s": Strict()}, encode=False, predict=table()).failures == {}


@slow
def test_a_setting_that_points_at_columns_finds_them_where_the_table_has_them():
    falls_then_rises = HistGradientBoostingRegressor(monotonic_cst=[-1, 1], max_iter=40)
    result = audit(table()[["b", "a", "y"]], estimators={"trees": falls_then_rises})
    # Turned round, the constraints would leave the constant's error, which is 2.4.
    assert errors(result)["trees"] < 1.25
    assert any("'trees' gets the table's own columns" in note for note in result.notes)


def test_a_new_value_does_not_wrap_round_in_a_narrow_dtype():
    dtypes = pd.Series({"count": np.dtype("uint8")})
    material = Material(pd.DataFrame({"count": [3.0, 300.0]}), dtypes, np.zeros(2), [])
    assert material.rows(np.array([0])).dtypes.equals(dtypes)
    assert material.rows(np.array([0, 1]))["count"].tolist() == [3, 300]


@slow
def test_class_weights_go_to_the_classes_that_they_name():
    frame = labelled().drop(columns="p_ill").assign(y=lambda rows: 1 + (rows["y"] == "well"))
    result = audit(frame, estimators={"first": LogisticRegression(class_weight={1: 1000})})
    said = result["confusion_rows"].sel(domain="ID").sum("true_class")
    assert said.sel(predicted_class="1") > 0.9 * ROWS


@slow
def test_a_recalibration_that_could_not_be_fitted_is_said():
    frame = labelled().assign(p_ill=lambda rows: np.where(rows["y"] == "ill", 0.7, 0.3))
    assert any("do not determine a recal" in note for note in audit(frame, judge="p_ill").notes)


@slow
def test_a_method_that_holds_up_better_under_shift_is_named():
    frame = table().assign(y=lambda rows: rows["y"] + 2 * np.sin(3 * rows["b"]))
    test = table(1, moved=4).assign(y=lambda rows: rows["y"] + 2 * np.sin(3 * rows["b"]))
    result = audit(frame, test=test, estimators={"line": LinearRegression()}, methods="boosted")
    (rival,) = (found for found in result.findings if found["topic"] == "rival")
    assert (result.attrs["model"], rival["model"]) == ("boosted", "line")
    assert "shifted rows were used" in rival["text"]
    assert "'line' holds up better" in result.verdict["advice"]


@slow
def test_columns_of_predictions_are_what_the_verdict_and_the_gate_judge():
    frame = labelled().assign(kind=np.tile(["p", "q"], ROWS // 2))
    frame["guess"] = np.where(frame["b"] < 0, "Ill", "Well")
    by_name = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    own = {"piped": make_pipeline(by_name, LogisticRegression()), "bare": RidgeClassifier()}
    result = audit(frame, judge=["p_ill", "guess"], estimators=own, input_noise_std=1)
    truth = (frame["y"] == "ill").to_numpy()
    assert result.failures == {}
    assert errors(result)["p_ill"] == pytest.approx(np.mean((frame["p_ill"] > 0.5) != truth))
    assert errors(result)["guess"] == pytest.approx(np.mean((frame["b"] < 0) != truth))
    np.testing.assert_allclose(errors(result)[list(own)], errors(result)["p_ill"], atol=0.03)
    assert errors(result, "noise 1").isna().tolist() == [True, True, True, False, False]
    assert list(result["column"]) == ["a", "b", "kind"]

    worse = audit(frame.drop(columns="p_ill"), judge="guess", estimators=own, input_noise_std=1)
    assert worse.attrs["model"] == "guess"
    assert "beaten" in worse.findings[0]["claims"]
    assert not rj.studies.check_requirements(worse, "error<0.3")["met"].any()


@slow
def test_an_unlabelled_table_gets_the_estimates_of_a_labelled_one():
    test, own = table(1, moved=-1), {"estimators": {"line": LinearRegression()}}
    blind, seeing = (audit(table(), test=each, **own) for each in (test[["a", "b"]], test))
    np.testing.assert_array_equal(blind["error_if"], seeing["error_if"])
    assert blind["error"].sel(domain="test").isnull().all()
    (found,) = (found for found in blind.findings if found["topic"] == "unlabelled")
    assert found["claims"] == ["inputs_move", "predictions_move"]
    assert "'a' (mean down from" in found["text"]
    assert "'b'" not in found["text"]
    estimates = blind["error_if"].sel(domain="test", assumption=["confidence", "inputs"])
    np.testing.assert_allclose(estimates.sel(statistic="value"), 1, atol=0.2)


@slow
def test_a_new_class_counts_in_the_calibration_error_of_two():
    x, places = np.random.default_rng(0).standard_normal(ROWS), np.arange(ROWS)
    frame = pd.DataFrame(
        {"x": x + np.where(places % 2, 3, -3), "y": np.where(places % 2, "b", "a")}
    )
    test = frame.assign(x=frame["x"] + 0.01, y=frame["y"].mask(places % 3 == 0, "c"))
    test.loc[test["y"] == "c", "x"] = x[::3] - 3
    result = audit(frame, test=test, estimators={"line": LogisticRegression()})
    own = result.sel(domain="test", model="line", treatment="raw", statistic="value")
    assert own["overconfidence"] > 0.28
    assert own["ece"] >= own["overconfidence"] - 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": [LinearRegression()]}, "give each a name"),
        ({"estimators": {"linear": LinearRegression()}}, "'linear' is taken"),
        ({"estimators": {"mine": LinearRegression}}, "must be an object with fit"),
        ({"estimators": {"mine": CalibratedClassifierCV(FROZEN)}}, "is frozen"),
        ({"judge": "a"}, "must hold probabilities"),
        ({"judge": "y"}, "cannot also hold"),
        ({"judge": "q_*"}, "matches none"),
        ({"predict": table()[["a"]]}, "in the rows to predict, there is no column 'b'"),
        ({"test": labelled()[:5].drop(columns="y")}, "has 5 rows, and needs 10"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        audit(labelled(), **options)
