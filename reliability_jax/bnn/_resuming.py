"""What a checkpoint holds, and how it knows its own training again.

Numbers and data are known by digests. Code is known by what it does in a few trial steps from the
stored state, since a traced program changes with each release of JAX.
"""

from dataclasses import fields, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics.digests import digest
from reliability_jax._numerics.keys import scan_keys
from reliability_jax._numerics.typed import PyTree, map_leaves
from reliability_jax.bnn import _code
from reliability_jax.bnn._data import Minibatch
from reliability_jax.bnn._devices import Spread
from reliability_jax.bnn._hooks import Store
from reliability_jax.bnn._problem import Problem
from reliability_jax.bnn._training import Learner, Recipe, Run, step

_TRIAL_ROWS, _TRIALS = 16, 4
# Wide enough for another kind of device, on which the same code rounds otherwise.
_WITHIN = 1e-3
_OTHER_CODE = (
    "the checkpoint is of another training: {}. Give the same network, likelihood, optimizer and "
    "transform as then, or another folder"
)


class Keeper:
    """Saves and restores one phase of one training."""

    def __init__(
        self, store: Store, phase: int, problem: Problem, recipe: Recipe, start: PyTree
    ) -> None:
        self._store, self._phase = store, phase
        self._described = _description(problem, recipe, start)
        self._rows = problem.data.first(_TRIAL_ROWS)
        self._code = replace(problem.detached(), precision="highest"), recipe

    def restored(self, like: Run) -> Run | None:
        """The members' runs as they were last saved, if they ever were."""
        arrays = self._store._read(self._phase, self._described)
        if arrays is None:
            return None
        wanted = _code.named(_contents(like, self._rows, np.zeros((len(like.epoch), _TRIALS, 2))))
        for name in sorted(arrays.keys() | wanted.keys()):
            was, now = (own[name].shape if name in own else "absent" for own in (arrays, wanted))
            if was != now:
                raise InputError(_OTHER_CODE.format(f"{name} was {was}, and is {now}"))
        typed = {name: jnp.asarray(array, wanted[name].dtype) for name, array in arrays.items()}
        saved = _code.restored("arrays", typed, _contents(like, self._rows, typed["trials"]), 0)
        runs: Run = saved["run"]
        if not _alike(arrays["trials"], np.asarray(self._trials(runs, saved["rows"]))):
            raise InputError(_OTHER_CODE.format("the same weights take other steps"))
        return runs

    def save(self, runs: Run, epoch: int, last: bool) -> None:
        """If one is due."""
        if last or epoch % self._store.every == 0:
            arrays = _code.named(_contents(runs, self._rows, self._trials(runs, self._rows)))
            self._store._write(self._phase, self._described, jax.device_get(arrays))

    def _trials(self, runs: Run, rows: Minibatch) -> jax.Array:
        return Spread().each(_trials, (*self._code, rows), runs.learner)


def _contents(runs: Run, rows: Minibatch, trials: object) -> dict[str, PyTree]:
    return {"run": runs, "rows": rows, "trials": trials}


def _trials(problem: Problem, recipe: Recipe, rows: Minibatch, learner: Learner) -> jax.Array:
    """The loss and the length of each of a few steps, which are spaced over any schedule."""

    def trial(now: Learner, key: jax.Array, count: jax.Array) -> tuple[Learner, jax.Array]:
        def wound(leaf: jax.Array) -> jax.Array:
            is_count = leaf.ndim == 0 and jnp.issubdtype(leaf.dtype, jnp.integer)
            return count.astype(leaf.dtype) if is_count else leaf

        now = now._replace(optimizer_state=map_leaves(wound, now.optimizer_state))
        new, loss = step(problem, recipe, now, key, rows)
        moves = jax.tree.leaves(map_leaves(lax.sub, new.free, now.free))
        return new, jnp.array([loss, sum(abs(move).sum() for move in moves)])

    counts = np.linspace(0, problem.steps * problem.epochs - 1, _TRIALS, dtype=np.int32)
    return scan_keys(trial, learner, jax.random.split(jax.random.key(0), _TRIALS), counts)[1]


def _alike(was: np.ndarray, now: np.ndarray) -> bool:
    """Beside each member's largest loss, or 1 if that is more, and its longest step."""
    scale = np.maximum(abs(was).max(axis=1, keepdims=True), [1, 0])
    with np.errstate(invalid="ignore"):
        return not ((abs(was - now) > _WITHIN * scale) | (np.isnan(was) != np.isnan(now))).any()


def _description(problem: Problem, recipe: Recipe, start: PyTree) -> dict[str, str]:
    """All that a resumed call must match, as text. It is stored, so its wording must stay."""
    keys, first = start
    # A learned noise is summed from the rows, so its last bits follow their order.
    first = first and (first[0].params, first[1])

    def numbers(*trees: PyTree) -> str:
        return f"of digest {digest(jax.tree.leaves(trees))}"

    described = {
        "the method": type(recipe).__name__,
        "the dtype": problem.prior_std.dtype.name,
        "jax_threefry_partitionable": str(jax.threefry_partitionable.value),
        "the number of members": str(len(keys)),
        "key": numbers(keys),
        "the likelihood": f"{type(problem.likelihood).__name__} {numbers(problem.likelihood)}",
        "the network": numbers(problem.network),
        "params or state": numbers(problem.params, problem.state, first),
        "transform": "None" if problem.transform is None else numbers(problem.transform),
    }
    for name in "epochs", "batch_size", "patience", "precision", "prior_std", "learning_rate":
        described[name] = repr(np.asarray(getattr(problem, name)).item())
    for field in fields(recipe):
        if isinstance(value := getattr(recipe, field.name), int | float | str):
            described[field.name] = repr(value)
        elif not field.metadata.get("static"):
            described[field.name] = numbers(value)
    for name, rows in ("the data", problem.data), ("validation", problem.validation):
        described[name] = "None" if rows is None else f"{rows.count} rows ({rows.digest()})"
    return described
