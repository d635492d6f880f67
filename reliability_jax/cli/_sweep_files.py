"""The files that `sweep` reads. They are read and checked before JAX loads."""

import re
from pathlib import Path
from typing import Any

import reliability_jax as rj
from reliability_jax._errors import InputError
from reliability_jax._inputs.reading import TextColumn
from reliability_jax._inputs.spectra import checked_exponent, checked_sources
from reliability_jax.cli._flags import flag

Read = tuple[dict[str, Any], list[str]]  # a study's arguments, and the reader's notes


def exponent_or_file(name: str, text: str) -> float | Path:
    """Text that is a number is an exponent, even if a file has that name."""
    try:
        exponent = float(text)
    except ValueError:
        if Path(text).exists() and text:
            return Path(text)
        is_list = re.fullmatch(r"[-+\d.e,: ]*(log\d+)?", text)
        cause = "it takes no list or range" if is_list else f"there is no file {text!r}"
        raise InputError(
            f"{flag(name)} is one exponent, a file of eigenvalues or a table, but {cause}"
        ) from None
    return checked_exponent(name, exponent)


def read_table(path: Path, target: str, **reading: Any) -> Read:
    """The table of `--table`. In a column of `--categorical`, every spelling stays a value."""
    from reliability_jax._inputs.names import with_categories

    try:
        table = rj.io.read_table(path, numeric=target, **reading)
    except TextColumn as error:
        raise InputError(
            f"the target must be numeric; for classes, use reliability-jax audit. In {error}"
        ) from None
    frame = with_categories(table.frame, reading.get("categorical", ()))
    return {"frame": frame, "target": target}, list(table.notes)


def read_spectra(
    sources: dict[str, float | Path], d: list[float] | None, reading: dict[str, Any]
) -> Read:
    """Both spectra. A second table is read as the first was, and only its columns."""
    spectra: dict[str, Any] = {"spectrum": 0.0}
    notes = []
    for name, source in sources.items():
        if not isinstance(source, Path):
            spectra[name] = source
            continue
        try:
            table = rj.io.read_spectrum(source, **reading)
        except InputError as error:
            raise InputError(f"{flag(name)} {error}") from None
        spectra[name] = table.frame
        notes += [f"{source.name}: {note}" for note in table.notes]
        if (numbers := table.frame.select_dtypes("number")).shape[1] > 1:
            reading = {k: v for k, v in reading.items() if k not in ("drop", "categorical")}
            reading["like"] = numbers
    checked_sources(**spectra, d=d)
    return spectra, notes
