"""One record for each setting of the risk, read by `rj.risk`, the studies, figures and flags.

A new one takes a record here, its maths in `risk/_result.py`, and a line in the signature of each
function that takes it: the study of Gaussian designs calls `expected` and `optimal_ridge`.

The command makes its flags from these before NumPy may load, so this imports no array library.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Range(NamedTuple):
    """The fields of an `allowed.Domain`."""

    description: str
    contains: Callable[[Any], Any]


class Setting(NamedTuple):
    """An argument of the same name in every function that takes it.

    Attributes:
        label: Its name in a figure.
        meaning: Its line in `--help`.
        domain: The values that `rj.risk` takes.
        default: Its default in `rj.risk`, and its value in a route that does not take it.
        study_default: The studies' default, as a flag would give it.
        gaussian, table, classification: The values that each study sweeps. With none, no flag.
        whole: Whether it is a size.
    """

    label: str
    meaning: str
    domain: Range
    default: float | None = None
    study_default: str | None = None
    gaussian: Range | None = None
    table: Range | None = None
    classification: Range | None = None
    whole: bool = False


def _sizes(most: int) -> Range:
    description = f"a whole number from 1 to {most:,}"
    return Range(description, lambda x: (x >= 1) & (x <= most) & (x == x.round()))


MAX_GAUSSIAN_SIZE, MAX_TABLE_SIZE = 1_000_000, 5_000
_FINITE = Range("finite", lambda x: abs(x) < math.inf)
_NON_NEGATIVE = Range("finite and at least 0", lambda x: (x >= 0) & (x < math.inf))
_POSITIVE = Range("finite and positive", lambda x: (x > 0) & (x < math.inf))
# Wide enough for any study, and narrow enough to sample in float32.
_SCALE = Range("0, or from 1e-6 to 1e6", lambda x: (x == 0) | ((x >= 1e-6) & (x <= 1e6)))
_POSITIVE_SCALE = Range("from 1e-6 to 1e6", lambda x: (x >= 1e-6) & (x <= 1e6))
_PENALTY = Range("0, or from 1e-12 to 1e12", lambda x: (x == 0) | ((x >= 1e-12) & (x <= 1e12)))
_SIZES = _sizes(MAX_GAUSSIAN_SIZE), _sizes(MAX_TABLE_SIZE), _sizes(MAX_GAUSSIAN_SIZE)

# In the order of a study's dimensions.
SETTINGS = {
    "n": Setting("training rows n", "Training rows.", _POSITIVE, None, "100", *_SIZES, whole=True),
    "d": Setting("features d", "Features.", _POSITIVE, None, "1 to 4n", *_SIZES, whole=True),
    "ridge": Setting(
        "penalty λ",
        "Penalties; 0 is minimum norm.",
        _NON_NEGATIVE,
        study_default="0,0.1,1,10,100",
        gaussian=_PENALTY,
        table=_PENALTY,
    ),
    "prior_std": Setting(
        "prior std",
        "Priors on each coefficient, for classification.",
        Range("positive", lambda x: x > 0),
        study_default="0.02,0.05,0.1,0.2,0.5,1,2",
        classification=_POSITIVE_SCALE,
    ),
    "noise_std": Setting(
        "label noise",
        "Label noise; on a table, as assumed.",
        _NON_NEGATIVE,
        study_default="0.5",
        gaussian=_SCALE,
        table=_POSITIVE_SCALE,
    ),
    "input_noise_std": Setting(
        "input noise",
        "Test inputs move; y stays.",
        _NON_NEGATIVE,
        default=0.0,
        study_default="0.5",
        gaussian=_SCALE,
        table=_SCALE,
        classification=_SCALE,
    ),
    "covariate_shift_std": Setting(
        "covariate shift std",
        "Test inputs move; y follows.",
        _NON_NEGATIVE,
        default=0.0,
        study_default="0",
        gaussian=_SCALE,
    ),
    "signal_norm": Setting(
        "signal norm",
        "Norm of the true coefficients.",
        _NON_NEGATIVE,
        default=1.0,
        study_default="1",
        gaussian=_POSITIVE_SCALE,
        classification=_POSITIVE_SCALE,
    ),
    # Arrays over the features, which no study sweeps.
    "spectrum": Setting("spectrum", "Eigenvalues of the inputs' covariance.", _NON_NEGATIVE),
    "theta": Setting("coefficients θ", "The true coefficients.", _FINITE),
    "ood_theta": Setting("OOD coefficients", "The true coefficients at test time.", _FINITE),
    "id_cov": Setting("ID second moment", "E x x' of familiar test inputs.", _FINITE),
    "ood_cov": Setting("OOD second moment", "E x x' of shifted test inputs.", _FINITE),
}
GAUSSIAN_AXES = {name: each.gaussian for name, each in SETTINGS.items() if each.gaussian}
TABLE_AXES = {name: each.table for name, each in SETTINGS.items() if each.table}
CLASSIFICATION_AXES = {k: v.classification for k, v in SETTINGS.items() if v.classification}
