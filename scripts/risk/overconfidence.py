"""Overconfidence grows with d / n, and temperature scaling leaves some of it under shift."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from _shared.claims import arguments, at_least, at_most, conclude, panels, save
from matplotlib.figure import Figure

import reliability_jax as rj

N, PRIOR_STD, SIGNAL, SHIFT = 400, 1.0, 2.0, 0.5
DIMENSIONS = np.array([20, 50, 100, 200, 400])
NEW_ROWS, BINS, STEPS = 40_000, 10, 400
SIDES = {"id": ("tab:blue", "in distribution"), "ood": ("tab:red", "under input noise")}
SCORES = ["error", "overconfidence", "nll", "ece", "scaled_nll", "scaled_ece"]
# The limit's own error is of the order of 1 / n. Binning adds up to 0.4 sqrt(bins / rows) to an
# ECE, and a temperature fitted to as many rows about 0.4 / sqrt(rows).
FINITE_SIZE, BINNING = 2 / N, 0.4 * (BINS**0.5 + 1) / NEW_ROWS**0.5


def fit(X: jax.Array, signs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The coefficients, by Nesterov's method, and a bound on their distance from the optimum."""
    least = PRIOR_STD**-2
    most = least + 1.1 * (N**0.5 + X.shape[1] ** 0.5) ** 2 / 4
    momentum = (most**0.5 - least**0.5) / (most**0.5 + least**0.5)
    gradient = jax.grad(lambda w: jax.nn.softplus(-signs * (X @ w)).sum() + least * w @ w / 2)

    def step(_: int, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        ahead = pair[0] + momentum * (pair[0] - pair[1])
        return ahead - gradient(ahead) / most, pair[0]

    w, _ = jax.lax.fori_loop(0, STEPS, step, (jnp.zeros(X.shape[1]),) * 2)
    return w, jnp.linalg.norm(gradient(w)) / least


def simulate(key: jax.Array, d: int) -> dict[str, jax.Array]:
    """Fit to drawn rows, fit a temperature to further ones, and score on yet others."""
    design, noise, held_out, test = jax.random.split(key, 4)
    X = jax.random.normal(design, (N, d))  # theta lies along the first axis
    w, distance = fit(X, jnp.sign(SIGNAL * X[:, 0] + jax.random.logistic(noise, (N,))))

    def new_rows(key: jax.Array, input_noise_std: float) -> tuple[rj.Categorical, jax.Array]:
        """All of x.w but its first term is one normal, so a row needs three draws and a label."""
        inputs, noise = jax.random.split(key)
        first, rest, jitter = jax.random.normal(inputs, (3, NEW_ROWS))
        logits = w[0] * first + jnp.linalg.norm(w[1:]) * rest
        logits += input_noise_std * jnp.linalg.norm(w) * jitter
        y = SIGNAL * first + jax.random.logistic(noise, (NEW_ROWS,)) > 0
        return rj.Categorical(logits=jnp.stack([0 * logits, logits], axis=1)), y.astype(int)

    scaling = rj.calibrate.temperature(*new_rows(held_out, 0.0))
    results = {"ok": scaling.ok & (distance < 1e-4), "temperature": scaling.temperature}
    for side, input_noise_std in ("id", 0.0), ("ood", SHIFT):
        raw, y = new_rows(test, input_noise_std)
        accuracy = rj.metrics.accuracy(raw, y).mean()
        results[f"{side}_error"] = 1 - accuracy
        for name, predictive in (side, raw), (f"{side}_scaled", scaling.apply(raw)):
            results[f"{name}_overconfidence"] = predictive.probs.max(axis=1).mean() - accuracy
            results[f"{name}_nll"] = rj.metrics.nll(predictive, y).mean()
            results[f"{name}_ece"] = rj.metrics.ece(predictive, y, bins=BINS)
    return results


def draw(d: Any, limit: rj.risk.LogisticRisk, mean: Any, error: Any) -> Figure:
    """The limit under simulated points."""
    figure, (calibration, loss, temperature) = panels(3)

    def show(panel: Any, name: str, colour: str, style: str, label: str | None) -> None:
        panel.plot(d / N, getattr(limit, name), style, color=colour, label=label)
        points = DIMENSIONS / N, mean[name], 2 * error[name]
        panel.errorbar(*points, fmt="o", color=colour, markersize=4)

    for side, (colour, label) in SIDES.items():
        for panel, score in (calibration, "ece"), (loss, "nll"):
            named = panel is loss
            show(panel, f"{side}_{score}", colour, "-", label if named else None)
            show(panel, f"{side}_scaled_{score}", colour, "--", "after scaling" if named else None)
    show(temperature, "temperature", SIDES["id"][0], "-", SIDES["id"][1])
    temperature.plot(d / N, limit.ood_temperature, color=SIDES["ood"][0], label=SIDES["ood"][1])
    calibration.set(title="ECE")
    loss.set(title="NLL")
    temperature.set(title="Best temperature")
    figure.supxlabel(f"d / n. Lines: the limit. Points: fits to n = {N} rows, ± 2 standard errors.")
    return figure


def z_scores(draws: Any) -> Any:
    """The means over the last axis, in standard errors."""
    return draws.mean(axis=-1) / draws.std(axis=-1, ddof=1) * draws.shape[-1] ** 0.5


def main() -> None:
    """Simulate, draw and judge."""
    options = arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    key, trials = jax.random.key(options.seed), 24 if options.quick else 100
    fits = rj.sweep.grid(simulate, {"d": DIMENSIONS}, key=key, repeats=trials, static="d")
    summary = rj.sweep.summary(fits)
    mean, error = summary.sel(statistic="mean"), summary.sel(statistic="standard_error")

    d = np.arange(5, N + 1, 5)
    limit = rj.risk.logistic(N, d, prior_std=PRIOR_STD, signal_norm=SIGNAL, input_noise_std=SHIFT)
    limit = jax.device_get(limit)
    save(draw(d, limit, mean, error), options.out, __file__)

    misfits = []
    for name in (f"{side}_{score}" for side in SIDES for score in SCORES):
        value = getattr(limit, name)[np.isin(d, DIMENSIONS)]
        bound = 5 * error[name].values + FINITE_SIZE * (1 + value) + BINNING * name.endswith("ece")
        misfits.append(abs(mean[name].values - value) / bound)
    growth = z_scores(np.diff(fits["id_overconfidence"].values, axis=0)).min()
    mended = (mean["id_scaled_ece"] / mean["id_ece"]).max()
    left = z_scores(fits["ood_scaled_overconfidence"].values).min()
    helped = z_scores((fits["ood_ece"] - fits["ood_scaled_ece"]).values).min()
    # Noise lowers the true logit's slope on the fitted one by 1 + t^2, and blurs it besides.
    needed = (limit.ood_temperature / limit.temperature).min()
    rise = np.diff(limit.id_overconfidence).min()
    # The last step is small, and only the full run has the trials to tell it from none.
    conclude(
        [
            at_most("fits that failed", (~fits["ok"]).sum(), 0),
            at_most(
                "the limit lies on simulation (largest gap over its bound)", np.max(misfits), 1
            ),
            at_least("overconfidence grows with d / n in the limit (smallest step)", rise, 0),
            *([] if options.quick else [at_least("and in simulation (smallest z)", growth, 5)]),
            at_most("a temperature mends it in distribution (largest share of ECE)", mended, 0.5),
            at_least("it leaves overconfidence under shift (smallest z)", left, 5),
            at_least("though it lowers the ECE there too (smallest z)", helped, 5),
            at_least("the shift needs a higher one (smallest ratio)", needed, 1 + SHIFT**2),
        ]
    )


if __name__ == "__main__":
    main()
