"""The predictions that `score` is given, checked, and the domains that they make."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.stated import CONFIDENCE_CLASSES, stated_predictive
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.jackknife import BLOCKS
from reliability_jax._numerics.rows import label_domain
from reliability_jax._text import argument, listed
from reliability_jax.predictive import (
    Normal,
    Predictive,
    as_categorical,
    checked_predictive,
    dtype_of,
)
from reliability_jax.studies._assessment.domains import ID, Domain, deal
from reliability_jax.studies._score import narrow

_MOST_ROWS, _MOST_VALUES = 1_000_000, 100_000_000
_FIELDS = ("predictive", "y", "groups", "slices", "origin")


class Rows(NamedTuple):
    """One file's predictions.

    Attributes:
        y: Without labels, these are stand-ins.
        are_points: Whether the predictions came without a spread.
    """

    predictive: Predictive
    y: NDArray[Any]
    groups: NDArray[np.int64]
    slices: pd.DataFrame
    origin: NDArray[np.float64]
    task: str
    classes: int
    is_labelled: bool
    are_points: bool

    @property
    def strata(self) -> NDArray[Any]:
        """Classes are spread evenly, and real targets at random."""
        return self.y if self.classes else np.zeros_like(self.y)

    def with_spread(self, spread: float | None) -> "Rows":
        """Point predictions, as normal ones of this standard deviation."""
        if spread is None:
            return self
        mean = np.asarray(self.predictive.mean)
        return self._replace(predictive=Normal(mean, np.full_like(mean, spread)))


def as_fields(test: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    """The test rows by the names of `score`'s own arguments."""
    if isinstance(test, Sequence) and 1 <= len(test) <= 3:
        test = dict(zip(_FIELDS, test, strict=False))
    if not isinstance(test, Mapping) or "predictive" not in test or set(test) - set(_FIELDS):
        raise InputError(
            f"test must be (predictive, y), (predictive, y, groups), or a dict of {listed(_FIELDS)}"
        )
    return dict(test)


def checked_rows(
    what: str,
    least: int,
    task: str | None,
    predictive: Any,
    y: Any = None,
    groups: Any = None,
    slices: Any = None,
    origin: Any = None,
) -> Rows:
    """The last five arguments are as in `score`."""
    is_bare = not isinstance(predictive, Predictive)
    predictive, task = _as_predictive(what, predictive, task)
    shape, classes = predictive.row_shape, predictive.class_count
    slices = {} if slices is None else slices
    if not isinstance(slices, Mapping | pd.DataFrame):
        raise InputError("slices must give a name to each column, as a dict or a DataFrame does")
    others = {"y": y, "groups": groups, "origin": origin, **{k: slices[k] for k in slices}}
    shapes = {name: np.shape(values) for name, values in others.items() if values is not None}
    if len(shape) != 1 or set(shapes.values()) - {shape}:
        each = " and ".join(f"{name} {own}" for name, own in shapes.items())
        raise InputError(f"{what} have rows of shape {shape}, and {each}: each must be (rows,)")
    if shape[0] > _MOST_ROWS or shape[0] * classes > _MOST_VALUES:
        raise InputError(
            f"{what} have {shape[0]:,} rows; the limits are {_MOST_ROWS:,} rows, and "
            f"{_MOST_VALUES:,} rows x classes. Take a sample"
        )
    groups = _checked_groups(what, least, np.arange(shape[0]) if groups is None else groups)
    is_labelled = y is not None
    stand_ins = np.zeros(shape, int) if classes else np.asarray(predictive.mean)
    y = _checked_y(y if is_labelled else stand_ins, predictive, classes)
    if not classes:
        dtype = checks.float_dtype(y, *jax.tree.leaves(predictive))
        predictive = jax.tree.map(lambda leaf: leaf.astype(dtype), predictive)
        if dtype_of(predictive) == np.float32:
            narrow.check_range(predictive, y)
    origin = np.zeros(shape) if origin is None else np.asarray(origin, float)
    checks.require("origin", origin, checks.FINITE)
    frame = pd.DataFrame({str(k): pd.Series(slices[k]).array for k in slices}, range(shape[0]))
    are_points = is_bare and not classes
    return Rows(predictive, y, groups, frame, origin, task, classes, is_labelled, are_points)


def _as_predictive(what: str, given: Any, task: str | None) -> tuple[Predictive, str]:
    found = None
    if not isinstance(given, Predictive):
        if np.ndim(given) != 1 or task == "classification":
            raise InputError(
                f'{what} must be a vector of confidences, one of numbers with task="regression", '
                "or a predictive such as rj.Categorical(logits=...) or rj.Normal(mean, std)"
            )
        if task == "regression":
            given = Normal(np.asarray(given), np.ones_like(given))
        else:
            given, found = stated_predictive(confidence=given), "confidence"
    predictive = checked_predictive(given)
    if predictive.class_count:
        predictive, found = as_categorical(predictive), found or "classification"
    elif not predictive.is_continuous:
        raise TypeError(
            f"{what} need a density that can be recalibrated, unlike {type(predictive).__name__}"
        )
    if task not in (None, found := found or "regression"):
        raise InputError(f"{what} are for {found}, where {task} is needed")
    return predictive, found


def _checked_groups(what: str, least: int, groups: Any) -> NDArray[np.int64]:
    codes: NDArray[np.int64] = pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
    if (count := len(np.unique(codes))) < least:
        unit, advice = "rows", ""
        if count < len(codes):
            unit, advice = "groups", f". To compare a few groups, give them as {argument('slices')}"
        raise InputError(
            f"{what} have {count} {unit}, and at least {least} are needed to judge them{advice}"
        )
    return codes


def _checked_y(y: Numbers, predictive: Predictive, classes: int) -> NDArray[Any]:
    """On the host, where a new number of rows compiles nothing."""
    y = np.asarray(checks.as_array(y))
    if classes:
        checks.require("the labels y", y, label_domain(classes))
        return y.astype(np.int32)
    dtype = checks.float_dtype(jax.tree.leaves(predictive)[0], y)
    return np.asarray(checks.checked("y", y, checks.FINITE, dtype))


def class_names(sets: Sequence[Rows], given: Sequence[str] | None) -> tuple[str, ...]:
    """It also refuses test predictions of another kind."""
    own = sets[0]
    kinds = [f"{r.task} of {r.classes} classes" if r.classes else r.task for r in sets]
    kinds = [kind + " without a spread" * r.are_points for kind, r in zip(kinds, sets, strict=True)]
    if kinds[0] != kinds[-1]:
        raise InputError(f"the predictions are for {kinds[0]}, but the test ones for {kinds[-1]}")
    if set(own.slices) != set(sets[-1].slices):
        raise InputError(
            f"the test predictions need the slices {listed(own.slices)}, and no others"
        )
    if own.task == "confidence":
        return CONFIDENCE_CLASSES
    names = tuple(map(str, range(own.classes) if given is None else given))
    if len(names) != own.classes or len(set(names)) != own.classes:
        raise InputError(f"classes must be {own.classes} distinct names, not {len(set(names))}")
    return names


def list_domains(
    random: np.random.Generator, sets: Sequence[Rows], held_out: NDArray[np.bool_]
) -> list[Domain]:
    """The test rows are dealt last, so that they change nothing else."""

    def whole(name: str, kind: str, own: Rows, first: int) -> Domain:
        blocks = deal(random, own.groups, own.strata, BLOCKS)
        rows = random.permutation(len(own.y))
        kind = kind if own.is_labelled else "unlabelled"
        return Domain(name, kind, first + rows, own.groups[rows], blocks[rows])

    every = whole("all rows", "all", sets[0], 0)
    if not every.is_labelled:
        return [every._replace(name="new rows")]
    familiar = every.part(held_out[every.rows])._replace(name=ID, kind="id")
    tests = [whole("test", "shift", own, len(held_out)) for own in sets[1:]]
    return [familiar, *[every] * (not held_out.all()), *tests]
