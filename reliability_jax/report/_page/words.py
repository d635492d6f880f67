"""What each figure is called, and what it means."""

import xarray as xr

from reliability_jax._text import number

MEANINGS = {
    "error": ("error rate", "The share of rows whose likeliest class is wrong."),
    "nll": ("NLL", "The mean negative log probability of what happened. Lower is better."),
    "brier": (
        "Brier",
        "The squared error of the probabilities, summed over classes. Lower is better.",
    ),
    "crps": ("CRPS", "Like an absolute error, but for the whole distribution. Lower is better."),
    "ece": (
        "calibration error",
        "The mean gap between stated and observed frequencies. Chance alone keeps it above 0.",
    ),
    "calibration_p_value": (
        "p, if calibrated",
        "How often a calibrated model would show so large a gap. A small p is evidence against it.",
    ),
    "overconfidence": ("overconfidence", "The mean confidence, less the share that is right."),
    "coverage": ("coverage", "The share of sets or intervals that hold the truth."),
    "width": ("set size", "The mean number of classes in a set."),
    "whole": ("uninformative", "The share of regions that hold every class, or every number."),
    "aleatoric": ("aleatoric", "Uncertainty that more data would leave: entropy, or variance."),
    "epistemic": ("epistemic", "Uncertainty that more data would remove, as the method sees it."),
    "auroc": (
        "shift AUROC",
        "The chance that a shifted row is more uncertain than an ID row. 0.5 is no warning.",
    ),
    "epistemic_auroc": ("epistemic AUROC", "The same, by epistemic uncertainty alone."),
    "aurc": (
        "AURC",
        "The error of the surest rows, averaged over every share kept. Lower is better.",
    ),
}
_OF_REGRESSION = {
    "error": ("RMSE", "The root mean squared error, in the target's units."),
    "width": ("width", "The mean width of the bounded intervals, in the target's units."),
}


def meanings(result: xr.Dataset) -> dict[str, tuple[str, str]]:
    """The title and the meaning of each figure that the result has."""
    every = MEANINGS | (_OF_REGRESSION if result.attrs["task"] == "regression" else {})
    return {name: words for name, words in every.items() if name in result}


def is_share(result: xr.Dataset, name: str) -> bool:
    """Whether the figure is shown as a percentage."""
    of_classes = result.attrs["task"] != "regression"
    return name in ("coverage", "whole", *(("error", "aurc") if of_classes else ()))


def shown(result: xr.Dataset, name: str, value: float) -> str:
    """One figure as text. It is empty where there is none."""
    if value != value:
        return ""
    if name in ("ece", "overconfidence", "calibration_p_value"):
        return f"{value:.3f}"
    return f"{value:.1%}" if is_share(result, name) else number(value)
