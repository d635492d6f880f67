"""A coin with a Beta prior."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.scipy.special import digamma
from jax.scipy.stats import bernoulli

from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import spoiled_by
from reliability_jax._numerics.fusions import sum_of
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.typed import PyTree, jit
from reliability_jax.fit import Draws, Fit
from reliability_jax.predictive import Categorical


@pytree
class BetaPosterior(Fit):
    """Beta(a, b) over the chance of a 1. Leading axes from `vmap` are allowed.

    Attributes:
        log_evidence: The log probability of the flips, in their order.
        ok: False if an input was invalid.
    """

    a: jax.Array
    b: jax.Array
    log_evidence: jax.Array
    ok: jax.Array

    @property
    def mean(self) -> jax.Array:
        """a / (a + b)."""
        return self.a / (self.a + self.b)

    @property
    def variance(self) -> jax.Array:
        """a b / ((a + b)^2 (a + b + 1))."""
        total = self.a + self.b
        return self.mean * (self.b / total) / (total + 1)

    @property
    def moments(self) -> dict[str, tuple[jax.Array, jax.Array]]:
        """{site: (mean, standard deviation)}, named as in `rj.models.beta_bernoulli`."""
        return {"p": (self.mean, jnp.sqrt(self.variance))}

    def sample(self, key: jax.Array, draws: int) -> jax.Array:
        """Chances drawn from the posterior, `(..., draws)`. Gradients are pathwise."""
        shape = (*self.a.shape, checks.checked_count("draws", draws))
        return jax.random.beta(key, self.a[..., None], self.b[..., None], shape, self.a.dtype)

    def posterior_draws(self, key: jax.Array, x: PyTree, y: jax.Array, draws: int) -> Draws:
        """What `rj.infer.loo` and `rj.io.to_arviz` read."""
        p = self.sample(key, draws)[None]
        flips = checks.checked_vector("y", y, checks.BINARY, p.dtype)
        return Draws({"p": p}, bernoulli.logpmf(flips[None, None], p[..., None]))

    def predictive(self, key: jax.Array, x: PyTree) -> Categorical:
        """`predict` for as many rows as `x` has: the model reads no inputs."""
        return self.predict(len(x))

    def predict(self, rows: int = 1) -> Categorical:
        """The next flip, repeated for this many rows: `(..., rows, 2)`."""
        return _predict(self, checks.checked_count("rows", rows))


def beta_bernoulli(y: Numbers, *, a: Numbers = 1.0, b: Numbers = 1.0) -> BetaPosterior:
    """The posterior Beta(a + ones, b + zeros), for p ~ Beta(a, b) and y ~ Bernoulli(p).

    Args:
        y: The flips, `(n,)`, each 0 or 1. There may be none.
        a, b: Positive scalars, in which everything is differentiable.

    Example:
        >>> fit = rj.exact.beta_bernoulli([1])
        >>> print(f"{fit.mean:.4f} {fit.variance:.4f}")
        0.6667 0.0556
    """
    dtype = checks.float_dtype(y, a, b)
    return _fit(
        checks.checked_vector("y", y, checks.BINARY, dtype),
        checks.checked_scalar("a", a, checks.POSITIVE, dtype),
        checks.checked_scalar("b", b, checks.POSITIVE, dtype),
    )


@jit
def _fit(y: jax.Array, a: jax.Array, b: jax.Array) -> BetaPosterior:
    # The chain rule, flip by flip: a difference of log Beta functions cancels for a strong prior.
    heads = (y == 1).astype(int)
    before = jnp.arange(len(y))
    ones = jnp.cumsum(heads) - heads
    alike = jnp.where(heads, a + ones.astype(y.dtype), b + (before - ones).astype(y.dtype))
    log_evidence = spoiled_by(jnp.sum(jnp.log(alike / (a + b + before.astype(y.dtype)))), y.sum())
    a, b = a + y.sum(), b + (1 - y).sum()
    return BetaPosterior(a, b, log_evidence, jnp.isfinite(a + b))


@jit(static_argnames="rows")
def _predict(fit: BetaPosterior, rows: int) -> Categorical:
    counts = jnp.repeat(jnp.stack([fit.b, fit.a], axis=-1)[..., None, :], rows, axis=-2)
    total = counts.sum(axis=-1, keepdims=True)
    # The mutual information between the flip and the chance.
    gain = sum_of(counts / total * (_excess(counts) - _excess(total)), axis=-1)
    return Categorical(probs=counts / total, epistemic_entropy=jnp.maximum(gain, 0))


def _excess(x: jax.Array) -> jax.Array:
    """digamma(x + 1) - log(x), by its series where the two would cancel."""
    inverse = 1 / jnp.maximum(x, 100)
    series = inverse * (1 / 2 - inverse * (1 / 12 - inverse**2 * (1 / 120 - inverse**2 / 252)))
    return jnp.where(x > 100, series, digamma(x + 1) - jnp.log(x))
