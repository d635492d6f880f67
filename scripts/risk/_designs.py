"""Brute force for the minimum-norm fit, which shares no code with the library's formulas."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import reliability_jax as rj


def simulate(seed: int, rows: Any, spectrum: Any, theta: Any, repeats: int) -> tuple[Any, Any]:
    """The mean and the standard error of (squared bias, variance at unit noise), each (2, rows)."""

    def terms(key: jax.Array) -> jax.Array:
        X = jax.random.normal(key, (max(rows), len(spectrum))) * np.sqrt(spectrum)[None]
        # The fit to the first n rows projects on the first n columns of one QR factorisation.
        basis, triangle = jnp.linalg.qr(X.T)
        learned = jnp.cumsum(basis * (theta @ basis)[None], axis=1)[:, rows - 1]
        bias = spectrum @ (theta[:, None] - learned) ** 2
        inverse = jax.scipy.linalg.solve_triangular(triangle, jnp.eye(max(rows)))
        products = (inverse.T @ inverse) * (basis.T @ (spectrum[:, None] * basis))
        variance = jnp.diagonal(products.cumsum(axis=0).cumsum(axis=1))[rows - 1]
        return jnp.stack([bias, variance])

    result = rj.sweep.grid(terms, {}, key=jax.random.key(seed), repeats=repeats)
    draws = result["value"].transpose(..., "repeat").to_numpy()
    return draws.mean(axis=-1), draws.std(axis=-1, ddof=1) / np.sqrt(repeats)
