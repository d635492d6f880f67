"""Every method through every split, and the choice of the one that the report speaks of."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from reliability_jax._catalogue.methods import METHODS, Method
from reliability_jax._catalogue.metrics import task_of
from reliability_jax._errors import InputError
from reliability_jax._numerics.jackknife import Estimate
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.figures import Cells, assess, simplest_good
from reliability_jax.studies._assessment.rows import Columns
from reliability_jax.studies._audit import narrow
from reliability_jax.studies._audit.cases import Remarks
from reliability_jax.studies._audit.fits import ModelFailure, workers
from reliability_jax.studies._audit.own import OwnModel
from reliability_jax.studies._audit.splits import Split
from reliability_jax.studies._audit.treatments import Outcome, treat_fits

FAILURES = (ArithmeticError, InputError, jax.errors.JaxRuntimeError, MemoryError, ModelFailure)
# What the examination of the chosen method reads. The others are let go, as they are large.
_EXAMINED = ("error", "expected", "predicted", "label", "log_probs", "coverage", "width")
_NOTES = {
    "wide_prior": (
        "In some splits the prior that the evidence chose for {} is so wide that it predicts worse "
        "than its trained weights alone. Its figures show what that costs."
    ),
    "not_recalibrated": (
        "In some splits the calibration rows do not determine a recalibration of {}, as when it is "
        "never wrong on them or no better than chance. There its predictions stay as they are."
    ),
}


@dataclass
class Ladder:
    """The results of each method, by its name.

    Attributes:
        columns: The scores of the table's own rows, under each treatment.
        losses: The raw proper score, `(splits, calibration rows)`.
    """

    cells: Cells = field(default_factory=dict)
    columns: dict[str, dict[str, Columns]] = field(default_factory=dict)
    losses: dict[str, NDArray[Any]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    remarks: Remarks = field(default_factory=Remarks)

    def choice(self, judged: Sequence[str], blocks: NDArray[Any]) -> str:
        """The simplest good one. Columns of predictions are there to be judged, and go first."""
        if judged and not set(judged) & set(self.losses):
            raise InputError(f"{judged[0]!r} could not be judged: {self.failures[judged[0]]}")
        learners = [name for name in self.losses if name != "constant"]
        names = [name for name in judged if name in self.losses] or learners or ["constant"]
        return simplest_good({k: Estimate.of_mean(self.losses[k].ravel(), blocks) for k in names})


def keys_of(key: jax.Array, name: str) -> jax.Array:
    """For its fits and its figures. They do not depend on which other methods run."""
    place = list(METHODS).index(name) if name in METHODS else zlib.crc32(name.encode()) >> 1
    return jax.random.split(jax.random.fold_in(key, place))


def climb(
    key: jax.Array,
    methods: Mapping[str, Method | OwnModel],
    splits: Sequence[Split],
    domains: Sequence[Domain],
    constant: Columns,
    classes: int,
    alpha: float,
    say: Callable[[str], None],
) -> Ladder:
    """`constant` has the losses of the constant guess on each of the table's rows."""
    ladder, cells, rows = Ladder(), {}, len(constant["constant_score"])
    say(f"Fitting each method to {len(splits)} splits")
    with workers() as pool:
        # The slowest go first, so that the others compile while they run.
        fits = {
            k: pool.start(keys_of(key, k)[0], methods[k], splits, classes)
            for k in reversed(list(methods))
        }
        # Those of the host come last, so that no compiled fit's results pile up behind them.
        order = sorted(fits, key=lambda name: not getattr(methods[name], "compiles", False))
        for number, name in enumerate(order, 1):
            say(f"Fitting {name} ({number} of {len(methods)})")
            try:
                outcome = treat_fits(fits[name], splits, classes, alpha)
            except FAILURES as error:
                ladder.failures[name] = " ".join(str(error).split())[:300] or type(error).__name__
                say(f"{name} failed, {ladder.failures[name]}")
                while fits[name]:
                    fits[name].pop().cancel()
                continue
            feels_noise = getattr(methods[name], "feels_noise", True)
            felt = [domain for domain in domains if feels_noise or domain.kind != "noise"]
            raw = outcome.treatments["raw"]
            raw |= {k: np.resize(values, len(raw["error"])) for k, values in constant.items()}
            how = keys_of(key, name)[1], name, task_of(classes), classes
            cells[name] = assess(*how, outcome.treatments, felt)
            if getattr(methods[name], "is_bare", False):  # much of its score is then our own doing
                for cell in cells[name].values():
                    cell.figures.pop("skill", None)
            ladder.losses[name] = outcome.calibration_losses
            ladder.columns[name] = {
                treatment: {k: own[k][:rows].copy() for k in _EXAMINED if k in own}
                for treatment, own in outcome.treatments.items()
            }
            for text in _warnings(name, outcome, felt, classes):
                ladder.remarks.warnings.append(text)
                say(f"Warning: {text}")
            for problem in sorted(outcome.problems & set(_NOTES)) if name != "constant" else ():
                ladder.remarks.notes.append(_NOTES[problem].format(name))
                say(ladder.remarks.notes[-1])

    # Back into the ladder's order.
    ladder.losses = {name: ladder.losses[name] for name in methods if name in cells}
    ladder.failures = {name: ladder.failures[name] for name in methods if name not in cells}
    if not cells:
        each = "; ".join(f"{name}, {why}" for name, why in ladder.failures.items())
        raise InputError(f"every method failed: {each}")
    ladder.cells = {place: cell for name in ladder.losses for place, cell in cells[name].items()}
    return ladder


def _warnings(name: str, outcome: Outcome, domains: Sequence[Domain], classes: int) -> list[str]:
    found = []
    if narrow.applies(classes):
        raw = outcome.treatments["raw"]
        found += narrow.rounding_warnings(name, raw, outcome.calibration_losses, domains)
    if "unmixed" in outcome.problems:
        found.append(
            f"The chains of {name} did not mix, so its figures are those of an ensemble of "
            "networks, and not of their posterior."
        )
    return found
