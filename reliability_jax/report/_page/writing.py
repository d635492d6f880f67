"""The files of a report."""

import os
from pathlib import Path

import pandas as pd
import xarray as xr

from reliability_jax._errors import InputError
from reliability_jax._inputs.results import write_table
from reliability_jax._text import spreadsheet_safe, strict_json
from reliability_jax.io import replacing_files
from reliability_jax.report._page.page import page
from reliability_jax.report._page.records import document, figure_rows


def write_report(
    result: xr.Dataset,
    folder: str | os.PathLike[str],
    *,
    title: str = "",
    command: str = "",
    requirements: pd.DataFrame | None = None,
) -> list[Path]:
    """Write a self-contained page, with its figures as JSON and CSV, and a score's calibrator.

    The files are named after the study, as `audit.html`. Earlier ones are replaced only once all
    the new ones are whole. An audit's predictions, if it has any, go to `predictions.csv`.

    Args:
        result: From `rj.studies.audit` or `rj.studies.score`.
        folder: It is made if need be.
        title: What the report is about, such as a file's name.
        command: What to run to repeat it.
        requirements: From `rj.studies.check_requirements`.

    Example:
        >>> y = jax.random.normal(jax.random.key(0), (2000,))
        >>> result = rj.studies.score(jax.random.key(1), rj.Normal(jnp.zeros(2000), 0.5), y)
        >>> [path.name for path in rj.report.write_report(result, scratch)]
        ['score.html', 'score.json', 'score.csv', 'calibrator.json']
    """
    if (study := result.attrs.get("study")) not in ("audit", "score"):
        raise InputError("the result must come from rj.studies.audit or rj.studies.score")
    if "verdict" not in result.attrs:
        raise InputError("this result has no labelled rows, so there is nothing to report")
    names = [f"{study}.{suffix}" for suffix in ("html", "json", "csv")]
    names += ["calibrator.json"] if study == "score" else []
    names += ["predictions.csv"] if "predictions" in result.attrs else []
    figures = figure_rows(result)
    with replacing_files(folder, *names) as (html, json, csv, *others):
        html.write_text(page(result, title, command, requirements), "utf-8")
        json.write_text(
            strict_json({"command": command} | document(result, figures, requirements)), "utf-8"
        )
        safe = figures.apply(lambda column: column.map(spreadsheet_safe))
        # Without the mark, Excel garbles names that are not ASCII.
        safe.to_csv(csv, index=False, encoding="utf-8-sig")
        if study == "score":
            result.attrs["calibrator"].save(*others)
        elif others:
            write_table(result.attrs["predictions"], *others)
    return [Path(folder, name) for name in names]
