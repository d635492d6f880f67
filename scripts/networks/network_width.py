"""Networks of growing width: double descent on noisy labels, averaging, and overconfidence."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from _shared.claims import arguments, at_least, at_most, beyond_chance, conclude, panels, save
from _shared.images import FLAG, Images, load, not_on_the_digits
from _shared.stages import Stages
from numpy.typing import NDArray

import reliability_jax as rj

FLIPPED = 0.2


class Plan(NamedTuple):
    """A ResNet-8's width is its first stage's channels. Any other network has one hidden layer."""

    resnet: bool
    widths: tuple[int, ...]
    rows: int
    members: int
    epochs: int
    learning_rate: float
    snapshots: int = 5
    draws: int = 10


DIGITS = Plan(False, (2, 3, 4, 6, 8, 12, 16, 24, 48, 96, 192), 600, 10, 1000, 0.03)
QUICK = DIGITS._replace(widths=(4, 12, 48))
PHOTOS = Plan(True, (2, 4, 6, 8, 12, 16, 32), 4000, 3, 45, 0.01)


def prepared(data: Images, plan: Plan) -> Images:
    """Centred. A ResNet gets them at half their size, which quarters its cost."""
    x, x_test = data.x - data.x.mean(axis=0), data.x_test - data.x.mean(axis=0)
    if plan.resnet:
        half = x.shape[1] // 2, x.shape[2] // 2, *x.shape[3:]
        x, x_test = (jax.image.resize(own, (len(own), *half), "linear") for own in (x, x_test))
    return data._replace(x=x, x_test=x_test)


def study(key: jax.Array, data: Images, noisy: Any, plan: Plan, width: int) -> dict[str, Any]:
    """For each test row; and the training errors. There is no weight decay to speak of."""
    classes, steps = data.classes, {"prior_std": 100, "batch_size": 128}
    network = rj.bnn.resnet(classes, width=width) if plan.resnet else rj.bnn.mlp(classes, [width])
    problem = network, rj.bnn.Categorical(), data.x
    training: Any = steps | {"epochs": plan.epochs, "learning_rate": plan.learning_rate}
    wandering: Any = steps | {"snapshots": plan.snapshots, "draws": plan.draws}

    def probs(fitted: rj.bnn.Fitted, x: Any = data.x_test) -> jax.Array:
        if not fitted.ok:
            raise SystemExit(f"at width {width}: {fitted.status.causes}")
        return jnp.exp(fitted.predict(key, x, collapse=True).log_probs)

    plain, swags, misfits = [], [], []
    for train_key, swag_key in jax.random.split(key, (plan.members, 2)):
        fitted, _ = rj.bnn.single(train_key, *problem, noisy, **training)
        params, state = jax.tree.map(lambda leaf: leaf[0], (fitted.params, fitted.state))
        swag, _ = rj.bnn.swag(swag_key, *problem, noisy, params=params, state=state, **wandering)
        plain.append(probs(fitted))
        swags.append(probs(swag))
        misfits.append(probs(fitted, data.x).argmax(axis=1) != noisy)
    true, _ = rj.bnn.single(jax.random.fold_in(key, 1), *problem, data.y, **training)

    def wrong(probs: Any) -> NDArray[Any]:
        return np.float32(np.argmax(probs, axis=-1) != data.y_test)  # type: ignore[return-value]

    of_true = probs(true)
    return {
        "one network": wrong(plain).mean(axis=0),
        "ensemble": wrong(np.mean(plain, axis=0)),
        "MultiSWAG": wrong(np.mean(swags, axis=0)),
        "training": np.float32(np.mean(misfits)),
        "noisy labels": (np.max(plain, axis=-1) - 1 + wrong(plain)).mean(axis=0),
        "true labels": of_true.max(axis=1) - 1 + wrong(of_true),
        "true training": np.float32(np.mean(probs(true, data.x).argmax(axis=1) != data.y)),
    }


def peak(errors: Any) -> NDArray[Any]:
    """Row by row: the mean curve's highest peak, less the higher of the valleys on its sides."""
    curve = errors.mean(axis=1)
    valleys = [
        max(curve[: top + 1].argmin(), top + curve[top:].argmin(), key=lambda at: curve[at])
        for top in range(len(curve))
    ]
    heights = errors - errors[valleys]
    return np.asarray(heights[heights.mean(axis=1).argmax()])


def first_to_fit(training_errors: Any) -> int:
    """The place of the narrowest network that misses under 1% of its labels, or else the widest."""
    return int(np.argmax([*(training_errors[:-1] < 0.01), True]))


def main() -> None:
    """Train each width to fit, on true labels and on noisy ones."""
    options = arguments(__doc__, images=FLAG)
    plan = PHOTOS if options.images else QUICK if options.quick else DIGITS
    rng, key = np.random.default_rng(options.seed), jax.random.key(options.seed)
    data = prepared(load(options.images, plan.rows, rng), plan)
    others = (data.y + rng.integers(1, data.classes, len(data.y))) % data.classes
    noisy = np.where(rng.random(len(data.y)) < FLIPPED, others, data.y)
    stages, at_width = Stages(options, __file__, plan), partial(study, key, data, noisy, plan)
    each = [stages.once(f"width {width}", partial(at_width, width)) for width in plan.widths]
    found = {name: np.array([own[name] for own in each]) for name in each[0]}

    print("| width |", " | ".join(map(str, plan.widths)), "|")
    means = {name: values.reshape(len(each), -1).mean(axis=1) for name, values in found.items()}
    for name, values in means.items():
        print(f"| {name} |", " | ".join(f"{value:.3f}" for value in values), "|")
    figure, (errors, confidence) = panels(2)
    for name in "one network", "ensemble", "MultiSWAG":
        errors.semilogx(plan.widths, means[name], "o-", label=name)
    errors.set(title=f"Test error, with {FLIPPED:.0%} of labels flipped", xlabel="width")
    for name in "true labels", "noisy labels":
        confidence.semilogx(plan.widths, means[name], "o-", label=name)
    confidence.set(title="One network's confidence, less its accuracy", xlabel="width")
    for panel in errors, confidence:
        panel.minorticks_off()
        panel.set_xticks(plan.widths, [str(width) for width in plan.widths])
    save(figure, options.out, __file__)

    one, swag, gaps = found["one network"], found["MultiSWAG"], found["true labels"]
    fits, fits_true = first_to_fit(found["training"]), first_to_fit(found["true training"])
    average, noisy_gaps = found["ensemble"], found["noisy labels"]
    descent, averaged_descent = one[fits] - one[-1], average[fits] - average[-1]
    missed = at_most("noisy labels missed, short of the widest", found["training"][:-1].min(), 0.01)
    until, after = noisy_gaps[fits] - noisy_gaps[0], noisy_gaps[-1] - noisy_gaps[fits]
    claims = [
        missed._replace(holds=fits < len(plan.widths) - 1),  # exactly 1% is no fit
        beyond_chance("one network: the second descent in test error", descent),
        beyond_chance("that descent, less the ensemble's", descent - averaged_descent),
        beyond_chance("error that MultiSWAG saves where one first fits", one[fits] - swag[fits]),
        beyond_chance("overconfidence gained until the noisy labels are fitted", until),
        not_on_the_digits(at_least("and gained after that", after.mean(), 0), options.images),
    ]
    # Three widths may miss the valley before the peak, and all fit the true labels.
    if not options.quick:
        shrunk, height = averaged_descent.mean() / descent.mean(), peak(one).mean()
        claims += [
            beyond_chance("one network: the peak in test error", peak(one)),
            at_most("the ensemble's second descent, over one network's", shrunk, 0.5),
        ]
        doubtful = [
            at_most("the ensemble's peak, over one network's", peak(average).mean() / height, 0.5),
            at_most("MultiSWAG's peak, over one network's", peak(swag).mean() / height, 0.5),
            beyond_chance("overconfidence of the widest, less the narrowest's", gaps[-1] - gaps[0]),
            beyond_chance("the same, less that of the first to fit", gaps[-1] - gaps[fits_true]),
        ]
        claims += [not_on_the_digits(claim, options.images) for claim in doubtful]
    conclude(claims)


if __name__ == "__main__":
    main()
