"""Averaging flattens the double descent of random-feature networks of growing width."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from _shared.claims import Claim, arguments, at_least, at_most, conclude, panels, save
from matplotlib.figure import Figure

import reliability_jax as rj

N, D, NOISE, TEST_POINTS = 100, 200, 0.5, 200
# Small beside X'X, whose eigenvalues are about 200. At 0 the mean risk at the peak is infinite.
RIDGE = 1.0
WIDTHS, QUICK_WIDTHS = [10, 25, 50, 75, 100, 130, 200, 400, 800], [25, 100, 400]
MEMBERS = np.array([1, 4, 16])
KINDS = ["linear", "ReLU"]


def trial(width: int, key: jax.Array) -> dict[str, jax.Array]:
    """The risk for each kind of hidden unit and each count of members, on one data set."""
    input_key, noise_key, layer_key = jax.random.split(key, 3)
    x = jax.random.normal(input_key, (N + TEST_POINTS, D))
    truth = x.sum(axis=1) / D**0.5
    y = truth[:N] + NOISE * jax.random.normal(noise_key, (N,))

    def predict(hidden: jax.Array) -> jax.Array:
        return hidden[N:] @ rj.exact.ridge(hidden[:N], y, RIDGE)

    def member_errors(key: jax.Array) -> jax.Array:
        linear = x @ jax.random.normal(key, (D, width)) / width**0.5
        hidden = jnp.stack([linear, 2**0.5 * jax.nn.relu(linear)])
        return jnp.subtract(jax.vmap(predict)(hidden), truth[N:])

    errors = jax.lax.map(member_errors, jax.random.split(layer_key, MEMBERS[-1]))
    averaged = [errors.reshape(count, -1, *errors.shape[1:]).mean(axis=0) for count in MEMBERS]
    return {"risk": jnp.stack([jnp.mean(each**2, axis=(0, 2)) for each in averaged], axis=1)}


def limit(widths: Any, members: Any = MEMBERS) -> Any:
    """The theory for linear units, as (width, members)."""
    shape = {"features": np.array(widths)[:, None], "members": members}
    return np.asarray(rj.risk.asymptotic(N, D, RIDGE, noise_std=NOISE, **shape).id_risk)


def mean_and_error(draws: Any) -> tuple[Any, Any]:
    """Over the repeats, which are the last axis."""
    return draws.mean(axis=-1), draws.std(axis=-1, ddof=1) / np.sqrt(draws.shape[-1])


def rise(curves: Any) -> Any:
    """The most that widening raises the risk, for each curve along the first axis."""
    return (curves - np.minimum.accumulate(curves)).max(axis=0)


def shape_claims(kind: str, widths: list[int], draws: Any, bound: float) -> list[Claim]:
    """From draws of (width, members, repeat). The widths share their data, so these are paired."""
    single = draws[:, 0]
    mean, error = mean_and_error(single[widths.index(N)] - single[[0, -1]])
    rises = rise(draws.mean(axis=-1))
    return [
        at_least(f"{kind}: one network peaks (smallest z over the ends)", min(mean / error), 5),
        at_most(f"{kind}: averaging flattens it (rise of 16 over 1)", rises[-1] / rises[0], bound),
    ]


def draw(widths: list[int], mean: Any, error: Any) -> Figure:
    """Simulated points, on the theory where there is one."""
    figure, axes = panels(2)
    dense = np.geomspace(widths[0], widths[-1], 300)
    for index, (panel, kind) in enumerate(zip(axes, KINDS, strict=True)):
        for m, count in enumerate(MEMBERS):
            points = widths, mean[:, index, m], 2 * error[:, index, m]
            label = "one network" if count == 1 else f"mean of {count}"
            panel.errorbar(*points, fmt="o:" if index else "o", color=f"C{m}", ms=4, label=label)
        panel.axvline(N, color="0.8", linewidth=0.8, zorder=0)
        panel.set(title=f"Random {kind} units", xlabel=f"width (n = {N}, d = {D})", xscale="log")
        panel.set(ylabel="excess squared error", ylim=(0, None))
    for m, curve in enumerate(limit(dense).T):
        axes[0].plot(dense, curve, color=f"C{m}")
    axes[0].plot(dense, limit(dense, np.inf), "k--", linewidth=1, label="endless members")
    figure.supxlabel(
        "Solid and dashed: the limit. Points: simulation, ± 2 standard errors.", size=9
    )
    return figure


def main() -> None:
    """Simulate, draw and judge."""
    options = arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    widths, repeats = (QUICK_WIDTHS, 20) if options.quick else (WIDTHS, 40)
    result = rj.sweep.grid(
        trial,
        {"width": widths},
        static="width",
        key=jax.random.key(options.seed),
        repeats=repeats,
        dims=("kind", "members"),
    )
    draws = result["risk"].transpose(..., "repeat").to_numpy()
    mean, error = mean_and_error(draws)
    save(draw(widths, mean, error), options.out, __file__)

    # At finite size a term 1 / gap becomes 1 / (gap - 1). There are two gaps: d - n, and
    # |width - n|, which the ridge keeps open.
    gap = np.sqrt((np.array(widths) - N) ** 2 + 4 * RIDGE * np.array(widths))[:, None]
    theory = limit(widths)
    allowed = 5 * error[:, 0] + theory * (1 / gap + 1 / (D - N))
    misfit = (abs(mean[:, 0] - theory) / allowed).max()
    # A member's own scatter makes the peak, and falls as 1 / members. As much again is allowed
    # for the slow rise of the shared part, as the projection's own regularisation fades.
    flat, rises = 2 / MEMBERS[-1], rise(limit(np.arange(widths[0], widths[-1])))
    conclude(
        [
            at_most("theory: averaging flattens (rise of 16 over 1)", rises[-1] / rises[0], flat),
            at_most("linear: the limit lies on simulation (error over its bound)", misfit, 1),
            *shape_claims("linear", widths, draws[:, 0], flat),
            *shape_claims("ReLU", widths, draws[:, 1], 0.5),
        ]
    )


if __name__ == "__main__":
    main()
