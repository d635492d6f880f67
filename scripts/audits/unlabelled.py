"""Estimates of the error that use no labels, beside the truth, on simulated and real shifts.

The tables are UCI's Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano), Wine Quality
(Cortez, Cerdeira, Almeida, Matos and Reis) and Bike Sharing (Fanaee-T and Gama).
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from _shared.claims import arguments, at_least, at_most, conclude, does_not_hold, panels, save
from scipy.special import expit

import reliability_jax as rj

ROWS, NEW_SHARE = 4000, 0.8
# An estimate counts as right if it is within this factor of the truth.
NEAR = 1.25
FAR_OFF = {
    "heart, switzerland",
    "heart, va_long_beach",
    "white wine, good or not",
    "bikes, second year",
}
Shift = tuple[str, pd.DataFrame, str, dict[str, Any]]


def simulated(random: np.random.Generator) -> Iterator[Shift]:
    """In each, exactly one thing differs between the sites."""
    there = np.arange(2 * ROWS) >= ROWS
    options = {"domain": "site", "train_on": "home"}

    def shift(name: str, x: Any, y: Any) -> Shift:
        site = np.where(there, "away", "home")
        return name, pd.DataFrame({"a": x[0], "b": x[1], "site": site, "y": y}), "y", options

    y = random.random(2 * ROWS) < np.where(there, NEW_SHARE, 0.2)
    yield shift("class shares", random.standard_normal((2, 2 * ROWS)) + y, y)
    x = random.standard_normal((2, 2 * ROWS)) * np.where(there, 0.5, 1)
    yield shift("inputs, classes", x, random.random(2 * ROWS) < expit(3 * x[0] - x[1]))
    x = random.standard_normal((2, 2 * ROWS)) + 0.7 * there
    yield shift("inputs, numbers", x, x[1] + np.exp(0.5 * x[0]) * random.standard_normal(2 * ROWS))
    x = random.standard_normal((2, 2 * ROWS))
    logits = np.where(there, x[0] + 3 * x[1], 3 * x[0] - x[1])
    yield shift("relation", x, random.random(2 * ROWS) < expit(logits))


def real() -> Iterator[Shift]:
    """Those of the data folder."""
    folder = rj.io.data_folder() / "shift"
    if not folder.exists():
        print(f"The real shifts are not run: {folder} is missing.")
        return
    heart, red, white, bikes = (
        rj.io.read_table(folder / f"{name}.csv").frame
        for name in ("heart_disease", "winequality-red", "winequality-white", "bike_day")
    )
    yield "heart", heart, "num > 0", {"domain": "hospital", "train_on": "cleveland"}
    yield "white wine, good or not", red, "quality > 5", {"test": white}
    yield "white wine, quality", red, "quality", {"test": white, "task": "regression"}
    dropped = ["casual", "registered", "instant", "dteday"]
    yield "bikes, second year", bikes, "cnt", {"domain": "yr", "train_on": 0, "drop": dropped}


def estimates(key: jax.Array, shift: Shift, quick: bool) -> Iterator[dict[str, Any]]:
    """An audit makes them for labelled domains too, and from their inputs alone."""
    name, frame, target, options = shift
    methods = "linear" if quick else ["linear", "boosted"]
    result = rj.studies.audit(key, frame, target, methods=methods, input_noise_std=(), **options)
    own = result.sel(model=result.attrs["model"], treatment="recalibrated", statistic="value")
    shifted = own["domain"].values[1:]
    for domain in shifted:
        there = own.sel(domain=domain)
        row = {"shift": name if len(shifted) == 1 else f"{name}, {domain.split(' = ')[-1]}"}
        row |= {"model": result.attrs["model"], "before": own["error"].sel(domain="ID").item()}
        row |= {"truth": there["error"].item(), "estimate": there["estimated_error"].item()}
        row |= there["error_if"].to_series().to_dict()
        moved = {"moved": bool(there["column_moved"].any())}
        if "estimated_share" in there:
            counts = there["confusion_rows"].sum("predicted_class").values
            row |= {
                "share": counts[1] / counts.sum(),
                "its estimate": there["estimated_share"][1].item(),
            }
        yield row | moved


def main() -> None:
    """The estimate that is judged is the one that the gate uses."""
    options = arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    key, made = jax.random.key(options.seed), list(simulated(np.random.default_rng(options.seed)))
    shifts = made if options.quick else [*made, *real()]
    rows = [row for shift in shifts for row in estimates(key, shift, options.quick)]
    table = pd.DataFrame(rows).set_index("shift")
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))

    ratios = table["estimate"] / table["truth"]
    factors = np.maximum(ratios, 1 / ratios)
    claims = [
        at_most(f"{name}: the estimate is off by a factor of", factor, NEAR)
        for name, factor in factors.drop("relation").items()
    ]
    claims = [does_not_hold(c) if c.text.split(":")[0] in FAR_OFF else c for c in claims]
    shares = table.loc["class shares"]
    claims += [
        at_most(
            "class shares: their estimate is off by",
            abs(shares["its estimate"] - shares["share"]),
            0.05,
        ),
        at_least("relation: the estimate is blind, and too low by", 1 / ratios["relation"], 2),
    ]
    figure, (panel,) = panels(1)
    places = np.arange(len(table))
    panel.plot(table["truth"] / table["before"], places, "o", label="true")
    panel.plot(table["estimate"] / table["before"], places, "x", label="estimated")
    panel.set_yticks(places, table.index, fontsize=8)
    panel.set(xlabel="error, over that of familiar rows")
    panel.invert_yaxis()
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    save(figure, options.out, __file__)
    conclude(claims)


if __name__ == "__main__":
    main()
