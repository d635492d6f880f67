"""From the rows' scores to one domain's figures and curves, each with its interval."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from reliability_jax import metrics
from reliability_jax._catalogue.metrics import Metric, metrics_of, proper_score
from reliability_jax._numerics.jackknife import BLOCKS, Estimate
from reliability_jax._numerics.ranking import auroc_in_order, deferral_in_order
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive import Normal
from reliability_jax.studies._assessment.classes import ByClass
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.padding import round_size
from reliability_jax.studies._assessment.rows import Columns, Scores, Values

KEPT = np.arange(2, 21) / 20
CURVE_BINS = 10
# Sorting and simulating cost far more than a mean, so they see a random part of a large domain.
MOST_SORTED = 10_000
_SIMULATIONS = 399


@dataclass
class Cell:
    """One method and treatment, on one domain.

    Attributes:
        calibration: The stated and the observed probability, and the rows, of each bin.
        risks: The error of the surest rows, at each share in `KEPT`.
        class_coverages: For each class that has rows, how often its sets hold it.
    """

    figures: dict[str, Estimate]
    calibration: NDArray[np.float64] | None = None
    risks: list[Estimate] = field(default_factory=list)
    class_coverages: dict[int, Estimate] = field(default_factory=dict)


# By domain, method and treatment.
Cells = dict[tuple[str, str, str], Cell]


def assess(
    key: jax.Array,
    method: str,
    task: str,
    classes: int,
    treatments: Mapping[str, Columns],
    domains: Sequence[Domain],
    corrections: Sequence[str] = (),
) -> Cells:
    """The first domain is ID. Rankings are for the raw predictions: recalibration keeps them."""
    longest = max(len(domain.rows) for domain in domains)
    size, cells = round_size(longest) or longest, {}
    score = proper_score(task).name
    for number, domain in enumerate(domains):
        for treatment, columns in treatments.items():
            if not domain.is_judged_under(treatment, corrections):
                continue
            cell = Cell(averages(metrics_of(task).values(), columns, domain))
            cells[domain.name, method, treatment] = cell
            if treatment == "raw" and number and domain.kind != "all":
                _add_detection(cell, task, columns, domain, domains[0], min(size, MOST_SORTED))
            if not domain.is_labelled:
                continue
            if "stated" in columns:
                pair = _stated_and_observed(task, classes, columns, domain)
                _add_calibration(cell, jax.random.fold_in(key, number), task, pair, domain, size)
                constant = cells[domain.name, method, "raw"].figures["constant_score"]
                cell.figures["skill"] = cell.figures[score].gain_over(constant)
            if task != "regression" and "predicted" in columns:
                cell.figures |= ByClass.of(task, classes, columns, domain).overall()
            if (domain.kind, treatment) == ("id", "conformal") and "label" in columns:
                labels = columns["label"][domain.rows].astype(int)
                for label in np.unique(labels):
                    cell.class_coverages[label] = share(
                        columns["coverage"], domain.part(labels == label)
                    )
            if treatment == "raw":
                _add_deferral(cell, task, columns, domain, min(size, MOST_SORTED))
    return cells


def averages(wanted: Iterable[Metric], columns: Columns, domain: Domain) -> dict[str, Estimate]:
    """Those of these figures that are means over rows, and that the domain can give."""
    return {
        metric.name: _average(metric, columns[metric.name], domain)
        for metric in wanted
        if metric.name in columns and (domain.is_labelled or not metric.needs_labels)
    }


def simplest_good(losses: Mapping[str, Estimate]) -> str:
    """The first whose loss is within one paired standard error of the least."""
    best = min(losses.values(), key=lambda loss: loss.value)
    gaps = {name: loss - best for name, loss in losses.items()}
    return next(name for name, gap in gaps.items() if not gap.value > gap.standard_error)


def share(values: NDArray[Any], domain: Domain) -> Estimate:
    """Of the domain's rows, those whose value is 1."""
    mean = Estimate.of_mean(values[domain.rows], domain.blocks)
    return mean.as_share(len(np.unique(domain.groups)))


def _average(metric: Metric, values: NDArray[Any], domain: Domain) -> Estimate:
    if metric.average in ("bounded", "part") and (finite := np.isfinite(values[domain.rows])).any():
        domain = domain.part(finite)
    if metric.average in ("share", "part"):
        return share(values, domain)
    mean = Estimate.of_mean(values[domain.rows], domain.blocks)
    return mean.root() if metric.average == "root" else mean.within(*metric.limits)


def _stated_and_observed(
    task: str, classes: int, columns: Columns, domain: Domain
) -> list[NDArray[Any]]:
    """Where a third class turns up, the second one's probability no longer tells the whole."""
    if task == "classification" and columns["label"][domain.rows].max() == classes:
        return [1 - columns["expected"], 1 - columns["error"]]
    return [columns[name] for name in ("stated", "outcome") if name in columns]


def _add_calibration(
    cell: Cell, key: jax.Array, task: str, pair: list[NDArray[Any]], domain: Domain, size: int
) -> None:
    padded = _padded(size, domain.blocks, *(column[domain.rows] for column in pair))
    figures, curve = _calibration(task, *padded)
    for name, values in figures.items():
        cell.figures[name] = Estimate.of(values, domain.blocks).within(
            *metrics_of(task)[name].limits
        )
    cell.calibration = np.asarray(curve, float)

    distinct = domain.distinct()[:MOST_SORTED]
    tested = [x[distinct] for x in pair]
    if len(pair) == 1:
        tested = [ndtri(np.clip(tested[0], 1e-12, 1 - 1e-12))]
    p_value = _p_value(key, *_padded(min(size, MOST_SORTED), np.zeros_like(distinct), *tested))
    cell.figures["calibration_p_value"] = Estimate(float(p_value), np.full(BLOCKS, np.nan))


def _add_deferral(cell: Cell, task: str, columns: Columns, domain: Domain, size: int) -> None:
    domain = domain.part(slice(size))
    rows = columns["total"][domain.rows], columns["error"][domain.rows]
    # In units of the largest loss, which float32 can hold.
    unit = float(rows[1].max()) or 1.0
    ranked = _ranked(size, domain.blocks, rows[0], rows[1] / unit)
    risks = unit * np.asarray(_deferral(*ranked), float)
    estimates = [Estimate.of(values, domain.blocks).within(0, 1) for values in risks.T]
    if metrics_of(task)["error"].average == "root":
        estimates = [each.root() for each in estimates]
    *cell.risks, cell.figures["aurc"] = estimates


def _add_detection(
    cell: Cell, task: str, columns: Columns, domain: Domain, familiar: Domain, size: int
) -> None:
    domain, familiar = domain.part(slice(size)), familiar.part(slice(size))
    rows_of_both, blocks = np.r_[familiar.rows, domain.rows], np.r_[familiar.blocks, domain.blocks]
    is_shifted = np.arange(len(blocks)) >= len(familiar.rows)
    for name, metric in metrics_of(task).items():
        if metric.of_shift and metric.of_shift in columns:
            sureness = -columns[metric.of_shift][rows_of_both]
            areas = _detection(*_ranked(2 * size, blocks, sureness, is_shifted))
            cell.figures[name] = Estimate.of(areas, blocks).within(*metric.limits)


def _padded(size: int, blocks: NDArray[Any], *columns: NDArray[Any]) -> list[NDArray[Any]]:
    """One size for all domains, so that each metric compiles once. Padding is in block -1."""
    extra = (0, size - len(blocks))
    padded = [np.pad(column.astype(float), extra) for column in columns]
    return [np.pad(blocks, extra, constant_values=-1), *padded]


def _ranked(
    size: int, blocks: NDArray[Any], keys: NDArray[Any], values: NDArray[Any]
) -> list[NDArray[Any]]:
    """Padded, and sorted by the keys once for all the blocks that are left out in turn."""
    places = np.unique(keys, return_inverse=True)[1]  # which float32 can tell apart
    padded = _padded(size, blocks, places, values)
    order = np.argsort(padded[1])
    return [column[order] for column in padded]


def _without_each_block(metric: Callable[..., jax.Array], blocks: Values) -> jax.Array:
    figures: jax.Array = jax.lax.map(
        lambda block: metric(weights=(blocks >= 0) & (blocks != block)), jnp.arange(BLOCKS + 1)
    )
    return figures


@jit(static_argnums=0)
def _calibration(task: str, blocks: Values, *pair: Values) -> tuple[Scores, jax.Array]:
    shown = blocks >= 0
    figures = {
        name: _without_each_block(partial(metric.of_calibration, *pair), blocks)
        for name, metric in metrics_of(task).items()
        if metric.of_calibration
    }
    if task != "regression":
        bins = metrics.reliability_curve(*pair, bins=CURVE_BINS, weights=shown)
        return figures, jnp.stack([bins.confidence, bins.frequency, bins.weight])
    levels = (jnp.arange(CURVE_BINS) + 0.5) / CURVE_BINS
    inside = jax.vmap(lambda level: jnp.mean(abs(2 * pair[0] - 1) <= level, where=shown))(levels)
    return figures, jnp.stack([levels, inside, jnp.full(CURVE_BINS, shown.sum())])


@jit
def _p_value(key: jax.Array, blocks: Values, *tested: Values) -> jax.Array:
    """Of probabilities and outcomes, or of real targets as normal scores."""
    stated = tested[0] if len(tested) == 2 else Normal(jnp.zeros_like(tested[0]), 1.0)
    return metrics.calibration_test(
        key, stated, tested[-1], draws=_SIMULATIONS, weights=blocks >= 0
    ).p_value


@jit
def _deferral(blocks: Values, doubt: Values, losses: Values) -> jax.Array:
    def risks(weights: jax.Array) -> jax.Array:
        masses = weights.astype(doubt.dtype)
        curve, area = deferral_in_order(jnp.asarray(doubt), masses, jnp.asarray(losses))
        return jnp.append(curve.risk[jnp.searchsorted(curve.coverage, KEPT - 1e-6)], area)

    return _without_each_block(risks, blocks)


@jit
def _detection(blocks: Values, sureness: Values, is_shifted: Values) -> jax.Array:
    def area(weights: jax.Array) -> jax.Array:
        masses = weights.astype(sureness.dtype)
        return auroc_in_order(jnp.asarray(sureness), masses, jnp.asarray(is_shifted))

    return _without_each_block(area, blocks)
