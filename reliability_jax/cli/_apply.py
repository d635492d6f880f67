"""Run a saved calibrator on new predictions, and hold it to bounds there."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
from numpy.typing import NDArray

import reliability_jax as rj
from reliability_jax._errors import InputError
from reliability_jax._inputs import rounding
from reliability_jax._inputs.results import (
    POSITIONS,
    beside,
    result_arrays,
    result_frame,
    write_table,
)
from reliability_jax._text import number, percent
from reliability_jax.cli._messages import print_json, say
from reliability_jax.cli._predictions import prepared, working_precision
from reliability_jax.cli._reporting import Reporting, close_gate, print_verdict


def apply(
    file: Path,
    saved: Path,
    reading: dict[str, Any],
    asked: str | None,
    files: Sequence[str],
    seed: int,
    reporting: Reporting,
) -> None:
    """The results have a row for each row of the file, in its order."""
    calibrator, out = rj.io.load_calibrator(saved), reporting.out
    reading = reading | {"classes": calibrator.classes}
    if calibrator.levels is not None:
        reading.setdefault("kind", "quantiles")
    with rj.io.replacing_files(out, *files) as (csv, npz):
        read = rj.io.read_predictions(file, labelled=False, keep_others=True, **reading)
        precision = working_precision(read, asked)
        for note in read.notes:
            say(note)
        arrays = _calibrated(calibrator, read, precision)
        frame = beside(result_frame(arrays), read.others)
        result = checked = None
        if reporting.requirements:
            judged = prepared(rj.io.read_predictions(file, labelled=None, **reading), precision)
            result = rj.studies.score(jax.random.key(seed), calibrator=calibrator, **judged)
            checked = rj.studies.check_requirements(result, reporting.requirements)
        np.savez(npz, **cast(dict[str, Any], arrays))
        write_table(frame, csv)

    lines = [] if checked is None else checked.to_dict("records")
    if reporting.as_json:
        facts = {"method": calibrator.method, "alpha": calibrator.alpha, "precision": precision}
        facts["corrects_class_shares"] = calibrator.class_ratios is not None
        print_json(facts | {"requirements": lines, "results": frame.to_dict("records")})
    else:
        if result is not None and "verdict" in result.attrs:
            print_verdict(result, lines)
        print(_summary(calibrator, arrays, precision))
    say(f"Wrote {' and '.join(str(out / name) for name in files)}")
    close_gate(lines)


def _calibrated(
    calibrator: rj.io.SavedCalibrator, read: rj.io.Predictions, precision: str
) -> dict[str, NDArray[Any]]:
    if precision == "float32":
        _check_for_float32(calibrator, read)
    own = prepared(read, precision)
    given = {"predictive": own["predictive"]}
    if not isinstance(own["predictive"], rj.Predictive):
        given = {"confidence" if read.task == "confidence" else "mean": own["predictive"]}
    elif calibrator.spread is not None:
        raise InputError("this calibrator is for point predictions, but these have a spread")
    arrays = result_arrays(*calibrator(**given), calibrator.task, calibrator.classes)
    if own["origin"] is not None:
        arrays |= {name: arrays[name] + own["origin"] for name in POSITIONS}
    if calibrator.most_doubt is not None:
        arrays["accepted"] = np.asarray(calibrator.accepts(**given))
    return arrays


def _check_for_float32(calibrator: rj.io.SavedCalibrator, read: rj.io.Predictions) -> None:
    if "std" in read.arrays:
        rounding.require_in_range("a standard deviation", read.arrays["std"], rounding.SMALLEST)
    blur = rounding.blurred_recalibration(calibrator.parameters)
    blur = blur or rounding.blurred_threshold(calibrator.score, calibrator.threshold)
    if blur and calibrator.precision == "float64":
        raise InputError(
            f"this calibrator was fitted in float64, and {blur}. Give --precision float64, or fit "
            "it again with --precision float32"
        )


def _summary(
    calibrator: rj.io.SavedCalibrator, arrays: dict[str, NDArray[Any]], precision: str
) -> str:
    if calibrator.classes:
        regions, sizes = "sets have a size", arrays["sets"].sum(axis=1)
    else:
        regions, sizes = "intervals have a width", (arrays["upper"] - arrays["lower"]).clip(0)
    method = calibrator.method + ", corrected for class shares" * bool(calibrator.class_ratios)
    text = (
        f"Recalibrated {len(sizes):,} rows ({method}) in {precision}. Their "
        f"{100 * (1 - calibrator.alpha):g}% {regions} of {number(sizes.mean())} on average."
    )
    if "accepted" in arrays:
        text += f" {percent(arrays['accepted'].mean())} are sure enough to be accepted."
    return text
