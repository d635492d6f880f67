"""Read saved predictions, and score them."""

from pathlib import Path
from typing import Any

import jax
import pandas as pd

import reliability_jax as rj
from reliability_jax._inputs.names import with_categories
from reliability_jax.cli._messages import say
from reliability_jax.cli._predictions import prepared, working_precision
from reliability_jax.cli._reporting import Reporting
from reliability_jax.cli._runtime import loading_matplotlib


def score(
    file: Path,
    test: Path | None,
    test_labels: Path | None,
    reading: dict[str, Any],
    asked: str | None,
    options: dict[str, Any],
    seed: int,
    reporting: Reporting,
) -> None:
    """`reading` is for `read_predictions`, and `options` for the study. `asked` is the flag."""
    with reporting.running():
        read = rj.io.read_predictions(file, **reading)
        precision, notes = working_precision(read, asked), list(read.notes)
        options |= prepared(read, precision) | {"classes": read.classes, "task": read.task}
        slices = pd.DataFrame(read.slices)
        options["slices"] = with_categories(slices, reading.get("categorical", ()))
        if test is not None:
            like: dict[str, Any] = {
                "classes": read.classes,
                "labels": test_labels,
                "labelled": None,
            }
            if test.suffix.lower() == ".npy":
                like["kind"] = read.kind
            if test_labels is not None:
                like["target"] = None
            read = rj.io.read_predictions(test, **reading | like)
            options["test"] = prepared(read, working_precision(read, precision))
            notes += [f"In the test file: {note}" for note in read.notes if note not in notes]
        del read  # the file's own arrays may be large
        for note in notes:
            say(note)
        with loading_matplotlib():
            result = rj.studies.score(jax.random.key(seed), **options)
        for line in [*result.attrs["notes"], *(f"Warning: {w}" for w in result.attrs["warnings"])]:
            say(line)
        reporting.finish(result, notes)
