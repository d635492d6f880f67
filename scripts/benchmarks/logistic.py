"""`rj.risk.logistic` on a whole grid against scikit-learn's fits for one cell of it."""

from functools import partial
from typing import Any

import jax
import numpy as np
from _timing import machine, race, report_race
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import reliability_jax as rj

N, DIMENSIONS, PRIOR_STDS = 400, np.arange(10, 801, 10), np.logspace(-2, 2, 64)
SIGNAL, SHIFT = 2.0, 0.5
FITS, FIT_FEATURES = 100, 100


def limit(dtype: str) -> rj.risk.LogisticRisk:
    """Every field, for 80 sizes and 64 priors."""
    priors = PRIOR_STDS.astype(dtype)
    return rj.risk.logistic(
        N, DIMENSIONS[:, None], prior_std=priors, signal_norm=SIGNAL, input_noise_std=SHIFT
    )


def fit_all(X: Any, y: Any) -> None:
    """The fits alone, with no drawing or scoring. At this size more threads only slow them."""
    with threadpool_limits(1):
        for design, labels in zip(X, y, strict=True):
            LogisticRegression(fit_intercept=False).fit(design, labels)


def main() -> None:
    """Print the table."""
    jax.config.update("jax_enable_x64", True)
    print(machine())
    random = np.random.default_rng(0)
    X = random.standard_normal((FITS, N, FIT_FEATURES))
    y = SIGNAL * X[..., 0] + random.logistic(size=(FITS, N)) > 0
    print(f"the peer is {FITS} fits by scikit-learn at n = {N}, d = {FIT_FEATURES} and C = 1")
    for dtype in ("float32", "float64"):
        timing, peer = race(partial(limit, dtype), partial(fit_all, X, y), 9)
        report_race(f"logistic, {dtype}", timing, peer, 1)
    narrow, wide = limit("float32"), limit("float64")
    gap = abs(narrow.ood_nll / wide.ood_nll - 1).max()
    print(
        f"cells ok: {wide.ok.sum()} in float64 and {narrow.ok.sum()} in float32 of {wide.ok.size}"
    )
    print(f"largest relative difference of their OOD NLLs: {gap:.1e}")


if __name__ == "__main__":
    main()
