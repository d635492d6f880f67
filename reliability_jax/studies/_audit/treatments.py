"""One method through every split: raw, recalibrated, and conformal with and without weights."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from reliability_jax import conformal
from reliability_jax._catalogue.ladder import Fitted
from reliability_jax._catalogue.metrics import metrics_of, proper_score, task_of
from reliability_jax._catalogue.recalibrators import recalibrators_of
from reliability_jax.predictive import Predictive, take_rows
from reliability_jax.studies._assessment.rows import Columns, Scores, region_scores, row_scores
from reliability_jax.studies._audit import narrow
from reliability_jax.studies._audit.splits import Split
from reliability_jax.studies._compiling import jit_by_size

TREATMENTS = ("raw", "recalibrated", "conformal", "weighted")
# A fit with only these problems still predicts, and held-out rows judge how well.
_SCORED_ANYWAY = {"unmixed", "wide_prior"}


class Outcome(NamedTuple):
    """Each treatment's row scores, and the raw proper score `(splits, calibration rows)`.

    Attributes:
        problems: Those that any of its fits had, and "not_recalibrated".
    """

    treatments: dict[str, Columns]
    calibration_losses: NDArray[Any]
    problems: set[str]


def treat_fits(
    fits: list[Future[Fitted]], splits: Sequence[Split], classes: int, alpha: float
) -> Outcome:
    """It raises if the method fails in any split: the other splits alone would flatter it."""
    size, losses = 1 + max(split.places.max() for split in splits), []
    unseen = bool(classes) and any(split.y.max() == classes for split in splits)
    task, problems = task_of(classes), set[str]()
    treatments: dict[str, Columns] = {name: {} for name in TREATMENTS}
    for number, split in enumerate(splits):
        predictive, found = checked_fit(fits.pop(0), number)  # popped, to free its memory
        y, means = split.y, np.zeros(len(split.y))
        if narrow.applies(classes):
            predictive, means = narrow.centred(predictive)
            y = y - means
        weights = split.calibration_weights, split.weights
        scores, recalibrated = _treat(predictive, y, split.domain, *weights, alpha, classes, unseen)
        problems |= found if recalibrated else found | {"not_recalibrated"}
        scores = jax.tree.map(lambda column: np.asarray(column, float), scores)
        if any(np.isnan(x).any() for name in TREATMENTS[:3] for x in scores[name].values()):
            raise ArithmeticError(f"in split {number + 1}: some predictions are not numbers")
        if not classes:
            for name in TREATMENTS[:2]:
                standard = scores[name]["predicted"] + means
                scores[name]["predicted"] = split.centre + split.unit * standard
        else:
            scores["raw"]["log_probs"] = np.asarray(predictive.log_probs)
        held = split.calibration_weights.shape[1]
        losses.append(scores["raw"][proper_score(task).name][:held])
        for name, columns in scores.items():
            own = {k: column[held : held + len(split.places)] for k, column in columns.items()}
            for column, values in _comparable(own, task, split.unit).items():
                treatments[name].setdefault(column, np.zeros((size, *values.shape[1:])))
                treatments[name][column][split.places] = values
    return Outcome(treatments, np.array(losses), problems)


def checked_fit(fit: Future[Fitted], number: int) -> tuple[Predictive, set[str]]:
    """The predictions on the host, and the problems that leave them of use. Any other raises."""
    predictive, status = fit.result()
    problems = {name for name, failed in status.problems.items() if failed}
    if not np.all(status.ok) and not (problems and problems <= _SCORED_ANYWAY):
        raise ArithmeticError(f"in split {number + 1}: {status.causes}")
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), predictive), problems


def _comparable(columns: Columns, task: str, unit: float) -> Columns:
    """In the target's units. Uncertainties are ranked within their split, as scales differ."""
    # A region from weights that could not be estimated has no coverage.
    columns["coverage"] = np.where(np.isnan(columns["width"]), np.nan, columns["coverage"])
    if "total" in columns:
        count = len(columns["total"])
        columns["total"] = (rankdata(columns["total"]) - 0.5) / count
        columns["epistemic_rank"] = (rankdata(columns["epistemic"]) - 0.5) / count
    if task == "regression" and "expected" in columns:
        columns["expected"] = columns["expected"] * unit**2
    for name, metric in metrics_of(task).items():
        if name in columns and metric.units == "nats":
            columns[name] = columns[name] + np.log(unit)
        elif name in columns:
            columns[name] = columns[name] * unit ** int(metric.units)
    return columns


@partial(jit_by_size, static_argnums=(6, 7))
def _treat(
    predictive: Predictive,
    y: jax.Array,
    domain: jax.Array,
    calibration_weights: jax.Array,
    weights: jax.Array,
    alpha: jax.Array,
    classes: int,
    unseen: bool,
) -> tuple[dict[str, Scores], jax.Array]:
    """The scores, and whether the recalibration could be fitted.

    Regions come from the raw predictions, since the recalibration has used the same rows.
    """
    held = slice(calibration_weights.shape[1])
    calibration = take_rows(predictive, held), y[held]
    recalibrate, *_ = recalibrators_of(classes).values()
    split = partial(
        conformal.split, *calibration, alpha=alpha, score=None if classes else "normalised"
    )
    score = partial(row_scores, task=task_of(classes), unseen=unseen)

    def weighted(own_weights: jax.Array) -> Scores:
        return region_scores(split(weights=own_weights)(predictive, weights=weights), y)

    by_domain = jax.lax.map(weighted, calibration_weights)
    recalibration = recalibrate(*calibration)
    scores = {
        "raw": score(predictive, y, alpha),
        "recalibrated": score(recalibration(predictive), y, alpha),
        "conformal": region_scores(split()(predictive), y),
        "weighted": jax.tree.map(lambda each: each[domain, jnp.arange(len(y))], by_domain),
    }
    return scores, recalibration.ok
