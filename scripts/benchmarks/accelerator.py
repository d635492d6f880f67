"""Accuracy and speed on the back end that JAX sees. It needs no data and no download.

Run it on a new machine, and attach its JSON file to a bug report.
"""

import argparse
import json
from importlib.metadata import version
from pathlib import Path

import jax
from _device_checks import CHECKS
from _device_jobs import JOBS
from _timing import machine, measure, verdict

import reliability_jax as rj

ROUNDS = 3


def check_accuracy() -> list[dict[str, object]]:
    """One row for each check, printed as it ends."""
    print(f"\n{'in float32':<34}{'error':>9}{'bound':>9}")
    rows: list[dict[str, object]] = []
    for name, (check, bound) in CHECKS.items():
        error = float(check())
        print(f"{name:<34}{error:>9.2g}{bound:>9.2g}  {verdict(error <= bound)}", flush=True)
        rows.append({"check": name, "error": error, "bound": bound, "met": error <= bound})
    return rows


def time_jobs(scale: int) -> list[dict[str, object]]:
    """One row for each job. Peers run on the host."""
    print(f"\n{'':<48}{'compile s':>10}{'run s':>9}{'peer s':>9}{'ratio':>9}")
    rows: list[dict[str, object]] = []
    for make_job in JOBS:
        job = make_job(scale)
        if job.float64 and jax.default_backend() == "tpu":
            continue
        with jax.enable_x64(job.float64):
            timing = measure(job.run, ROUNDS)
        peer = job.peer_seconds() if job.peer_seconds else None
        against = f"{peer:>9.3g}{peer / timing.run:>9,.0f}" if peer else ""
        print(f"{job.name:<48}{timing.compile:>10.1f}{timing.run:>9.3g}{against}", flush=True)
        rows.append({"job": job.name, **timing._asdict(), "peer": peer})
    return rows


def main() -> None:
    """Print the tables, write the file, and exit with status 1 if an answer is wrong."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("accuracy", "speed"))
    parser.add_argument("--scale", type=int, default=1, help="times the trials, fits and images")
    parser.add_argument("--out", type=Path, default=Path("results/accelerator.json"))
    options = parser.parse_args()
    print(machine())
    accuracy = [] if options.only == "speed" else check_accuracy()
    speed = [] if options.only == "accuracy" else time_jobs(options.scale)

    packages = {name: version(name) for name in ("jax", "jaxlib", "numpyro", "blackjax")}
    report = {
        "machine": machine(),
        "versions": packages | {"reliability_jax": rj.__version__},
        "accuracy": accuracy,
        "speed": speed,
    }
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps(report, indent=1) + "\n")
    print(f"\nWrote {options.out}")
    if wrong := [str(row["check"]) for row in accuracy if not row["met"]]:
        raise SystemExit(f"Outside their bounds: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
