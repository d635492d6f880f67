"""Every method, at its defaults, against six reference posteriors. Prints a Markdown table."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
from _posteriordb import MODELS, eight_schools_centered, load

import reliability_jax as rj

METHODS: dict[str, Callable[..., Any]] = {
    "map_estimate": rj.infer.map_estimate,
    "laplace": rj.infer.laplace,
    "vi, mean field": rj.infer.vi,
    "vi, full rank": partial(rj.infer.vi, family="full_rank"),
    "pathfinder": rj.infer.pathfinder,
    "nuts": rj.infer.nuts,
    "hmc": rj.infer.hmc,
    "mclmc": rj.infer.mclmc,
    "sgld": rj.infer.sgld,
    "sghmc": rj.infer.sghmc,
    "importance": rj.infer.importance,
    "smc": rj.infer.smc,
}


def cell(method: str, joint: rj.LogJoint, reference: Any) -> str:
    """The worst error of a mean and the worst ratio of spreads; ! if `info.ok` is false."""
    key, options = jax.random.key(0), {}
    if method in ("sgld", "sghmc") and joint.log_likelihood(joint.init(key)).size >= 100:
        options["batch_size"] = 32
    posterior, info = METHODS[method](key, joint, **options)
    found = rj.infer.compare(key, posterior, joint, reference)
    error, ratio = found.worst_mean_error, found.worst_spread_ratio
    figures = f"{error:.2f} / {ratio:.2f}" if error < 100 else f"{error:.0e} / {ratio:.0e}"
    if not (error < 0.1 and abs(ratio - 1) < 0.1):
        figures = f"**{figures}**"
    return figures + ("" if info.ok else " !")


def main() -> None:
    """One row for each method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--float32", action="store_true")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options, _ = parser.parse_known_args()
    if not (folder := os.environ.get("RELIABILITY_JAX_DATA")):
        print("Skipped: RELIABILITY_JAX_DATA does not name a folder that holds posteriordb/.")
        return
    jax.config.update("jax_enable_x64", not options.float32)
    cases = {name.removesuffix("_noncentered"): load(Path(folder), name) for name in MODELS}
    cases["centred schools"] = load(Path(folder), next(iter(MODELS)), eight_schools_centered)
    print("| |", " | ".join(cases), "|\n|" + " --- |" * (len(cases) + 1))
    for method in options.methods:
        jax.clear_caches()  # All 84 programs together pass Linux's limit on memory maps.
        print(
            f"| {method} |", " | ".join(cell(method, *c) for c in cases.values()), "|", flush=True
        )


if __name__ == "__main__":
    main()
