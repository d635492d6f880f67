"""The audit's boosted trees, and the spread that any model of real targets can be given."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from reliability_jax._catalogue.ladder import Fitted, TrainingRows, learned_rows, sound
from reliability_jax.predictive import Categorical, Normal

_MOST_TREES, _PATIENCE = 300, 10
_LEAST_SPREAD = 1e-4  # of the target's standard deviation
# With fewer errors than this to learn from, one spread for all rows is the better guess.
_LEAST_ERRORS = 200


def boosted(key: jax.Array, rows: TrainingRows, x: NDArray[Any], classes: int) -> Fitted:
    """A sixth of the rows settles the number of trees, which are then grown on all of them."""
    inputs, y, cut = np.asarray(rows.x), np.asarray(rows.y), learned_rows(len(rows.y))
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    options = {"min_samples_leaf": int(np.clip(len(y) // 20, 2, 20)), "random_state": seed_of(key)}
    held = cut + np.flatnonzero(np.isin(y[cut:], y[:cut]) | (not classes))
    trial = kind(max_iter=_MOST_TREES, early_stopping=True, n_iter_no_change=_PATIENCE, **options)
    trial.fit(inputs[:cut], y[:cut], X_val=inputs[held], y_val=y[held])
    trees = max(int(np.argmax(trial.validation_score_)), 1)
    model = kind(max_iter=trees, early_stopping=False, **options).fit(inputs, y)
    if classes:
        # A class that these rows lack keeps the chance of half a row.
        probs = np.full((len(x), classes), 0.5 / len(y))
        probs[:, model.classes_] = model.predict_proba(x)[:, : len(model.classes_)]
        return Categorical(probs=probs / probs.sum(axis=1, keepdims=True)), sound()
    return with_spread(inputs[held], trial.predict(inputs[held]), y[held], x, model.predict(x))


def with_spread(
    held_x: NDArray[Any],
    held_mean: NDArray[Any],
    held_y: NDArray[Any],
    x: NDArray[Any],
    mean: NDArray[Any],
) -> Fitted:
    """Normal predictions about `mean`. Small trees learn the size of the held-out rows' errors."""
    errors = np.maximum(abs(held_y - held_mean), _LEAST_SPREAD)
    held_size, size = np.ones(len(errors)), np.ones(len(x))
    if len(errors) >= _LEAST_ERRORS:
        model = HistGradientBoostingRegressor(
            loss="gamma",
            max_iter=30,
            max_leaf_nodes=4,
            min_samples_leaf=max(40, len(errors) // 20),
            early_stopping=False,
            random_state=0,
        )
        held = np.column_stack([held_x, held_mean])
        held_size = model.fit(held, errors).predict(held)
        size = model.predict(np.column_stack([x, mean]))
    return Normal(mean, size * np.sqrt(np.mean((errors / held_size) ** 2))), sound()


def seed_of(key: jax.Array) -> int:
    """For a library that takes a number."""
    return int(np.asarray(jax.random.key_data(key)).ravel()[-1] % 2**31)
