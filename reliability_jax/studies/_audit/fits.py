"""Start a method's fits beside the main thread: compiled ones, and those that run on the host."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from reliability_jax._catalogue.ladder import Fitted, TrainingRows
from reliability_jax._catalogue.methods import Method
from reliability_jax._numerics.linalg import full_precision
from reliability_jax.studies._audit import narrow
from reliability_jax.studies._audit.own import OwnModel
from reliability_jax.studies._audit.splits import Split
from reliability_jax.studies._threads import Start, background, one_blas_thread


class ModelFailure(Exception):
    """Code that we did not write has raised."""


class Workers(NamedTuple):
    """Threads that compile, run compiled fits one at a time, and run those of the host."""

    compiling: Start
    running: Start
    hosting: Start

    def start(
        self, key: jax.Array, method: Method | OwnModel, splits: Sequence[Split], classes: int
    ) -> list[Future[Fitted]]:
        """A job for each split."""
        if isinstance(method, Method) and method.compiles:
            return self._start_compiled(key, method, splits, classes)
        each = enumerate(splits)
        return [
            self.hosting(_on_host, key, method, number, split, classes) for number, split in each
        ]

    def _start_compiled(
        self, key: jax.Array, method: Method, splits: Sequence[Split], classes: int
    ) -> list[Future[Fitted]]:
        """After one job that compiles the program which they share."""
        rotates = method.is_isotropic and narrow.applies(classes)

        def compiled() -> Callable[..., Fitted]:
            return _fit.lower(method, key, 0, splits[0].training, splits[0].x, classes).compile()

        def fit(number: int, split: Split) -> Fitted:
            rows, x = split.training, split.x
            if rotates:
                inputs, x = narrow.on_principal_axes(np.asarray(rows.x), x)
                rows = rows._replace(x=inputs)
            fitted: Fitted = program.result()(key, number, rows, x)
            jax.block_until_ready(fitted)
            return fitted

        program = self.compiling(compiled)
        return [self.running(fit, number, split) for number, split in enumerate(splits)]


@contextmanager
def workers() -> Iterator[Workers]:
    """Jobs that have not begun when it ends are dropped."""
    with (
        one_blas_thread(),
        background(2) as compiling,
        background(1) as running,
        background(1) as hosting,
    ):
        yield Workers(compiling, running, hosting)


def _on_host(
    key: jax.Array, method: Method | OwnModel, number: int, split: Split, classes: int
) -> Fitted:
    import sklearn.ensemble  # noqa: F401 (its OpenMP must be loaded to be limited)

    key = jax.random.fold_in(key, number)
    try:
        # Beside XLA's threads, OpenMP's would spend their time waiting for each other.
        with threadpool_limits(1, "openmp"):
            if isinstance(method, OwnModel):
                return method.fit(key, split)
            return method(key, split.training, split.x, classes)
    except Exception as error:
        raise ModelFailure(f"in split {number + 1}: {type(error).__name__}: {error}") from error


@partial(jax.jit, static_argnums=(0, 5))
def _fit(
    method: Method, key: jax.Array, split: int, rows: TrainingRows, x: jax.Array, classes: int
) -> Fitted:
    with full_precision():  # in training too, so that the figures do not depend on the device
        return method(jax.random.fold_in(key, split), rows, x, classes)
