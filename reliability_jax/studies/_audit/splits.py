"""Cross-fitting: every row is scored once, by models that neither learned nor calibrated on it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from reliability_jax import conformal
from reliability_jax._catalogue.ladder import TrainingRows
from reliability_jax._errors import InputError
from reliability_jax._inputs.rounding import require_in_range
from reliability_jax._numerics.checks import float_dtype
from reliability_jax._numerics.jackknife import BLOCKS
from reliability_jax._numerics.typed import jit
from reliability_jax._text import argument, named
from reliability_jax.studies._assessment.domains import Domain, deal
from reliability_jax.studies._assessment.rows import Values
from reliability_jax.studies._audit.cases import Cases
from reliability_jax.studies._tables.encoding import Encoder

_MOST_INPUTS, _MOST_VALUES = 500, 125_000_000
_RATIO_ROWS, _MOST_SQUARED = 4000, 100


class Plan(NamedTuple):
    """Each row's fold, and each split's training and calibration rows, `(splits, rows)`."""

    folds: NDArray[np.int64]
    training: NDArray[np.int64]
    calibration: NDArray[np.int64]
    # Places among the training rows of those that repeat no earlier one.
    distinct: NDArray[np.int64]
    # All the ID rows, in a random order of their groups.
    familiar: NDArray[np.int64]


class Split(NamedTuple):
    """What one round of every method needs. All splits have the same shapes.

    Attributes:
        x, y, domain: The calibration rows, then the rows to score, then padding.
        places: Where the rows to score stand in the domains' numbering.
        calibration_weights: The density ratio of each domain to ID, `(domains, calibration rows)`.
        weights: For each row of `x`, that of its own domain.
        centre, unit: What was subtracted from real targets, and what they were then divided by.
        training_rows, rows: The table's row that each of `training` and of `x` came from.
    """

    training: TrainingRows
    x: NDArray[Any]
    y: NDArray[Any]
    domain: NDArray[np.int64]
    places: NDArray[np.int64]
    calibration_weights: NDArray[Any]
    weights: NDArray[Any]
    centre: float
    unit: float
    training_rows: NDArray[np.int64]
    rows: NDArray[np.int64]


def plan_splits(
    random: np.random.Generator, groups: NDArray[Any], domain: NDArray[Any], splits: int
) -> Plan:
    """Split k scores fold k, calibrates on the next fifth of the folds, and learns from others."""
    # Where a shifted row repeats an ID row, their group is dealt as one of ID.
    first_domain = np.full(groups.max() + 1, domain.max())
    np.minimum.at(first_domain, groups, domain)
    folds = deal(random, groups, first_domain[groups], splits)
    # In a random order of groups, so that cutting a list short or in two parts no other group.
    rows = np.argsort(random.permutation(groups.max() + 1)[groups], kind="stable")
    rows = rows[domain[rows] == 0]
    ahead, last = (folds[rows] - np.arange(splits)[:, None]) % splits, max(round(splits / 5), 1)
    training = _same_length([rows[steps > last] for steps in ahead])
    calibration = _same_length([rows[(steps > 0) & (steps <= last)] for steps in ahead])
    firsts = [np.sort(np.unique(groups[own], return_index=True)[1]) for own in training]
    return Plan(folds, training, calibration, _same_length(firsts), rows)


def list_domains(
    random: np.random.Generator, cases: Cases, groups: NDArray[Any], noise: Sequence[float]
) -> list[Domain]:
    """Each strength of noise numbers a copy of all the rows, after those before it."""
    blocks, order = deal(random, groups, cases.domain, BLOCKS), random.permutation(len(groups))
    domains = []
    for number, name in enumerate(cases.domains):
        rows = order[cases.domain[order] == number]
        kind = "unlabelled" if name in cases.unlabelled else "shift" if number else "id"
        domains.append(Domain(name, kind, rows, groups[rows], blocks[rows]))
    for number, std in enumerate(noise, 1):
        rows = domains[0].rows + number * len(groups)
        domains.append(domains[0]._replace(name=f"noise {std:g}", kind="noise", rows=rows))
    return domains


def prepare(
    random: np.random.Generator,
    cases: Cases,
    columns: tuple[NDArray[Any], NDArray[Any]],
    plan: Plan,
    domains: Sequence[Domain],
    noise: Sequence[float],
) -> list[Split]:
    """Encode the rows for each split, add the noise, and estimate the density ratios."""
    encoders = [Encoder.of(*(part[rows] for part in columns)) for rows in plan.training]
    width, count = max(encoder.width for encoder in encoders), len(cases.y)
    _check_size(count, width, len(encoders))
    places = np.concatenate([domain.rows for domain in domains])
    numbers = np.repeat(np.arange(len(domains)), [len(domain.rows) for domain in domains])
    folds, stds = plan.folds[places % count], np.array([0, *noise], np.float32)
    longest, ratio_rows = np.bincount(folds).max(), min(np.bincount(numbers).max(), _RATIO_ROWS)

    splits = []
    for fold, encoder in enumerate(encoders):
        training, calibration = plan.training[fold], plan.calibration[fold]
        x, (y, centre, unit) = encoder(*columns, width), _standard_targets(cases, training)
        spread = x[training].std(axis=0)

        def at(
            places: NDArray[Any], x: NDArray[Any] = x, spread: NDArray[Any] = spread
        ) -> NDArray[Any]:
            draws = random.standard_normal((len(places), width), np.float32)
            return np.asarray(x[places % count] + stds[places // count, None] * spread * draws)

        scored = np.resize(np.flatnonzero(folds == fold), longest)
        rows, own = (
            np.r_[calibration, places[scored]],
            np.r_[np.zeros_like(calibration), numbers[scored]],
        )
        inputs, weights = at(rows), np.ones(len(rows))
        calibration_weights = np.ones((len(domains), len(calibration)))
        for number in range(1, len(domains)):
            # From the domain's other folds, so that no row has a say in its own weight.
            others = places[(numbers == number) & (folds != fold)][:ratio_rows]
            if len(others):
                target = at(np.resize(others, ratio_rows))
                shown = np.arange(ratio_rows) < len(others)
                ratios = np.asarray(_ratios(x[training[:_RATIO_ROWS]], target, shown, inputs))
                weights = np.where(own == number, ratios, weights)
                calibration_weights[number] = ratios[: len(calibration)]
        learned = TrainingRows(x[training], y[training], plan.distinct[fold])
        judged = inputs, y[rows % count], own, places[folds == fold]
        origins = training, rows % count
        splits.append(Split(learned, *judged, calibration_weights, weights, centre, unit, *origins))
    return splits


def final_split(
    cases: Cases, columns: tuple[NDArray[Any], NDArray[Any]], plan: Plan, groups: NDArray[Any]
) -> Split:
    """The first split's calibration rows calibrate, and all other ID rows are learned from.

    In `columns`, the rows to predict follow the table's.
    """
    calibration, new = plan.calibration[0], np.arange(len(cases.y), len(columns[0]))
    training = plan.familiar[~np.isin(groups[plan.familiar], groups[calibration])]
    encoder = Encoder.of(*(part[training] for part in columns))
    x, (y, centre, unit) = encoder(*columns, encoder.width), _standard_targets(cases, training)
    distinct = np.sort(np.unique(groups[training], return_index=True)[1])
    learned, rows = TrainingRows(x[training], y[training], distinct), np.r_[calibration, new]
    scored = x[rows], np.resize(y[calibration], len(rows)), np.zeros_like(rows), new
    weights = np.ones((1, len(calibration))), np.ones(len(rows))
    return Split(learned, *scored, *weights, centre, unit, training, rows)


def density_ratios(
    splits: Sequence[Split], domains: Sequence[Domain], rows: int
) -> dict[str, NDArray[np.float64]]:
    """For each real shift, the ratio of each ID row, from the splits in which it calibrates."""
    sums, counts = np.zeros((len(domains), rows)), np.zeros(rows)
    for split in splits:
        weights = split.calibration_weights
        held = split.rows[: weights.shape[1]]
        sums[:, held] += weights / weights.mean(axis=1, keepdims=True)
        counts[held] += 1
    ratios = zip(domains, sums / np.maximum(counts, 1), strict=True)
    return {domain.name: own for domain, own in ratios if domain.is_shifted}


def _same_length(lists: list[NDArray[Any]]) -> NDArray[Any]:
    """A few rows are given up, so that every split runs the same compiled program."""
    return np.array([rows[: min(map(len, lists))] for rows in lists])


def _check_size(rows: int, width: int, splits: int) -> None:
    if not width:
        raise InputError("no input column varies in the training rows")
    if width > _MOST_INPUTS:
        raise InputError(
            f"the columns make {width:,} inputs; the limit is {_MOST_INPUTS}. "
            f"Use {argument('drop')}"
        )
    if rows * max(width, 100) * splits > _MOST_VALUES:
        raise InputError(
            f"{rows:,} rows x {max(width, 100)} inputs (100 at least) x {splits} splits is past "
            f"the limit of {_MOST_VALUES:,}. Take a sample of the rows, or lower {named('splits')}"
        )


def _standard_targets(cases: Cases, training: NDArray[Any]) -> tuple[NDArray[Any], float, float]:
    if cases.classes:
        return cases.y.astype(np.int32), 0.0, 1.0
    unit = cases.y[training].std() or cases.y[cases.domain == 0].std()
    centre = cases.y[training].mean()
    standard = (cases.y - centre) / unit
    if float_dtype() == np.float32:
        require_in_range("a target, in standard deviations of the training rows,", standard)
    return standard, float(centre), float(unit)


@jit
def _ratios(source: Values, target: Values, shown: Values, x: Values) -> jax.Array:
    """Squares let the ratio see a change of spread. If the fit fails, the ratios are NaN."""

    def features(x: Values) -> jax.Array:
        x = jnp.asarray(x, float)
        return jnp.hstack([x, x**2]) if x.shape[1] <= _MOST_SQUARED else x

    # A priori the log ratio has a standard deviation of 2, however many features there are.
    ridge = features(source).shape[1] / 4
    fit = conformal.density_ratio(
        features(source), features(target), ridge=ridge, target_weights=shown
    )
    return jnp.where(fit.ok, fit(features(x)), jnp.nan)
