"""What `laplace` returns, and how it predicts."""

import math
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.maps import map_bounded
from reliability_jax._numerics.pytree import path_name, pytree, static
from reliability_jax._numerics.typed import vmap
from reliability_jax.bnn._curvature import Curvature, Whiten, lower_root
from reliability_jax.bnn._fitted import Draw, Drawer, Fitted, Forecast, Member
from reliability_jax.bnn._inputs import Inputs, take
from reliability_jax.bnn._kronecker import Blocks
from reliability_jax.bnn._last_layer import LastLayer, Places
from reliability_jax.bnn._likelihoods import marginal_outputs
from reliability_jax.bnn._low_rank import LowRank
from reliability_jax.bnn._network import of_row, outputs

_FEW_OUTPUTS, _DRAWS = 32, 100


@pytree
class Laplace(Fitted):
    """A Gaussian about `params`.

    With "kronecker" over all weights or "low_rank", and up to 32 outputs, a linearised `predict`
    draws from each row's own normal over its outputs. Each row's distribution is the same as from
    drawn weights, but a member is no one function across rows: `posterior_draws` gives those.

    Attributes:
        log_evidence: The approximate log p(y | x), with the weights outside the subset held fixed.
        linearised: Whether predictions use the network's tangent at `params`.
    """

    log_evidence: jax.Array
    _curvature: Curvature | Blocks | LowRank
    _places: Places | None = static()
    linearised: bool = static()

    remedies: ClassVar = Fitted.remedies | {
        "wide_prior": (
            "The prior that the evidence chose makes the predictions worse than those of the "
            "trained weights alone (see info.excess_nll), as is usual for a network that meets its "
            "training rows closely. Give tune_prior='validation' and validation=(x, y)."
        ),
        "low_rank": (
            "The rank leaves out much of the curvature (see info.left_out), so the variances and "
            "the evidence are too large. Raise rank, or use curvature='kronecker'."
        ),
        "rounded_factors": (
            "The noise is so small that rounding in the Kronecker factors outweighs the prior, so "
            "variances away from the data are wrong. Use float64, or curvature='full'."
        ),
    }

    @property
    def blocks(self) -> dict[tuple[str, ...], str]:
        """The form of each block of the curvature, by the paths of its weights in `params`."""
        names = [path_name(path) for path, _ in jax.tree.leaves_with_path(self.params)]
        curvature = self._curvature
        if isinstance(curvature, LowRank):
            return {tuple(names): "low_rank"}
        if isinstance(curvature, Blocks):
            blocks = list(zip(curvature.places, curvature.blocks, strict=True))
        else:
            blocks = [(self._places or tuple(range(len(names))), curvature)]
        return {
            tuple(names[place] for place in places): ("diagonal", "full", "kronecker")[
                len(own.bases)
            ]
            for places, own in blocks
        }

    @property
    def _layer(self) -> LastLayer | None:
        return (
            LastLayer(self._apply, self.params, self.state, self._places) if self._places else None
        )

    def _drawer(self, x: Inputs) -> Drawer:
        (flat, unravel), layer, curvature = ravel_pytree(self.params), self._layer, self._curvature
        shape = flat.shape if layer is None else curvature.values.shape
        if layer is not None:
            (centre, features), moved = map_bounded(layer.run, x), layer.mover(x)

        def network(flat: jax.Array) -> jax.Array:
            return outputs(self._apply, unravel(flat), self.state, x)

        def draw(key: jax.Array, _: jax.Array) -> Draw:
            white = jax.random.normal(key, shape, curvature.values.dtype)
            if isinstance(curvature, Blocks):
                layers = curvature.layers(self._apply, self.params, self.state, take(x, 0))
                move = curvature.move(layers, self.prior_std, white)
            else:
                move = curvature.move(self.prior_std, white)
            if layer is not None:
                params, out = moved(move), centre + matmul(features, move)
            elif self.linearised:
                params, out = unravel(flat + move), jnp.add(*jax.jvp(network, (flat,), (move,)))
            else:
                params, out = unravel(flat + move), network(flat + move)
            return Draw(self._weights._replace(params=params), out, -jnp.sum(white**2) / 2)

        return draw

    def _members(self, x: Inputs, draws: int) -> tuple[Member, int]:
        if not self.linearised:
            return super()._members(x, draws)
        like = jax.eval_shape(outputs, self._apply, self.params, self.state, x)
        noise, count = self._weights.noise, like.shape[1]
        if leading := marginal_outputs(self._likelihood, like):
            out, covariance = self._normals(x, leading)
            return lambda *_: Forecast(out, noise, covariance), 1
        if isinstance(self._curvature, Curvature) or count > _FEW_OUTPUTS:
            return super()._members(x, draws)
        # A backward pass for each output costs far less than a forward pass for each draw.
        forecast = self._from_white(x, count)
        return lambda key, _: forecast(jax.random.normal(key, (count,), like.dtype)), draws

    def _from_white(self, x: Inputs, count: int) -> Callable[[jax.Array], Forecast]:
        """From a standard normal number for each output to a draw of each row's outputs."""
        out, covariance = self._normals(x, count)
        roots = vmap(lower_root)(covariance)
        return lambda white: Forecast(out + matmul(roots, white), self._weights.noise)

    def _excess_losses(self, key: jax.Array, x: Inputs, y: jax.Array) -> jax.Array:
        """`_losses` less `_plain_losses`, with as little noise from draws as can be had."""
        like = jax.eval_shape(outputs, self._apply, self.params, self.state, x)
        is_exact = marginal_outputs(self._likelihood, like)
        if is_exact or not self.linearised or like.shape[1] > _FEW_OUTPUTS:
            return self._losses(key, x, y) - self._plain_losses(x, y)
        # The centre, and fixed draws in opposite pairs. Unpaired ones would move the loss in
        # proportion to their spread, and hide a narrow posterior's gain, which goes by its square.
        half = np.random.default_rng(0).standard_normal((_DRAWS // 2, like.shape[1]))
        whites = jnp.asarray(np.vstack([0 * half[:1], half, -half]), like.dtype)
        forecast = self._from_white(x, like.shape[1])
        each = vmap(lambda white: forecast(white).log_prob(self._likelihood, y))(whites)
        return each[0] + math.log(_DRAWS) - jax.nn.logsumexp(each[1:], axis=0)

    def _plain_losses(self, x: Inputs, y: jax.Array) -> jax.Array:
        """Each row's NLL under the trained weights alone."""
        out = outputs(self._apply, self.params, self.state, x)
        return -self._likelihood.log_prob(out, self._weights.noise, y)

    def _losses(self, key: jax.Array, x: Inputs, y: jax.Array) -> jax.Array:
        """Each row's NLL, with the same draws at each call."""
        member, count = self._members(x, _DRAWS)

        def log_probs(key: jax.Array, number: jax.Array) -> jax.Array:
            return member(key, number).log_prob(self._likelihood, y)

        keys = jax.random.split(jax.random.clone(key), count)
        return math.log(count) - jax.nn.logsumexp(
            map_bounded(log_probs, keys, jnp.arange(count)), 0
        )

    def _normals(self, x: Inputs, count: int) -> tuple[jax.Array, jax.Array]:
        """Each row's outputs, and the covariance of the first `count` under the tangent."""
        whitener = self._whitener(take(x, 0), count)

        def normal(row: Inputs) -> tuple[jax.Array, jax.Array]:
            out, whiten = whitener(row)
            directions = jnp.eye(count, len(out), dtype=out.dtype)
            if count <= _FEW_OUTPUTS:
                parts = [part.reshape(count, -1) for part in vmap(whiten)(directions)]
                return out, jnp.asarray(sum(matmul(part, part.T) for part in parts))

            def half_variance(direction: jax.Array) -> jax.Array:
                return jnp.asarray(sum(jnp.sum(part**2) for part in whiten(direction))) / 2

            # Column by column, so that the slopes of all the outputs are never held together.
            return out, map_bounded(jax.grad(half_variance), directions)[:, :count]

        return map_bounded(normal, x)

    def _whitener(self, like: Inputs, count: int) -> Callable[[Inputs], tuple[jax.Array, Whiten]]:
        """From a row like this one to its outputs and its whitened slopes."""
        layer, curvature = self._layer, self._curvature
        if isinstance(curvature, Blocks):
            layers = curvature.layers(self._apply, self.params, self.state, like)
            return lambda row: curvature.whitener(layers, self.prior_std, row, count)

        def whitener(row: Inputs) -> tuple[jax.Array, Whiten]:
            if layer is not None:
                out, features = layer.run(row)
                return out, lambda d: [curvature.times_root(self.prior_std, jnp.outer(features, d))]
            out, pull = jax.vjp(lambda own: of_row(self._apply, own, self.state, row), self.params)
            return out, lambda d: [curvature.times_root(self.prior_std, ravel_pytree(pull(d))[0])]

        return whitener
