"""Images for the reproductions: scikit-learn's digits, or a file."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits

from _shared.claims import Claim, does_not_hold
from reliability_jax import augment

FLAG = {"help": "an .npz of uint8 x_train, y_train, x_test and y_test, in place of the digits"}


class Images(NamedTuple):
    """Pixels from 0 to 1, and labels from 0."""

    x: Any
    y: Any
    x_test: Any
    y_test: Any

    @property
    def classes(self) -> int:
        """Their number."""
        return int(self.y.max()) + 1


def basic_augmentation(data: Images) -> list[Any]:
    """Crops and flips. Grey images count as symbols, which a mirror would change."""
    return [augment.crop] if data.x.ndim == 3 else [augment.crop, augment.flip]


def not_on_the_digits(claim: Claim, path: str | None) -> Claim:
    """A claim that is known not to hold on the digits. On other images it is put to the test."""
    return does_not_hold(claim) if path is None else claim


def load(path: str | None, rows: int, rng: np.random.Generator) -> Images:
    """At most `rows` training images, in random order."""
    if path is None:
        digits = load_digits()
        x, y = np.float32(digits.images / 16), digits.target
        train, test = np.split(rng.permutation(len(y)), [1000])
        return Images(x[train[:rows]], y[train[:rows]], x[test], y[test])  # type: ignore[index]
    with np.load(path) as saved:
        x, y, x_test, y_test = (saved[k] for k in ("x_train", "y_train", "x_test", "y_test"))
    if x.dtype != np.uint8:
        raise SystemExit(f"{path} must hold uint8 images, not {x.dtype}")
    train = rng.permutation(len(y))[:rows]
    return Images(
        x[train] / np.float32(255), y[train].ravel(), x_test / np.float32(255), y_test.ravel()
    )
