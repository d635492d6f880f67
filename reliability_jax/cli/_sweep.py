"""The flags of `reliability-jax sweep`. Nothing heavy is imported until they are checked."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from reliability_jax._errors import InputError
from reliability_jax._numerics.risk_settings import (
    CLASSIFICATION_AXES,
    GAUSSIAN_AXES,
    SETTINGS,
    TABLE_AXES,
    Range,
)
from reliability_jax.cli import _flags, _runtime
from reliability_jax.cli._flags import flag, given, panel_option
from reliability_jax.cli._values import parse_values

FILES = ("risk.csv", "risk.png")
_GRID, _INPUTS, _TABLE = "Grid", "Correlated inputs", "Your own table"
_SPECTRA = ("spectrum", "ood_spectrum")
_SPECTRUM = "An exponent a for eigenvalues i^-a, a file of eigenvalues, or a table of inputs."
_OOD_SPECTRUM = "The same for shifted inputs, along the eigenvectors of --spectrum."
_DECAY = "The signal along eigenvector i falls as i^-b."
_TRIALS = "1000; 50 on a table; 20 with a spectrum or classes"
_STORE = "Keep finished work in this folder or s3://... address, and resume or extend it."
_FINGERPRINT = "By default, refuse a store of other data or code."


def _with_a_flag_for_each_axis(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads flags from a signature, so spell out the command's `**texts` there."""
    context, *others, _ = inspect.signature(command).parameters.values()
    axes = []
    for name, setting in SETTINGS.items():
        if setting.gaussian or setting.table or setting.classification:
            option = panel_option(_GRID, setting.meaning, "VALUES", setting.study_default or False)
            kind = Annotated[str | None, option]
            axes.append(inspect.Parameter(name, context.kind, default=None, annotation=kind))
    vars(command)["__signature__"] = inspect.Signature([context, *axes, *others])
    return command


@_with_a_flag_for_each_axis
def sweep(
    context: typer.Context,
    trials: Annotated[int | None, panel_option(_GRID, "Designs to draw.", "COUNT", _TRIALS)] = None,
    task: Annotated[
        str, typer.Option(help="regression or classification.", metavar="NAME")
    ] = "regression",
    spectrum: Annotated[str | None, panel_option(_INPUTS, _SPECTRUM, "A|FILE", "isotropic")] = None,
    ood_spectrum: Annotated[str | None, panel_option(_INPUTS, _OOD_SPECTRUM, "A|FILE")] = None,
    signal_decay: Annotated[float | None, panel_option(_INPUTS, _DECAY, "B", "0")] = None,
    table: Annotated[
        Path | None, panel_option(_TABLE, "A CSV, TSV or Parquet file.", "FILE")
    ] = None,
    target: Annotated[str | None, panel_option(_TABLE, "The column to predict.", "COLUMN")] = None,
    drop: _flags.Drop = None,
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
    # Text, since a Path would drop a slash of s3://.
    store: Annotated[str | None, typer.Option(help=_STORE, metavar="PLACE")] = None,
    # In a panel with other flags, an 80-column help cuts its name short.
    check_fingerprint: Annotated[bool, panel_option("Resuming a store", _FINGERPRINT, "")] = True,
    distributed: _runtime.Distributed = False,
    coordinator_address: _runtime.Coordinator = None,
    num_processes: _runtime.ProcessCount = None,
    process_id: _runtime.ProcessId = None,
    local_device_ids: _runtime.LocalDevices = None,
    **texts: str | None,
) -> None:
    """ID and OOD risk of minimum-norm, ridge and Bayesian regression. Writes risk.csv and risk.png.

    Designs are Gaussian, unless --table and --target name your own data.

    --task classification gives the error and calibration of logistic regression.

    VALUES is a number, a list (1,2,5) or a range with its end (1:400, 5:400:5, 1e-3:1e3:log7).
    """
    from reliability_jax._inputs.spectra import checked_exponent
    from reliability_jax._numerics.allowed import check_choice, checked_count
    from reliability_jax._numerics.risk_grid import checked_axes
    from reliability_jax.cli import _checks, _sweep_files

    axes = {
        name: parse_values(flag(name), text, whole=SETTINGS[name].whole)
        for name, text in given(texts).items()
    }
    check_choice("--task", task, ("regression", "classification"))
    study, ranges = _chosen_study(given(context.params), axes)
    sources = {
        name: _sweep_files.exponent_or_file(name, text)
        for name, text in given(context.params, _SPECTRA).items()
    }
    files = [path for path in (table, *sources.values()) if isinstance(path, Path)]
    reading = given(context.params, ("drop", *_flags.READING))
    if reading and not files:
        raise InputError(f"{flag(next(iter(reading)))} needs --table, or a file for --spectrum")
    # Each flag alone. The limits on the whole grid are the study's.
    checked_axes(ranges, flag, **axes)
    if signal_decay is not None:
        checked_exponent("signal_decay", signal_decay)
    if trials is not None:
        checked_count("--trials", trials, least=int(study in ("gaussian_risk", "table_risk")))
    _checks.precision(precision)
    _checks.files(context.params, files, FILES)

    inputs: _sweep_files.Read = {}, []
    if table and target is not None:
        inputs = _sweep_files.read_table(table, target, **reading)
    elif study != "gaussian_risk":
        inputs = _sweep_files.read_spectra(sources, axes.get("d"), reading)
    data, notes = inputs
    options = given(context.params, ("signal_decay", "trials", "store", "check_fingerprint"))

    _runtime.join(distributed, coordinator_address, num_processes, process_id, local_device_ids)

    from reliability_jax.cli._precision import computing_in
    from reliability_jax.cli._sweep_run import run

    with computing_in(precision):
        run(study, data | axes | options, notes, out=out, files=FILES, seed=seed, as_json=json)


def _chosen_study(flags: dict[str, Any], axes: Iterable[str]) -> tuple[str, dict[str, Range]]:
    """Its name in `rj.studies`, and its axes. A flag that it would ignore is refused."""
    covariance = [name for name in (*_SPECTRA, "signal_decay") if name in flags]
    classifies = flags["task"] == "classification"
    if "table" in flags:
        if classifies:
            raise InputError(
                "--task classification is for Gaussian designs, not --table. Give the table as "
                "--spectrum for its covariance, or use reliability-jax audit on its labels"
            )
        if "target" not in flags:
            raise InputError("--table needs --target, the column to predict")
        study, ranges, idle = "table_risk", TABLE_AXES, covariance
        use = "is for Gaussian designs, not --table"
    elif "target" in flags:
        hint = ". To leave a column out of --spectrum, give --drop" * ("spectrum" in flags)
        raise InputError(f"--target needs --table{hint}")
    elif classifies:
        study, ranges = "classification_risk", CLASSIFICATION_AXES
        idle = [name for name in covariance if name == "ood_spectrum"]
        use = f"is for regression. Classification sweeps {', '.join(map(flag, ranges))}"
    else:
        study, ranges, idle = "spectrum_risk" if covariance else "gaussian_risk", GAUSSIAN_AXES, []
        use = "needs --task classification"
    if idle := idle + [name for name in axes if name not in ranges]:
        raise InputError(f"{flag(idle[0])} {use}")
    return study, ranges
