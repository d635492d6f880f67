"""On simulated tables, whose truth is known. Most share their shapes, and so their compilation."""

from typing import ClassVar

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import reliability_jax as rj
from reliability_jax._catalogue import ladder
from reliability_jax._catalogue.methods import METHODS, Method
from reliability_jax.fit import Info
from reliability_jax.studies._audit.splits import plan_splits

ROWS = 1000
HARMS = {"error_rises", "score_worsens", "undercovers"}


def table(seed=0, *, moved=0.0, offset=0.0, uneven=False):
    """At site B the input `a` is moved, or the target offset."""
    a, b, noise = np.random.default_rng(seed).standard_normal((3, 2 * ROWS))
    at_b = np.arange(2 * ROWS) >= ROWS
    a += moved * at_b
    y = 2 * a - b + noise * (np.exp(0.6 * a) if uneven else 1) + offset * at_b
    return pd.DataFrame({"a": a, "b": b, "site": np.where(at_b, "B", "A"), "y": y})


def audit(frame, target="y", seed=0, **options):
    usual = {"domain": "site", "train_on": "A", "methods": "bayesian_linear", "input_noise_std": 1}
    return rj.studies.audit(jax.random.key(seed), frame, target, **usual | options)


def said(result, topic="shift"):
    return {
        claim for found in result.findings if found["topic"] == topic for claim in found["claims"]
    }


def figure(result, name, domain, treatment="raw"):
    return result[name].sel(domain=domain, model=result.attrs["model"], treatment=treatment).values


def near_share(share):
    """Five standard errors, from the rows that are scored and as many that calibrate."""
    return pytest.approx(share, abs=5 * np.sqrt(2 * share * (1 - share) / ROWS))


@pytest.mark.slow
def test_the_figures_are_the_true_ones():
    result, z = audit(table(offset=2)), norm.ppf(0.95)
    spread = 5 / np.sqrt(2 * ROWS)
    for domain, rmse in (("ID", 1), ("site = B", 5**0.5), ("noise 1", 6**0.5)):
        assert figure(result, "error", domain)[0] == pytest.approx(rmse, rel=spread)
    assert figure(result, "nll", "ID")[0] == pytest.approx(norm.entropy(), abs=spread)
    assert figure(result, "aleatoric", "ID")[0] == pytest.approx(1, rel=2 * spread)
    assert figure(result, "width", "ID")[0] == pytest.approx(2 * z, rel=spread)
    for treatment in ("raw", "recalibrated", "conformal", "weighted"):
        assert figure(result, "coverage", "ID", treatment)[0] == near_share(0.9)
        assert figure(result, "coverage", "site = B", treatment)[0] == near_share(norm.cdf(z - 2))
    assert said(result) == {"error_rises", "undercovers"}
    assert said(result, "calibration") == set()
    assert "Do not carry" in result.findings[-1]["text"]


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.optimised
def test_without_a_shift_it_claims_none_and_its_intervals_hold_the_truth():
    runs = [audit(table(seed), seed=seed) for seed in range(20)]
    # Five claims are tried at 1% each. More than 4 in 20 has a chance of 0.003.
    assert sum(bool(said(result)) for result in runs) <= 4
    _, lower, upper = np.array([figure(result, "error", "site = B") for result in runs]).T
    assert ((lower <= 1) & (upper >= 1)).sum() >= 15
    assert np.mean(upper - lower) == pytest.approx(2 * 2.02 / np.sqrt(2 * ROWS), rel=0.15)


@pytest.mark.slow
def test_weighting_restores_coverage_where_only_the_inputs_move():
    result = audit(table(moved=1, uneven=True))
    assert said(result) >= {"undercovers", "weighting_restores", "inputs_move"}
    assert figure(result, "coverage", "site = B", "weighted")[0] == near_share(0.9)
    moved = result.sel(domain="site = B")
    assert moved["column_moved"].values.tolist() == [True, False]
    assert moved["column_shift"][0] == near_share(2 * norm.cdf(0.5) - 1)


@pytest.mark.slow
def test_a_harmless_move_is_no_harm():
    claims = said(audit(table(moved=1)))
    assert "inputs_move" in claims
    assert not claims & HARMS


@pytest.mark.slow
def test_shifted_rows_reach_no_fit():
    frame = table()
    spoiled = frame.copy()
    spoiled.loc[ROWS:, ["a", "y"]] *= 1000
    first, second = (audit(each).sel(domain="ID") for each in (frame, spoiled))
    for name in ("nll", "coverage", "width"):
        np.testing.assert_array_equal(first[name], second[name])


@pytest.mark.parametrize("splits", [3, 5, 12])
def test_the_three_roles_never_share_a_row_or_a_copy(splits):
    random = np.random.default_rng(0)
    groups, domain = random.integers(200, size=600), random.integers(2, size=600)
    groups = np.unique(groups, return_inverse=True)[1]
    plan = plan_splits(random, groups, domain, splits)
    for fold, (training, calibration) in enumerate(
        zip(plan.training, plan.calibration, strict=True)
    ):
        parts = [set(groups[rows]) for rows in (training, calibration, plan.folds == fold)]
        assert all(parts)
        assert sum(map(len, parts)) == len(set.union(*parts))
        assert not domain[np.r_[training, calibration]].any()


@pytest.mark.slow
def test_a_failed_method_is_shown_and_the_others_go_on(monkeypatch, tmp_path):
    @rj.pytree
    class Training(Info):
        remedies: ClassVar = {"diverged": "Training diverged. Lower the learning rate."}

    def diverges(key, rows, x, classes):
        return rj.Normal(x[:, 0], 1.0), Training.judged({"diverged": True}).status

    monkeypatch.setattr(ladder, "diverges", diverges, raising=False)
    monkeypatch.setitem(METHODS, "single", Method("single", "net", "It fails.", "ladder:diverges"))
    result = audit(table(), methods=["single", "bayesian_linear"])
    assert result.failures == {"single": "in split 1: Training diverged"}
    assert result["error"].sel(model="single").isnull().all()
    checked = rj.studies.check_requirements(result, ["B:error<2", "single:B:error<2"])
    assert checked["met"].tolist() == [True, False]
    page, _, csv = rj.report.write_report(result, tmp_path)
    assert "single failed:" in page.read_text("utf-8")
    assert "single,,failed" in csv.read_text("utf-8")
    with pytest.raises(ValueError, match="every method failed: single, in split 1"):
        audit(table(), methods="single")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["y", "y > 0"])
def test_every_method_learns(target):
    frame = table().iloc[ROWS - 150 : ROWS + 50]
    result = audit(frame, target, methods=list(METHODS), splits=3)
    errors = result["error"].sel(domain="ID", treatment="raw", statistic="value").to_series()
    assert result.failures == {}
    # At best 0.41 of the constant's RMSE, or 0.27 of its error rate.
    assert (errors.drop("constant") < 0.7 * errors["constant"]).all()


@pytest.mark.slow
def test_a_class_and_a_category_seen_only_at_test_time():
    frame = table().iloc[ROWS - 150 : ROWS + 50].assign(kind=["p", "q"] * 75 + ["r"] * 50)
    frame["y"] = np.where(frame["site"] == "B", "new", np.where(frame["y"] > 0, "up", "down"))
    result = audit(frame, methods="constant")
    assert "a class that no ID row has: 'new'" in result.warnings[0]
    assert any("no ID row has 'r'" in note for note in result.notes)
    values = [figure(result, name, "site = B")[0] for name in ("error", "coverage", "nll")]
    assert values == [1, 0, np.inf]


class Enough(Exception):
    pass


def remarks(frame, target="y", **options):
    """What is said before the first fit."""
    lines = []

    def log(line):
        if line.startswith("Fitting"):
            raise Enough
        lines.append(line)

    with pytest.raises(Enough):
        audit(
            frame,
            target,
            log=log,
            **{"domain": None, "train_on": (), "input_noise_std": ()} | options,
        )
    return "\n".join(lines)


PLAIN = table().iloc[:300].drop(columns="site")
DAYS = pd.date_range("2020-01-01", periods=300).strftime("%d/%m/%Y")


@pytest.mark.parametrize(
    ("columns", "remark"),
    [
        ({}, "Regression, told from the target"),
        ({"y": np.arange(300) % 3}, "Classification, told from the target"),
        ({"c": 1.0}, "constant in the ID rows: 'c'"),
        ({"c": DAYS}, "Dates, as a trend and as the time of year, week and day: 'c'"),
        ({"c": PLAIN["a"].where(PLAIN["b"] > 0)}, "get an indicator: 'c'"),
        ({"c": np.arange(300)}, "Warning: 'c' looks like an identifier"),
        ({"c": [f"P{k}" for k in range(300)]}, "Warning: 'c' looks like an identifier"),
        ({"c": np.exp(PLAIN["y"])}, "Warning: 'c' may leak"),
        ({"c": PLAIN["y"] - PLAIN["a"]}, "Warning: 'a', 'c' may leak"),
        ({"c": np.where(PLAIN["y"] > 0, "ill", "well"), "y": PLAIN["y"] > 0}, "'c' may leak"),
    ],
)
def test_what_is_said_aloud(columns, remark):
    text = remarks(PLAIN.assign(**columns))
    assert remark in text
    assert ("Warning" in text) == ("'c' l" in remark or "leak" in remark)


def test_a_common_value_is_no_copy_and_a_wild_target_is_named():
    text = remarks(PLAIN.assign(a=PLAIN["a"].clip(0), b=1))
    assert "share very common inputs" in text
    assert "repeat" not in text
    assert "49 rows repeat" in remarks(pd.concat([PLAIN, *[PLAIN[:1]] * 49]))
    assert "1e+09, outweighs" in remarks(PLAIN.assign(y=[1e9, *PLAIN["y"][1:]]))


def test_a_slip_of_case_is_no_class_and_a_wild_input_is_named():
    stays = np.where(PLAIN["y"] > 0, "stay", "leave").astype(object)
    stays[np.flatnonzero(stays == "stay")[:3]] = "Stay"
    text = remarks(PLAIN.assign(y=stays, a=PLAIN["a"].mask(PLAIN.index == 6, 999999)))
    assert "has the classes 'leave', 'stay'." in text
    assert "read 'Stay' (3) as 'stay'" in text
    assert "Warning: 'a' has 999999 in row 7" in text
    assert "missing='999999'" in text


def test_dtypes_make_no_shift_and_spoil_no_comparison():
    flags = PLAIN["a"] > 0
    gappy = PLAIN.assign(
        c=flags.astype(object).where(PLAIN["b"] > -1), d=pd.Categorical(1.0 * flags)
    )
    assert "no ID row has" not in remarks(gappy, test=PLAIN.assign(c=flags, d=1.0 * flags))
    assert "Classification" in remarks(PLAIN.assign(y=flags), "y == true")
    assert "Classification" in remarks(PLAIN.assign(y=(0.1 * flags).astype("float32")), "y == 0.1")


def test_copies_are_counted_and_the_task_can_be_set():
    assert "300 rows repeat" in remarks(pd.concat([PLAIN, PLAIN]))
    assert "Regression, as task=" in remarks(PLAIN.assign(y=np.arange(300) % 3), task="regression")
    assert "Warning" not in remarks(PLAIN.assign(c=PLAIN["y"]), drop="c")


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table().assign(y="ill"), {}, "one class only, 'ill'"),
        (table(), {"target": "y > 99"}, "one class only, 'false'"),
        (table().iloc[ROWS - 10 :], {}, "there are 10 rows"),
        (table(), {"train_on": "C"}, "no value 'C'. It has 'A', 'B'"),
        (table(), {"train_on": ()}, "domain= needs train_on="),
        (table(), {"train_on": ["A", "B"]}, "no shifted row is left"),
        (table(), {"target": "why"}, "no column 'why'"),
        (table().assign(a=1, b=2), {}, "no usable input column.*constant"),
        (table(), {"test": table().drop(columns="a")}, "in the test file, there is no column 'a'"),
        (table(), {"methods": "forest"}, "not 'forest'"),
        (table(), {"task": "classification"}, "1,000 classes; the limit is 50"),
        (table(), {"splits": 2}, "splits"),
        (pd.concat([table()] * 126), {}, "the limit is 250,000"),
    ],
)
def test_refusals_name_the_cause(frame, options, message):
    with pytest.raises(ValueError, match=message):
        audit(frame, **options)


def test_the_bike_counts_that_add_up_to_the_target(data_folder):
    frame = rj.io.read_table(data_folder / "shift" / "bike_day.csv").frame
    text = remarks(frame, "cnt", domain="yr", train_on=0)
    assert "'casual', 'registered' may leak" in text
    assert "'instant' looks like an identifier" in text
