"""timm's ResNets, from the Hugging Face hub or a folder. Its clients are imported where used."""

import json
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import NDArray

from reliability_jax import bnn
from reliability_jax._errors import InputError
from reliability_jax._numerics.typed import PyTree

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
# Some others have the same arrays, and compute something else with them.
_BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
_NEEDS_EXTRA = "load_resnet needs {}: pip install 'reliability-jax[pretrained]'"
_LAYERS = {
    "first": ("conv1", "bn1"),
    "second": ("conv2", "bn2"),
    "shortcut": ("downsample.0", "downsample.1"),
}
_OF_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}


def load_resnet(
    source: str | os.PathLike[str], *, outputs: int | None = None, revision: str | None = None
) -> tuple[bnn.Network, PyTree]:
    """A pretrained `rj.bnn.resnet`, and its weights to give as `params=`.

    As from an adapter, the network starts from these weights and their batch statistics. It takes
    RGB images as uint8 or from 0 to 1, and standardises them itself. It does not resize them.
    Nothing in the files is run. It needs the extra `pretrained`.

    Args:
        source: A folder with timm's `config.json` and `model.safetensors` for a ResNet-18 or 34;
            or its name on the Hugging Face hub, whose client downloads it once.
        outputs: Replace the head by one of zeros with this many outputs, to train.
        revision: The hub's branch, tag or commit.

    Raises:
        ImportError: If the extra is not installed.
        OSError: If the files are not there, and cannot be downloaded.

    Example:
        >>> network, params = rj.io.load_resnet("timm/resnet18.a1_in1k")  # doctest: +SKIP
        >>> rj.bnn.features(network, params, jnp.zeros((1, 224, 224, 3))).shape  # doctest: +SKIP
        (1, 512)
    """
    blocks, mean, std = _read_config(_located(source, _CONFIG, revision))
    path = _located(source, _WEIGHTS, revision)
    arrays = _read_arrays(path)
    stem, head = arrays.get("conv1.weight"), arrays.get("fc.weight")
    if stem is None or head is None or (stem.ndim, head.ndim) != (4, 2):
        raise InputError(f"{path} holds no ResNet: it lacks conv1.weight or fc.weight")

    def network(outputs: int) -> bnn.Network:
        options: dict[str, Any] = {"stem": "imagenet", "pixel_mean": mean, "pixel_std": std}
        return bnn.resnet(outputs, blocks, len(stem), **options)

    image = jax.ShapeDtypeStruct((1, 32, 32, stem.shape[1]), np.float32)
    like = jax.eval_shape(network(len(head)).init, jax.random.key(0), image)
    params, state = _converted(path, arrays, like)
    built = network(len(head) if outputs is None else outputs)
    if outputs is not None:
        kernel = jnp.zeros((head.shape[1], outputs), np.float32)
        params["output"] = {"kernel": kernel, "bias": kernel[0]}
    return bnn.Network(Partial(_starts, params, state), built.apply), params


def _starts(params: PyTree, state: PyTree, key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
    return params, state


def _located(source: str | os.PathLike[str], name: str, revision: str | None) -> Path:
    if not isinstance(source, str) or Path(source).exists() or source.startswith((".", "/", "~")):
        if revision is not None:
            raise InputError(f"revision is for the hub, but {source} names a folder")
        if not (path := Path(source, name).expanduser()).is_file():
            raise FileNotFoundError(f"{source} must be a folder that holds {name}")
        return path
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise ImportError(_NEEDS_EXTRA.format(f"huggingface_hub, or a folder {source}")) from error
    try:
        return Path(hf_hub_download(source, name, revision=revision))
    except (OSError, ValueError) as error:
        raise OSError(
            f"{source} is no folder here, and its {name} could not be fetched from the Hugging "
            f"Face hub ({type(error).__name__}). Check the name, or give a folder that holds "
            f"{_CONFIG} and {_WEIGHTS}"
        ) from error


def _read_config(path: Path) -> tuple[tuple[int, ...], list[float], list[float]]:
    """The blocks, and the pixels' means and standard deviations."""
    try:
        config = json.loads(path.read_text("utf-8"))
        name, pixels = str(config["architecture"]), config["pretrained_cfg"]
        mean, std = pixels["mean"], pixels["std"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not the configuration of a timm model: {error!r}") from None
    if name not in _BLOCKS:
        raise InputError(f"{path} is for {name!r}, but load_resnet reads only {list(_BLOCKS)}")
    if config.get("model_args") or config.get("global_pool", "avg") != "avg":
        raise InputError(f"{path} changes {name} by model_args or global_pool, which is not read")
    return _BLOCKS[name], mean, std


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file
    except ImportError as error:
        raise ImportError(_NEEDS_EXTRA.format("safetensors")) from error
    try:
        arrays = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from None
    return {name: own for name, own in arrays.items() if not name.endswith("num_batches_tracked")}


def _converted(path: Path, arrays: dict[str, NDArray[Any]], like: PyTree) -> tuple[PyTree, PyTree]:
    """The weights and the state. Every array must be used."""
    unused = set(arrays)

    def leaf(place: PyTree, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        name = _timm_name(place[1].key, place[2].key)
        if name not in arrays:
            raise InputError(f"{path} lacks {name}")
        unused.remove(name)
        # PyTorch has the outputs first, then the inputs, and then any rows and columns.
        own = arrays[name]
        own = own.transpose(2, 3, 1, 0) if own.ndim == 4 else own.T
        if own.shape != wanted.shape or not np.isfinite(own := own.astype(np.float32)).all():
            raise InputError(f"{name} in {path} has the wrong shape, or is not finite")
        return jnp.asarray(own)

    params, state = jax.tree.map_with_path(leaf, like)
    if unused:
        raise InputError(f"{path} holds {min(unused)}, which is no part of this ResNet")
    return params, state


def _timm_name(layer: str, part: str) -> str:
    if layer == "output":
        return "fc.weight" if part == "kernel" else "fc.bias"
    prefix, kind = "", "first"
    if layer != "stem":
        _, stage, _, block, kind = layer.split("_")
        prefix = f"layer{int(stage) + 1}.{block}."
    convolution, norm = _LAYERS[kind]
    return prefix + (f"{convolution}.weight" if part == "kernel" else f"{norm}.{_OF_NORM[part]}")
