"""Draws the README's picture: python docs/_picture.py"""

from pathlib import Path

import jax
import jax.numpy as jnp
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import reliability_jax as rj

ROWS, TRIALS = 500, 400


def draw_risk(panel: Axes) -> None:
    """Exact curves, which simulate nothing."""
    features = jnp.arange(1, 301)
    risk = rj.risk.expected(100, features, 1.0, noise_std=0.5, input_noise_std=0.5)
    panel.plot(features, risk.id_risk, color="tab:blue", label="familiar inputs")
    panel.plot(features, risk.ood_risk, color="tab:red", label="noisier inputs")
    panel.set(xlabel="features, for 100 training rows", ylabel="mean excess squared error")
    panel.set_title("The exact error of ridge regression", loc="left")


def coverages(key: jax.Array, shift: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inputs move to where the noise is larger, which the model does not know."""
    x, noise = jax.random.normal(key, (2, 2, ROWS))
    old, new = x[0, :, None], x[1, :, None] + shift
    y_old, y_new = noise * jnp.exp(0.5 * jnp.stack([old[:, 0], new[:, 0]]))
    stated = rj.Normal(jnp.zeros(ROWS), 1.0)
    ratio = rj.conformal.density_ratio(old, new)
    plain = rj.conformal.split(stated, y_old, alpha=0.1)(stated)
    weighted = rj.conformal.split(stated, y_old, alpha=0.1, weights=ratio(old))
    mended = weighted(stated, weights=ratio(new))
    return plain.contains(y_new).mean(), mended.contains(y_new).mean()


def draw_coverage(panel: Axes) -> None:
    """Means over simulated data sets, all in one compiled program."""
    shifts, keys = jnp.linspace(0, 1.5, 7), jax.random.split(jax.random.key(0), TRIALS)
    grid = jax.vmap(jax.vmap(coverages, (None, 0)), (0, None))
    plain, weighted = (100 * each.mean(axis=0) for each in jax.jit(grid)(keys, shifts))
    panel.axhline(90, color="grey", linewidth=0.8, linestyle=":")
    panel.plot(shifts, plain, "o-", color="tab:red", label="conformal intervals")
    panel.plot(shifts, weighted, "o-", color="tab:green", label="the same, weighted for the shift")
    panel.set(xlabel="shift of the inputs, in standard deviations", ylabel="targets inside (%)")
    panel.set_title("Do 90% intervals hold under shift?", loc="left")


if __name__ == "__main__":
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    for draw, panel in zip((draw_risk, draw_coverage), figure.subplots(1, 2), strict=True):
        draw(panel)
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False)
    figure.savefig(Path(__file__).parent / "overview.png", dpi=130)
