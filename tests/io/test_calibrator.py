import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import norm

import reliability_jax as rj

# Those named 2-... are in format 2, and the others in format 1. They stand for users' files, so
# they are never rewritten.
FIXTURES = Path(__file__).parent / "calibrators"


def opened(name):
    return rj.io.load_calibrator(FIXTURES / f"{name}.json")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("raw", [0.2, 0.6]),
        ("platt", expit(0.5 * np.log([0.25, 1.5]) - 1)),
        ("isotonic", [0.26, 0.58]),
        ("histogram", [0.1, 0.7]),
    ],
)
def test_curves_of_format_1(name, expected):
    np.testing.assert_allclose(opened(name)(probs=[0.2, 0.6]).predictive.probs[:, 1], expected)


def test_a_temperature_of_format_1_also_under_jit():
    logits, calibrator = np.array([[4.0, 2.0, 0.0]]), opened("temperature")
    for new in (calibrator(logits=logits), jax.jit(calibrator)(logits=logits)):
        np.testing.assert_allclose(new.predictive.probs, softmax(logits / 2, axis=1))
        assert new.regions.members.tolist() == [[True, True, False]]


def test_intervals_of_format_1():
    scaled = opened("variance_scaling")(mean=[10.0], std=[2.0]).regions
    assert (scaled.lower.item(), scaled.upper.item()) == (1, 19)
    moved = opened("quantile")(mean=[10.0], std=[2.0])
    assert moved.predictive.cdf(12.0).item() == pytest.approx(norm.cdf(0.5))
    assert moved.regions.size.item() == np.inf


@pytest.mark.slow
def test_what_format_2_added():
    shifted, sets = opened("2-class_ratios")(probs=[0.5, 0.2])
    assert sets.members.tolist() == [[False, True], [True, True]]
    np.testing.assert_allclose(shifted.probs[:, 1], [0.75, 3 / 7])
    assert opened("2-max_error").accepts(probs=[0.1, 0.5, 0.79, 0.81]).tolist() == [1, 0, 0, 1]
    points = opened("2-spread")(mean=[10.0]).regions
    assert (points.lower.item(), points.upper.item()) == (4, 16)
    quantiles = opened("2-levels")(quantiles=[[2.0, 3.0, 7.0]]).regions
    np.testing.assert_allclose([quantiles.lower[0], quantiles.upper[0]], [1.5, 7.5])
    with pytest.raises(ValueError, match="for the quantiles at"):
        opened("2-levels")(quantiles=[[2.0, 7.0]], levels=[0.1, 0.9])
    with pytest.raises(ValueError, match="for point predictions"):
        opened("2-spread")(mean=[10.0], std=[1.0])


@pytest.mark.parametrize("path", sorted(FIXTURES.iterdir()), ids=lambda path: path.stem)
def test_a_calibrator_is_saved_in_the_oldest_format_that_holds_it(path, tmp_path):
    rj.io.load_calibrator(path).save(tmp_path / "c.json")
    first, again = (json.loads(each.read_text()) for each in (path, tmp_path / "c.json"))
    assert again | {"written_by": ""} == first | {"written_by": ""}


def test_a_plateau_on_the_threshold_stays_in_the_sets_in_float32():
    with jax.enable_x64(False):
        assert opened("histogram")(probs=[0.6]).regions.members.tolist() == [[False, True]]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("temperature", {"version": 3}, "format version 3.*upgrade"),
        ("temperature", {"free_ranks": "x"}, "free_ranks must be"),
        ("temperature", {"classes": "abc"}, "list of names"),
        ("temperature", {"spread": 1.0}, "can have no 'spread'"),
        ("2-class_ratios", {"class_ratios": [1.0]}, "a number for each class"),
        ("2-max_error", {"most_doubt": "NaN"}, "most_doubt must be"),
        ("temperature", {"format": "other"}, "not a calibrator"),
        ("temperature", {"threshold": "NaN"}, "not a number"),
        ("temperature", {"parameters": {"temperature": -1}}, "temperature must be"),
        ("temperature", {"parameters": {}}, "parameters of temperature"),
        ("temperature", {"method": "quantile"}, "method must be"),
        ("platt", {"classes": ["a", "b", "c"]}, "does not fit"),
        ("isotonic", {"parameters": {"knots": [[1, 0]], "values": [[0, 1]]}}, "must not fall"),
    ],
)
def test_edited_files_are_refused(name, change, message, tmp_path):
    document = json.loads((FIXTURES / f"{name}.json").read_text()) | change
    (tmp_path / "c.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"c.json: .*{message}"):
        rj.io.load_calibrator(tmp_path / "c.json")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"logits": [[1.0, 2.0]]}, "for 3 classes, but these predict 2"),
        ({"mean": [1.0], "std": [1.0]}, "predict real numbers"),
        ({"confidence": [0.5]}, "for classification, not for confidence"),
        ({"scores": [0.5]}, "give logits="),
    ],
)
def test_other_predictions_are_refused(arrays, message):
    with pytest.raises(ValueError, match=message):
        opened("temperature")(**arrays)
