"""The flags of `reliability-jax audit`. Nothing heavy is imported until they are checked."""

from pathlib import Path
from typing import Annotated

import typer

from reliability_jax._catalogue.methods import DEFAULT_METHODS, METHODS
from reliability_jax.cli import _flags
from reliability_jax.cli._flags import given, panel_option
from reliability_jax.cli._values import parse_values

FILES = ("audit.html", "audit.json", "audit.csv")
_METHODS = (
    f"A list of {', '.join(DEFAULT_METHODS)}, for which 'default' stands; "
    f"and {', '.join(name for name in METHODS if name not in DEFAULT_METHODS)}."
)


def audit(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A CSV, TSV or Parquet file.", metavar="FILE")],
    target: Annotated[
        str, typer.Option(help='What to predict: a column, or "num > 0".', metavar="COLUMN")
    ],
    task: Annotated[
        str | None, typer.Option(help="regression or classification.", metavar="NAME")
    ] = None,
    domain: Annotated[
        str | None, panel_option("Shift", "Its values part the rows.", "COLUMN")
    ] = None,
    train_on: Annotated[
        list[str] | None, panel_option("Shift", "The ID value; repeatable.", "VALUE")
    ] = None,
    test: Annotated[
        Path | None, panel_option("Shift", "A shifted table; labels are optional.", "FILE")
    ] = None,
    input_noise_std: Annotated[
        str | None,
        panel_option("Shift", "Strengths of noise on the inputs.", "VALUES", "0.25,0.5,1"),
    ] = None,
    methods: Annotated[list[str] | None, typer.Option(help=_METHODS, metavar="NAMES")] = None,
    judge: Annotated[
        list[str] | None,
        typer.Option(help="Your own predictions, or 'p_*'; repeatable.", metavar="COLUMN"),
    ] = None,
    predict: Annotated[
        Path | None, typer.Option(help="New rows, for the chosen method.", metavar="FILE")
    ] = None,
    slices: _flags.Slices = None,
    splits: Annotated[int | None, typer.Option(help="Folds.", show_default="5")] = None,
    alpha: _flags.Alpha = None,
    require: _flags.Require = None,
    drop: _flags.Drop = None,
    categorical: _flags.Categorical = None,
    missing: _flags.Missing = None,
    date_format: _flags.DateFormat = None,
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
    """Which method can be trusted on a table, and where it stops being so.

    Writes audit.html, with the same figures in audit.json and audit.csv; and with --predict,
    predictions.csv.
    """
    from reliability_jax.cli import _checks

    names = "task", "domain", "train_on", "splits", "alpha", "date_format", "judge", "slices"
    options = given(context.params, names)
    if methods:
        options["methods"] = [name.strip() for text in methods for name in text.split(",")]
    if input_noise_std is not None:
        options["input_noise_std"] = parse_values("--input-noise-std", input_noise_std)
    _checks.audit(options, require or [])
    _checks.precision(precision)
    _checks.files(
        context.params, [file, test, predict], [*FILES, *["predictions.csv"] * bool(predict)]
    )

    from reliability_jax.cli import _audit_run
    from reliability_jax.cli._precision import computing_in
    from reliability_jax.cli._reporting import Reporting

    reporting = Reporting(file.name, _flags.command_line(context), require or [], out, json)
    reading = given(context.params, ("drop", *_flags.READING))
    others = given({"test": test, "predict": predict})
    with computing_in(precision):
        _audit_run.audit(file, others, target, reading, options, seed, reporting)
