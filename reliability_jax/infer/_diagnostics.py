"""Whether Markov chains have mixed."""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import float_dtype
from reliability_jax._numerics.extremes import largest, smallest
from reliability_jax._numerics.gradients import without_gradient
from reliability_jax._numerics.maps import map_chunks
from reliability_jax._numerics.memory import for_device
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit, vmap
from reliability_jax.infer._digits import MethodInfo
from reliability_jax.infer._info import FEW_EFFECTIVE
from reliability_jax.infer._mixing import rhat_and_ess
from reliability_jax.posterior import (
    SampledPosterior,
)

FEWEST_DRAWS = 8
_HIGHEST_RHAT = 1.01
_ESS_FOR_A_CHAIN = 100
_CHUNK_VALUES = 2**21


@pytree
class ChainInfo(MethodInfo):
    """What draws alone show.

    Attributes:
        rhat: The largest split, rank-normalised R-hat of any parameter. It must be at most 1.01.
        ess: The smallest effective sample size, in the bulk or the tails. It must be at least 100
            for each chain.
        each_rhat, each_ess: The same for each unconstrained parameter, in the shape of z.
    """

    rhat: jax.Array
    ess: jax.Array
    each_rhat: PyTree
    each_ess: PyTree

    remedies: ClassVar = {
        "rhat": (
            "The chains disagree or are stuck (R-hat {rhat:.3f}, where at most 1.01 is wanted). "
            "Run them longer; if they sit in different modes, use smc."
        ),
        "ess": FEW_EFFECTIVE,
    }

    @classmethod
    def _of_chains(cls, draws: PyTree, problems: Mapping[str, jax.Array], **fields: object) -> Self:
        """A sampler's report: `diagnose(draws)`, with its own problems and fields."""
        mixing = diagnose(draws)
        figures = {name: getattr(mixing, name) for name in ("rhat", "ess", "each_rhat", "each_ess")}
        return cls.judged(mixing.problems | dict(problems), **figures, **fields)


@without_gradient
def diagnose(draws: PyTree) -> ChainInfo:
    """R-hat and effective sample sizes, for the draws of your own sampler.

    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), arXiv:1903.08008.

    Args:
        draws: A `SampledPosterior`, or a pytree of arrays `(chains, draws, ...)`. One chain is
            enough, since each is split in two.

    Example:
        >>> print(rj.infer.diagnose(jax.random.normal(jax.random.key(0), (4, 1000))).ok)
        True
    """
    if isinstance(draws, SampledPosterior):
        if draws.batch_shape:
            return vmap(diagnose)(draws)
        draws = draws.unconstrained_draws
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(draws)]
    lead = {shape[:2] for shape in shapes}
    if len(lead) != 1 or len(shapes[0]) < 2 or shapes[0][1] < FEWEST_DRAWS:
        raise InputError(
            f"draws must share the axes (chains, draws), with {FEWEST_DRAWS} draws or more, "
            f"but have the shapes {shapes}"
        )
    return _diagnose(draws)


@jit
def _diagnose(draws: PyTree) -> ChainInfo:
    leaves, structure = jax.tree.flatten(draws)
    chains, length = leaves[0].shape[:2]
    series = jnp.concatenate([x.reshape(chains, length, -1) for x in leaves], axis=-1)
    series = series.astype(float_dtype(series))

    size = for_device(_CHUNK_VALUES) // (chains * length)
    rhat, ess = map_chunks(jax.vmap(rhat_and_ess), jnp.moveaxis(series, -1, 0), size=size)

    def by_leaf(values: jax.Array) -> PyTree:
        parts = jax.lax.split(values, [leaf[0, 0].size for leaf in leaves])
        return jax.tree.unflatten(
            structure, [p.reshape(x.shape[2:]) for p, x in zip(parts, leaves, strict=True)]
        )

    problems = {
        "not_finite": ~jnp.isfinite(series).all(),
        "rhat": ~(rhat <= _HIGHEST_RHAT).all(),
        "ess": ~(ess >= _ESS_FOR_A_CHAIN * chains).all(),
    }
    return ChainInfo.judged(
        problems,
        rhat=largest(rhat),
        ess=smallest(ess),
        each_rhat=by_leaf(rhat),
        each_ess=by_leaf(ess),
    )
