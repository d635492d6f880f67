"""The classes' shares in a domain, from its predictions alone, with their jackknives.

It is the estimate of `rj.calibrate.label_shift`, on the host and without each block in turn.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reliability_jax._numerics.jackknife import Estimate, means, sums_by_key
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.findings import FALSE_ALARM, HARMLESS
from reliability_jax.studies._assessment.rows import Columns

_LARGEST_CONDITION = 1e6
# With a standard error above this, a share could be nearly anything.
_VAGUE = 0.25


class Shares(NamedTuple):
    """`(classes, blocks + 1)` in the familiar rows and in the domain, where they may be below 0."""

    before: NDArray[np.float64]
    after: NDArray[np.float64]

    @property
    def values(self) -> NDArray[np.float64]:
        """The domain's shares, none below 0."""
        clipped = self.after[:, -1].clip(0)
        return np.asarray(clipped / clipped.sum())

    @property
    def estimates(self) -> list[Estimate]:
        """The same, with their intervals."""
        pairs = zip(self.values, self.after[:, :-1], strict=True)
        return [Estimate(value, replicates, limits=(0, 1)) for value, replicates in pairs]

    def moved(self, tried: int) -> list[int]:
        """The classes whose share clearly changed, the largest change first."""
        changes = [Estimate.of_two_samples(each) for each in self.after - self.before]
        level = FALSE_ALARM / (tried * len(changes))
        clear = [k for k, c in enumerate(changes) if c.side(0, level) and abs(c.value) >= HARMLESS]
        return sorted(clear, key=lambda label: -changes[label].value)

    def mean_of(self, values: NDArray[Any], labels: NDArray[Any], source: Domain) -> Estimate:
        """What the mean of the rows' values becomes if the shares alone change."""
        each = _means_by_class(values[source.rows], labels, source, len(self.before))
        replicates = np.sum(self.after * each, axis=0)[:-1]
        return Estimate(float(self.values @ each[:, -1]), replicates)


def estimated_shares(raw: Columns, source: Domain, target: Domain) -> Shares | None:
    """Solve E[p | class] shares = E_target[p]. None if the model cannot tell the classes apart."""
    if "log_probs" not in raw:
        return None
    count, labels = raw["log_probs"].shape[1], raw["label"].astype(int)
    sizes = sums_by_key(labels[source.rows], count, source.blocks)
    seen = sizes[:, -1] > 0
    if seen.sum() < 2:
        return None
    here, there = (np.exp(raw["log_probs"][each.rows][:, seen]).T for each in (source, target))
    confusions = np.array([_means_by_class(p, labels, source, count)[seen] for p in here])
    if not np.linalg.cond(confusions[..., -1]) < _LARGEST_CONDITION:
        return None
    stated = np.array([means(p, target.blocks) for p in there])
    after = np.zeros_like(sizes)
    after[seen] = (np.linalg.pinv(np.moveaxis(confusions, 2, 0)) @ stated.T[..., None])[..., 0].T
    shares = Shares(sizes / sizes.sum(axis=0), after)
    return shares if all(each.standard_error < _VAGUE for each in shares.estimates) else None


def _means_by_class(
    values: NDArray[Any], labels: NDArray[Any], source: Domain, count: int
) -> NDArray[np.float64]:
    """A class that has all its rows in one block keeps its mean; one with none gets the rows'."""
    keys = labels[source.rows].astype(int)
    sums, sizes = (sums_by_key(keys, count, source.blocks, each) for each in (values, None))
    whole = np.where(sizes[:, -1:], sums[:, -1:] / np.maximum(sizes[:, -1:], 1), values.mean())
    return np.where(sizes, sums / np.maximum(sizes, 1), whole)
