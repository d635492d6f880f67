"""Wall time and peak memory of `audit` and `score`, as whole processes with nothing compiled."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from _process import run
from _timing import machine, verdict

import reliability_jax as rj


def write_inputs(folder: Path) -> None:
    """100,000 rows of 50 columns from three sites, and 50,000 x 1,000 overconfident logits."""
    random = np.random.default_rng(0)
    site = random.choice(["A", "B", "C"], 100_000, p=[0.8, 0.1, 0.1])
    x = random.standard_normal((len(site), 48)) + 0.2 * (site == "B")[:, None]
    y = np.sin(x[:, :4]).sum(axis=1) + x[:, 4] * x[:, 5] + 0.5 * random.standard_normal(len(x))
    pd.DataFrame(x).add_prefix("x").assign(site=site, y=y).to_csv(
        folder / "table.csv", index=False, float_format="%.5f"
    )
    logits = 4 * random.standard_normal((50_000, 1000), np.float32)
    labels = [np.argmax(row + random.gumbel(size=len(row))) for row in logits]
    np.savez(folder / "logits.npz", logits=1.5 * logits, labels=labels)


def main() -> None:
    """One run of each, with compilation."""
    hospitals = rj.io.data_folder().resolve() / "shift" / "heart_disease.csv"
    by_hospital = ["--target", "num > 0", "--domain", "hospital", "--train-on", "cleveland"]
    large = ["audit", "table.csv", "--domain", "site", "--train-on", "A", "--target"]
    # The arguments, and the targets in seconds and megabytes.
    jobs = {
        "hospitals": (["audit", str(hospitals), *by_hospital], 120, 2000),
        "logits": (["score", "logits.npz"], 30, np.inf),
        "regression": ([*large, "y"], 240, 4000),
        "classification": ([*large, "y > 0"], 240, 4000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    names = parser.parse_args().only
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for name in names:
            arguments, most_seconds, most_memory = jobs[name]
            if name == "hospitals" and not hospitals.exists():
                print(f"hospitals: not run, as {hospitals} is missing")
                continue
            seconds, memory = run(arguments, folder, cache="")
            target = f"{most_seconds} s" + f" and {most_memory} MB" * (most_memory < np.inf)
            met = verdict(seconds <= most_seconds and memory <= most_memory)
            print(f"{name}: {seconds:.0f} s, {memory:.0f} MB (at most {target})  {met}", flush=True)


if __name__ == "__main__":
    main()
