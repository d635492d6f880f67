"""Read the tables of an audit, and run it."""

from pathlib import Path
from typing import Any

import jax

import reliability_jax as rj
from reliability_jax._inputs.names import plain_name, with_categories
from reliability_jax._inputs.results import beside
from reliability_jax.cli._messages import say
from reliability_jax.cli._reporting import Reporting
from reliability_jax.cli._runtime import loading_matplotlib


def audit(
    file: Path,
    others: dict[str, Path],
    target: str,
    reading: dict[str, Any],
    options: dict[str, Any],
    seed: int,
    reporting: Reporting,
) -> None:
    """`others` has the files "test" and "predict"; `reading` and `options` are for the calls."""
    drop, texts = (list(reading.pop(name, ())) for name in ("drop", "categorical"))
    domain = [options["domain"]] if "domain" in options else []
    # The study needs these columns, so whether they can be dropped is left to it.
    needed = [target, *domain, *options.get("slices", ()), *options.get("judge", ())]
    options["drop"] = [name for name in drop if plain_name(name) in map(plain_name, needed)]
    drop = [name for name in drop if name not in options["drop"]]
    # The domain is text, since sites may be called 1, 2 and 2b.
    table = rj.io.read_table(file, categorical=[*texts, *domain], drop=drop, **reading)
    notes = list(table.notes)
    for name, path in others.items():
        other = rj.io.read_table(path, like=table.frame, **reading)
        options[name] = other.frame
        notes += [f"In the {name} file: {note}" for note in other.notes]
    kept = None
    if "predict" in others:
        kept = rj.io.read_table(others["predict"], verbatim=True, **reading).frame
    for note in notes:
        say(note)
    frame = with_categories(table.frame, texts)
    with reporting.running():
        with loading_matplotlib():
            result = rj.studies.audit(jax.random.key(seed), frame, target, log=say, **options)
        if kept is not None:
            result.attrs["predictions"] = beside(result.attrs["predictions"], kept)
        reporting.finish(result, notes)
