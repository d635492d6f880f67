"""The findings on saved predictions."""

from dataclasses import replace

from reliability_jax._catalogue.recalibrators import recalibrators_of
from reliability_jax._text import argument, number, percent
from reliability_jax.io import SavedCalibrator
from reliability_jax.studies._assessment.domains import ID, Domain
from reliability_jax.studies._assessment.examining import Examination
from reliability_jax.studies._assessment.findings import (
    FALSE_ALARM,
    HARMLESS,
    Finding,
    Narrator,
    advice,
    finding,
    paired_side,
)
from reliability_jax.studies._assessment.subject import Subject
from reliability_jax.studies._assessment.verdict import Standing
from reliability_jax.studies._score.treatments import CORRECTIONS


def score_findings(
    tell: Narrator,
    subject: Subject,
    saved: SavedCalibrator,
    against: Standing,
    examined: Examination,
    fitted: bool,
) -> list[Finding]:
    """The predictions as they are, what mends them, and whether that holds under shift."""
    every, labelled = subject.every, [each for each in subject.shifted if each.is_labelled]
    stated = tell.calibration(every.name)
    opening = f"{against.text} That is on all {len(every.rows):,} rows."
    as_saved = _as_corrected(tell) if fitted and saved.class_ratios else tell
    shifts = [as_saved.shift(domain, 1) for domain in labelled]
    shifts += [found for domain in labelled for found in _slip(as_saved, domain.name)]
    weighting = f"Correct for the class shares, with {argument('label_shift', True)},"
    return [
        stated | {"text": f"{opening} {stated['text']}"},
        _recalibration(tell, subject.familiar, saved, fitted, bool(stated["claims"])),
        tell.conformal(),
        *tell.deferral(every.name),
        *examined.familiar,
        *([] if fitted else _shortfall(tell)),
        *_acceptance(tell, subject, saved, fitted),
        *shifts,
        *examined.unlabelled,
        *_correction(tell, subject, saved, examined),
        *advice(shifts, weighting),
    ]


def _as_corrected(tell: Narrator) -> Narrator:
    """It takes the test rows' figures from the treatments that the saved calibrator gives there."""
    cells = dict(tell.cells)
    for usual, corrected in zip((tell.treatment, "conformal"), CORRECTIONS, strict=True):
        cell = cells.pop(("test", tell.method, corrected))
        figures = cells["test", tell.method, usual].figures | cell.figures
        cells["test", tell.method, usual] = replace(cell, figures=figures)
    return replace(tell, cells=cells)


def _shortfall(tell: Narrator) -> list[Finding]:
    """A saved calibrator has no guarantee for rows unlike those that it was fitted to."""
    coverage = tell.figure(ID, "coverage", "conformal")
    if coverage.side(1 - tell.alpha - HARMLESS, FALSE_ALARM) >= 0:
        return []
    text = f"On these rows the calibrator's {tell.regions} cover only {percent(coverage.value)}."
    remedy = "Fit a new calibrator, on labelled rows like these."
    return [
        finding("calibrator", text, ["undercovers", "calibrator_undercovers"], ID, text, remedy)
    ]


def _acceptance(
    tell: Narrator, subject: Subject, saved: SavedCalibrator, fitted: bool
) -> list[Finding]:
    if saved.most_doubt is None or saved.max_error is None or saved.certainty is None:
        return []
    bound = f"at most {100 * saved.max_error:g}%"
    chance = f"with {100 * saved.certainty:g}% certainty"
    if saved.most_doubt < 0:
        text = f"No threshold can be shown to keep the error rate to {bound}, {chance}"
        remedy = f"To answer when sure, give more rows or a higher {argument('max_error')}."
        text, brief = f"{text}, so no answer is accepted.", f"{text}."
        return [finding("acceptance", text, ["accepts_none"], ID, brief, remedy)]
    sure, share = f"{100 * max(1 - saved.most_doubt, 0):.4g}%", tell.figure(ID, "accepted").value
    rule = f"Answer only when at least {sure} sure" if saved.most_doubt < 1 else "Answer every row"
    familiar = subject.familiar
    # Large groups count for one row each, so their many rows may err more often.
    unit = "one row from each group" if len(familiar.distinct()) < len(familiar.rows) else "rows"
    text = (
        f"{rule}, after recalibration. That accepts {percent(share)} of the familiar rows. For "
        f"{unit} like those it was fitted to, the error rate of such answers is {bound}, {chance}."
    )
    counting = "" if unit == "rows" else f", counting {unit}"
    remedy = "Apply the calibrator, and answer only the rows that it accepts: "
    remedy += f"{percent(share)}, with {bound} wrong{counting}."
    claims, brief = ["accepts_some"], ""
    for domain in [familiar, *subject.shifted]:
        there = tell.cells[domain.name, tell.method, tell.treatment].figures
        place = "the test file" if domain.is_shifted else "these rows"
        if domain.is_shifted:
            text += f" Of {place}, which may differ, it accepts {percent(there['accepted'].value)}."
        if not (domain.is_labelled and there["accepted"].value):
            continue
        wrong = there["accepted_error"]
        said = f"In {place}, {percent(wrong.value)} of the accepted answers are wrong."
        text += f" {said}" if domain.is_shifted or counting or not fitted else ""
        is_clear = wrong.side(saved.max_error, FALSE_ALARM) > 0
        if is_clear or (counting and wrong.value > saved.max_error):
            claims.append("accepts_too_many_errors")
            brief, remedy = said, f"Do not rely on its threshold for {place}."
    return [finding("acceptance", text, claims, ID, brief, remedy)]


def _correction(
    tell: Narrator, subject: Subject, saved: SavedCalibrator, examined: Examination
) -> list[Finding]:
    if "weighted" not in subject.treatments:
        return []
    errors = examined.figures["error_if"].sel(domain="test", statistic="value")
    explains = bool(errors.sel(assumption="class_shares").notnull())
    flag = argument("label_shift", True)
    if saved.class_ratios:
        text = "The calibrator is corrected for the class shares estimated for the test file."
    elif explains:
        text = f"The test file's class shares seem to have moved, and {flag} corrects for that."
    else:
        text = "A correction for new class shares was tried on the test file, but is not advised."
    claims = ["label_shift" if explains else "more_than_label_shift"]
    width, whole = (tell.figure("test", name, "weighted").value for name in ("width", "whole"))
    text += f" The corrected sets list {width:.2f} classes on average."
    if subject.shifted[0].is_labelled:
        score = tell.score
        after, before = (tell.figure("test", score.name, t) for t in ("corrected", tell.treatment))
        text += f" There it takes the {score.title} from {number(before.value)} to "
        text += f"{number(after.value)}."
        side = paired_side(after, before, FALSE_ALARM)
        claims += {-1: ["correction_helps"], 0: [], 1: ["correction_harms"]}[side]
        explains = explains and side <= 0
    if not explains:
        doubt = "More has changed than the class shares, so the correction may mislead."
        brief = doubt if saved.class_ratios else ""
        return [finding("correction", f"{text} {doubt}", claims, "test", brief)]
    is_open = saved.class_ratios is None and saved.max_error is None
    remedy = f"Correct for the class shares with {flag}." if is_open else ""
    if saved.class_ratios:
        remedy = "Apply the corrected calibrator to rows like the test file's."
    brief = ""
    if saved.class_ratios and whole > 0.5:
        claims.append("uninformative")
        brief = (
            f"{percent(whole)} of the corrected sets rule nothing out: a class had too few rows."
        )
    return [finding("correction", f"{text} {brief}".strip(), claims, "test", brief, remedy)]


def _recalibration(
    tell: Narrator, held_out: Domain, saved: SavedCalibrator, fitted: bool, is_off: bool
) -> Finding:
    if saved.method == "raw":
        text = "No recalibrator did clearly better than none, so the predictions stay as they are."
        remedy = f"Use the predictions as they are, with the calibrator's {tell.regions}."
        if is_off:
            remedy = f"Rely on the calibrator's {tell.regions}, and recalibrate on more rows."
        return finding("recalibration", text, remedy=remedy)
    (before, after), errors = (
        [tell.figure(ID, name, treatment) for treatment in ("raw", tell.treatment)]
        for name in (tell.score.name, "ece")
    )
    side = paired_side(after, before, FALSE_ALARM)
    verb = {-1: "improves", 0: "makes no clear difference to", 1: "worsens"}[side]
    title = recalibrators_of(len(saved.classes))[saved.method].title.format(**saved.parameters)
    text = (
        f"{title} was {'chosen' if fitted else 'saved'}. On {len(held_out.rows):,} "
        f"other rows it {verb} the {tell.score.title} ({number(before.value)} to "
        f"{number(after.value)}); the calibration error is {errors[0].value:.3f} before and "
        f"{errors[1].value:.3f} after"
    )
    claims = {-1: ["recalibration_helps"], 0: [], 1: ["recalibration_harms"]}[side]
    if tell.is_miscalibrated(ID, tell.treatment):
        claims.append("still_miscalibrated")
        text += ", which is still more than chance would give"
    remedy = "Apply the saved calibrator to its predictions."
    if not side and not is_off:
        remedy = f"Apply the saved calibrator for its {tell.regions}; recalibration adds little."
    if side > 0:
        remedy = "Fit a calibrator on more rows like these: this one does harm."
    return finding("recalibration", text + ".", claims, remedy=remedy)


def _slip(tell: Narrator, domain: str) -> list[Finding]:
    here, there = (tell.figure(name, "ece") for name in (ID, domain))
    if not tell.is_miscalibrated(domain, tell.treatment) or there.against(here, FALSE_ALARM) <= 0:
        return []
    text = f"Calibration slips there: its error rises from {here.value:.3f} to {there.value:.3f}."
    brief = "In the test file, its stated uncertainty is off."
    return [finding("slip", text, ["calibration_slips"], domain, brief)]
