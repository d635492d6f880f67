"""Error and calibration under every corruption and severity."""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import ArrayLike
from numpy.typing import NDArray

from reliability_jax import corrupt, io, metrics
from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.images import checked_pixels
from reliability_jax._numerics.maps import even_chunk
from reliability_jax._numerics.rows import checked_labels
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive import Categorical, Predictive, logits_of

LogitsFn = Callable[[jax.Array], jax.Array | Predictive]
_Corruption = Callable[[jax.Array, jax.Array, int], jax.Array]
_SEVERITIES = (1, 2, 3, 4, 5)
_SCORES = ("error", "nll", "ece")


def corruption_scores(
    key: jax.Array,
    models: LogitsFn | Mapping[str, LogitsFn],
    x: Any,
    y: Any,
    *,
    baseline: str | None = None,
    corruptions: Sequence[str | _Corruption] = corrupt.NAMES,
    folder: str | os.PathLike[str] | None = None,
    batch_size: int = 256,
) -> xr.Dataset:
    """Score classifiers on clean images, and on each corruption at severities 1 to 5.

    All models see the same images, whatever the batch size. Only one batch of them is held at once.
    Hendrycks and Dietterich (2019), arXiv:1903.12261.

    Args:
        key: Picks the corruptions' draws.
        models: A function from images in [0, 1] to logits or a predictive; or several, by name.
        x, y: Clean images, floating point or uint8, and their labels. `x` may be a memory map.
        baseline: The model against which to work out `mce` and `relative_mce`.
        corruptions: Names from `rj.corrupt.NAMES`; or with `folder`, of its files. Or functions
            from `rj.corrupt.from_image`, which are labelled by their own names.
        folder: Read the official files, as `rj.io.read_corrupted` does, in place of generating
            those that are named. `x` and `y` are then the clean test set, or its first rows.
        batch_size: The images to hold at once.

    Returns:
        `error`, `nll` and `ece` `([model], corruption, severity)`, and the same with `clean_`.

    Example:
        >>> x, y = jnp.full((2, 8, 8), 0.6).at[0].set(0.42), [0, 1]
        >>> is_bright = lambda x: jnp.stack([jnp.full(len(x), 0.5), x[:, 0, 0]], axis=1)
        >>> key, names = jax.random.key(0), ["brightness"]
        >>> rj.studies.corruption_scores(key, is_bright, x, y, corruptions=names)["error"].values
        array([[0. , 0.5, 0.5, 0.5, 0.5]], dtype=float32)
    """
    named = dict(models) if isinstance(models, Mapping) else {"": models}
    if not all(map(callable, named.values())):
        raise InputError(
            "a model must be a function of images: for a fit, partial(fit.predict, key)"
        )
    lone = isinstance(corruptions, str) or callable(corruptions)
    chosen: list[Any] = [corruptions] if lone else list(corruptions)
    names = [own if isinstance(own, str) else getattr(own, "__name__", "") for own in chosen]
    if any(map(callable, chosen)) and ("" in names or len(set(names)) < len(names)):
        raise InputError(f"corruptions must each have a name of their own, but have {names}")
    x, y = x if hasattr(x, "shape") else np.asarray(x), np.asarray(y)
    if not named or not names or not x.ndim or not len(x) or y.shape != x.shape[:1]:
        raise InputError(
            f"models, corruptions and rows are needed, with a label for each row, but there are "
            f"{len(named)} models and {len(names)} corruptions, x is {x.shape} and y is {y.shape}"
        )
    if baseline is not None:
        checks.check_choice("baseline", baseline, [name for name in named if name])
    sources = [_source(key, x, y, own, folder) for own in chosen]
    size = even_chunk(len(y), checks.checked_count("batch_size", batch_size))
    for fn in named.values():
        checked_labels(y, jax.eval_shape(partial(logits_of, fn), _pixels(x[:1])).shape[1])

    # Compiled anew for each study: a model may close over weights that have changed since the last.
    scorers = [jax.jit(partial(_of_rows, fn)) for fn in named.values()]
    scored = partial(_scores, scorers, y, size)
    clean = scored(lambda rows: _pixels(x[rows]))
    shifted = np.array([[scored(partial(source, s)) for s in _SEVERITIES] for source in sources])
    shifted = shifted.transpose(2, 3, 0, 1)
    result = xr.Dataset(
        {k: (("model", "corruption", "severity"), v) for k, v in zip(_SCORES, shifted, strict=True)}
        | {f"clean_{k}": ("model", v) for k, v in zip(_SCORES, clean, strict=True)},
        {"model": list(named), "corruption": names, "severity": list(_SEVERITIES)},
    )
    if baseline is not None:
        errors, base = shifted[0], list(named).index(baseline)
        floors = {"clean": clean[0], "baseline_clean": clean[0, base]}
        # Under jit, a model that gives NaN gets NaN, and the others keep their scores.
        result["mce"] = "model", np.asarray(jax.jit(corrupt.mce)(errors, errors[base]))
        relative = jax.jit(corrupt.relative_mce)(errors, errors[base], **floors)
        result["relative_mce"] = "model", np.asarray(relative)
    return result if isinstance(models, Mapping) else result.squeeze("model", drop=True)


def _source(
    key: jax.Array, x: Any, y: NDArray[Any], corruption: Any, folder: str | os.PathLike[str] | None
) -> Callable[[int, NDArray[Any]], jax.Array]:
    """From a severity and row numbers to images."""
    name = corruption.__name__ if callable(corruption) else corruption
    if folder is None or callable(corruption):
        if not callable(corruption):
            checks.check_choice("corruption", name, corrupt.NAMES)
        # The draws go by the name, so they do not depend on what else is scored.
        number = corrupt.NAMES.index(name) if name in corrupt.NAMES else zlib.crc32(name.encode())
        own = jax.random.fold_in(key, np.uint32(number))
        return lambda severity, rows: corrupt.apply(
            _row_keys(own, severity, rows), _pixels(x[rows]), corruption, severity
        )
    images, labels = io.read_corrupted(folder, name)
    if images.shape[2:] != x.shape[1:] or not np.array_equal(labels[: len(y)], y):
        raise InputError(
            f"x and y must be the clean test set behind {name}.npy, in its order: it has images of "
            f"shape {images.shape[2:]}, and labels that start {labels[:5].tolist()}"
        )
    return lambda severity, rows: _pixels(images[severity - 1][rows])


@jit
def _row_keys(key: jax.Array, severity: int, rows: ArrayLike) -> jax.Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, severity), rows)


def _pixels(images: Any) -> jax.Array:
    return checked_pixels(images / np.float32(255) if images.dtype == np.uint8 else images)


def _scores(scorers: list[Any], y: NDArray[Any], size: int, images_at: Any) -> NDArray[Any]:
    """`(scores, models)`. The last batch repeats a row, since another shape would compile again."""
    batches = np.minimum(np.arange(-(-len(y) // size) * size), len(y) - 1).reshape(-1, size)
    parts = []
    for rows in batches:
        images = images_at(rows)
        parts.append(np.array([scorer(images, y[rows]) for scorer in scorers]))
    return np.asarray(_summaries(np.concatenate(parts, axis=2)[..., : len(y)]))


def _of_rows(fn: LogitsFn, images: jax.Array, y: jax.Array) -> jax.Array:
    predictive = Categorical(logits=logits_of(fn, images))
    confidence, correct = metrics.top_label(predictive, y)
    return jnp.stack([confidence, correct, -predictive.log_prob(y)])


@jit
def _summaries(rows: jax.Array | NDArray[Any]) -> jax.Array:
    confidence, correct, loss = rows.swapaxes(0, 1)
    return jnp.stack(
        [(1 - correct).mean(axis=1), loss.mean(axis=1), metrics.ece(confidence, correct)]
    )
