"""What every reproduction shares: its flags, its figure file and its verdict."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import reliability_jax as rj


class Claim(NamedTuple):
    """A statement, the reference that it is held to, and what was measured."""

    text: str
    reference: str
    measured: float
    holds: bool
    expected: bool | None = True  # None if the run is too small to decide it

    @property
    def verdict(self) -> str:
        """It starts with "FAILS" unless the outcome is the one that the manual gives."""
        outcome = "holds" if self.holds else "does not hold"
        if self.expected:
            return outcome if self.holds else "FAILS"
        if not math.isfinite(self.measured):
            return "FAILS"  # a broken run is no evidence against a claim
        if self.expected is None:
            return f"undecided: it {outcome} in this run"
        return "FAILS: it holds, but is listed as not holding" if self.holds else outcome


def at_most(text: str, measured: Any, bound: float) -> Claim:
    """A claim that fails above the bound, or on NaN."""
    return Claim(text, f"<= {bound:.4g}", float(measured), bool(measured <= bound))


def at_least(text: str, measured: Any, bound: float) -> Claim:
    """A claim that fails below the bound, or on NaN."""
    return Claim(text, f">= {bound:.4g}", float(measured), bool(measured >= bound))


def beyond_chance(text: str, rows: Any) -> Claim:
    """A difference, paired over the test rows, whose mean is at least five standard errors."""
    claim = at_least(text, rows.mean(), 5 * rows.std(ddof=1) / len(rows) ** 0.5)
    return claim._replace(holds=claim.holds and claim.measured > 0)  # no difference has no spread


def equals(text: str, measured: Any, reference: Any, tolerance: float = 1e-9) -> Claim:
    """A claim that fails farther than the tolerance from the reference, or on NaN."""
    stated = f"{float(reference):.5g} ± {tolerance:.2g}"
    return Claim(text, stated, float(measured), bool(abs(measured - reference) <= tolerance))


def does_not_hold(claim: Claim) -> Claim:
    """A claim that the manual lists as false. The script fails if it starts to hold."""
    return claim._replace(expected=False)


def undecided(claim: Claim) -> Claim:
    """A claim whose verdict is known to change with the seed. Only a broken run fails it."""
    return claim._replace(expected=None)


def panels(count: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure with this many plain panels in each row."""
    figure = Figure(figsize=(4.4 * count, 3.6 * rows), layout="constrained")
    axes = list(figure.subplots(rows, count, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def arguments(description: str | None, **flags: dict[str, Any]) -> argparse.Namespace:
    """Parse the command line. `flags` gives the settings of a script's own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a smaller run, as in the tests")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the figure")
    for name, settings in flags.items():
        parser.add_argument(f"--{name}", **settings)
    return parser.parse_args()


def dataset(name: str) -> pd.DataFrame:
    """A public table, or an exit that says how to get it."""
    try:
        return rj.io.load_dataset(name)
    except OSError as error:
        raise SystemExit(str(error)) from None


def save(figure: Figure, folder: Path, script: str) -> None:
    """Write the figure under the script's name, with a legend wherever curves have labels."""
    for panel in figure.axes:
        if panel.get_legend_handles_labels()[0] and not panel.get_legend():
            panel.legend(frameon=False, fontsize=9)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{Path(script).stem}.png"
    figure.savefig(path, dpi=150)
    print(f"Wrote {path}")


def conclude(claims: Sequence[Claim]) -> None:
    """Print the claims, and exit with status 1 if any fails."""
    width = max(len(claim.text) for claim in claims)
    print(f"{'claim':<{width}}  {'reference':>18}  {'measured':>10}")
    for claim in claims:
        figures = f"{claim.reference:>18}  {claim.measured:>10.5g}"
        print(f"{claim.text:<{width}}  {figures}  {claim.verdict}")
    if failed := sum(claim.verdict.startswith("FAILS") for claim in claims):
        raise SystemExit(f"{failed} of {len(claims)} claims failed")
