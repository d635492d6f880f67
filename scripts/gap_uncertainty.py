"""Data with a gap: which methods know that they do not know?"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from _claims import arguments, at_least, at_most, conclude, panels, save

import reliability_jax as rj
from reliability_jax import bnn

NOISE_STD, REFERENCE = 0.1, "NUTS, the reference"
METHODS: dict[str, Any] = {
    REFERENCE: partial(bnn.mcmc, method="nuts"),
    "MCLMC": bnn.mcmc,
    "SGHMC": partial(bnn.sgmcmc, thin=500),
    "SGLD": partial(bnn.sgmcmc, method="sgld", thin=500),
    "Laplace, all weights": partial(bnn.laplace, subset="all", tune_prior=False),
    "Laplace, last layer": partial(bnn.laplace, tune_prior=False),
    "Laplace, diagonal": partial(bnn.laplace, subset="all", curvature="diagonal", tune_prior=False),
    "ensemble": partial(bnn.ensemble, members=10),
    "MC dropout": bnn.dropout,
    "mean-field VI": bnn.vi,
    "single network": bnn.single,
}
QUICK = REFERENCE, "Laplace, all weights", "mean-field VI"


def main() -> None:
    """All share one network, prior and noise."""
    options = arguments(__doc__)
    noise_key, key = jax.random.split(jax.random.key(options.seed))
    x, grid = jnp.r_[jnp.linspace(-2, -1, 25), jnp.linspace(1, 2, 25)], jnp.linspace(-3, 3, 121)
    y = jnp.sin(2 * x) + NOISE_STD * jax.random.normal(noise_key, x.shape)
    predictives = {}
    for name in QUICK if options.quick else METHODS:
        network = bnn.mlp(1, [32], activation=jnp.tanh, dropout=0.02 * (name == "MC dropout"))
        fitted, _ = METHODS[name](key, network, bnn.Gaussian(NOISE_STD), x, y, epochs=5000)
        predictives[name] = fitted.predict(key, grid, draws=500)
    process = rj.gp.condition(rj.gp.Matern52(), x, y, noise_std=NOISE_STD)
    predictives["Gaussian process"] = process.predict(grid)

    figure, axes = panels(4, rows=len(predictives) // 4)
    ratios: dict[str, float] = {}
    for (name, predictive), panel in zip(predictives.items(), axes, strict=True):
        spread = rj.uncertainty(predictive).epistemic ** 0.5
        in_gap, at_data = (
            spread[abs(grid) <= 0.25].mean(),
            spread[abs(abs(grid) - 1.5) <= 0.4].mean(),
        )
        ratios[name] = float(in_gap / at_data)
        rj.report.predictive_bands(grid, predictive, ax=panel).plot(x, y, "k.")
        panel.set(title=f"{name}: {in_gap:.2f} in the gap, {at_data:.2f} at data", ylim=(-3, 3))
        panel.title.set_size(10)
    save(figure, options.out, __file__)

    text = "{}: doubt in the gap over doubt at the data".format
    knowing = REFERENCE, "Laplace, all weights", "Gaussian process"
    claims = [at_least(text(name), ratios[name], 3) for name in knowing]
    conclude(
        [*claims, at_most(text("mean-field VI"), ratios["mean-field VI"], ratios[REFERENCE] / 2)]
    )


if __name__ == "__main__":
    main()
