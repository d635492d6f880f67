"""Whether a model has stopped telling rows apart, as when its inputs no longer reach it.

Such a model may be sure of its one answer, and estimates without labels would take its word.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._numerics.jackknife import BLOCKS
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.figures import share
from reliability_jax.studies._assessment.findings import FALSE_ALARM
from reliability_jax.studies._tables.encoding import is_text

# At most this share of the rows get another output, and this many times fewer than familiar ones.
_OTHERS, _TIMES_FEWER = 0.01, 10
_NEAR = 0.01  # of the familiar outputs' standard deviation


def stuck_output(outputs: pd.DataFrame, familiar: Domain, domain: Domain) -> str:
    """The name of an output that varies on the familiar rows and hardly on the domain's, or ""."""
    # Rows whose inputs were all lost are copies of each other, and each must still count.
    alone = np.arange(len(domain.rows))
    both = familiar, domain._replace(groups=alone, blocks=alone % BLOCKS)
    # Some models state one spread for rows of all kinds.
    for name in reversed(outputs.columns.drop("stated spread", errors="ignore")):
        here, there = (share(_differs(outputs[name], each, familiar), each) for each in both)
        is_rare = there.value <= min(_OTHERS, here.value / _TIMES_FEWER)
        if is_rare and there.against(here, FALSE_ALARM) < 0:
            return str(name)
    return ""


def _differs(column: pd.Series, domain: Domain, familiar: Domain) -> NDArray[Any]:
    """1 for each row whose output is not the usual one of the domain, and else 0."""
    own = column.iloc[domain.rows]
    if is_text(column):
        return np.asarray(column != own.mode()[0], float)
    near = _NEAR * column.iloc[familiar.rows].std()
    return np.asarray(abs(column - own.median()) > near, float)
