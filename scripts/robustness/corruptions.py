"""Error and miscalibration grow with a corruption's severity. Does augmentation lower the mCE?"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from _shared.claims import arguments, at_least, at_most, conclude, panels, save
from _shared.images import FLAG, Images, basic_augmentation, load, not_on_the_digits
from _shared.stages import Stages
from jax.tree_util import Partial

import reliability_jax as rj
from reliability_jax import augment

EPS, ATTACKED_ROWS = 2 / 255, 250


class Plan(NamedTuple):
    """`highest_mce` is the bound of the claim that an augmentation helps."""

    resnet: bool
    rows: int
    test_rows: int
    epochs: int
    batch_size: int
    learning_rate: float
    seeds: int
    highest_mce: float = 1.0
    corruptions: tuple[str, ...] = rj.corrupt.NAMES


DIGITS = Plan(False, 1000, 797, 40, 128, 0.003, seeds=3)
QUICK = DIGITS._replace(seeds=2, corruptions=("gaussian_noise", "defocus_blur", "fog", "contrast"))
# One seed must leave room for chance: an error of 40% moves by about a point from seed to seed.
PHOTOS = Plan(True, 10_000, 1000, 20, 64, 0.01, seeds=1, highest_mce=0.95)


def augmentations(data: Images) -> dict[str, Any]:
    """Each adds to the basic one."""
    basic = basic_augmentation(data)
    return {
        "none": None,
        "basic": augment.chain(*basic),
        "Mixup": augment.chain(*basic, augment.mixup),
        "CutMix": augment.chain(*basic, augment.cutmix),
        "NFM": augment.chain(*basic, augment.noisy_feature_mixup),
        "AugMix": augment.chain(*basic, augment.augmix),
    }


def predicted(key: jax.Array, fitted: rj.bnn.Fitted, x: jax.Array) -> rj.Predictive:
    """As a `Partial` it is a pytree, so that one compilation serves all the networks."""
    return fitted.predict(key, x)


@jax.jit
def robust_accuracy(key: jax.Array, model: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    """Under PGD."""
    attacked = partial(rj.attacks.robust_accuracy, attacks={"pgd": rj.attacks.pgd})
    return attacked(key, model, x, y, eps=EPS, bounds=(0, 1)).accuracy


def run(
    key: jax.Array, data: Images, transforms: dict[str, Any], plan: Plan, stages: Stages, seed: int
) -> xr.Dataset:
    """One network for each augmentation, all from the same start."""
    fit_key, test_key = jax.random.split(key)
    code = (rj.bnn.resnet if plan.resnet else rj.bnn.cnn)(data.classes), rj.bnn.Categorical()
    steps: Any = {name: getattr(plan, name) for name in ("epochs", "batch_size", "learning_rate")}
    models = {}
    for name, transform in transforms.items():
        fit = partial(rj.bnn.single, fit_key, *code, data.x, data.y, transform=transform, **steps)
        fitted, info = stages.once(f"{name} {seed}", fit, code)
        if not info.ok:
            raise SystemExit(f"training diverged with {name}")
        models[name] = Partial(predicted, test_key, fitted)
    x, y = data.x_test[: plan.test_rows], data.y_test[: plan.test_rows]
    scores = rj.studies.corruption_scores(
        test_key, models, x, y, baseline="none", corruptions=plan.corruptions
    )
    attacked = x[:ATTACKED_ROWS], y[:ATTACKED_ROWS]
    robust = [robust_accuracy(test_key, model, *attacked) for model in models.values()]
    return scores.assign(robust_accuracy=("model", np.array(robust)))


def main() -> None:
    """Compare the augmentations."""
    options = arguments(__doc__, images=FLAG)
    plan = PHOTOS if options.images else QUICK if options.quick else DIGITS
    data = load(options.images, plan.rows, np.random.default_rng(options.seed))
    transforms, stages = augmentations(data), Stages(options, __file__, plan)
    if options.quick:
        transforms = {name: transforms[name] for name in ("none", "NFM")}
    keys = jax.random.split(jax.random.key(options.seed), plan.seeds)
    each = [run(key, data, transforms, plan, stages, seed) for seed, key in enumerate(keys)]
    runs = xr.concat(each, "seed")
    runs = runs.mean("corruption")
    mean = runs.mean("seed", skipna=False)

    columns = "clean_error", "mce", "relative_mce", "clean_ece", "ece", "robust_accuracy"
    overall = mean.mean("severity", skipna=False)
    print("| augmentation |", " | ".join(columns), "|")
    for name in transforms:
        cells = (f"{overall[column].sel(model=name):.3f}" for column in columns)
        print(f"| {name} |", " | ".join(cells), "|")

    figure, axes = panels(3)
    for panel, score in zip(axes, ("error", "ece"), strict=False):
        for name in transforms:
            own = mean.sel(model=name)
            panel.plot(range(6), [own[f"clean_{score}"], *own[score]], "o-", label=name)
        panel.set(xlabel="severity", ylabel=f"{score}, averaged over corruptions")
    axes[1].legend([], frameon=False)  # the first panel's serves both
    axes[2].plot(list(transforms), runs["mce"].transpose("model", "seed"), "o", color="C0")
    axes[2].axhline(1, color="grey", linewidth=0.8)
    axes[2].set(ylabel="mCE of each seed")
    save(figure, options.out, __file__)

    plain = mean.sel(model="none")
    lowered = [
        at_most(f"mCE with {name}", mean["mce"].sel(model=name), plan.highest_mce)
        for name in list(transforms)[1:]
    ]
    conclude(
        [
            at_least(
                "error: least rise from a severity to the next", np.diff(plain.error).min(), 0
            ),
            at_least("ECE: rise from severity 1 to 5", plain.ece[-1] - plain.ece[0], 0),
            # On the digits, which are centred and 8 pixels wide, every one of them does harm.
            *(not_on_the_digits(claim, options.images) for claim in lowered),
        ]
    )


if __name__ == "__main__":
    main()
