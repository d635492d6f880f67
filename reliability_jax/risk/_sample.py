"""Exact draws of the risk over Gaussian designs."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.maps import map_chunks
from reliability_jax._numerics.memory import for_device, on_cpu
from reliability_jax._numerics.random import chi_square
from reliability_jax._numerics.typed import jit, map_leaves
from reliability_jax.risk._bidiagonal import Chains, chain_terms
from reliability_jax.risk._result import Risk, Scales, assemble, checked_setting
from reliability_jax.risk._sizes import Layout, Pairs, checked_pairs

_CPU_TILE_BYTES = 2**19  # of one array: enough to repay waking the cores, yet within their cache
_WORKING_CELLS = 2**23  # held beside the result
_CELLS_FOR_A_DRAW = 8  # the memory that a chi-square draw takes while it is made
_LANES = 16  # a last axis shorter than this does not vectorise


def sample(
    key: jax.Array,
    n: Numbers,
    d: Numbers,
    ridge: Numbers,
    *,
    trials: int,
    noise_std: Numbers,
    input_noise_std: Numbers = 0.0,
    covariate_shift_std: Numbers = 0.0,
    signal_norm: Numbers = 1.0,
    max_size: int | None = None,
) -> Risk:
    """The risks of random designs with rows x ~ N(0, I_d), drawn exactly and without a matrix.

    A trial has the distribution of `conditional(X, ...)` for a Gaussian X, jointly over all fields
    and penalties, and costs O(min(n, d)) for each penalty. It depends only on the key, its index,
    the dtype and its own n and d: more trials or a larger grid leave it unchanged. Different sizes
    reuse random numbers, which smooths curves, but they are not parts of one design. The draws are
    of the bidiagonal model in Dumitriu and Edelman (2002), arXiv:math-ph/0206043.

    Args:
        key: A random key.
        trials: The number of designs; static.
        n, d, ridge, noise_std, input_noise_std, covariate_shift_std, signal_norm, max_size: As in
            `expected`. Gradients are pathwise, for the drawn designs.

    Returns:
        A `Risk` whose fields have the shape `(trials, *broadcast shape)`.

    Example:
        >>> risk = rj.risk.sample(jax.random.key(0), 100, [50, 100], 0.0, trials=500, noise_std=0.5)
        >>> risk.id_risk.shape
        (500, 2)
    """
    given = Scales.among(locals())
    dtype = checks.float_dtype(ridge, *given.values())
    ridge = checked_setting("ridge", ridge, dtype)
    scales = Scales.checked(given, dtype)
    pairs = checked_pairs(n, d, max_size, ridge=ridge.shape)
    shape = scales.shape_with(n_d_and_ridge=pairs.layout.shape)
    trials = checks.checked_count("trials", trials)
    return _sample(key, *_plan_draws(pairs), ridge, scales, pairs.layout, trials, shape)


class _Variables(NamedTuple):
    """The chi-square variables to draw."""

    labels: Any
    degrees_of_freedom: Any


class SampledBlocks(NamedTuple):
    """Arrays, with blocks first, that let one program sample any row of `(blocks, pairs)` sizes.

    Traced sizes would do that too, but every pair would then cost as much as `max_size`.
    """

    variables: _Variables
    chains: Chains

    @classmethod
    def of(cls, n: NDArray[Any], d: NDArray[Any]) -> SampledBlocks:
        """For sizes that are already checked."""
        layout = Layout((n.shape[1],), (0,))
        plans = [
            cls(*_plan_draws(Pairs(rows, columns, None, layout)))
            for rows, columns in np.array([n, d], np.int32).swapaxes(0, 1)
        ]

        def stacked(*rows: NDArray[Any]) -> NDArray[Any]:
            longest = max(map(len, rows))
            return np.stack([np.pad(row, (0, longest - len(row)), "edge") for row in rows])

        return map_leaves(stacked, *plans)

    def sample(
        self, key: jax.Array, block: jax.Array, ridge: jax.Array, trials: int, **given: jax.Array
    ) -> Risk:
        """As `sample`, for one block. Its pairs take the first axis of `ridge` and the scales."""
        variables, chains = map_leaves(lambda x: x[block], self)
        scales = Scales.checked(Scales.among(given), ridge.dtype)
        layout = Layout((len(chains.n), *ridge.shape[1:]), (0,))
        shape = scales.shape_with(sizes=layout.shape)
        return _sample(key, variables, chains, ridge, scales, layout, trials, shape)


def _plan_draws(pairs: Pairs) -> tuple[_Variables, Chains]:
    """The variables to draw, and where each pair finds its own."""
    xp: Any = np if pairs.max_size is None else jnp
    m = xp.minimum(pairs.n, pairs.d)
    first_y = abs(pairs.n - pairs.d) + (pairs.d <= pairs.n)
    if pairs.max_size is None:
        x_dof = np.arange(1, m.max() + 1)
        # The union of the ranges, so that n = 10^6 with d = 10 draws 20 numbers.
        edges = np.bincount(np.r_[first_y, first_y + m], np.repeat([1, -1], len(m)))
        y_dof = np.flatnonzero(edges.cumsum())
        y_row = np.searchsorted(y_dof, first_y)
    else:
        x_dof = y_dof = np.arange(1, pairs.max_size + 1)
        y_row = first_y - 1
    labels, dof = np.r_[2 * x_dof, 2 * y_dof + 1], np.r_[x_dof, y_dof]
    # Repeating the last variable up to a round count lets similar grids share a compilation.
    spare = (0, -len(dof) % 2 ** max(len(dof).bit_length() - 3, 4))
    variables = _Variables(*(np.pad(v, spare, "edge").astype(np.uint32) for v in (labels, dof)))
    return variables, Chains(pairs.n, pairs.d, (len(x_dof) + y_row).astype(np.int32))


@jit(static_argnames=("trials", "shape"))
def _sample(
    key: jax.Array,
    variables: _Variables,
    chains: Chains,
    ridge: jax.Array,
    scales: Scales,
    layout: Layout,
    trials: int,
    shape: checks.Shape,
) -> Risk:
    ridges = layout.by_pair(ridge)
    working = for_device(_WORKING_CELLS)
    tile = _CPU_TILE_BYTES // ridge.dtype.itemsize if on_cpu() else working
    per_trial = max(math.prod(shape), _CELLS_FOR_A_DRAW * len(variables.labels))

    def over_trials(indices: jax.Array) -> Risk:
        draws = jax.vmap(
            lambda trial: chi_square(jax.random.fold_in(key, trial), *variables, ridge.dtype),
            out_axes=1,
        )(indices)
        terms = map_chunks(
            partial(chain_terms, draws, trials_last=ridges.shape[1] < _LANES),
            chains,
            ridges,
            size=tile // (len(indices) * ridges.shape[1]),
        )
        extra_axes = tuple(range(1, 1 + len(shape) - len(layout.shape)))
        terms = jax.tree.map(
            lambda term: jnp.expand_dims(layout.restore(term.swapaxes(0, 1)), extra_axes), terms
        )
        return assemble(scales, *terms)

    size = min(working // per_trial, max(tile // ridges.shape[1], _LANES))
    return map_chunks(over_trials, jnp.arange(trials, dtype=jnp.uint32), size=size)
