"""From a user's frames to inputs, targets and domains, with a note for every decision."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.comparison import Comparison
from reliability_jax._inputs.names import (
    MISSING,
    MISSING_MARKS,
    as_text,
    clean,
    plain_name,
    stacked,
)
from reliability_jax._text import argument, listed
from reliability_jax.io import find_column
from reliability_jax.studies._assessment.domains import ID, LEAST_ROWS, LEAST_SHIFTED_ROWS
from reliability_jax.studies._tables.encoding import checked_frame
from reliability_jax.studies._tables.slips import unify_spellings, wild_cells

MOST_CLASSES, MOST_DOMAINS = 50, 12
_FEW_VALUES, _LARGEST = 10, 1e50


@dataclass
class Remarks:
    """What was decided, and what the user should look into."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Cases(NamedTuple):
    """The rows of every domain. Domain 0 is ID.

    Attributes:
        y: Real targets, or labels. A class that ID lacks has the label `len(classes)`.
            Rows without a label hold a stand-in.
        measured: The target's own column, before any comparison.
        unlabelled: The domains that have no labels at all.
        aside: The columns that are judged or name slices, whether or not they are inputs.
    """

    inputs: pd.DataFrame
    y: NDArray[Any]
    classes: list[str]
    measured: pd.Series
    domain: NDArray[np.int64]
    domains: list[str]
    unlabelled: list[str]
    aside: pd.DataFrame


class Roles(NamedTuple):
    """What the arguments of `audit` say of the columns."""

    target: str
    task: str | None
    domain: str | None
    train_on: Sequence[Any]
    drop: Sequence[str]
    slices: Sequence[str]
    judged: Sequence[str]


def gather(frame: pd.DataFrame, test: pd.DataFrame | None, roles: Roles, remarks: Remarks) -> Cases:
    """Columns of predictions are no inputs, and a column of slices is one unless it is dropped."""
    frame = checked_frame(frame).reset_index(drop=True)
    column, comparison = _find_target(frame.columns, roles.target)
    domain = None if roles.domain is None else find_column(frame.columns, roles.domain)
    dropped = {find_column(frame.columns, name) for name in roles.drop} - {domain}
    aside = list(dict.fromkeys([*roles.slices, *roles.judged]))
    if column == domain or column in dropped:
        raise InputError(f"the target {column!r} cannot be dropped, or be the domain")
    if taken := {column, domain} & set(aside):
        raise InputError(f"{listed(map(str, taken))} cannot also hold slices or predictions")
    names = _domain_names(frame, domain, roles.train_on, remarks)
    remarks.warnings += wild_cells(frame.drop(columns=list({column, domain, *dropped} - {None})))
    frame = frame.drop(columns=[*(dropped - set(aside)), *([domain] if domain else [])])
    if test is not None:
        test = aligned(test, frame, "the test file", optional=column)
        wild = wild_cells(test.drop(columns=column))
        remarks.warnings += [f"In the test file: {text}" for text in wild]
        names = np.r_[names, np.full(len(test), "test", object)]
        frame = stacked(frame, test)
    frame, notes = unify_spellings(frame)
    remarks.notes += notes

    labelled = frame[column].notna().to_numpy()
    unlabelled = sorted(set(names) - set(names[labelled]) - {ID})
    kept = labelled | np.isin(names, unlabelled)
    _check_counts(names[kept], test is not None, "test" in unlabelled)
    if not kept.all():
        remarks.notes.append(f"Left out {(~kept).sum():,} rows, as {column!r} is missing.")
    named = pd.Series(names, dtype=object).where(kept)
    index, domains = _numbered(named, unlabelled, domain, remarks)
    if unlabelled := [name for name in unlabelled if name in domains]:
        remarks.notes.append(
            f"No row of {listed(unlabelled)} has {column!r}: errors are estimated."
        )
    frame, index, labelled = frame[index >= 0], index[index >= 0], labelled[index >= 0]
    frame = frame.reset_index(drop=True)
    measured = frame[column].where(labelled, frame[column][index == 0].iloc[0])
    y, classes = _targets(measured, comparison, roles.task, index == 0, remarks)
    inputs = frame.drop(columns=[column, *(dropped & set(aside) | set(roles.judged))])
    return Cases(inputs, y, classes, measured, index, domains, unlabelled, frame[aside])


def _check_counts(names: NDArray[Any], has_test: bool, test_lacks_labels: bool) -> None:
    if (count := (names == ID).sum()) < LEAST_ROWS:
        raise InputError(
            f"there are {count} rows with a target to learn from, and an audit needs {LEAST_ROWS}: "
            "it parts them into training, calibration and test rows"
        )
    if has_test and (count := (names == "test").sum()) < LEAST_SHIFTED_ROWS:
        rows = "rows" if test_lacks_labels else "rows with a target"
        raise InputError(f"the test file has {count} {rows}, and needs {LEAST_SHIFTED_ROWS}")


def _find_target(columns: pd.Index, target: str) -> tuple[str, Comparison | None]:
    try:
        return find_column(columns, target), None
    except InputError:
        if (comparison := Comparison.parse(target)) is None:
            raise
    return find_column(columns, comparison.name), comparison


def _domain_names(
    frame: pd.DataFrame, domain: str | None, train_on: Sequence[Any], remarks: Remarks
) -> NDArray[Any]:
    if domain is None:
        if train_on:
            raise InputError(
                f"{argument('train_on')} needs {argument('domain')}, the column that holds it"
            )
        return np.full(len(frame), ID, object)
    unified, notes = unify_spellings(frame[[domain]])
    remarks.notes += notes
    values = as_text(unified[domain]).fillna(MISSING)
    present = sorted(values.unique())
    if not train_on:
        raise InputError(
            f"{argument('domain')} needs {argument('train_on')}, with some of {listed(present)}"
        )
    familiar = values.isin([_find_value(present, wanted, domain) for wanted in train_on])
    if familiar.all():
        raise InputError(
            f"{argument('train_on')} takes all of {domain!r}, so no shifted row is left"
        )
    return np.where(familiar, ID, f"{domain} = " + values).astype(object)


def _find_value(present: list[str], wanted: Any, column: str) -> str:
    """The value itself, or the only one that differs just in case or in how a number is spelt."""
    text: str = as_text(pd.Series([wanted])).iloc[0]
    if exact := [value for value in (text, clean(text)) if value in present]:
        return exact[0]
    number, *numbers = pd.to_numeric(pd.Series([text, *present]), errors="coerce")
    alike = clean(text).lower()
    near = [v for v, n in zip(present, numbers, strict=True) if n == number or v.lower() == alike]
    if len(near) != 1:
        raise InputError(f"column {column!r} has no value {text!r}. It has {listed(present)}")
    return near[0]


def aligned(
    test: pd.DataFrame, frame: pd.DataFrame, place: str, optional: str | None = None
) -> pd.DataFrame:
    """Another table, with the columns and types of `frame`, whose numbers become floats too."""
    test = checked_frame(test).reset_index(drop=True)
    names = list(frame)
    if optional is not None and plain_name(optional) not in map(plain_name, test.columns):
        names.remove(optional)
    try:
        test = test[[find_column(test.columns, name) for name in names]]
    except InputError as error:
        raise InputError(f"in {place}, {error}") from None
    test = test.set_axis(names, axis=1).reindex(columns=frame.columns)
    for name in frame:
        numeric, numeric_there = (pd.api.types.is_numeric_dtype(f[name]) for f in (frame, test))
        if numeric and not numeric_there and test[name].notna().any():
            raise InputError(f"column {name!r} holds numbers, but text in {place}")
        if numeric != numeric_there or test[name].dtype == bool:
            test[name] = test[name].astype(float) if numeric else as_text(test[name])
        if numeric:
            frame[name] = frame[name].astype(float)
    return test


def _numbered(
    named: pd.Series, unlabelled: Sequence[str], column: str | None, remarks: Remarks
) -> tuple[NDArray[np.int64], list[str]]:
    """Each row's domain, or -1 to leave it out. Small domains, and those past the limit, pool."""
    pooled = f"other values of {column}"
    sizes = named[~named.isin([ID, "test"])].value_counts().sort_index()
    sizes = sizes.sort_values(ascending=False, kind="stable")
    room = MOST_DOMAINS - 1 if len(sizes) > MOST_DOMAINS else MOST_DOMAINS
    own = sorted(sizes.index[sizes >= LEAST_SHIFTED_ROWS][:room])
    rest = sizes.drop(own)
    if lost := [name for name in rest.index if name in unlabelled]:
        remarks.notes.append(f"Left out {listed(lost)}, with few rows and no target.")
    if (rest := rest.drop(lost)).size:
        enough = rest.sum() >= LEAST_SHIFTED_ROWS
        remarks.notes.append(
            f"{'Pooled' if enough else 'Left out'} {listed(rest.index)}: up to {MOST_DOMAINS} "
            f"domains of at least {LEAST_SHIFTED_ROWS} rows are scored apart."
        )
        named[named.isin(rest.index)] = pooled
        own += [pooled] if enough else []
    domains = [ID, *own, *(["test"] if (named == "test").any() else [])]
    return pd.Index(domains).get_indexer(named), domains


def _targets(
    column: pd.Series,
    comparison: Comparison | None,
    task: str | None,
    familiar: NDArray[np.bool_],
    remarks: Remarks,
) -> tuple[NDArray[Any], list[str]]:
    name, numeric = column.name, pd.api.types.is_numeric_dtype(column)
    if numeric and abs(column.to_numpy(float)).max() > _LARGEST:
        raise InputError(f"the target {name!r} holds an infinite value, or one beyond {_LARGEST}")
    if comparison is not None:
        name = f"{name} {comparison.sign} {comparison.value}"
        column, numeric = _compared(column, comparison, numeric), False
    values = np.sort(column[familiar].unique()) if numeric else as_text(column[familiar]).unique()
    if len(values) < 2:
        raise InputError(
            f"the target {name!r} has one class only, {as_text(column[familiar]).iloc[0]!r}, in "
            "the rows to learn from, so there is nothing to predict"
        )
    few = len(values) == 2 or (numeric and len(values) <= _FEW_VALUES and not (values % 1).any())
    source = (
        f"as {argument('task')} says"
        if task
        else f"told from the target ({argument('task')} overrides it)"
    )
    if task == "regression" or (not task and numeric and not few):
        if not numeric:
            raise InputError(f"regression needs numbers, but the target {name!r} holds classes")
        remarks.notes.insert(0, f"Regression, {source}: {name!r} takes {len(values):,} values.")
        squares = (column[familiar].astype(float) - column[familiar].median()) ** 2
        if squares.max() > squares.sum() / 2:
            remarks.warnings.append(
                f"One value of {name!r}, {column[squares.idxmax()]:g}, outweighs all the others in "
                f"every fit and score. Correct it, read it with {argument('missing')}, or take "
                "logarithms."
            )
        return column.to_numpy(float), []

    classes = list(as_text(pd.Series(values))) if numeric else sorted(values)
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"the target {name!r} has {len(classes):,} classes; the limit is {MOST_CLASSES}"
        )
    remarks.notes.insert(
        0, f"Classification, {source}: {name!r} has the classes {listed(classes)}."
    )
    if marks := [label for label in classes if label.lower() in MISSING_MARKS]:
        remarks.warnings.append(
            f"{listed(marks)} counts as a class. If it means missing, give {argument('missing')}."
        )
    texts = as_text(column)
    labels = pd.Index(classes).get_indexer(texts)
    if (unseen := labels < 0).any():
        remarks.warnings.append(
            f"{unseen.sum():,} shifted rows have a class that no ID row has: "
            f"{listed(sorted(texts[unseen].unique()))}. They count as wrong and as not covered, "
            f"and make the NLL infinite. If it marks a missing value, give {argument('missing')}."
        )
    return np.where(unseen, len(classes), labels), classes


def _compared(column: pd.Series, comparison: Comparison, numeric: bool) -> pd.Series:
    if numeric:
        text = {"true": "1", "false": "0"}.get(comparison.value.lower(), comparison.value)
        # A Python float takes the column's own precision.
        value: Any = float(pd.to_numeric(text, errors="coerce"))
        if np.isnan(value):
            raise InputError(f"{column.name!r} holds numbers, but {comparison.value!r} is not one")
    elif comparison.sign[0] in "<>":
        raise InputError(f"{column.name!r} holds text, so it can be compared only by == or !=")
    else:
        column = as_text(column)
        value = _find_value(sorted(column.unique()), comparison.value, str(column.name))
    return pd.Series(comparison.holds(column, value)).map({False: "false", True: "true"})
