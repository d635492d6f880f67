"""From saved predictions to their report and their calibrator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import stacked
from reliability_jax._inputs.score import ALPHA, CERTAINTY, check_options
from reliability_jax._numerics.checks import Numbers
from reliability_jax._text import argument, listed
from reliability_jax.io import SavedCalibrator
from reliability_jax.predictive import Predictive
from reliability_jax.studies._assessment.classes import MOST_CLASSES_APART
from reliability_jax.studies._assessment.dataset import as_dataset
from reliability_jax.studies._assessment.domains import LEAST_ROWS, LEAST_SHIFTED_ROWS, generator
from reliability_jax.studies._assessment.examining import examine
from reliability_jax.studies._assessment.figures import assess
from reliability_jax.studies._assessment.findings import Narrator
from reliability_jax.studies._assessment.slices import as_groups
from reliability_jax.studies._assessment.subject import Subject
from reliability_jax.studies._assessment.verdict import standing, verdict
from reliability_jax.studies._score import narrow, treatments
from reliability_jax.studies._score.rows import as_fields, checked_rows, class_names
from reliability_jax.studies._score.treatments import CORRECTIONS, Settings, Treated, treatment_of
from reliability_jax.studies._score.verdicts import score_findings

_METHOD = "given"


def score(
    key: jax.Array,
    predictive: Predictive | Numbers,
    y: Numbers | None,
    *,
    test: Sequence[Any] | Mapping[str, Any] | None = None,
    groups: Any = None,
    classes: Sequence[str] | None = None,
    alpha: float = ALPHA,
    score: str | None = None,
    task: str | None = None,
    slices: Mapping[str, Any] | pd.DataFrame | None = None,
    max_error: float | None = None,
    certainty: float = CERTAINTY,
    label_shift: bool = False,
    calibrator: SavedCalibrator | None = None,
    origin: Numbers | None = None,
) -> xr.Dataset:
    """Score a model's predictions, compare recalibrators, and calibrate conformal regions.

    Two fifths of the rows fit the recalibrators and choose one, by cross-validation. One fifth
    sets the conformal threshold of its output. The rest, the domain "ID", judge both. The raw
    predictions are also scored on "all rows". It computes in their dtype. For recalibration see
    Guo, Pleiss, Sun and Weinberger (2017), arXiv:1706.04599.

    Args:
        key: Parts the rows.
        predictive: Of classes, or with a density, for `(rows,)` that the model did not learn from;
            or a vector of its probabilities of being right, or of its point predictions. For the
            probability p of the second of two classes, use `rj.Categorical(probs=np.c_[1 - p, p])`.
        y: Labels or real targets; or, for confidences, 1 where the model was right and else 0.
        test: Shifted `(predictive, y)` or `(predictive, y, groups)`; or a dict of these, `slices`
            and `origin`. Its `y` may be None, and is never fitted to.
        groups: A name or number for each row. Rows that share one stay together.
        classes: The names of the classes, which the calibrator keeps.
        alpha, score: As in `rj.conformal.split`. For real targets the default is "normalised",
            and for `rj.Quantiles` "quantile".
        task: "regression" says that a bare array holds point predictions.
        slices: Named columns. The figures are also given for each of their values.
        max_error, certainty: Find how sure an answer must be, so that the error rate of such
            answers is at most `max_error`, with this chance. See `rj.conformal.selective`.
        label_shift: Correct the calibrator for the class shares that are estimated for `test`.
        calibrator: Judge this one on all the rows, at its own alpha, and fit nothing. Then `y` may
            be None, for the figures that need no labels.
        origin: What was subtracted from each row's real target and prediction, to spare float32.

    Returns:
        Figures as from `audit`, where the treatments are the recalibrators. `attrs` has the
        `verdict`, the `findings`, the chosen `recalibration`, the `precision`, and the
        `calibrator`, a `rj.io.SavedCalibrator`.

    Example:
        >>> y = jax.random.normal(jax.random.key(0), (2000,))
        >>> result = rj.studies.score(jax.random.key(1), rj.Normal(jnp.zeros(2000), 0.5), y)
        >>> result.findings[0]["claims"], result.recalibration
        (['overconfident', 'miscalibrated'], 'variance_scaling')
    """
    fits = calibrator is None
    check_options(alpha, score, max_error, certainty, label_shift, test is not None, fits, task)
    if y is None and (fits or test is not None):
        raise InputError("the predictions need their targets y; only the test ones may lack them")
    if calibrator is not None:
        if classes is not None and tuple(map(str, classes)) != calibrator.classes:
            raise InputError(
                f"the calibrator is for the classes {listed(calibrator.classes)}, in that order, "
                f"but these are {listed(map(str, classes))}"
            )
        task, classes, alpha = calibrator.task, calibrator.classes, calibrator.alpha
    least = LEAST_ROWS if fits else LEAST_SHIFTED_ROWS
    sets = [checked_rows("the predictions", least, task, predictive, y, groups, slices, origin)]
    if test is not None:
        sets += [checked_rows("the test predictions", LEAST_SHIFTED_ROWS, task, **as_fields(test))]
    settings = Settings(class_names(sets, classes), alpha, score, max_error, certainty, label_shift)
    _check_task(sets[0].task, settings)
    parts = as_groups(stacked(*(rows.slices for rows in sets)))

    if calibrator is None:
        treated = treatments.fitted(generator(key), sets, settings)
    else:
        treated = treatments.applied(generator(key), sets, calibrator)
    _add_remarks(treated)
    return _report(key, treated, parts, fits)


def _check_task(task: str, settings: Settings) -> None:
    if settings.max_error is not None and task == "regression":
        raise InputError(
            f"{argument('max_error')} bounds the share of wrong answers, so it needs classes or "
            "confidences. For numbers, the conformal intervals give the guarantee"
        )
    if settings.label_shift and task != "classification":
        raise InputError(f"{argument('label_shift', True)} needs predictions of classes")


def _add_remarks(treated: Treated) -> None:
    saved, sets, raw = treated.saved, treated.scorer.sets, treated.columns["raw"]
    own, found = sets[0], []
    if own.is_labelled and own.classes and len(np.unique(own.y)) == 1:
        found.append(
            f"Every row has one class only, {saved.classes[own.y[0]]!r}. A calibrator fitted to "
            "them learns to say that whatever the model does."
        )
    if own.is_labelled and (impossible := np.isinf(raw["nll"][: len(own.y)]).sum()):
        found.append(
            f"{impossible:,} rows give what happened the probability 0, so the raw NLL is infinite."
        )
    treated.warnings[:0] = found
    if treated.scorer.has_ties:
        treated.notes.append(
            "Targets often equal one of their quantiles, as counts and zeros do. That inflates the "
            "calibration error, so only intervals that cover too little are called a fault."
        )
    if treated.precision == "float32":
        treated.warnings += narrow.rounding_warnings([(r.predictive, r.y) for r in sets], saved)
        if own.classes:
            treated.scorer.untie(raw["total"], treated.domains)
    if own.classes > MOST_CLASSES_APART:
        treated.notes.append(
            f"A curve for each class, the AUC, the confusion matrix and estimated class shares are "
            f"for up to {MOST_CLASSES_APART} classes only."
        )


def _report(key: jax.Array, treated: Treated, groups: pd.DataFrame, fitted: bool) -> xr.Dataset:
    saved, domains, columns = treated.saved, treated.domains, treated.columns
    # A correction that was fitted here is for the test rows, but a saved one is for these.
    shipped, corrections = (saved.method, CORRECTIONS) if fitted else (treatment_of(saved), ())
    cells = assess(key, _METHOD, saved.task, len(saved.classes), columns, domains, corrections)
    facts = {
        "study": "score",
        "task": saved.task,
        "classes": list(saved.classes),
        "alpha": saved.alpha,
        "precision": treated.precision,
        "model": _METHOD,
        "recalibration": shipped,
        "corrected_for": "test" if fitted and saved.class_ratios else None,
        "calibrator": saved,
    }
    remarks = {"failures": treated.failures, "warnings": treated.warnings, "notes": treated.notes}
    if not domains[0].is_labelled:
        return as_dataset(cells, domains, [_METHOD], list(columns)).assign_attrs(
            facts | {"findings": []} | remarks
        )

    kept = {k: v for k, v in columns.items() if k in ("raw", shipped, "conformal", *CORRECTIONS)}
    about = saved.task, saved.classes, saved.alpha, shipped
    subject = Subject(*about, kept, domains, groups, groups, corrections=corrections)
    tell = Narrator(cells, _METHOD, shipped, saved.task, saved.alpha, saved.classes, shipped)
    tell = replace(tell, has_ties=treated.scorer.has_ties, bare=[_METHOD] * bool(saved.spread))
    examined, against = examine(tell, subject), standing(tell, subject.every.name)
    findings = score_findings(tell, subject, saved, against, examined, fitted)
    top = verdict(tell, subject.every.name, against, findings, len(treated.warnings))
    result = examined.added_to(as_dataset(cells, domains, [_METHOD], list(columns)))
    return result.assign_attrs({"verdict": top} | facts | {"findings": findings} | remarks)
