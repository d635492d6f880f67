"""Error and calibration of penalised logistic regression, over a grid of sizes and priors."""

from __future__ import annotations

import math
from os import PathLike

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from reliability_jax import risk
from reliability_jax._inputs.spectra import Spectrum, checked_sources
from reliability_jax._numerics.checks import Numbers, checked_count, float_dtype
from reliability_jax._numerics.lapack import without_hang
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.maps import map_axes
from reliability_jax._numerics.newton import minimise_convex
from reliability_jax._numerics.risk_grid import checked_axes
from reliability_jax._numerics.risk_settings import CLASSIFICATION_AXES
from reliability_jax._numerics.typed import jit, map_leaves
from reliability_jax.studies._risk import limits
from reliability_jax.studies._risk.covariance import Covariance, Features
from reliability_jax.studies._risk.designs import Measure, check_simulation, simulated
from reliability_jax.studies._risk.limits import check_limit
from reliability_jax.studies._risk.sizes import chosen_sizes, padded_widths
from reliability_jax.studies._threads import background

_RATIOS = (0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2.5, 4)  # of d to n
_SCORED = tuple(f"{side}_{score}" for side in ("id", "ood") for score in ("error", "nll", "ece"))
_FURTHER = tuple(
    f"{side}_{score}"
    for side in ("id", "ood")
    for score in ("overconfidence", "scaled_nll", "scaled_ece")
)
_RESULTS = (*_SCORED, *_FURTHER, "temperature", "ood_temperature", "ok")
_MAX_WORK = 2_000_000_000


def classification_risk(
    key: jax.Array,
    spectrum: Spectrum = 0.0,
    *,
    signal_decay: float = 0.0,
    n: Numbers | None = None,
    d: Numbers | None = None,
    prior_std: Numbers = (0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0),
    input_noise_std: Numbers = 0.5,
    signal_norm: Numbers = 1.0,
    trials: int = 20,
    store: str | PathLike[str] | None = None,
    check_fingerprint: bool = True,
    progress: bool | None = None,
) -> xr.Dataset:
    """The large-size limit of `rj.risk.logistic` for every combination, beside simulated fits.

    Each trial draws a Gaussian design and its labels, and fits every prior by Newton's method. A
    fit's scores on new rows are exact, so only the training data is sampled.

    Args:
        key: A random key.
        spectrum, signal_decay, n, d: As in `spectrum_risk`, but a default size takes 14 values.
            By default the inputs are isotropic.
        prior_std, input_noise_std, signal_norm: As in `rj.risk.logistic`. Each takes a number or a
            list, and becomes a dimension.
        trials, store, check_fingerprint, progress: As in `spectrum_risk`.

    Returns:
        The scores and temperatures of `LogisticRisk`, and its `ok`. For error, NLL and ECE, their
        mean over the trials, `*_simulated`, and its `*_standard_error`. The attribute `notes` says
        how the spectrum was understood, and which cells are NaN.

    Example:
        >>> sizes = {"n": 400, "d": 100, "prior_std": 1, "signal_norm": 2}
        >>> result = rj.studies.classification_risk(jax.random.key(0), trials=0, **sizes)
        >>> print(f"{result['id_ece'].item():.3f} {result['ood_ece'].item():.3f}")
        0.153 0.191
    """
    given = {name: value for name, value in locals().items() if name in CLASSIFICATION_AXES}
    widths = None if d is None else checked_axes(CLASSIFICATION_AXES, d=d)["d"]
    covariance = Covariance.of(*checked_sources(spectrum, d=widths), signal_decay)
    sizes = chosen_sizes(n, d, covariance.length, _RATIOS)
    given |= {"n": sizes.n, "d": sizes.d}
    coords = checked_axes(CLASSIFICATION_AXES, **{k: given[k] for k in CLASSIFICATION_AXES})
    cells, lengths = math.prod(map(len, coords.values())), padded_widths(sizes.d)
    check_limit("the number of cells", cells, limits.MAX_CELLS, "use fewer values")
    work = cells // len(lengths) * sum(lengths)
    check_limit("the sum of d over the cells", work, _MAX_WORK, "use fewer or smaller values")
    fits = len(coords["prior_std"]) * len(coords["signal_norm"])
    check_simulation(coords, checked_count("trials", trials, least=0), fits)
    vectors = covariance.vectors(int(sizes.d.max()))

    others = [name for name in coords if name != "d"]
    spread = np.ix_(*(coords[name].astype(vectors.dtype) for name in others))
    settings = dict(zip(others, spread, strict=True))
    options = {"check_fingerprint": check_fingerprint, "progress": progress}
    with background(1) as start:
        jobs = [
            start(_at_one_d, vectors[:, :length], size, settings)
            for size, length in zip(sizes.d, lengths, strict=True)
        ]
        points, notes = simulated(key, _SCORES, covariance, coords, trials, store, **options)
        limit = map_leaves(lambda *own: np.stack(own, axis=1), *(job.result() for job in jobs))
    if not limit.ok.all():
        lost = f"{(~limit.ok).sum():,} of {limit.ok.size:,} cells of the limit are blank."
        notes.insert(0, f"{lost} {limit.status.causes}.")
    result = xr.Dataset({name: (list(coords), getattr(limit, name)) for name in _RESULTS}, coords)
    return result.assign(points).assign_attrs(
        **covariance.facts(),
        trials=trials,
        precision=float_dtype().name,
        notes=[*covariance.notes, *sizes.notes, *notes],
    )


@jit
def _at_one_d(
    vectors: jax.Array, d: jax.Array, settings: dict[str, jax.Array]
) -> risk.LogisticRisk:
    spectrum, theta, _, _ = Features.first(vectors, d)
    return risk.logistic(d=len(spectrum), spectrum=spectrum, theta=theta, **settings)


def _scores_of_a_design(
    key: jax.Array,
    design: jax.Array,
    features: Features,
    prior_std: jax.Array,
    input_noise_std: jax.Array,
    signal_norm: jax.Array,
) -> dict[str, jax.Array]:
    # A fit lies in the span of the rows, so a wide design is fitted in a basis of that.
    basis, triangle = without_hang(jnp.linalg.qr)(design.T)
    chance = jax.random.logistic(key, (len(design),), design.dtype)

    def fitted(prior_std: jax.Array, signal_norm: jax.Array) -> tuple[risk.Logits, jax.Array]:
        theta = signal_norm * features.theta
        signs = jnp.where(matmul(design, theta) > chance, 1, -1)
        w = prior_std * matmul(basis, _fit(prior_std * signs[:, None] * triangle.T))
        scale = jnp.sqrt(jnp.sum(features.spectrum * w**2))
        slope = jnp.sum(features.spectrum * w * theta) / scale
        unseen = jnp.sum(features.spectrum * (theta - slope / scale * w) ** 2)
        return risk.Logits(scale, slope, unseen), jnp.sum(w**2)

    def scores(logits: risk.Logits) -> dict[str, jax.Array]:
        return {"error": logits.error(), "nll": logits.nll(), "ece": logits.ece()}

    axes = prior_std.ndim
    logits, squared_norm = map_axes(fitted, axes)(*jnp.broadcast_arrays(prior_std, signal_norm))
    noise = jnp.stack([0 * input_noise_std, input_noise_std**2]) * squared_norm[None]
    spread = map_leaves(lambda part: jnp.broadcast_to(part, noise.shape), logits)
    found = map_axes(scores, 1 + axes)(spread.with_noise(noise))
    return {f"{side}_{k}": v[i] for i, side in enumerate(("id", "ood")) for k, v in found.items()}


def _fit(signed_rows: jax.Array) -> jax.Array:
    """Under a standard normal prior; NaN unless it converged. Rows of zeros add a constant."""

    def loss(w: jax.Array) -> jax.Array:
        return jnp.sum(w**2) / 2 - jnp.sum(jax.nn.log_sigmoid(matmul(signed_rows, w)))

    found = minimise_convex(loss, jnp.zeros_like(signed_rows[0]))
    return jnp.where(found.converged, found.x, jnp.nan)


_SCORES = Measure("of classification", _SCORED, _scores_of_a_design)
