"""Names as the page shows them. The JSON and the CSV keep the short ones."""

import xarray as xr

from reliability_jax._catalogue.methods import METHODS

_DOMAINS = {"ID": "familiar", "test": "test file"}
_TREATMENTS = {
    "raw": "as given",
    "platt": "Platt scaling",
    "temperature": "temperature scaling",
    "isotonic": "isotonic regression",
    "histogram": "histogram binning",
    "quantile": "quantile map",
    "weighted": "weighted conformal",
}


def shown(axis: str, name: str) -> str:
    """A label of the axis "domain", "model" or "treatment"."""
    if axis == "model":
        return METHODS[name].title if name in METHODS else name
    if axis == "domain":
        return _DOMAINS.get(name, name)
    return _TREATMENTS.get(name, name.replace("_", " "))


def treatment_meanings(result: xr.Dataset) -> dict[str, str]:
    """For the glossary, of those that the result has."""
    scaling = "variance" if result.attrs["task"] == "regression" else "temperature"
    weighted = {
        "audit": "rows weighted to resemble the domain. It helps where only the inputs have moved.",
        "score": "rows weighted for the estimated class shares, about the corrected predictions.",
    }
    meanings = {
        "raw": "The predictions as they are, and the sets or intervals that they state themselves.",
        "recalibrated": f"After {scaling} scaling, which makes every row more or less sure alike.",
        "temperature": "Makes every prediction more or less sure, by one factor.",
        "platt": "Fits an S-shaped curve from each class's stated probability to its frequency.",
        "isotonic": "Likewise, with any rising curve.",
        "histogram": "Likewise, with one value for each range of probabilities.",
        "variance_scaling": "Widens or narrows every prediction, by one factor.",
        "quantile": "Reshapes every prediction, so that its quantiles come true.",
        "corrected": "Recalibrated, and then corrected for the estimated class shares.",
        "conformal": "Sets or intervals that are sized on held-out rows. On familiar rows they "
        f"hold the truth {100 - 100 * result.attrs['alpha']:g}% of the time, whatever the model.",
        "weighted": f"Conformal, with the held-out {weighted[result.attrs['study']]}",
    }
    return {
        name: meanings[name] for name in result["treatment"].values.tolist() if name in meanings
    }
