"""Every record goes through the same checks, so a new one is covered unasked."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import reliability_jax as rj
from reliability_jax._catalogue.ladder import TrainingRows
from reliability_jax._catalogue.methods import METHODS
from reliability_jax._catalogue.metrics import METRICS, metrics_of
from reliability_jax._catalogue.recalibrators import RECALIBRATORS
from reliability_jax._inputs.audit import checked_options
from reliability_jax._inputs.bounds import Requirement
from reliability_jax.cli import app
from reliability_jax.studies._assessment.constant import constant_columns
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.figures import assess
from reliability_jax.studies._assessment.rows import row_scores
from reliability_jax.studies._assessment.subject import Subject
from reliability_jax.studies._assessment.unlabelled import outlook
from reliability_jax.studies._score.columns import acceptance

KEY, ROWS = jax.random.key(0), 300
TASKS = {"classes": "classification", "reals": "regression"}


def predictions(targets, seed=0, unit=1.0):
    random = np.random.default_rng(seed)
    if targets == "classes":
        logits = 3 * random.standard_normal((ROWS, 3)).round(1)
        return rj.Categorical(logits=logits), (logits + random.gumbel(size=logits.shape)).argmax(1)
    mean, noise = random.standard_normal((2, ROWS))
    return rj.Normal(unit * mean, unit * random.uniform(0.4, 1, ROWS)), unit * (mean + noise)


@pytest.fixture(scope="module")
def help_words():
    return CliRunner().invoke(app, ["audit", "--help"], env={"COLUMNS": "400"}).stdout


@cache
def assessed(targets):
    """The rows' scores, and the figures of their second half, as a study makes them."""
    (stated, y), task = predictions(targets), TASKS[targets]
    columns = jax.tree.map(lambda x: np.asarray(x, float), row_scores(stated, y, 0.1, task))
    assert {column.shape for column in columns.values()} == {(ROWS,)}
    classes, raw = stated.class_count, columns | {"epistemic_rank": columns["epistemic"]}
    raw |= constant_columns(task, classes, y, y)
    if classes:
        raw |= {"log_probs": np.asarray(stated.log_probs)} | acceptance(raw, 0.2)
    halves = zip(("id", "shift"), np.arange(ROWS).reshape(2, -1), strict=True)
    domains = [Domain(kind, kind, rows, rows, rows % 40) for kind, rows in halves]
    figures = assess(KEY, "m", task, classes, {"raw": raw}, domains)["shift", "m", "raw"].figures
    subject = Subject(task, "abc"[:classes], 0.1, "raw", {"raw": raw}, domains, None, None)
    return columns, figures | {"estimated_error": outlook(subject, domains[1]).highest}


@pytest.mark.parametrize(
    ("metric", "targets"),
    [
        pytest.param(metric, targets, id=f"{metric.name}-{targets}")
        for metric in METRICS
        for targets in TASKS
        if metric.targets in (targets, "any")
    ],
)
def test_a_metric_is_offered_computed_and_has_the_units_that_it_claims(metric, targets, help_words):
    task, name = TASKS[targets], metric.name
    assert metrics_of(task)[name] is metric, "another record hides it"
    assert name in help_words
    assert Requirement.parse(f"{name}_upper<1")[1:3] == (name, "upper")
    assert metric.meaning.endswith(".")

    columns, figures = assessed(targets)
    figure = figures[name]
    assert metric.limits[0] <= figure.value <= metric.limits[1]
    assert metric.shown(figure.value)

    if targets == "reals" and name in columns:
        tripled = row_scores(*predictions(targets, unit=3.0), 0.1, task)[name]
        in_nats = metric.units == "nats"
        expected = columns[name] + np.log(3) if in_nats else columns[name] * 3**metric.units
        np.testing.assert_allclose(np.asarray(tripled, float), expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_method_is_offered_and_traces_to_predictions_and_a_status(method, classes, help_words):
    """`test_every_method_learns` runs them all."""
    assert method.name in help_words
    assert checked_options(methods=method.name)[0] == [method.name]
    x = jnp.zeros((60, 2), jnp.float32)
    rows = TrainingRows(x, jnp.zeros(60, jnp.int32 if classes else float), jnp.arange(60))
    call = partial(method, KEY, x=x[:7], classes=classes)
    predictive, status = jax.eval_shape(call, rows) if method.compiles else call(rows)
    assert (predictive.row_shape, predictive.class_count) == ((7,), classes)
    assert status.ok.dtype == bool


@pytest.mark.parametrize("recalibrator", RECALIBRATORS, ids=lambda record: record.name)
def test_a_saved_recalibrator_predicts_as_its_fit_did(recalibrator, tmp_path):
    task, (new, y) = TASKS[recalibrator.targets], predictions(recalibrator.targets, seed=1)
    fit = recalibrator(*predictions(recalibrator.targets))
    assert isinstance(fit, getattr(rj.calibrate, recalibrator.kind))
    parameters = recalibrator.parameters(fit)
    assert recalibrator.title.format(**parameters)
    classes, score = (tuple("abc"), "lac") if new.class_count else ((), "absolute")
    method = task, classes, recalibrator.name, parameters
    rj.io.SavedCalibrator(*method, score, 0.1, 0.5, 0.01, 5, "float64").save(tmp_path / "c.json")
    again = rj.io.load_calibrator(tmp_path / "c.json")(new).predictive
    if classes:
        np.testing.assert_allclose(again.probs, fit(new).probs, atol=1e-14)
    else:
        np.testing.assert_allclose(again.cdf(y), fit(new).cdf(y), atol=1e-14)
    assert (tmp_path / "c.json").stat().st_size < 10_000
