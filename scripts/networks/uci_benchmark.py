"""Regression on the standard UCI splits, against published MC dropout and deep ensembles."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from _shared.claims import Claim, arguments, at_least, at_most, conclude, dataset, panels, save
from _shared.stages import Stages
from _uci_methods import NETWORKS, Method, gaussian_process
from numpy.typing import NDArray

import reliability_jax as rj

# Mean NLL: Gal and Ghahramani's, and Lakshminarayanan et al.'s; then each plus two standard errors.
PUBLISHED = {
    "concrete": (2.93, 3.06, 2.97, 3.14),
    "energy": (1.21, 1.38, 1.23, 1.48),
    "yacht": (1.25, 1.18, 1.27, 1.27),
    "wine-quality-red": (0.93, 0.94, 0.95, 0.99),
}
# The ensemble's published mean NLL, and that plus two standard errors.
LARGE = {"power-plant": (2.79, 2.87), "kin8nm": (-1.20, -1.16)}
# These have nine times the rows. An eighth of the epochs gives them about as many steps.
LARGE_SPLITS, FEWER_EPOCHS = 5, 8
METHODS = [*NETWORKS, "gp"]


class Split(NamedTuple):
    """Standardised on its training rows, which are in random order. `unit` is y's own scale."""

    x: Any
    y: Any
    x_test: Any
    y_test: Any
    unit: Any


def splits(name: str, count: int) -> Split:
    """Stacked along a first axis."""
    table = dataset(name).to_numpy(float)
    train, test = (table[rows[:count]] for rows in rj.io.standard_splits(len(table)))
    centre, unit = train.mean(axis=1, keepdims=True), train.std(axis=1, keepdims=True)
    train, test = (train - centre) / unit, (test - centre) / unit
    return Split(train[..., :-1], train[..., -1], test[..., :-1], test[..., -1], unit[:, 0, -1])


def scores(predictive: Any, split: Split, ok: jax.Array) -> jax.Array:
    """RMSE and NLL in the target's units, 90% coverage, and whether the fit failed."""
    rmse, nll = rj.metrics.rmse(predictive, split.y_test), rj.metrics.nll(predictive, split.y_test)
    inside = abs(rj.metrics.pit(predictive, split.y_test) - 0.5) <= 0.45
    return jnp.array([rmse * split.unit, nll + jnp.log(split.unit), inside.mean(), ~ok.all()])


def before_last_fifth(rows: int) -> NDArray[np.bool_]:
    """The training rows that are not held out for validation."""
    return np.arange(rows) < rows - rows // 5


def one_fit(
    method: Method, epochs: int, key: jax.Array, split: Split, setting: Any, mask: Any
) -> tuple[jax.Array, jax.Array]:
    """For each noise factor: the NLL on the training rows' last fifth, and the test scores."""
    (fit_key, draw_key), held = jax.random.split(key), len(split.y) // 5
    if method.held_out_noise:
        mask = before_last_fifth(len(split.y))
    fitted, info = method.fit(fit_key, split.x, split.y, mask=mask, epochs=epochs, **setting)
    if method.held_out_noise:
        fitted = fitted.tune_noise(draw_key, split.x[-held:], split.y[-held:])
    # Chains that did not mix are scored all the same, as an ensemble.
    sound = info.with_problems(unmixed=jnp.zeros_like(info.ok)).ok
    members = fitted.predict(draw_key, jnp.r_[split.x[-held:], split.x_test], draws=500).members

    def rescaled(factor: jax.Array) -> tuple[jax.Array, jax.Array]:
        mixture = rj.Mixture(rj.Normal(members.loc, factor * members.scale))
        predictive = mixture.collapse() if method.collapse else mixture
        validation = rj.metrics.nll(rj.take_rows(predictive, slice(held)), split.y[-held:])
        return validation, scores(rj.take_rows(predictive, slice(held, None)), split, sound)

    validation, test = jax.lax.map(rescaled, jnp.array(method.noise_factors))
    return validation, test


def run_networks(method: Method, data: Split, key: jax.Array, fewer: int) -> NDArray[Any]:
    """Choose each split's settings on a fifth of its training rows, then refit on all of them."""
    count, rows = data.y.shape
    keys, shown = jax.random.split(key, count), before_last_fifth(rows)
    table = {k: np.array([setting[k] for setting in method.settings]) for k in method.settings[0]}
    best, results = np.full(count, np.inf), np.full((count, 4), np.nan)
    for epochs in (-(-epochs // fewer) for epochs in method.epochs):
        program = partial(
            jax.jit(jax.vmap(partial(one_fit, method, epochs), (0, 0, 0, None))), keys, data
        )
        losses = np.zeros((count, len(method.settings), len(method.noise_factors)))
        for index in range(len(method.settings) if losses[0].size * len(method.epochs) > 1 else 0):
            losses[:, index] = program({k: v[[index] * count] for k, v in table.items()}, shown)[0]
        losses = np.nan_to_num(losses, nan=np.inf).reshape(count, -1)
        setting, factor = np.divmod(losses.argmin(axis=1), len(method.noise_factors))
        if (better := losses.min(axis=1) < best).any():
            tested = program({k: v[setting] for k, v in table.items()}, np.ones(rows, bool))[1]
            results[better] = np.asarray(tested)[range(count), factor][better]
            best = np.minimum(best, losses.min(axis=1))
    return results


def run_gp(data: Split) -> NDArray[Any]:
    """In float64, with hyperparameters from up to 600 distinct rows."""
    firsts = [np.sort(np.unique(x, axis=0, return_index=True)[1]) for x in data.x]
    distinct = np.array([rows[: min(600, *map(len, firsts))] for rows in firsts])

    def one(inputs: tuple[Split, Any]) -> jax.Array:
        split, rows = inputs
        fit = gaussian_process(split.x, split.y, rows)
        return scores(fit.predict(split.x_test), split, fit.ok)

    with jax.enable_x64(True):
        return np.asarray(jax.lax.map(one, (data, distinct)))


def run(method: str, data: Split, key: jax.Array, fewer: int) -> NDArray[Any]:
    """`scores` for each split."""
    found = run_gp(data) if method == "gp" else run_networks(NETWORKS[method], data, key, fewer)
    return found.astype(np.float32)


def published_claims(nll: dict[str, dict[str, float]]) -> list[Claim]:
    """Those that the tables and methods that were run can settle."""
    claims, wins = [], 0
    for name in (name for name in PUBLISHED if name in nll):
        *means, for_dropout, for_ensemble = PUBLISHED[name]
        bounds = {"ensemble": for_ensemble, "dropout": for_dropout}
        claims += [
            at_most(f"{name}: {k} NLL", nll[name][k], v)
            for k, v in bounds.items()
            if k in nll[name]
        ]
        # A quarter of wine's test inputs repeat training rows, which flatters a Gaussian process.
        fair = [v for k, v in nll[name].items() if (k, name) != ("gp", "wine-quality-red")]
        wins += min(fair, default=np.inf) < min(means)
    claims += [
        at_most(f"{name}: ensemble NLL", nll[name]["ensemble"], bound)
        for name, (_, bound) in LARGE.items()
        if "ensemble" in nll.get(name, ())
    ]
    if {"single", "single, tuned noise"} <= set(yacht := nll.get("yacht", {})):
        saved = yacht["single"] - yacht["single, tuned noise"]
        claims.append(at_least("yacht: NLL saved by a noise from validation rows", saved, 1))
    if all(len(nll.get(name, ())) == len(METHODS) for name in PUBLISHED):
        claims.append(at_least("tables on which our best beats both papers", wins, 3))
    return claims


def main() -> None:
    """Print a row for each table and method: means over splits, with standard errors."""
    options = arguments(
        __doc__,
        tables={"nargs": "+", "choices": [*PUBLISHED, *LARGE], "default": [*PUBLISHED, *LARGE]},
        methods={"nargs": "+", "choices": METHODS, "default": METHODS},
    )
    tables, methods = (
        (["yacht"], ["dropout ensemble", "gp"])
        if options.quick
        else (options.tables, options.methods)
    )
    nll, claims = {name: dict[str, float]() for name in tables}, []
    key, stages = jax.random.key(options.seed), Stages(options, __file__, None)
    figure, axes = panels(len(tables))
    print("| table | method | RMSE | NLL | 90% coverage | failed | seconds |\n|" + " --- |" * 7)
    for name, panel in zip(tables, axes, strict=True):
        count, fewer = (LARGE_SPLITS, FEWER_EPOCHS) if name in LARGE else (20, 1)
        data = splits(name, 3 if options.quick else count)
        for method in methods:
            stage = f"{name} {method}"
            found = np.asarray(stages.once(stage, partial(run, method, data, key, fewer)))
            mean, error = found.mean(axis=0), found.std(axis=0, ddof=1) / len(found) ** 0.5
            cells = [f"{mean[i]:.3f} ± {error[i]:.3f}" for i in (0, 1)]
            cells += [
                f"{mean[2]:.1%}",
                f"{found[:, 3].sum():.0f}",
                f"{stages.seconds[stage]:.0f}",
            ]
            print("|", " | ".join([name, method, *cells]), "|", flush=True)
            panel.errorbar(mean[1], method, xerr=2 * error[1], fmt="o", color="C0")
            nll[name][method] = mean[1]
        papers = (None, LARGE[name][0]) if name in LARGE else PUBLISHED[name][:2]
        for value, paper, style in zip(papers, ("dropout", "ensemble"), ":-", strict=True):
            if value is not None:
                panel.axvline(value, color="0.4", linestyle=style, label=f"published {paper}")
        panel.set(title=name, xlabel="test NLL, with two standard errors")
        constant = np.mean(data.y_test**2 / 2 + np.log(data.unit[:, None] * (2 * np.pi) ** 0.5))
        claims.append(
            at_most(f"{name}: least NLL, against a constant's", min(nll[name].values()), constant)
        )
    save(figure, options.out, __file__)
    conclude(claims + published_claims(nll))


if __name__ == "__main__":
    main()
