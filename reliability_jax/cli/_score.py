"""The flags of `reliability-jax score`. Nothing heavy is imported until they are checked."""

from pathlib import Path
from typing import Annotated

import typer

from reliability_jax._errors import InputError
from reliability_jax.cli import _flags
from reliability_jax.cli._flags import given
from reliability_jax.cli._values import parse_values

FILES = ("score.html", "score.json", "score.csv", "calibrator.json")
APPLIED = ("calibrated.csv", "calibrated.npz")
_NAMES = ("logits", "probs", "confidence", "mean", "std", "quantiles", "target", "predicted")
_FITTING = ("score", "alpha", "max_error", "certainty", "label_shift")
_KINDS = "What an .npy holds: logits, probs, confidence, mean, quantiles or predicted."
_SCORES = "Conformal score: lac, aps or raps; normalised, absolute or quantile."


def _name(text: str) -> typer.models.OptionInfo:
    return _flags.panel_option(
        "Arrays or columns, if their names are not the usual ones", text, "NAME"
    )


def score(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(help="An .npz, .npy, CSV, TSV or Parquet file.", metavar="FILE")
    ],
    labels: Annotated[
        Path | None, typer.Argument(help="The true values, as an .npy file.", metavar="[LABELS]")
    ] = None,
    logits: Annotated[
        list[str] | None, _name("An array, or columns: repeat it, or give 'z_*'.")
    ] = None,
    probs: Annotated[list[str] | None, _name("Likewise. One column is for class 1 of two.")] = None,
    confidence: Annotated[str | None, _name("The probability of being right.")] = None,
    mean: Annotated[str | None, _name("Predicted means, or point predictions.")] = None,
    std: Annotated[str | None, _name("Their standard deviations.")] = None,
    quantiles: Annotated[list[str] | None, _name("Columns, as for --logits.")] = None,
    levels: Annotated[str | None, _name("Their levels, as in 0.05,0.5,0.95.")] = None,
    kind: Annotated[str | None, _name(_KINDS)] = None,
    target: Annotated[str | None, _name("True values; or 1 if a confidence was right.")] = None,
    predicted: Annotated[str | None, _name("Predicted labels.")] = None,
    groups: Annotated[str | None, _name("Rows that share it stay together.")] = None,
    slices: _flags.Slices = None,
    test: Annotated[
        Path | None,
        _flags.panel_option("Shift", "Shifted predictions; labels are optional.", "FILE"),
    ] = None,
    test_labels: Annotated[
        Path | None, _flags.panel_option("Shift", "Their true values, as an .npy file.", "FILE")
    ] = None,
    label_shift: Annotated[
        bool | None,
        typer.Option(
            "--label-shift",
            help="Correct the calibrator for the test file's class shares.",
            rich_help_panel="Shift",
        ),
    ] = None,
    score: Annotated[str | None, typer.Option(help=_SCORES, metavar="NAME")] = None,
    alpha: _flags.Alpha = None,
    max_error: Annotated[
        float | None, typer.Option(help="Answer only when sure enough to keep this error rate.")
    ] = None,
    certainty: Annotated[
        float | None, typer.Option(help="The chance that it is kept.", show_default="0.95")
    ] = None,
    require: _flags.Require = None,
    apply: Annotated[
        Path | None, typer.Option(help="Run this calibrator on FILE instead.", metavar="JSON")
    ] = None,
    categorical: _flags.Categorical = None,
    missing: _flags.Missing = None,
    delimiter: _flags.Delimiter = None,
    decimal: _flags.Decimal = None,
    encoding: _flags.Encoding = None,
    header_line: _flags.HeaderLine = None,
    data_line: _flags.DataLine = None,
    out: _flags.Out = Path(),
    seed: _flags.Seed = 0,
    json: _flags.Json = False,
    precision: _flags.Precision = None,
) -> None:
    """Calibration, recalibration and conformal regions for any framework's saved predictions.

    Writes score.html, the same figures in score.json and score.csv, and calibrator.json.
    With --apply, it writes calibrated.csv and calibrated.npz, and --require judges that calibrator.
    """
    from reliability_jax.cli import _checks

    reading = given(context.params, (*_NAMES, "kind", "groups", "slices", *_flags.READING))
    reading |= {"labels": labels} if labels else {}
    reading |= {"levels": parse_values("--levels", levels)} if levels else {}
    options = given(context.params, _FITTING)
    if apply and (idle := given(context.params, ("test", *_FITTING))):
        name = _flags.flag(next(iter(idle)))
        raise InputError(
            f"{name} has no effect with --apply, which fits nothing: give it with the fit"
        )
    if test_labels and not test:
        raise InputError("--test-labels goes with --test")
    _checks.score(options, test is not None, require or [])
    _checks.precision(precision)
    inputs = [file, labels, test, test_labels, apply]
    _checks.files(context.params, inputs, APPLIED if apply else FILES)

    from reliability_jax.cli import _apply, _score_run
    from reliability_jax.cli._precision import computing_in
    from reliability_jax.cli._reporting import Reporting

    reporting = Reporting(file.name, _flags.command_line(context), require or [], out, json)
    with computing_in(precision):
        if apply:
            _apply.apply(file, apply, reading, precision, APPLIED, seed, reporting)
        else:
            _score_run.score(file, test, test_labels, reading, precision, options, seed, reporting)
