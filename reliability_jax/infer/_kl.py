"""The KL divergence between two Gaussians."""

from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp

from reliability_jax._numerics.linalg import lower_solve, plain_cholesky
from reliability_jax._numerics.typed import jit
from reliability_jax.exact import LinearPosterior
from reliability_jax.posterior import GaussianPosterior

Gaussian: TypeAlias = GaussianPosterior | LinearPosterior


def kl(q: Gaussian, p: Gaussian) -> jax.Array:
    """KL(q, p) = E_q[log q - log p] between two Gaussians, in closed form and differentiable.

    With means m and covariances C in k dimensions, it is
    (tr(C_p^-1 C_q) + (m_q - m_p)' C_p^-1 (m_q - m_p) - k + log det C_p - log det C_q) / 2.
    Leading axes broadcast. Against a posterior that is not Gaussian, use `compare`.

    Example:
        >>> joint = rj.log_joint(rj.models.normal_mean, {"y": [0.0]})
        >>> q, p = rj.GaussianPosterior(joint, [1.0], 1.0), rj.GaussianPosterior(joint, [0.0], 1.0)
        >>> print(rj.infer.kl(q, p))
        0.5
    """
    for name, value in (("q", q), ("p", p)):
        if not isinstance(value, Gaussian):
            raise TypeError(f"{name} must be a Gaussian, not a {type(value).__name__}")
    return _gaussian_kl(q, p)


@jit
def _gaussian_kl(q: Gaussian, p: Gaussian) -> jax.Array:
    diagonal = all(isinstance(x, GaussianPosterior) and x.is_diagonal for x in (q, p))

    def parts(x: Gaussian) -> tuple[jax.Array, jax.Array]:
        if isinstance(x, LinearPosterior):
            return x.mean, plain_cholesky(x.covariance)
        return x.loc, x.scale if diagonal else x._factor

    def one(
        q_loc: jax.Array, q_scale: jax.Array, p_loc: jax.Array, p_scale: jax.Array
    ) -> jax.Array:
        if diagonal:
            shift, ratio = (q_loc - p_loc) / p_scale, q_scale / p_scale
        else:
            whiten = partial(lower_solve, p_scale)
            shift, ratio = whiten(q_loc - p_loc), whiten(q_scale)
        volume = jnp.log(ratio if diagonal else jnp.diagonal(ratio)).sum()
        return (jnp.sum(shift**2) + jnp.sum(ratio**2) - len(shift)) / 2 - volume

    each = "(n),(n)" if diagonal else "(n),(n,n)"
    with jax.numpy_rank_promotion("allow"):
        over_fits = jnp.vectorize(one, signature=f"{each},{each}->()")
        return jnp.asarray(over_fits(*parts(q), *parts(p)))
