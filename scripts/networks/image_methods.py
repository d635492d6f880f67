"""Each method of `rj.bnn` on a ResNet-8: error, NLL and ECE, clean and by severity; its time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from _shared.claims import (
    arguments,
    at_least,
    at_most,
    beyond_chance,
    conclude,
    panels,
    save,
    undecided,
)
from _shared.images import FLAG, Images, basic_augmentation, load
from _shared.stages import Stages

import reliability_jax as rj
from reliability_jax import bnn


class Plan(NamedTuple):
    """`further` is the epochs of the methods that go on from a trained network."""

    epochs: int
    further: int = 4
    members: int = 3
    draws: int = 16
    held_out: int = 500
    batch_size: int = 64
    prior_std: float = 0.5


class Method(NamedTuple):
    """`fit()` gives a fit and its report. `needs` names the stages whose time it counts too."""

    fit: Callable[[], Any]
    needs: tuple[str, ...] = ()
    dropout: float = 0.0


def by_severity(key: jax.Array, x: Any) -> list[Any]:
    """The clean images, and five copies. Each image has one of the 15 corruptions, in turn."""
    names, copies = rj.corrupt.NAMES, np.repeat(x[None], 6, axis=0)
    for number, name in enumerate(names):
        own, own_key = slice(number, None, len(names)), jax.random.fold_in(key, number)
        for severity in range(1, 6):
            copies[severity, own] = rj.corrupt.apply(own_key, x[own], name, severity)
    return list(copies)


def methods(key: jax.Array, data: Images, plan: Plan, stages: Stages) -> dict[str, Method]:
    """The members come first, since most of the others start from one."""
    likelihood, network = bnn.Categorical(), bnn.resnet(data.classes)
    rows = data.x[plan.held_out :], data.y[plan.held_out :]
    steps: Any = {"batch_size": plan.batch_size, "prior_std": plan.prior_std}
    augmented = steps | {"transform": rj.augment.chain(*basic_augmentation(data))}
    further = augmented | {"epochs": plan.further, "learning_rate": 0.003}
    held_out = data.x[: plan.held_out], data.y[: plan.held_out]
    tuned: Any = {"tune_prior": "validation", "validation": held_out}

    def anew(method: Any, number: int, **options: Any) -> Method:
        own_key = jax.random.fold_in(key, number)
        return Method(partial(method, own_key, network, likelihood, *rows, **options))

    def after(method: Any, member: int, dropout: float = 0.0, **options: Any) -> Method:
        name, own_key = f"member {member}", jax.random.fold_in(key, plan.members + member)

        def fit() -> tuple[bnn.Fitted, rj.infer.Info]:
            start, _ = stages.once(name, found[name].fit, (network, likelihood))
            params, state = jax.tree.map(lambda leaf: leaf[0], (start.params, start.state))
            code = bnn.resnet(data.classes, dropout=dropout), likelihood
            fitted, info = method(own_key, *code, *rows, params=params, state=state, **options)
            return fitted, info

        return Method(fit, (name,), dropout)

    members, trained = range(plan.members), augmented | {"epochs": plan.epochs}
    swag = augmented | {"snapshots": plan.further + 1, "draws": plan.draws}
    epoch = -(-len(rows[1]) // plan.batch_size)
    thin = max(plan.further * epoch // plan.draws, 1)
    chain = {"chains": 1, "warmup": epoch, "draws": plan.draws, "thin": thin}
    found = {f"member {k}": anew(bnn.single, k, **trained) for k in members}
    return found | {
        **{f"swag {k}": after(bnn.swag, k, **swag) for k in members},
        "dropout": after(bnn.dropout, 0, dropout=0.1, **further),
        "vi": after(bnn.vi, 0, **further),
        "ivon": anew(bnn.ivon, 0, temperature=0.1, **trained),
        "sghmc": after(bnn.sgmcmc, 0, **steps, **chain),
        "laplace, last layer": after(bnn.laplace, 0, **tuned),
        "laplace, Kronecker": after(bnn.laplace, 0, subset="all", curvature="kronecker", **tuned),
    }


def predictions(key: jax.Array, fitted: bnn.Fitted, sets: list[Any], plan: Plan) -> jax.Array:
    """Log probabilities, `(sets, rows, classes)`. Laplace's draws cost almost nothing."""
    draws = 1000 if isinstance(fitted, bnn.Laplace) else plan.draws
    return jnp.stack([fitted.predict(key, x, draws=draws, collapse=True).log_probs for x in sets])


class Row(NamedTuple):
    """Of the table. The times are the processor's, with compilation."""

    log_probs: jax.Array
    fitting: float
    predicting: float
    flags: str = ""

    def scores(self, y: Any) -> dict[str, jax.Array]:
        """Each for the clean images and the five severities."""
        predictive = rj.Categorical(logits=self.log_probs)
        return {
            "error": 1 - rj.metrics.accuracy(predictive, y),
            "NLL": rj.metrics.nll(predictive, y),
            "ECE": rj.metrics.ece(predictive, y),
        }


def averaged(rows: list[Row]) -> Row:
    """An even mixture, at the cost of all its parts."""
    log_probs, fitting, predicting, flags = zip(*rows, strict=True)
    mean = jax.nn.logsumexp(jnp.stack(log_probs), axis=0) - np.log(len(rows))
    return Row(mean, sum(fitting), sum(predicting), "; ".join(sorted(set(flags) - {""})))


def run(key: jax.Array, data: Images, plan: Plan, stages: Stages) -> dict[str, Row]:
    """Fit and predict with each method, and gather the members."""
    fit_key, shift_key, draw_key = jax.random.split(key, 3)
    sets = by_severity(shift_key, data.x_test)
    rows, fits = {}, {}
    for name, method in methods(fit_key, data, plan, stages).items():
        code = bnn.resnet(data.classes, dropout=method.dropout), bnn.Categorical()
        fits[name], info = stages.once(name, method.fit, code)
        predicted = partial(predictions, draw_key, fits[name], sets, plan)
        log_probs = stages.once(f"{name} predictions", predicted)
        fitting = sum(stages.seconds[stage] for stage in (name, *method.needs))
        flags = "" if info.status.ok else info.status.causes
        rows[name] = Row(log_probs, fitting, stages.seconds[f"{name} predictions"], flags)

    members, swags = (
        [rows.pop(f"{kind} {k}") for k in range(plan.members)] for kind in ("member", "swag")
    )
    held_out = fits["member 0"].predict(draw_key, data.x[: plan.held_out], collapse=True)
    temperature = rj.calibrate.temperature(held_out, data.y[: plan.held_out]).temperature
    single = members[0]
    return {
        "single": single,
        "temperature": single._replace(log_probs=jax.nn.log_softmax(single[0] / temperature)),
        "ensemble": averaged(members),
        "SWAG": swags[0],
        "MultiSWAG": averaged(swags),
    } | rows


def main() -> None:
    """Print the table, and draw it."""
    options = arguments(__doc__, images=FLAG)
    data = load(options.images, 20_000, np.random.default_rng(options.seed))
    plan = Plan(20) if options.images else Plan(30, members=2, held_out=100)
    rows = run(jax.random.key(options.seed), data, plan, Stages(options, __file__, plan))
    scores = {name: row.scores(data.y_test) for name, row in rows.items()}

    print("| method | error | NLL | ECE | fit, s | predict, s | flags |\n|" + " --- |" * 7)
    figure, axes = panels(3)
    for name, row in rows.items():
        cells = [" ".join(f"{value:.3f}" for value in own) for own in scores[name].values()]
        print("|", " | ".join([name, *cells, *(f"{s:.0f}" for s in row[1:3]), row.flags]), "|")
        for panel, (score, values) in zip(axes, scores[name].items(), strict=True):
            style = "-" if len(panel.lines) < 10 else "--"  # there are ten colours
            panel.plot(values, style, marker=".", label=name if score == "NLL" else None)
            panel.set(xlabel="severity (0 is clean)", ylabel=score)
    axes[1].legend(frameon=False, fontsize=7, ncols=2, loc="upper left")
    save(figure, options.out, __file__)

    def gain(name: str, severity: int) -> jax.Array:
        """Each test row's NLL under the single network, less that under another method."""
        gaps = rows[name].log_probs[severity] - rows["single"].log_probs[severity]
        return gaps[np.arange(len(gaps)), data.y_test]

    rises = [own["error"][5] - own["error"][0] for own in scores.values()]
    cooled = scores["temperature"]["ECE"]
    gains = [
        beyond_chance("NLL that the ensemble saves at severity 5", gain("ensemble", 5)),
        beyond_chance("NLL that MultiSWAG saves at severity 5", gain("MultiSWAG", 5)),
    ]
    if not options.images:
        # The digits' two members differ by more than mixing them gains, so their order decides.
        gains = [undecided(claim) for claim in gains]
    conclude(
        [
            at_most("one network's clean error", scores["single"]["error"][0], 0.25),
            at_least("least rise in error, from clean to severity 5", np.min(rises), 0.05),
            *gains,
            at_least("with a temperature, ECE at severity 5 over clean", cooled[5] / cooled[0], 2),
        ]
    )


if __name__ == "__main__":
    main()
