"""The spectrum decides how a fit that interpolates noise fares.

Each step in it adds a peak. By its decay, overfitting is benign, tempered or catastrophic: the
spectra and their limits are those of Mallinar and others (2022), arXiv:2207.06569.
"""

from typing import Any

import jax
import numpy as np
from _designs import simulate
from _shared.claims import Claim, arguments, at_least, at_most, conclude, equals, panels, save
from matplotlib.axes import Axes

import reliability_jax as rj

NOISE, STEPS = 0.5, np.array([20, 100])
SIMULATED = np.array([5, 10, 15, 20, 30, 50, 80, 100, 130, 200])
DECAYS = {
    "1 / (i log² i)": lambda i: 1 / (i * np.log(i + 1) ** 2),
    "i⁻²": lambda i: i**-2,
    "i⁻³": lambda i: i**-3,
    "exp(−i / 5)": lambda i: np.exp(-i / 5),  # noqa: RUF001
}


def risks(rows: Any, spectra: Any, theta: Any, noise_std: float) -> Any:
    """The exact risk of the minimum-norm fit, as (spectrum, rows)."""

    def risk(which: jax.Array, data: Any) -> jax.Array:
        vectors = {"spectrum": data[0][which], "theta": data[1]}
        return rj.risk.expected(rows, len(theta), 0.0, noise_std=noise_std, **vectors).id_risk

    axes = {"which": np.arange(len(spectra))}
    return rj.sweep.grid(risk, axes, data=(np.array(spectra), theta))["value"].to_numpy()


def multiple_descent(panel: Axes, seed: int, repeats: int) -> list[Claim]:
    """Three levels, each a thousandth of the last, and all the signal on the first."""
    level = np.searchsorted(STEPS, np.arange(1, 1001))
    spectrum, theta, rows = 1e-3**level, (level == 0) / STEPS[0] ** 0.5, np.arange(2, 201)
    (exact,) = risks(rows, [spectrum], theta, NOISE)
    (bias, variance), errors = simulate(seed, SIMULATED, spectrum, theta, repeats)
    # The two terms are correlated, so their errors add at worst.
    mean, error = bias + NOISE**2 * variance, errors[0] + NOISE**2 * errors[1]
    panel.plot(rows, exact, label="exact mean")
    panel.errorbar(SIMULATED, mean, 2 * error, fmt="ko", ms=3, label="simulation")
    panel.set(title="Steps after 20 and 100 eigenvalues", ylabel="risk")

    peaks = rows[1:-1][(exact[1:-1] > exact[:-2]) & (exact[1:-1] > exact[2:])]
    apart = abs(peaks[:, None] / STEPS[None] - 1).min(axis=0).max()
    misfit = (abs(exact[SIMULATED - rows[0]] - mean) / error).max()
    return [
        at_most("the exact curve lies on simulation (largest |z|)", misfit, 5),
        equals("it has a peak for each step", len(peaks), len(STEPS)),
        # The lower levels act as a ridge, which spreads each peak over about a tenth of its place.
        at_most("each is at its step (relative distance)", apart, 0.2),
    ]


def overfitting(panel: Axes, d: int, largest: int) -> list[Claim]:
    """With no signal and unit noise, the risk is what interpolating the noise costs."""
    i, rows = np.arange(1.0, d + 1), np.geomspace(10, largest, 5).round().astype(int)
    curves = risks(rows, [decay(i) for decay in DECAYS.values()], np.zeros(d), 1.0)
    for label, curve in zip(DECAYS, curves, strict=True):
        panel.plot(rows, curve, "o-", ms=3, label=label)
    panel.set(title=f"Decaying spectra, d = {d:,}", ylabel="risk over the noise's variance")

    benign, square, cube, steep = curves
    # The limit is for endless d and n, and the corrections are of the orders n / d and 1 / n.
    near = 2 * largest / d + 3 / largest
    power = np.log(steep[-1] / steep[-2]) / np.log(rows[-1] / rows[-2])
    return [
        at_most("benign: the risk keeps falling (largest ratio)", max(benign[1:] / benign[:-1]), 1),
        equals("tempered: for i^-2 it levels off at 1", square[-1], 1, near),
        equals("tempered: for i^-3 it levels off at 2", cube[-1], 2, 2 * near),
        at_least("catastrophic: it grows as n does (power)", power, 0.9),
    ]


def main() -> None:
    """Draw and judge."""
    options = arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    figure, (left, right) = panels(2)
    claims = multiple_descent(left, options.seed, 100 if options.quick else 1000)
    claims += overfitting(right, *((5000, 100) if options.quick else (200_000, 1000)))
    for panel in (left, right):
        panel.set(xlabel="training rows n", xscale="log", yscale="log")
    save(figure, options.out, __file__)
    conclude(claims)


if __name__ == "__main__":
    main()
