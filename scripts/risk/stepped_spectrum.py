"""At a step in the spectrum, the large-size limit is far off, and the exact mean is not."""

from typing import Any

import jax
import numpy as np
from _designs import simulate
from _shared.claims import arguments, at_least, at_most, conclude, panels, save

import reliability_jax as rj

D, STEP, FLOOR = 5000, 10, 1e-6
SPECTRUM, THETA = np.where(np.arange(D) < STEP, 1, FLOOR), np.full(D, D**-0.5)
ROWS = np.arange(2, 41)
SIMULATED = np.array([4, 7, 9, 10, 11, 12, 14, 20, 40])
TITLES = ["Squared bias", "Variance, at unit noise"]


def formulas(n: jax.Array) -> dict[str, jax.Array]:
    """The two terms of the minimum-norm fit, by each route."""
    routes: dict[str, Any] = {"exact": rj.risk.expected, "limit": rj.risk.asymptotic}
    risks = {
        name: route(n, D, 0.0, noise_std=1.0, spectrum=SPECTRUM, theta=THETA)
        for name, route in routes.items()
    }
    return {name: jax.numpy.stack([r.squared_bias, r.variance]) for name, r in risks.items()}


def main() -> None:
    """Simulate, draw and judge."""
    options = arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    result = rj.sweep.grid(formulas, {"n": ROWS}, dims="term").transpose("term", "n")
    mean, error = simulate(
        options.seed, SIMULATED, SPECTRUM, THETA, 1000 if options.quick else 4000
    )

    figure, axes = panels(2)
    for term, (panel, title) in enumerate(zip(axes, TITLES, strict=True)):
        panel.plot(ROWS, result["exact"][term], label="exact mean")
        panel.plot(ROWS, result["limit"][term], "--", label="large-size limit")
        panel.errorbar(SIMULATED, mean[term], 2 * error[term], fmt="ko", ms=3, label="simulation")
        panel.set(title=title, xlabel="training rows n", yscale="log")
    figure.supxlabel(f"{STEP} eigenvalues of 1, and {D - STEP:,} of {FLOOR:g}; ridge 0", size=9)
    save(figure, options.out, __file__)

    z = {name: abs(result[name].sel(n=SIMULATED).to_numpy() - mean) / error for name in result}
    ratio = (result["limit"] / result["exact"]).sel
    past = list(SIMULATED).index(STEP + 1)
    # Far past the step this is least squares, where 1 / (n - step) stands for 1 / (n - step - 1).
    fading = 2 / (ROWS[-1] - STEP)
    conclude(
        [
            at_most("the exact mean lies on simulation (largest |z|)", z["exact"].max(), 5),
            at_least(
                "one row past the step, the limit does not (|z|)", z["limit"][:, past].min(), 5
            ),
            at_most("it is too low there (limit over exact)", ratio(n=STEP + 1).max(), 2 / 3),
            at_most("its error fades past the step", abs(ratio(n=ROWS[-1]) - 1).max(), fading),
        ]
    )


if __name__ == "__main__":
    main()
