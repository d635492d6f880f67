"""On simulated tables, an audit's intervals hold the truth, and it seldom claims a false shift."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from _claims import arguments, at_least, at_most, conclude, panels, save
from scipy import stats

import reliability_jax as rj

ROWS = 300
NOISES = (1.0, 1.1, 1.2, 1.3, 1.5)


def audited(key: jax.Array, noise_there: float) -> Any:
    """y = 2a - b + noise at two sites, where the noise has a standard deviation of 1 at home."""
    data_key, audit_key = jax.random.split(key)
    a, b, noise = np.asarray(jax.random.normal(data_key, (3, 2 * ROWS)))
    there = np.arange(2 * ROWS) >= ROWS
    y = 2 * a - b + noise * np.where(there, noise_there, 1)
    frame = pd.DataFrame({"a": a, "b": b, "site": np.where(there, "B", "A"), "y": y})
    options: Any = {"methods": "bayesian_linear", "input_noise_std": ()}
    return rj.studies.audit(audit_key, frame, "y", domain="site", train_on="A", **options)


def claimed(result: Any, topic: str) -> bool:
    """Whether the report asserts anything on this topic."""
    return any(found["claims"] for found in result.findings if found["topic"] == topic)


def main() -> None:
    """Most runs have no shift, and the others more and more noise at the second site."""
    options = arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    count, key = 12 if options.quick else 400, jax.random.key(options.seed)
    runs = {
        noise: [
            audited(own, noise)
            for own in jax.random.split(
                jax.random.fold_in(key, place), count // (4 if place else 1)
            )
        ]
        for place, noise in enumerate(NOISES)
    }
    shares = [np.mean([claimed(result, "shift") for result in runs[noise]]) for noise in NOISES]
    figure, (panel,) = panels(1)
    panel.plot(NOISES, shares, "o-")
    panel.set(
        xlabel="noise at the second site, over that at home", ylabel="audits that claim a shift"
    )
    save(figure, options.out, __file__)

    def holds(name: str, truth: float) -> float:
        cell = {"domain": "site = B", "model": "bayesian_linear", "treatment": "raw"}
        _, lower, upper = np.array([result[name].sel(cell) for result in runs[1.0]]).T
        return float(np.mean((lower <= truth) & (truth <= upper)))

    def limit(chance: float) -> float:
        """The share that chance passes once in a thousand times."""
        return float(stats.binom.isf(0.001, count, chance) / count)

    # Three coefficients are learned from three fifths of the rows.
    rmse = (1 + 3 / (0.6 * ROWS)) ** 0.5
    miscalibrated = np.mean([claimed(result, "calibration") for result in runs[1.0]])
    conclude(
        [
            # Five claims about a shift are tried at 1% each, and two about calibration.
            at_most("audits that claim a shift where there is none", shares[0], limit(0.05)),
            at_most("audits that call a true model miscalibrated", miscalibrated, limit(0.02)),
            at_least(
                "95% intervals that hold the true RMSE", holds("error", rmse), 1 - limit(0.05)
            ),
            at_least("those that hold the true AUROC", holds("auroc", 0.5), 1 - limit(0.05)),
            at_least("audits that find noise of 1.5 times", shares[-1], 0.9),
        ]
    )


if __name__ == "__main__":
    main()
