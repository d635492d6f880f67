"""Time to the first answer, as whole processes (Linux and macOS).

The unit is a process that only imports JAX, pandas, xarray and matplotlib. It takes turns with the
commands, so that both meet the same machine.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from _process import run
from _timing import machine, peak_megabytes, seconds, verdict

import reliability_jax as rj

UNIT = [sys.executable, "-c", "import jax, pandas, xarray, matplotlib.pyplot"]


class Step(NamedTuple):
    """A command, its target in units if it has one, and the exit status that it should have."""

    name: str
    arguments: list[str]
    target: float | None
    status: int = 0


def sittings() -> Iterator[list[Step]]:
    """Each list starts with an empty cache, which its steps then share."""
    yield [
        Step("--help", ["--help"], 0.4),
        Step("a missing file", ["score", "missing.csv"], 0.4, status=2),
        Step("a bad flag", ["sweep", "--n", "0"], 0.4, status=2),
    ]
    yield [Step("sweep", ["sweep"], 3.2), Step("sweep, again", ["sweep"], 2)]
    for flags in (["--spectrum", "1"], ["--task", "classification"]):
        yield [Step(name, ["sweep", *flags], None) for name in (" ".join(flags), "the same, again")]
    yield [
        Step("score of 400 rows", ["score", "400.csv"], 4.5),
        Step("then of 390 rows", ["score", "390.csv"], 2.5),
    ]
    data = rj.io.data_folder().resolve()
    concrete, hospitals = data / "uci" / "concrete.csv", data / "shift" / "heart_disease.csv"
    if not (concrete.exists() and hospitals.exists()):
        print(f"Tables are left out, as {concrete} or {hospitals} is missing.")
        return
    table = ["sweep", "--table", str(concrete), "--target", pd.read_csv(concrete).columns[-1]]
    yield [Step("sweep of concrete", table, None), Step("sweep of concrete, again", table, None)]
    audit = ["audit", str(hospitals), "--target", "num > 0"]
    audit += ["--domain", "hospital", "--train-on", "cleveland"]
    yield [Step("audit of the hospitals", audit, 14), Step("audit, again", audit, 6)]


def write_predictions(folder: str) -> None:
    """Overconfident logits of three classes."""
    random = np.random.default_rng(0)
    for rows in (400, 390):
        logits = 2 * random.standard_normal((rows, 3))
        labels = np.argmax(logits / 1.5 + random.gumbel(size=logits.shape), axis=1)
        frame = pd.DataFrame(logits).add_prefix("logit_").assign(label=labels)
        frame.to_csv(Path(folder, f"{rows}.csv"), index=False)


def time_sitting(steps: list[Step], folder: str, rounds: int) -> None:
    """Print each step's median."""
    units, results = [], []
    for _ in range(rounds):
        cache = tempfile.mkdtemp(dir=folder)
        for step in steps:
            units.append(seconds(partial(subprocess.check_call, UNIT)))
            results.append(run(step.arguments, folder, cache, step.status))
    unit = statistics.median(units)
    medians = np.median(np.reshape(results, (rounds, len(steps), 2)), axis=0)
    for step, (time, memory) in zip(steps, medians, strict=True):
        figures = f"{time:5.1f} s, {time / unit:5.2f} units of {unit:.2f} s"
        # A child's peak starts at its parent's, so a smaller one cannot be told.
        figures += f", {memory:.0f} MB" if memory > peak_megabytes() else ""
        print(f"{step.name:<26}{figures}{against(time / unit, step.target)}", flush=True)


def time_first_fit(rounds: int) -> None:
    """Against NumPyro, with the imports left out of both."""
    script = [sys.executable, str(Path(__file__).with_name("_first_nuts.py"))]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": ""}
    times = [
        [
            float(subprocess.check_output([*script, who], env=environment))
            for who in ("ours", "numpyro")
        ]
        for _ in range(rounds)
    ]
    own, peer = np.median(times, axis=0)
    print(f"first infer.nuts: {own:.1f} s, {own / peer:.2f} of NumPyro's{against(own / peer, 0.8)}")


def against(ratio: float, target: float | None) -> str:
    """The end of a line."""
    return "" if target is None else f" (at most {target:g})  {verdict(ratio <= target)}"


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(machine())
    # Some installers write no bytecode. Without it the unit is far longer, and targets look met.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.check_call(UNIT)
    compileall.compile_dir(Path(rj.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        write_predictions(folder)
        for steps in sittings():
            time_sitting(steps, folder, rounds)
    time_first_fit(rounds)


if __name__ == "__main__":
    main()
