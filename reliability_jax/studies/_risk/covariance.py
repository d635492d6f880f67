"""From the spectra that a user gives to the inputs and the signal at each d."""

import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.rounding import SMALLEST, require_in_range
from reliability_jax._inputs.spectra import Source, checked_exponent, is_symmetric
from reliability_jax._numerics.checks import float_dtype
from reliability_jax._text import named, number

Vector = NDArray[np.float64]

_LARGEST = 1e100
_ROUNDING = 8 * float(np.finfo(np.float64).eps)
_PRINTED = 1e-4  # how far printing may have moved a matrix's eigenvalues, of the largest


class Features(NamedTuple):
    """Vectors over the features, which are 0 past the first d, so that sizes share a program."""

    spectrum: jax.Array
    theta: jax.Array  # of length 1
    ood_cov: jax.Array
    used: jax.Array

    @classmethod
    def first(cls, vectors: jax.Array | NDArray[Any], d: jax.Array | int) -> "Features":
        """From `Covariance.vectors`."""
        used = (jnp.arange(vectors.shape[1]) < d).astype(vectors.dtype)
        spectrum, theta, ood_cov = used[None] * vectors
        return cls(spectrum, theta / jnp.sqrt(jnp.sum(theta**2)), ood_cov, used)


class Covariance(NamedTuple):
    """Falling eigenvalues, the test inputs' mean squares along their eigenvectors, and the signal.

    A single number stands for the power law with that exponent.
    """

    spectrum: Vector
    ood_spectrum: Vector | None
    signal_decay: float
    notes: list[str]

    @classmethod
    def of(cls, familiar: Source, shifted: Source | None, signal_decay: float) -> "Covariance":
        """With notes that say how each was understood."""
        decay = checked_exponent("signal_decay", signal_decay)
        for name, source in (("spectrum", familiar), ("ood_spectrum", shifted)):
            largest = abs(source.values).max() if source and source.length else 0
            if largest and not 1 / _LARGEST < largest < _LARGEST:
                raise InputError(f"{named(name)} reaches {largest:g}: change its units")
        describe = _of_tables if familiar.columns else _of_eigenvalues
        spectrum, ood_spectrum, notes = describe(familiar, shifted)
        spread = f"falls as i^-{decay:g} along" if decay else "is spread evenly over"
        notes.insert(1, f"At each d, the whole signal {spread} the d leading eigenvectors.")
        left_out = [*familiar.notes, *(shifted.notes if shifted else ())]
        return cls(spectrum, ood_spectrum, decay, left_out + notes)

    @property
    def length(self) -> int | None:
        """The largest d, if there is one."""
        lists = [v for v in (self.spectrum, self.ood_spectrum) if v is not None and v.ndim]
        return len(lists[0]) if lists else None

    def vectors(self, width: int) -> NDArray[Any]:
        """The first eigenvalues, coefficients and test moments, in JAX's precision."""
        moment = self.spectrum if self.ood_spectrum is None else self.ood_spectrum
        laws = self.spectrum, np.array(self.signal_decay), moment
        vectors = np.stack([_first(law, width) for law in laws])
        if float_dtype() == np.float32:
            for name, values in (("spectrum", vectors[0]), ("ood_spectrum", vectors[2])):
                require_in_range(f"an eigenvalue of {named(name)}", values[values > 0], SMALLEST)
        return vectors.astype(float_dtype())

    def facts(self) -> dict[str, Any]:
        """For a result's attributes."""
        facts = {"spectrum": _in_words(self.spectrum), "signal_decay": self.signal_decay}
        if self.ood_spectrum is not None:
            facts["ood_spectrum"] = _in_words(self.ood_spectrum)
        return facts

    def identity(self) -> dict[str, str | int]:
        """What a store must share with a call."""
        shifted = self.ood_spectrum
        return {
            "spectrum": _in_words(self.spectrum) + _digest(self.spectrum),
            "signal_decay": repr(self.signal_decay),
            "ood_spectrum": "absent" if shifted is None else _in_words(shifted) + _digest(shifted),
        }


def _first(law: Vector, width: int) -> Vector:
    return law[:width] if law.ndim else np.arange(1.0, width + 1) ** -law


def _in_words(law: Vector) -> str:
    if not law.ndim:
        return f"i^-{law:.15g}" if law else "isotropic"
    if len(law) == 1:
        return f"the one value {number(law[0])}"
    return f"{len(law):,} values from {number(law.max())} to {number(law.min())}"


def _digest(law: Vector) -> str:
    return f" (digest {hashlib.sha256(law.tobytes()).hexdigest()[:12]})" if law.ndim else ""


def _of_eigenvalues(
    familiar: Source, shifted: Source | None
) -> tuple[Vector, Vector | None, list[str]]:
    spectrum, moment = familiar.values, shifted.values if shifted else None
    notes = [f"The inputs' eigenvalues are {_in_words(spectrum)}, for i = 1 to d."]
    if spectrum.ndim:
        order = np.argsort(-spectrum, kind="stable")
        spectrum = spectrum[order]
        moment = moment[order] if moment is not None and moment.ndim else moment
        notes = [f"The inputs have {_listing(spectrum)}."]
    elif not spectrum:
        notes = ["The inputs are isotropic."]
    if moment is not None:
        paired = moment.ndim and spectrum.ndim
        order_text = "paired in the order given" if paired else "from the leading one down"
        notes.append(
            f"Shifted inputs keep the eigenvectors; their variances are {_in_words(moment)}, "
            f"{order_text}."
        )
    return spectrum, moment, notes


def _listing(spectrum: Vector) -> str:
    if len(spectrum) == 1:
        return f"the one eigenvalue {number(spectrum[0])}"
    zeros = int((spectrum == 0).sum())
    words = f"{len(spectrum):,} eigenvalues, from {number(spectrum[0])} to {number(spectrum[-1])}"
    return words + f" ({zeros:,} of them 0)" * bool(zeros) + "; a smaller d keeps the d largest"


def _of_tables(familiar: Source, shifted: Source | None) -> tuple[Vector, Vector | None, list[str]]:
    """The signal's signs are averaged over, so only the test moment's diagonal counts."""
    mean, root = _mean_and_root("spectrum", familiar.values)
    _, singular, directions = np.linalg.svd(root, full_matrices=False)
    kept = singular > _ROUNDING * max(root.shape) * singular[0]
    if not kept.any():
        raise InputError(f"every column of {named('spectrum')} is constant")
    directions, nulls = directions[kept], root.shape[1] - int(kept.sum())
    spectrum = np.pad(singular[kept] ** 2, (0, nulls))
    origin = "as given" if mean is None else f"over {len(root):,} rows, in their own units"
    notes = [
        f"The covariance of {len(spectrum):,} columns, {origin}, has "
        f"{_listing(spectrum)} (principal components)."
    ]
    if shifted is None:
        return spectrum, None, notes

    moved_mean, moved = _mean_and_root("ood_spectrum", shifted.values)
    with_mean = mean is not None and moved_mean is not None
    if mean is not None and moved_mean is not None:
        moved = np.vstack([moved, moved_mean - mean])
    along = moved @ directions.T
    # No direction of the null space is special, so they share what lies in it.
    outside = np.sum((moved - along @ directions) ** 2)
    outside *= outside > (_ROUNDING * max(root.shape)) ** 2 * np.sum(moved**2)
    moment = np.r_[np.sum(along**2, axis=0), np.full(nulls, outside / max(nulls, 1))]
    notes.append(
        "Shifted inputs are measured along those same principal components"
        f"{', with the move of their mean' * with_mean}: their mean squares are "
        f"{_in_words(moment)}. The signal's sign along each is averaged over."
    )
    return spectrum, moment, notes


def _mean_and_root(name: str, values: Vector) -> tuple[Vector | None, Vector]:
    """The columns' means, if the table holds data, and R with the covariance R'R."""
    if not is_symmetric(values):
        about_first = values - values[0]  # a constant column is then exactly 0
        root = (about_first - about_first.mean(axis=0)) / np.sqrt(len(values) - 1)
        return values.mean(axis=0), root
    variances, directions = np.linalg.eigh(values)
    if variances[0] < -_PRINTED * variances[-1]:
        raise InputError(
            f"{named(name)} is square and symmetric, as a covariance matrix is, but has the "
            f"negative eigenvalue {variances[0]:g}"
        )
    variances[variances < _ROUNDING * len(values) * variances[-1]] = 0
    return None, (directions * np.sqrt(variances)).T
