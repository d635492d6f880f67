"""The flags of `reliability-jax sweep`. Nothing heavy is imported until they are checked."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reliability_jax.cli import _runtime
from reliability_jax.cli._messages import refusing_bad_input
from reliability_jax.cli._values import parse_values

FILES = ("risk.csv", "risk.png")


def _grid(text: str, default: str, metavar: str = "VALUES") -> Any:
    return typer.Option(help=text, show_default=default, metavar=metavar, rich_help_panel="Grid")


def _table(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Your own table")


def sweep(
    n: Annotated[str | None, _grid("Training rows.", "100")] = None,
    d: Annotated[str | None, _grid("Features.", "1 to 4n")] = None,
    ridge: Annotated[str | None, _grid("Penalties; 0 is minimum norm.", "0,0.1,1,10,100")] = None,
    noise_std: Annotated[str | None, _grid("Label noise; on a table, as assumed.", "0.5")] = None,
    input_noise_std: Annotated[str | None, _grid("Test inputs move; y stays.", "0.5")] = None,
    covariate_shift_std: Annotated[str | None, _grid("Test inputs move; y follows.", "0")] = None,
    signal_norm: Annotated[str | None, _grid("Norm of the true coefficients.", "1")] = None,
    trials: Annotated[int | None, _grid("Designs to draw.", "1000; 50 on a table", "COUNT")] = None,
    table: Annotated[Path | None, _table("A CSV, TSV or Parquet file.", "FILE")] = None,
    target: Annotated[str | None, _table("The column to predict.", "COLUMN")] = None,
    drop: Annotated[list[str] | None, _table("Leave out; repeatable.", "COLUMN")] = None,
    categorical: Annotated[list[str] | None, _table("Keep as text; repeatable.", "COLUMN")] = None,
    missing: Annotated[list[str] | None, _table("A mark of missing; repeatable.", "TEXT")] = None,
    delimiter: Annotated[str | None, _table("Between cells, or 'tab'.", "CHARACTER")] = None,
    decimal: Annotated[str | None, _table("The decimal mark: . or ,", "CHARACTER")] = None,
    encoding: Annotated[str | None, _table("If not UTF-8: cp1252, utf-16, ...", "NAME")] = None,
    header_line: Annotated[int | None, _table("Line of the names; 0 if none.", "LINE")] = None,
    data_line: Annotated[int | None, _table("First line of data.", "LINE")] = None,
    out: Annotated[Path, typer.Option(help="Folder for the results.", metavar="DIR")] = Path(),
    seed: Annotated[int, typer.Option(help="Random seed.", min=0, max=2**32 - 1)] = 0,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    store: Annotated[
        Path | None, typer.Option(help="Keep finished work here, and resume it.", metavar="DIR")
    ] = None,
    check_fingerprint: Annotated[
        bool, typer.Option(help="Refuse a store of other data or another computation.")
    ] = True,
    distributed: _runtime.Distributed = False,
    coordinator_address: _runtime.Coordinator = None,
    num_processes: _runtime.ProcessCount = None,
    process_id: _runtime.ProcessId = None,
) -> None:
    """ID and OOD risk of minimum-norm, ridge and Bayesian regression. Writes risk.csv and risk.png.

    Designs are Gaussian, unless --table and --target name your own data.

    VALUES is a number, a list (1,2,5) or a range with its end (1:400, 5:400:5, 1e-3:1e3:log7).
    """
    gaussian_only = _given(covariate_shift_std=covariate_shift_std, signal_norm=signal_norm)
    texts = _given(n=n, d=d, ridge=ridge, noise_std=noise_std, input_noise_std=input_noise_std)
    reading = _given(
        target=target,
        drop=drop or None,
        categorical=categorical or None,
        missing=missing or None,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        header_line=header_line,
        data_line=data_line,
    )
    with refusing_bad_input():
        grid = _given(trials=trials, store=store, check_fingerprint=check_fingerprint) | {
            name: parse_values(_flag(name), text, whole=name in ("n", "d"))
            for name, text in (texts | gaussian_only).items()
        }
        if table is None and reading:
            raise ValueError(f"{_flag(next(iter(reading)))} needs --table")
        if table is not None:
            _check_table_flags(table, target, out, gaussian_only)

        _runtime.join(distributed, coordinator_address, num_processes, process_id)

        from reliability_jax.cli import _sweep_run

        if table is None:
            _sweep_run.gaussian(grid, out=out, files=FILES, seed=seed, as_json=json)
        else:
            _sweep_run.table(table, reading, grid, out=out, files=FILES, seed=seed, as_json=json)


def _check_table_flags(
    table: Path, target: str | None, out: Path, gaussian_only: dict[str, Any]
) -> None:
    if target is None:
        raise ValueError("--table needs --target, the column to predict")
    if gaussian_only:
        raise ValueError(f"{_flag(next(iter(gaussian_only)))} is for Gaussian designs, not --table")
    if table.exists() and any(f.exists() and f.samefile(table) for f in map(out.joinpath, FILES)):
        raise ValueError(f"the results would overwrite the table {table}: give another --out")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
