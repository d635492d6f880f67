"""Precision, recall and AUC, for each class and over the classes, with their jackknives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reliability_jax._numerics.jackknife import BLOCKS, Estimate, areas, sums_by_key
from reliability_jax.studies._assessment.domains import Domain
from reliability_jax.studies._assessment.rows import Columns

# Whatever takes a sort, a curve or a row of a matrix for each class is done for up to this many.
MOST_CLASSES_APART = 100
# Past this many rows x classes, the AUC sees a random part of a domain.
_MOST_RANKED = 2_000_000


@dataclass(frozen=True)
class ByClass:
    """Figures by name, `(classes, blocks + 1)` as `Estimate.of` takes them; NaN if undefined.

    Attributes:
        trials: By name, the number of independent rows behind each class's figure.
        present: Whether the domain has rows of each class.
    """

    figures: dict[str, NDArray[np.float64]]
    trials: dict[str, NDArray[Any]]
    present: NDArray[np.bool_]
    blocks: NDArray[Any]

    @staticmethod
    def of(task: str, classes: int, columns: Columns, domain: Domain) -> "ByClass":
        """Confidences choose no class, and so have an AUC only."""
        labels, said = (columns[name][domain.rows].astype(int) for name in ("label", "predicted"))
        figures, trials = {}, {}
        if task == "classification":
            # One more key, for a class that the model lacks.
            hits = sums_by_key(labels, classes + 1, domain.blocks, labels == said)[:-1]
            for name, keys in (("precision", said), ("recall", labels)):
                with np.errstate(invalid="ignore"):
                    figures[name] = hits / sums_by_key(keys, classes + 1, domain.blocks)[:-1]
                trials[name] = _groups_of_each(keys, classes, domain)
        if "log_probs" in columns:
            figures["auc"], trials["auc"] = _areas(columns, domain)
        present = np.bincount(labels, minlength=classes)[:classes] > 0
        return ByClass(figures, trials, present, domain.blocks)

    def of_class(self, label: int) -> dict[str, Estimate]:
        """One class against the rest."""
        return {
            name: self._estimate(values[label], self.trials[name][label])
            for name, values in self.figures.items()
        }

    def overall(self) -> dict[str, Estimate]:
        """The second of two classes; or the mean over those that have rows."""
        if len(self.present) == 2 or not self.present.any():
            return self.of_class(1)
        found = {}
        for name, values in self.figures.items():
            own = values[self.present]
            # A class that is never predicted has no precision, and counts as 0.
            whole = np.nan_to_num(own[:, -1:]) if name == "precision" else own[:, -1:]
            mean = np.where(np.isnan(own), whole, own).mean(axis=0)
            found[name] = self._estimate(mean, self.trials[name][self.present].sum())
        return found

    def _estimate(self, values: NDArray[Any], trials: float) -> Estimate:
        return Estimate.of(values, self.blocks).as_share(int(trials))


def _groups_of_each(keys: NDArray[Any], classes: int, domain: Domain) -> NDArray[Any]:
    pairs = np.unique(domain.groups * (classes + 1) + keys)
    return np.bincount(pairs % (classes + 1), minlength=classes)[:classes]


def _areas(columns: Columns, domain: Domain) -> tuple[NDArray[np.float64], NDArray[Any]]:
    classes = columns["log_probs"].shape[1]
    domain = domain.part(slice(_MOST_RANKED // classes))
    logs, labels = columns["log_probs"][domain.rows], columns["label"][domain.rows].astype(int)
    if classes == 2:  # the log odds, which keep their order where a probability rounds to 1
        logs = logs - logs[:, ::-1]
    found = np.full((classes, BLOCKS + 1), np.nan)
    for label in np.unique(labels[labels < classes]):
        found[label] = areas(logs[:, label], labels == label, domain.blocks)
    own, every = _groups_of_each(labels, classes, domain), len(np.unique(domain.groups))
    others = np.maximum(every - own, np.minimum(own, every // 2))
    # At 0.5 an AUC varies as a share of this many rows does.
    return found, 3 * own * others / np.maximum(own + others, 1)
