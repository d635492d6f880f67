"""On simulated predictions, a report seldom names a sound slice, and its threshold holds."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from _shared.claims import arguments, at_least, at_most, conclude, does_not_hold, panels, save
from numpy.typing import NDArray
from scipy import stats
from scipy.special import softmax

import reliability_jax as rj

ROWS, MAX_ERROR = 1000, 0.05
# A sound share of 5% passes its bound but for once in this many runs.
FALSE_FAILURE = 0.001
Simulation = Callable[[np.random.Generator, jax.Array], xr.Dataset]


def groups(random: np.random.Generator) -> dict[str, NDArray[Any]]:
    """Ten groups that have nothing to do with anything."""
    return {"sex": random.choice(["f", "m"], ROWS), "site": random.choice(list("abcdefgh"), ROWS)}


def classified(
    random: np.random.Generator, rows: int, classes: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """True logits, and labels drawn from them."""
    logits = 2.5 * random.standard_normal((rows, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def true_classifier(classes: int) -> Simulation:
    """Its probabilities are the true ones, and no class differs from another."""

    def report(random: np.random.Generator, key: jax.Array) -> xr.Dataset:
        logits, y = classified(random, ROWS, classes)
        return rj.studies.score(key, rj.Categorical(logits=logits), y, slices=groups(random))

    return report


def prices(states_spread: bool) -> Simulation:
    """The errors grow with the price, which the predictions say or do not."""

    def report(random: np.random.Generator, key: jax.Array) -> xr.Dataset:
        mean = np.exp(random.normal(12, 0.5, ROWS))
        y = mean * (1 + 0.15 * random.standard_normal(ROWS))
        stated = rj.Normal(mean, 0.15 * mean) if states_spread else mean
        return rj.studies.score(key, stated, y, task="regression", slices=groups(random))

    return report


def audited(random: np.random.Generator, key: jax.Array) -> xr.Dataset:
    """A linear relation, with the same noise everywhere."""
    a, b, noise = random.standard_normal((3, ROWS))
    frame = pd.DataFrame({"a": a, "b": b, "y": 2 * a - b + noise} | groups(random))
    return rj.studies.audit(key, frame, "y", methods="bayesian_linear", input_noise_std=())


def thresholds(
    random: np.random.Generator, key: jax.Array, count: int
) -> tuple[NDArray[Any], float]:
    """For an overconfident model: each threshold's true share and error, and the best share."""
    population = classified(random, 200_000, 4)[0]
    risks = 1 - softmax(population, axis=1)
    found = []
    for own in jax.random.split(key, count):
        logits, y = classified(random, 3 * ROWS, 4)
        stated = rj.Categorical(logits=2 * logits)
        calibrator = rj.studies.score(own, stated, y, max_error=MAX_ERROR).calibrator
        accepted = np.asarray(calibrator.accepts(logits=2 * population))
        said = np.asarray(calibrator.recalibrated(logits=2 * population).probs).argmax(axis=1)
        errors = risks[accepted, said[accepted]]
        found.append([accepted.mean(), errors.mean() if len(errors) else 0])
    in_order = np.sort(risks.min(axis=1))
    return np.array(found), np.mean(in_order.cumsum() / np.arange(1, 200_001) <= MAX_ERROR)


def main() -> None:
    """Each simulation is a whole report."""
    options = arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    random, key = np.random.default_rng(options.seed), jax.random.key(options.seed)
    count = 6 if options.quick else 200
    most = stats.binom.isf(FALSE_FAILURE, count, 0.05) / count

    def share_naming(simulation: Simulation, count: int) -> float:
        reports = (simulation(random, own) for own in jax.random.split(key, count))
        return float(np.mean([any("slice" in found for found in r.findings) for r in reports]))

    sound = {
        "two classes": true_classifier(2),
        "ten classes": true_classifier(10),
        "a spread that varies": prices(states_spread=True),
        "an audit": audited,
    }
    named = {name: share_naming(simulation, count) for name, simulation in sound.items()}
    # The full run has reports enough to be held to the 5% itself.
    pooled = (
        stats.binom.isf(FALSE_FAILURE, 4 * count, 0.05) / (4 * count) if options.quick else 0.05
    )
    claims = [at_most(f"reports that name a slice: {k}", v, most) for k, v in named.items()]
    claims.append(at_most("the same, of all", np.mean(list(named.values())), pooled))
    found = share_naming(prices(states_spread=False), max(count // 4, 3))
    claims.append(at_least("reports that name one, if the spread is left out", found, 0.9))

    chosen, best = thresholds(random, key, count)
    share = chosen[:, 0].mean() / best
    claims += [
        at_most("thresholds whose true error is over 5%", np.mean(chosen[:, 1] > MAX_ERROR), most),
    ]
    if not options.quick:  # a few thresholds do not settle a mean
        claims.append(does_not_hold(at_least("the share accepted, over the best", share, 0.7)))
    figure, (panel,) = panels(1)
    panel.plot(*chosen.T, ".", alpha=0.5, label="one report's threshold")
    panel.axhline(MAX_ERROR, color="0.4", linestyle="--", label="max_error")
    panel.set(xlabel="true share accepted", ylabel="true error among accepted rows")
    save(figure, options.out, __file__)
    conclude(claims)


if __name__ == "__main__":
    main()
