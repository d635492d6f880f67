"""Fits in one file."""

import os
from pathlib import Path

from reliability_jax._errors import InputError
from reliability_jax._numerics.typed import PyTree
from reliability_jax.io._archive import Format
from reliability_jax.io._fit_tree import Decoder, encoded

_FORMAT = Format("fit", "saved fit", 1, "rj.io.save")


def save(path: str | os.PathLike[str], fit: PyTree) -> None:
    """Write any posterior, fit, info or calibrator to one file, as arrays and JSON.

    No code is kept, and nothing is pickled. An earlier file is replaced whole, or not at all.

    Args:
        path: The file, under exactly this name.
        fit: It may have axes from `vmap`; or be a tuple, list or dict of fits, such as a method's
            two results.

    Example:
        >>> key, joint = jax.random.key(0), rj.log_joint(rj.models.normal_mean, {"y": [1.0, 3.0]})
        >>> rj.io.save(scratch / "fit.npz", rj.GaussianPosterior(joint, [2.0], 0.5))
        >>> rj.io.load(scratch / "fit.npz", joint).params
        {'mean': Array(2., dtype=float32)}
    """
    tree, arrays = encoded(fit)
    _FORMAT.write(Path(path), {"fit": tree}, arrays)


def load(path: str | os.PathLike[str], like: object = None) -> PyTree:
    """Read what `save` wrote, in any release so far. It predicts as it did then.

    Args:
        path: The file.
        like: The code that the fit needs, as one object or a tuple: a posterior's joint, and its
            guide if it has one; a network and its likelihood; any class of your own, or an instance
            of it. Exact fits, and processes and calibrators of built-in parts, need none.

    Raises:
        InputError: Naming the file and the cause, if it is damaged, is of a newer version, or does
            not match `like`.

    Example:
        >>> rj.io.save(scratch / "coin.npz", rj.exact.beta_bernoulli([1, 1, 0]))
        >>> print(f"{rj.io.load(scratch / 'coin.npz').mean:.1f}")
        0.6
    """
    path = Path(path)
    try:
        document, arrays = _FORMAT.read(path)
        return Decoder(arrays, like).whole(document.get("fit"))
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
