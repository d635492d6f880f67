"""What every reproduction shares: its flags, its figure file and its verdict."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure


class Claim(NamedTuple):
    """A statement, the reference that it is held to, and what was measured."""

    text: str
    reference: str
    measured: float
    holds: bool


def at_most(text: str, measured: Any, bound: float) -> Claim:
    """A claim that fails above the bound, or on NaN."""
    return Claim(text, f"<= {bound:.4g}", float(measured), bool(measured <= bound))


def at_least(text: str, measured: Any, bound: float) -> Claim:
    """A claim that fails below the bound, or on NaN."""
    return Claim(text, f">= {bound:.4g}", float(measured), bool(measured >= bound))


def arguments(description: str | None) -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a smaller run, as in the tests")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the figure")
    return parser.parse_args()


def save(figure: Figure, folder: Path, script: str) -> None:
    """Write the figure under the script's name."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{Path(script).stem}.png"
    figure.savefig(path, dpi=150)
    print(f"Wrote {path}")


def conclude(claims: Sequence[Claim]) -> None:
    """Print the claims, and exit with status 1 if any fails."""
    width = max(len(claim.text) for claim in claims)
    print(f"{'claim':<{width}}  {'reference':>12}  {'measured':>10}")
    for text, reference, measured, holds in claims:
        print(
            f"{text:<{width}}  {reference:>12}  {measured:>10.4g}  {'holds' if holds else 'FAILS'}"
        )
    if failed := sum(not claim.holds for claim in claims):
        raise SystemExit(f"{failed} of {len(claims)} claims failed")
