"""What can be said of shifted rows without their labels. Labelled ones get the same estimates."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from reliability_jax._catalogue.metrics import ASSUMPTIONS, STATISTICS
from reliability_jax._numerics.jackknife import BLOCKS, Estimate, means
from reliability_jax._text import percent
from reliability_jax.studies._assessment.dataset import statistics
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.findings import (
    FALSE_ALARM,
    HARMLESS,
    Finding,
    Narrator,
    finding,
    joined,
    place_of,
)
from reliability_jax.studies._assessment.moved import most_moved, moved_columns
from reliability_jax.studies._assessment.shares import Shares, estimated_shares
from reliability_jax.studies._assessment.stuck import stuck_output
from reliability_jax.studies._assessment.subject import Subject

# With weights that leave fewer rows than this, the domain hardly overlaps the familiar rows.
_LEAST_EFFECTIVE_ROWS = 30
_SHOWN = 3


class Outlook(NamedTuple):
    """One domain's error under each assumption that its rows do not refute, and its shares.

    Attributes:
        stuck: The output that no longer varies, if there is one. That refutes every assumption.
    """

    before: Estimate
    errors: dict[str, Estimate]
    shares: Shares | None
    as_given: bool
    stuck: str = ""

    @property
    def highest(self) -> Estimate:
        """The estimate that a gate is held to; NaN if there is none."""
        unknown = Estimate(np.nan, np.full(BLOCKS, np.nan))
        return max(self.errors.values(), key=lambda error: error.value, default=unknown)


def outlook(subject: Subject, domain: Domain) -> Outlook:
    """The first estimate is that of `rj.metrics.estimated_error`."""
    source, shipped = subject.every if subject.keeps_answers else subject.familiar, subject.shipped
    losses, stated = shipped["error"], shipped["expected"]
    before = _as_error(subject, Estimate.of_mean(losses[source.rows], source.blocks))
    if stuck := stuck_output(_outputs(subject), subject.every, domain):
        return Outlook(before, {}, None, subject.keeps_answers, stuck)
    stated_there = means(stated[domain.rows], domain.blocks)
    shortfall = means((losses - stated)[source.rows], source.blocks)
    errors = {"confidence": Estimate.of_two_samples(stated_there + shortfall)}

    shares = None
    if subject.task == "classification":
        shares = estimated_shares(subject.raw, subject.every, domain)
    if shares is not None:
        labels = subject.raw["label"]
        # New shares imply a new mean confidence, and that much can be checked.
        gap = shares.mean_of(stated, labels, source) - Estimate.of_two_samples(stated_there)
        if not (gap.side(0, FALSE_ALARM) and abs(gap.value) >= HARMLESS):
            errors["class_shares"] = shares.mean_of(losses, labels, source)

    if domain.name in subject.ratios:
        weights = subject.ratios[domain.name][source.rows]
        if weights.sum() ** 2 >= _LEAST_EFFECTIVE_ROWS * np.sum(weights**2):
            weighted = means(losses[source.rows], source.blocks, weights)
            errors["inputs"] = Estimate.of(weighted, source.blocks)
    errors = {name: _as_error(subject, mean) for name, mean in errors.items()}
    return Outlook(before, errors, shares, subject.keeps_answers)


def _as_error(subject: Subject, mean: Estimate) -> Estimate:
    if subject.task == "regression":
        return Estimate(max(mean.value, 0), mean.replicates).root()
    return Estimate(min(max(mean.value, 0), 1), mean.replicates, limits=(0, 1))


def outlook_figures(subject: Subject, outlooks: dict[str, Outlook]) -> xr.Dataset:
    """`error_if` for each assumption, `estimated_share` for each class, and how outputs moved."""
    unknown = [np.nan] * 3
    errors = [
        [statistics(own.errors[name]) if name in own.errors else unknown for name in ASSUMPTIONS]
        for own in outlooks.values()
    ]
    variables: dict[str, Any] = {"error_if": (("domain", "assumption", "statistic"), errors)}
    coordinates = {"domain": list(outlooks), "assumption": list(ASSUMPTIONS)}
    coordinates["statistic"] = list(STATISTICS)
    if any(own.shares for own in outlooks.values()):
        shares = [
            list(map(statistics, own.shares.estimates))
            if own.shares
            else [unknown] * len(subject.classes)
            for own in outlooks.values()
        ]
        variables["estimated_share"] = ("domain", "true_class", "statistic"), shares
        coordinates["true_class"] = list(subject.classes)
    every = [domain.name for domain in subject.domains]
    variables["stuck"] = "domain", [bool(own.stuck) for own in outlooks.values()]
    found = xr.Dataset(variables, coordinates).reindex(domain=every, fill_value={"stuck": False})
    return found.assign(moved_columns(_outputs(subject), subject.domains, "output").data_vars)


def _outputs(subject: Subject) -> pd.DataFrame:
    predicted, expected = subject.raw["predicted"], subject.raw["expected"]
    if subject.task == "regression":
        return pd.DataFrame({"prediction": predicted, "stated spread": np.sqrt(expected)})
    outputs = pd.DataFrame({"confidence": 1 - expected})
    if subject.task == "classification":
        outputs["predicted class"] = np.array([*subject.classes], object)[predicted.astype(int)]
    return outputs


def without_labels(
    tell: Narrator, domain: Domain, own: Outlook, figures: xr.Dataset, tried: int
) -> Finding:
    """What moved, and the error that each assumption gives."""
    place, claims = place_of(domain.name), []
    sentences = [f"There are no labels for {place} ({len(domain.rows):,} rows)."]
    for axis, what in (("column", "inputs"), ("output", "predictions")):
        if f"{axis}_moved" not in figures:
            continue
        moved = most_moved(figures, domain, axis)
        claims += [f"{what}_move"] if moved else []
        changes = "; ".join(f"{name!r} ({how})" for name, how in list(moved.items())[:_SHOWN])
        more = f"; and {len(moved) - _SHOWN} more" if len(moved) > _SHOWN else ""
        what = "columns of slices" if axis == "column" and not tell.title else what
        sentences.append(
            f"The {what} moved: {changes}{more}." if moved else f"The {what} show no clear move."
        )
    if own.stuck:
        fault = (
            f"In {place} the model looks stuck: nearly every row gets the same {own.stuck}, so its "
            f"{tell.error_name} there cannot be estimated."
        )
        remedy = f"Check the inputs and the model behind {place}, and label some of its rows."
        text = " ".join([*sentences, fault])
        return finding("unlabelled", text, [*claims, "stuck"], domain.name, fault, remedy)
    things = [claim.removesuffix("_move") for claim in claims]
    sentences.append(_shares(tell, own, tried, claims))

    before = own.before
    bounds = {name: " to ".join(map(tell.error, e.interval())) for name, e in own.errors.items()}
    each = {name: tell.error(error.value) for name, error in own.errors.items()}
    estimates = "; ".join(f"{each[k]} ({bounds[k]}) if {ASSUMPTIONS[k]}" for k in each)
    its = "Its" if own.as_given else "Once recalibrated, its"
    sentences.append(
        f"{its} {tell.error_name}, {tell.error(before.value)} on familiar rows, is estimated at "
        f"{estimates}. No method sees a changed relation to the target without labels."
    )
    if own.highest.against(before, FALSE_ALARM / tried) > 0:
        claims.append("estimated_error_rises")

    highest = next(name for name, error in own.errors.items() if error is own.highest)
    moves = f"the {joined(things)} moved" if things else "nothing clearly moved"
    brief = (
        f"In {place}, which has no labels, {moves}. Its {tell.error_name} there may be "
        f"{each[highest]}, if {ASSUMPTIONS[highest]}."
    )
    remedy = f"Label some rows of {place} to confirm the estimate."
    text = " ".join(filter(None, sentences))
    return finding("unlabelled", text, claims, domain.name, brief, remedy)


def _shares(tell: Narrator, own: Outlook, tried: int, claims: list[str]) -> str:
    if tell.task != "classification":
        return ""
    if own.shares is None:
        return "The class shares cannot be estimated from these predictions."
    if "class_shares" not in own.errors:
        return "New class shares alone do not explain the predictions, so their estimates mislead."
    if not (moved := own.shares.moved(tried)):
        return "The estimated class shares show no clear change."
    claims.append("class_shares_move")
    before, after = (list(map(percent, s)) for s in (own.shares.before[:, -1], own.shares.values))
    changes = [f"{tell.classes[k]!r} from {before[k]} to {after[k]}" for k in moved[:_SHOWN]]
    return f"The estimated class shares moved: {joined(changes)}."
