"""The forms that a spectrum may take, and what is refused before anything is computed."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reliability_jax._errors import InputError
from reliability_jax._text import argument, listed, named

if TYPE_CHECKING:
    import pandas as pd

Spectrum: TypeAlias = "ArrayLike | pd.DataFrame"

STEEPEST = 10
_ASYMMETRY = 1e-3
MOST_EIGENVALUES, MOST_COLUMNS = 1_000_000, 5_000


class Source(NamedTuple):
    """A power law's exponent, a vector of eigenvalues, or the matrix of a table's `columns`."""

    values: NDArray[np.float64]
    columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def length(self) -> int | None:
        """The number of features. A power law has no end."""
        return self.values.shape[-1] if self.values.ndim else None


def checked_exponent(name: str, value: object) -> float:
    """The a of i^-a."""
    exponent = _numbers(name, value)
    if exponent.ndim or not 0 <= exponent <= STEEPEST:
        raise InputError(
            f"{named(name)} must be an exponent a from 0 to {STEEPEST}, for the power law i^-a, "
            f"but is {f'of shape {exponent.shape}' if exponent.ndim else f'{exponent:g}'}"
        )
    return float(exponent)


def checked_sources(
    spectrum: Spectrum, ood_spectrum: "Spectrum | None" = None, d: ArrayLike | None = None
) -> tuple[Source, Source | None]:
    """Both spectra, which must suit each other and reach the largest d."""
    familiar = _source("spectrum", spectrum)
    shifted = None if ood_spectrum is None else _source("ood_spectrum", ood_spectrum, familiar)
    if shifted and len({familiar.length, shifted.length} - {None}) > 1:
        raise InputError(
            f"{named('ood_spectrum')} has the wrong length: {shifted.length:,} eigenvalues, where "
            f"{named('spectrum')} has {familiar.length:,}. Give one for each"
        )
    widest = 0 if d is None else int(np.max(d))
    for name, source in (("spectrum", familiar), ("ood_spectrum", shifted)):
        if source and source.length and source.length < widest:
            raise InputError(
                f"{named(name)} has the wrong length: {source.length:,} "
                f"{'columns' if source.columns else 'eigenvalues'}, but {named('d')} reaches "
                f"{widest:,}. Give no {named('d')} above {source.length:,}, or a longer spectrum"
            )
    return familiar, shifted


def _source(name: str, given: Any, familiar: Source | None = None) -> Source:
    is_frame = hasattr(given, "columns")
    if familiar and familiar.columns:
        if not is_frame:
            raise InputError(
                f"{named('spectrum')} is a table, so {named(name)} must be one with its columns"
            )
        return _table(name, given, familiar.columns)
    if not is_frame:
        if np.ndim(given) == 0:
            return Source(np.array(checked_exponent(name, given)))
        return Source(_eigenvalues(name, _numbers(name, given)))

    numeric = given.rename(columns=str).infer_objects().select_dtypes(["number", "bool"])
    if not (columns := tuple(numeric.columns)):
        only = f", only text in {listed(map(str, given))}" * len(given.columns[:1])
        raise InputError(f"{named(name)} has no column of numbers{only}")
    texts = [column for column in map(str, given) if column not in columns]
    notes = (f"Left out of {named(name)}, as they hold text: {listed(texts)}.",) if texts else ()
    if len(columns) == 1:
        return Source(_eigenvalues(name, _numbers(name, numeric)[:, 0]), notes=notes)
    if familiar:
        raise InputError(
            f"{named(name)} is a table, but {named('spectrum')} is not, so its columns have no "
            "place among the eigenvectors. Give two tables with the same columns, or no table"
        )
    table = _table(name, given, columns)
    return table._replace(notes=notes + table.notes)


def _numbers(name: str, given: Any) -> NDArray[np.float64]:
    try:
        if hasattr(given, "to_numpy"):
            return np.asarray(given.astype(float).to_numpy())
        return np.asarray(given, float)
    except (TypeError, ValueError):
        remedy = ". For a file, give rj.io.read_spectrum(path).frame" * name.endswith("spectrum")
        raise InputError(f"{named(name)} must hold numbers{remedy}") from None


def _eigenvalues(name: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
    if values.ndim > 1 or not 1 <= len(values) <= MOST_EIGENVALUES:
        raise InputError(
            f"{named(name)} must hold from 1 to {MOST_EIGENVALUES:,} eigenvalues, but has shape "
            f"{values.shape}" + ". Give a table as a DataFrame" * (values.ndim > 1)
        )
    for bad, rule, remedy in [
        (~np.isfinite(values), "be finite", "Correct or remove it"),
        (values < 0, "not be negative", "If that is rounding, make it 0"),
    ]:
        if bad.any():
            place = int(bad.argmax())
            value = "missing or NaN" if np.isnan(values[place]) else f"{values[place]:g}"
            raise InputError(
                f"{named(name)} must {rule}, but eigenvalue {place + 1:,} of {len(values):,} is "
                f"{value}. {remedy}"
            )
    if not values.any():
        raise InputError(f"{named(name)} must have a positive eigenvalue, but all are 0")
    return values


def _table(name: str, frame: "pd.DataFrame", columns: tuple[str, ...]) -> Source:
    """These columns, in the order of their names, and the rows that lack none of them."""
    frame = frame.rename(columns=str)
    if not frame.columns.is_unique:
        raise InputError(f"the columns of {named(name)} must have distinct names")
    if lacking := [column for column in columns if column not in frame]:
        raise InputError(
            f"{named(name)} lacks the columns {listed(lacking)} of {named('spectrum')}. Add them, "
            f"or leave them out of both ({argument('drop')} does)"
        )
    if len(columns) > MOST_COLUMNS:
        raise InputError(
            f"{named(name)} has {len(columns):,} columns, past the limit of {MOST_COLUMNS:,}: give "
            "its eigenvalues"
        )
    own = [column for column in frame.columns if column in columns]
    frame = with_rows_of(own, frame)
    values, order = _numbers(name, frame[own]), np.argsort(own)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise InputError(
            f"{named(name)} must be finite, but is not in row {row + 1:,} of {own[column]!r}"
        )
    columns = tuple(own[place] for place in order)
    if is_symmetric(values):
        return Source(((values + values.T) / 2)[np.ix_(order, order)], columns)
    gaps = np.isnan(values)
    whole, gappy = ~gaps.any(axis=1), listed(np.array(own, object)[gaps.any(axis=0)])
    if whole.sum() < 2:
        remedy = f". Values are missing in {gappy}" if gaps.any() else ""
        raise InputError(
            f"a covariance needs 2 whole rows; {named(name)} has {whole.sum()}{remedy}"
        )
    lost = f"{(~whole).sum():,} of {len(values):,} rows"
    note = f"Left out {lost} of {named(name)}, for gaps in {gappy}."
    square = f"{named(name)} is square but not symmetric, so it was taken for rows of data."
    notes = (note,) * bool(gaps.any()) + (square,) * (len(values) == len(columns))
    return Source(values[whole][:, order], columns, notes)


def with_rows_of(columns: list[str], frame: "pd.DataFrame") -> "pd.DataFrame":
    """Of a covariance matrix, only the rows of these columns. Rows of data are all kept."""
    labels = list(map(str, frame.index)) if frame.index.dtype.kind not in "iuf" else []
    numbers = frame.infer_objects().select_dtypes("number")
    if not set(columns) <= set(labels) and is_symmetric(numbers.to_numpy(float, na_value=np.nan)):
        labels = list(numbers.columns)
    if not set(columns) <= set(labels):
        return frame
    return frame.iloc[[labels.index(column) for column in columns]]


def is_symmetric(values: NDArray[np.float64]) -> bool:
    """Rows of data are not so by chance, so such a table is a covariance matrix itself."""
    if values.shape != values.shape[::-1]:
        return False
    # Rounding and printing move an entry by a share of its two variances, even if it is near 0.
    spreads = np.sqrt(abs(np.diagonal(values)))
    return bool((abs(values - values.T) <= _ASYMMETRY * np.outer(spreads, spreads)).all())
