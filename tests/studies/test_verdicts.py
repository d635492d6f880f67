"""The verdict, the gate and the slices of `score`. They share shapes with test_score's."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as peer

import reliability_jax as rj
from reliability_jax._numerics.jackknife import BLOCKS, areas
from reliability_jax.studies._assessment.constant import constant_columns
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.slices import Way
from reliability_jax.studies._assessment.stuck import stuck_output
from reliability_jax.studies._assessment.weakest import _suspects, _Test

slow = pytest.mark.slow
ROWS, KEY = 3000, jax.random.key(0)
check = rj.studies.check_requirements


def classifier(seed=0, sharpness=1.5):
    random = np.random.default_rng(seed)
    logits = sharpness * random.standard_normal((ROWS, 4))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def score(logits, y, **options):
    return rj.studies.score(KEY, rj.Categorical(logits=logits), y, **options)


def topic(result, name):
    return next(found for found in result.findings if found["topic"] == name)


def test_the_jackknife_of_an_auc_is_that_of_leaving_each_block_out():
    random = np.random.default_rng(0)
    marked, blocks = random.random(300) < 0.3, random.integers(BLOCKS, size=300)
    scores = (marked + random.standard_normal(300)).round(1)
    rest = [blocks != block for block in range(BLOCKS + 1)]
    expected = [peer.roc_auc_score(marked[kept], scores[kept]) for kept in rest]
    np.testing.assert_allclose(areas(scores, marked, blocks), expected, rtol=1e-12)


def test_the_constant_guess_has_the_crps_of_the_known_targets():
    known, y = np.random.default_rng(0).exponential(size=(2, 50))
    brute = abs(y[:, None] - known).mean(axis=1) - abs(known[:, None] - known).mean() / 2
    found = constant_columns("regression", 0, known + 1e9, y + 1e9)["constant_score"]
    np.testing.assert_allclose(found, brute, atol=1e-6)


@pytest.mark.parametrize("stated", [None, np.full(400, 0.1)])
def test_the_reports_slice_test_is_the_librarys(stated):
    rows, random = np.arange(400), np.random.default_rng(0)
    missed = 1.0 * (random.random(400) < np.where(rows % 4, 0.1, 0.4))
    way, domain = Way("group", list("abcd"), rows % 4), Domain("ID", "id", rows, rows, rows % 40)
    found = next(_suspects(_Test("error", way, domain, missed, stated), 0.1))
    pure = rj.metrics.worst_slice(missed, rows % 4, count=4, expected=stated)
    assert found.p_value == pytest.approx(float(pure.p_values[0]), rel=1e-8)


@slow
def test_a_model_that_is_turned_round_fails_the_gate_and_is_called_swapped():
    y = np.random.default_rng(0).integers(2, size=400)
    second = np.where((y == 1) ^ (np.arange(400) % 20 > 0), 0.9, 0.1)
    result = rj.studies.score(KEY, rj.Categorical(probs=np.c_[1 - second, second]), y)
    checked = check(result, ["error<0.1", "recall>0.5", f"{result.recalibration}:error<0.1"])
    assert checked["met"].tolist() == [False, False, True]
    assert not check(result, "coverage>0.5")["met"].any()
    assert "the error rate as given" in checked["judged"][0]
    assert result.verdict["usable"] == "no"
    assert "classes look swapped" in result.verdict["evidence"]


@slow
def test_two_of_many_classes_swapped_are_found_and_a_biased_model_is_not_called_so():
    logits, y = classifier(sharpness=3)
    assert "classes_swapped" in score(logits[:, [0, 1, 3, 2]], y).verdict["claims"]
    assert "classes_swapped" not in score(logits + 12 * np.eye(1, 4), y).verdict["claims"]


@slow
def test_a_constant_is_called_no_better_than_a_constant():
    y = classifier()[1]
    skewed = np.random.default_rng(0).exponential(size=ROWS)
    # The second has a lower CRPS than the normal with the targets' own mean and spread.
    for result in (
        score(np.zeros((ROWS, 4)), y.clip(1, 2)),
        rj.studies.score(KEY, rj.Normal(np.full(ROWS, 0.8), 0.7), skewed),
    ):
        assert result.verdict["claims"] == ["no_better_than_constant"]
        assert result.findings[0]["text"].startswith("It is no better than a constant guess")
        assert not check(result, "all rows:skill>0")["met"].any()


@slow
def test_class_and_group_figures_are_scikit_learns_and_can_be_bounded():
    (logits, y), sex = classifier(), np.tile(["f", "m"], ROWS // 2)
    result, said = score(logits, y, classes="abcd", slices={"sex": sex}), logits.argmax(axis=1)
    own = result.sel(domain="all rows", treatment="raw", model="given")
    women = sex == "f"
    expected = {
        "precision": peer.precision_score(y, said, average="macro"),
        "recall": peer.recall_score(y, said, average="macro"),
        "auc": peer.roc_auc_score(y, softmax(logits, axis=1), multi_class="ovr"),
        "b:precision": peer.precision_score(y == 1, said == 1),
        "class c:auc": peer.roc_auc_score(y == 2, softmax(logits, axis=1)[:, 2]),
        "sex=f:error": np.mean((y != said)[women]),
        "f:recall": peer.recall_score(y[women], said[women], average="macro"),
    }
    checked = check(result, [f"all rows:{name}>0" for name in expected])
    np.testing.assert_allclose(checked["measured"], list(expected.values()), rtol=1e-12)
    counts = peer.confusion_matrix(y, said)
    np.testing.assert_array_equal(own["confusion_rows"], counts)
    # The jackknife's standard error varies by 11%, and is never taken for less than Wilson's.
    wilson = binomtest(counts[0, 1], counts[0].sum()).proportion_ci(method="wilson")
    assert 1 <= np.ptp(own["confusion"].values[0, 1]) / np.ptp(wilson) <= 1.6
    assert "slice" not in topic(result, "slice")
    assert result.verdict["usable"] == "yes"
    with pytest.raises(ValueError, match="'x' is no method, treatment or domain, and no class"):
        check(result, "x:error<1")


@slow
def test_a_group_that_the_model_fails_is_named():
    (logits, y), site = classifier(sharpness=3), np.arange(ROWS) % 10
    logits[site == 7] = classifier(1, sharpness=3)[0][site == 7]
    result = score(logits, y, slices={"site": site})
    assert topic(result, "slice")["slice"] == "site = 7"
    assert "site = 7" in result.verdict["fails"]
    assert check(result, ["site = 7:error<0.5", "site = 6:error<0.5"])["met"].tolist() == [0, 1]


@slow
def test_point_predictions_get_intervals_and_their_dearest_fifth_is_named():
    random = np.random.default_rng(0)
    mean = np.exp(random.normal(12, 0.5, ROWS))
    y = mean * (1 + 0.15 * random.standard_normal(ROWS))
    result = rj.studies.score(KEY, mean, y, task="regression")
    found = topic(result, "slice")
    assert found["claims"] == ["slice_undercovered"]
    edge = float(found["slice"].removeprefix("predictions above "))
    assert np.mean(mean > edge) == pytest.approx(0.2, abs=5 * np.sqrt(0.16 / 1200))
    covered = result.calibrator(mean=mean).regions.contains(y)
    assert np.mean(np.asarray(covered)) == pytest.approx(0.9, abs=5 * np.sqrt(0.09 / 600))
    np.testing.assert_array_equal(
        result.calibrator(rj.Normal(mean, 1.0)).regions.contains(y), covered
    )


@slow
def test_the_saved_threshold_keeps_the_error_and_accepts_most_of_what_it_could(tmp_path):
    logits, y = classifier(sharpness=3)
    score(2 * logits, y, max_error=0.1).calibrator.save(tmp_path / "c.json")
    new = classifier(1, sharpness=3)[0]
    accepted = np.asarray(rj.io.load_calibrator(tmp_path / "c.json").accepts(logits=2 * new))
    risks = 1 - softmax(new, axis=1).max(axis=1)
    best = np.mean(np.sort(risks).cumsum() / np.arange(1, ROWS + 1) <= 0.1)
    assert risks[accepted].mean() <= 0.1
    assert accepted.mean() >= 0.7 * best
    hopeless = score(logits, classifier(1)[1], max_error=0.1)
    assert topic(hopeless, "acceptance")["claims"] == ["accepts_none"]
    assert not hopeless.calibrator.accepts(logits=2 * new).any()


def mixture(seed, shares):
    """Each class is a normal about its own axis. The logits are true for equal shares."""
    random = np.random.default_rng(seed)
    y = random.choice(4, ROWS, p=shares)
    return rj.Categorical(logits=1.5 * (1.5 * np.eye(4)[y] + random.standard_normal((ROWS, 4)))), y


@slow
def test_without_labels_the_shares_and_the_error_are_estimated_and_corrected_for():
    shares = np.array([0.7, 0.1, 0.1, 0.1])
    (own, y), (new, truth) = mixture(0, [0.25] * 4), mixture(1, shares)
    result = rj.studies.score(KEY, own, y, test=(new, None), label_shift=True)
    there = result.sel(domain="test", model="given", statistic="value")
    assert there["error"].isnull().all()
    assert topic(result, "unlabelled")["claims"] == ["predictions_move", "class_shares_move"]
    np.testing.assert_allclose(there["estimated_share"], shares, atol=0.08)
    pure = rj.calibrate.label_shift(own, y, new).shares, rj.metrics.estimated_error(own, y, new)
    assert result.recalibration == "raw"
    np.testing.assert_allclose(there["estimated_share"], pure[0], rtol=1e-9)
    assert there["error_if"].sel(assumption="confidence") == pytest.approx(float(pure[1]))
    wrong, chance = np.mean(np.argmax(new.probs, axis=1) != truth), 5 * np.sqrt(0.5 / ROWS)
    assert there["error_if"].sel(assumption="class_shares") == pytest.approx(wrong, abs=chance)

    corrected, sets = result.calibrator(new)
    bayes = softmax(np.asarray(new.log_probs) + np.log(shares)[None], axis=1)
    assert abs(corrected.probs - bayes).mean() < abs(new.probs - bayes).mean() / 4
    assert np.mean(np.asarray(sets.contains(truth))) == pytest.approx(0.9, abs=0.08)

    labelled = rj.studies.score(KEY, own, y, test=(new, truth))
    np.testing.assert_allclose(labelled["error_if"][..., 0], result["error_if"][..., 0], rtol=1e-9)
    assert check(result, ["estimated_error<0.5", "ID:error<0.5"])["met"].all()
    for bound in ("error<0.5", "class 1:recall>0.1"):
        with pytest.raises(ValueError, match="'test' have no labels"):
            check(result, bound)


@slow
@pytest.mark.parametrize("jitter", [0, 1])
def test_a_model_that_is_stuck_on_one_answer_meets_no_bound_on_its_estimated_error(jitter):
    stuck = rj.Categorical(logits=12 * np.eye(1, 4) + jitter * classifier(1)[0])
    result = score(*classifier(), test=(stuck, None))
    (row,) = check(result, "estimated_error<=1").to_dict("records")
    assert not row["met"]
    assert "looks stuck" in row["judged"]
    assert "the same predicted class" in result.verdict["fails"]


@pytest.mark.parametrize("rare", [0.001, 0.02, 0.5])
def test_only_an_output_that_stops_varying_is_stuck(rare):
    random, rows = np.random.default_rng(0), np.arange(ROWS)
    old, new = (Domain("", "", own, own, own % BLOCKS) for own in (rows, ROWS + rows))
    said = np.where(random.random(2 * ROWS) < rare, "a", "b")
    outputs = pd.DataFrame({"number": random.standard_normal(2 * ROWS), "class": said})
    assert stuck_output(outputs, old, new) == ""
    outputs.loc[new.rows[10:], "number"] = 5
    assert stuck_output(outputs, old, new) == "number"
    assert stuck_output(outputs, old, new._replace(groups=0 * rows, blocks=0 * rows)) == "number"


@slow
def test_a_saved_calibrator_refuses_classes_in_another_order_and_reports_the_rows_precision():
    saved = score(*classifier(), classes="abcd").calibrator
    with pytest.raises(ValueError, match="in that order"):
        score(*classifier(), classes="dcba", calibrator=saved)
    narrow = replace(saved, precision="float32")
    assert score(*classifier(), calibrator=narrow).attrs["precision"] == "float64"


@slow
def test_a_group_that_fails_only_in_the_test_file_is_named_and_a_missing_class_fails():
    (logits, y), site = classifier(1, sharpness=3), {"site": np.arange(ROWS) % 20}
    y = np.where(site["site"] == 7, (logits.argmax(axis=1) + 1) % 4, y).clip(max=2)
    test = {"predictive": rj.Categorical(logits=logits), "y": y, "slices": site}
    result = score(*classifier(sharpness=3), slices=site, test=test)
    assert [topic(result, "slice")[k] for k in ("domain", "slice")] == ["test", "site = 7"]
    assert check(result, "class 3:recall>0.5")["met"].tolist() == [True, False]


@slow
def test_a_saved_calibrator_that_no_longer_covers_is_not_recommended():
    saved = score(*classifier(sharpness=3)).calibrator
    result = score(2 * classifier()[0], classifier()[1], calibrator=saved)
    assert result.verdict["answer"] == "Not with this calibrator."
    assert result.verdict["advice"].startswith("Fit a new calibrator")


@pytest.mark.exhaustive
@slow
def test_true_quantiles_of_a_skewed_target_are_not_called_miscalibrated():
    scale, noise = np.random.default_rng(0).exponential(size=(2, ROWS))
    levels = np.array([0.05, 0.5, 0.95])
    stated = rj.Quantiles(np.outer(scale, np.log1p(-levels) ** 2), levels)
    assert rj.studies.score(KEY, stated, scale * noise**2).findings[0]["claims"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 1}, "max_error must be"),
        ({"max_error": 0.1, "task": "regression"}, "needs classes"),
        ({"label_shift": True}, "needs test="),
        ({"slices": {"s": np.arange(9)}}, r"s \(9,\)"),
        ({"slices": {"s": [f"p{k}" for k in range(300)]}}, "300 groups; the limit"),
        ({"test": {"predictions": 1}}, "test must be"),
        ({"task": "classification"}, "rj.Categorical"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        rj.studies.score(KEY, np.full(300, 0.5), np.arange(300) % 2, **options)
