"""Augmentation of batches, for `rj.bnn`'s `transform=` or a training loop of your own.

Each is `augmentation(key, x, y, outputs_fn=None, **options)`, and gives a pair `(x, y)`; the two
that reach into the loss give a `Batch`. Bind options with `functools.partial`, and compose with
`chain`. Every row gets its own draws. The gradient in `x` holds them fixed.
"""

from reliability_jax.augment._augmix import augmix, jensen_shannon
from reliability_jax.augment._basic import crop, flip, noise
from reliability_jax.augment._chain import Batch, chain
from reliability_jax.augment._mixing import cutmix, mixup, noisy_feature_mixup

__all__ = [
    "Batch",
    "augmix",
    "chain",
    "crop",
    "cutmix",
    "flip",
    "jensen_shannon",
    "mixup",
    "noise",
    "noisy_feature_mixup",
]
