"""The risk falls as a power of n that the decay of the spectrum and of the signal predict.

With eigenvalues i^-a and a signal power of i^-(1 + 2 a r) on each, let b = 2 a min(r, 1). The power
is -b with no noise and no ridge, and -b / (1 + b) with noise and the best ridge: see Cui, Loureiro,
Krzakala and Zdeborova (2021), arXiv:2105.15004.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from _shared.claims import Claim, arguments, conclude, equals, panels, save
from matplotlib.axes import Axes

import reliability_jax as rj

DECAYS = [(2.0, 0.25), (3.0, 0.25), (2.0, 0.5), (2.0, 1.5)]  # (a, r); the last saturates
# Corrections are of the orders 1 / k and k / d, for the k directions that the fit learns. With no
# noise k is n, and these are at most 1% each; with noise k may be as low as 6.
CLEAN_ROWS, CLEAN_D, CLEAN_BOUND = np.array([100, 200, 500, 1000]), 100_000, 0.03
NOISY_ROWS, NOISY_D, NOISY_BOUND = np.array([10**4, 10**5, 10**6]), 20_000, 0.05


def population(d: int, a: jax.Array, r: jax.Array) -> dict[str, Any]:
    """The spectrum and the coefficients."""
    i = jnp.arange(1.0, d + 1)
    return {"spectrum": i**-a, "theta": i ** ((a - 1) / 2 - a * r)}


def clean(a: jax.Array, r: jax.Array) -> jax.Array:
    """The minimum-norm fit to labels with no noise."""
    vectors = population(CLEAN_D, a, r)
    return rj.risk.expected(CLEAN_ROWS, CLEAN_D, 0.0, noise_std=0.0, **vectors).id_risk


def noisy(a: jax.Array, r: jax.Array) -> jax.Array:
    """The best ridge for each n, with unit noise."""
    settings = {"noise_std": 1.0, **population(NOISY_D, a, r)}
    ridge = rj.risk.optimal_ridge(NOISY_ROWS, NOISY_D, **settings).id_ridge
    return rj.risk.expected(NOISY_ROWS, NOISY_D, ridge, **settings).id_risk


def laws(
    panel: Axes,
    risk: Callable[..., jax.Array],
    rows: Any,
    power: Callable[..., float],
    bound: float,
) -> list[Claim]:
    """Fit a line to each curve, and hold its slope to `power(b)`."""
    curves = rj.sweep.grid(risk, {("a", "r"): DECAYS}, batch_size=1)["value"].to_numpy()
    claims = []
    for index, ((a, r), curve) in enumerate(zip(DECAYS, curves, strict=True)):
        predicted, name = power(2 * a * min(r, 1)), f"a = {a:g}, r = {r:g}"
        fitted = np.polyfit(np.log(rows), np.log(curve), 1)[0]
        claims.append(equals(f"{risk.__name__}: {name}", fitted, predicted, -bound * predicted))
        panel.loglog(rows, curve, "o", color=f"C{index}", ms=4, label=name)
        panel.loglog(rows, curve[-1] * (rows / rows[-1]) ** predicted, color=f"C{index}", lw=1)
    panel.set(xlabel="training rows n", ylabel="risk")
    return claims


def main() -> None:
    """Draw and judge."""
    options = arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    figure, axes = panels(1 if options.quick else 2)
    claims = laws(axes[0], clean, CLEAN_ROWS, lambda b: -b, CLEAN_BOUND)
    axes[0].set(title="No noise, no ridge")
    if not options.quick:
        claims += laws(axes[1], noisy, NOISY_ROWS, lambda b: -b / (1 + b), NOISY_BOUND)
        axes[1].set(title="Noise, and the best ridge")
    figure.supxlabel("Points: the exact mean. Lines: the predicted power.", size=9)
    save(figure, options.out, __file__)
    conclude(claims)


if __name__ == "__main__":
    main()
