"""Networks of growing width on noisy labels: double descent, its cure, and overconfidence."""

from typing import Any

import jax
import numpy as np
from _claims import arguments, at_least, at_most, conclude, does_not_hold, panels, save
from _images import FLAG, load

import reliability_jax as rj

FLIPPED, MEMBERS = 0.2, 10


def main() -> None:
    """Train each width to fit, with no weight decay to speak of."""
    options = arguments(__doc__, images=FLAG)
    rng, key = np.random.default_rng(options.seed), jax.random.key(options.seed)
    data = load(options.images, 600, rng)
    others = (data.y + rng.integers(1, data.classes, len(data.y))) % data.classes
    noisy = np.where(rng.random(len(data.y)) < FLIPPED, others, data.y)
    widths = np.array([4, 12, 48] if options.quick else [2, 3, 4, 6, 8, 12, 16, 24, 48, 96, 192])
    centre = data.x.mean(axis=0)

    def study(width: int) -> dict[str, Any]:
        problem = rj.bnn.mlp(data.classes, [width]), rj.bnn.Categorical(), data.x - centre, noisy
        fitted, _ = rj.bnn.ensemble(
            key, *problem, members=MEMBERS, epochs=1000, learning_rate=0.03, prior_std=100
        )
        averaged = fitted.predict(key, data.x_test - centre)
        confidence, correct = rj.metrics.top_label(averaged.members, data.y_test)
        return {
            "training": 1
            - rj.metrics.accuracy(fitted.predict(key, data.x - centre).members, noisy).mean(),
            "one network": 1 - correct.mean(),
            "average of ten": 1 - rj.metrics.accuracy(averaged, data.y_test),
            "overconfidence": confidence.mean() - correct.mean(),
        }

    found = rj.sweep.grid(study, {"width": widths.tolist()}, static="width")
    figure, (errors, confidence) = panels(2)
    for name in ("one network", "average of ten", "training"):
        errors.semilogx(widths, found[name], "o-", label=name)
    errors.set(title=f"Error, with {FLIPPED:.0%} of labels flipped", xlabel="hidden units")
    confidence.semilogx(widths, found["overconfidence"], "o-")
    confidence.set(title="One network's confidence, less its accuracy", xlabel="hidden units")
    save(figure, options.out, __file__)

    def bump(curve: Any) -> Any:
        """The highest peak, above the higher of the valleys on its two sides."""
        left, right = np.minimum.accumulate(curve), np.minimum.accumulate(curve[::-1])[::-1]
        return np.max(curve - np.maximum(left, right))

    one, average, gaps = (
        found[k].values for k in ("one network", "average of ten", "overconfidence")
    )
    fits = np.argmax(found["training"].values < 0.01)
    descents = [curve[fits] - curve[-1] for curve in (average, one)]
    conclude(
        [
            at_least("one network: the peak in test error", bump(one), 0.03),
            at_most(
                "the average's second descent, over one network's", descents[0] / descents[1], 0.5
            ),
            does_not_hold(
                at_most("the average's peak, over one network's", bump(average) / bump(one), 0.5)
            ),
            at_least(
                "overconfidence gained until the labels are fitted", gaps[fits] - gaps[0], 0.03
            ),
            does_not_hold(at_least("overconfidence gained after that", gaps[-1] - gaps[fits], 0)),
        ]
    )


if __name__ == "__main__":
    main()
