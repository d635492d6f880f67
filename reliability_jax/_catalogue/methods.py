"""The audit's methods. To add one, add its record to `METHODS`."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jax import Array
    from numpy import ndarray

    from reliability_jax._catalogue.ladder import Fitted, TrainingRows


@dataclass(frozen=True, eq=False)
class Method:
    """A rung of the ladder.

    Attributes:
        name, title, meaning: In flags and files; in sentences; and its entry in the glossary.
        function: Its place in this package. It takes a key, the training rows, other inputs, the
            number of classes (0 for real targets) and the `options`.
        is_default: Whether it runs unasked.
        is_isotropic: Whether, for real targets, a rotation of the inputs changes no prediction.
        compiles: If not, it runs on the host, and is given NumPy arrays.
    """

    name: str
    title: str
    meaning: str
    function: str
    options: dict[str, object] = field(default_factory=dict)
    is_default: bool = True
    is_isotropic: bool = False
    compiles: bool = True

    def __call__(
        self, key: "Array", rows: "TrainingRows", x: "Array | ndarray", classes: int
    ) -> "Fitted":
        """The predictions for `x`, and the status of the fit."""
        function = resolve_name(f"{__package__}.{self.function}")
        fitted: Fitted = function(key, rows, x, classes, **self.options)
        return fitted


def _network(
    name: str, title: str, meaning: str, is_default: bool = True, **options: object
) -> Method:
    """The function of `rj.bnn` that has this name."""
    return Method(name, title, meaning, "ladder:network", {"method": name, **options}, is_default)


# From the simplest up. A method's place picks its random key, so a new one goes last.
# fmt: off
_RECORDS = [
    Method(
        "constant", "constant guess", "The training mean and spread, or the classes' shares.",
        "ladder:constant",
    ),
    Method(
        "linear", "linear model", "Ridge, or penalised logistic regression.", "ladder:linear",
        is_isotropic=True,
    ),
    Method(
        "bayesian_linear", "Bayesian linear model", "A linear model with its posterior.",
        "ladder:linear", {"bayesian": True}, is_isotropic=True,
    ),
    Method("gp", "Gaussian process", "With a Matérn 5/2 kernel.", "ladder:process"),
    _network("single", "plain network", "One network with one hidden layer, stopped early."),
    _network(
        "ensemble", "ensemble of networks", "Five networks, each with its own variance.",
        heteroscedastic=True,
    ),
    _network("dropout", "dropout network", "A network with Monte Carlo dropout.", dropout=0.1),
    Method(
        "laplace", "Laplace network", "A network with Laplace's approximation to its posterior.",
        "ladder:laplace",
    ),
    _network(
        "vi", "variational network", "A network with mean-field variational inference.",
        is_default=False, stop_early=False,
    ),
    _network(
        "sgmcmc", "sampled network", "A network with stochastic-gradient MCMC.", is_default=False,
    ),
    Method(
        "boosted", "boosted-tree model",
        "scikit-learn's histogram gradient boosting, stopped early.", "trees:boosted",
        compiles=False,
    ),
]
# fmt: on
METHODS = {method.name: method for method in _RECORDS}
DEFAULT_METHODS = tuple(method.name for method in _RECORDS if method.is_default)


def title_of(name: str) -> str:
    """A method in a sentence. A name that has no record is of the user's own model."""
    return f"the {METHODS[name].title}" if name in METHODS else f"your model {name!r}"
