"""`rj.risk.expected` with a spectrum, against a NumPy simulation, and as d grows."""

import argparse
from functools import partial
from typing import Any

import jax
import numpy as np
from _timing import machine, measure, peak_megabytes, race, report_race, verdict
from numpy.typing import NDArray

import reliability_jax as rj

N, D, RIDGES, TRIALS, NOISE = 1000, 5000, np.logspace(-4, 2, 16), 1000, 0.5


def population(d: int) -> dict[str, Any]:
    """The spectrum 1 / i, and equal coefficients."""
    return {"spectrum": 1 / np.arange(1.0, d + 1), "theta": np.full(d, d**-0.5)}


def numpy_id_risk(designs: int) -> NDArray[Any]:
    """Draw designs, and take all penalties from one `eigh` of the smaller Gram matrix."""
    rng, (spectrum, theta) = np.random.default_rng(0), population(D).values()
    risks = []
    for _ in range(designs):
        X = rng.standard_normal((N, D)) * np.sqrt(spectrum)
        x, vectors = np.linalg.eigh(X @ X.T)
        gains, tested = 1 / (x + RIDGES[:, None]), X * np.sqrt(spectrum)
        fits = (gains * (X @ theta @ vectors)) @ vectors.T @ X
        exposed = np.sum(vectors * (tested @ tested.T @ vectors), axis=0)
        risks.append((fits - theta) ** 2 @ spectrum + NOISE**2 * gains**2 @ exposed)
    return np.array(risks)


def expected(d: int, ridges: Any, **shift: Any) -> rj.risk.Risk:
    """Every field, from arrays on the host."""
    return rj.risk.expected(N, d, ridges, noise_std=NOISE, **population(d), **shift)


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, default=3, help="baseline designs in a round")
    designs = parser.parse_args().designs
    jax.config.update("jax_enable_x64", True)
    print(machine())

    print(f"NumPy takes {TRIALS} designs, scaled from {designs}")
    timing, peer = race(partial(expected, D, RIDGES), partial(numpy_id_risk, designs), 7)
    report_race(f"d = {D}, {len(RIDGES)} penalties", timing, peer * TRIALS / designs, 1500)
    difference = abs(numpy_id_risk(designs).mean(axis=0) / expected(D, RIDGES).id_risk - 1).max()
    print(f"largest difference of its {designs}-design mean from `expected`: {difference:.1%}")

    for d in (10**4, 10**5, 10**6):
        jax.clear_caches()
        shifted = partial(expected, d, 1e-3, ood_cov=np.arange(1.0, d + 1) ** -0.5)
        timing = measure(shifted, 3)
        print(f"d = {d:,}, one penalty: {timing.run:.3g} s (compile {timing.compile:.1f} s)")
    memory = peak_megabytes()
    print(f"the process peaked at {memory:.0f} MB (under 2000)  {verdict(memory < 2000)}")

    timing = measure(partial(rj.risk.optimal_ridge, N, D, noise_std=NOISE, **population(D)), 3)
    print(f"optimal_ridge at d = {D}: {timing.run:.3g} s (compile {timing.compile:.1f} s)")


if __name__ == "__main__":
    main()
