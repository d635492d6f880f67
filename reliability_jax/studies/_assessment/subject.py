"""The one model that a report speaks of, row by row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.rows import Columns


@dataclass(frozen=True)
class Subject:
    """Its row scores under each treatment, on domains whose first is ID. None is of noise.

    Attributes:
        recalibration: The treatment that would be shipped.
        groups: Columns of text whose values part the rows into slices.
        inputs: Columns whose shift is measured.
        ratios: By domain, the density ratio of each row's inputs; 0 for a row that has none.
        corrections: The treatments that are meant for shifted rows alone.
    """

    task: str
    classes: Sequence[str]
    alpha: float
    recalibration: str
    treatments: Mapping[str, Columns]
    domains: Sequence[Domain]
    groups: pd.DataFrame
    inputs: pd.DataFrame
    ratios: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    corrections: Sequence[str] = ()

    @property
    def raw(self) -> Columns:
        """The predictions as given."""
        return self.treatments["raw"]

    @property
    def shipped(self) -> Columns:
        """The predictions after recalibration."""
        return self.treatments[self.recalibration]

    @property
    def familiar(self) -> Domain:
        """The rows that judge what was fitted."""
        return self.domains[0]

    @property
    def every(self) -> Domain:
        """All the unshifted rows that may judge the raw predictions."""
        return next((each for each in self.domains if each.kind == "all"), self.familiar)

    @property
    def keeps_answers(self) -> bool:
        """Whether the recalibration changes no error, so that all the rows may judge those."""
        rows = self.every.rows
        return bool(np.array_equal(self.shipped["error"][rows], self.raw["error"][rows]))

    @property
    def shifted(self) -> list[Domain]:
        """The domains from elsewhere, with labels or without."""
        return [domain for domain in self.domains if domain.is_shifted]
