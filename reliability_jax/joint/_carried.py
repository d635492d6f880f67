"""What becomes of each fitted latent in a prediction: it is kept, goes on, or is drawn afresh."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import Shape
from reliability_jax._numerics.linalg import lower_solve, matmul
from reliability_jax.joint import _trace


class Fate(NamedTuple):
    """One latent's.

    Attributes:
        fresh: Whether its fitted entries are drawn afresh. It may be traced, or differ by entry.
        spares_added: Whether, if the site has grown, only the added entries are drawn after all.
        may_shrink: Whether it may have lost entries, which then are all drawn afresh.
    """

    fresh: jax.Array | bool = False
    spares_added: bool = False
    may_shrink: bool = False


def carried(site: _trace.Site, fitted: jax.Array, fate: Fate) -> jax.Array | None:
    """A latent's value in the new run, or None for a draw. In a scan it is one step's."""
    shape, scan = whole_shape(site), _trace.scan_of(site)
    grown = holds(shape, fitted.shape)
    fresh = False if fate.spares_added and grown and shape != fitted.shape else fate.fresh
    if fresh is True or (fate.may_shrink and not grown):
        return None
    if not grown or (scan and scan.reverse and shape != fitted.shape):
        raise InputError(
            f"the site {site['name']!r} was fitted with shape {fitted.shape}, but the new "
            f"arguments give it shape {shape}. Give the fitted steps or groups first and the new "
            "ones after them, or name it in redraw="
        )
    if fresh is False and shape == fitted.shape:
        return _trace.at_step(site, fitted)

    drawn = _trace.drawn(site).astype(fitted.dtype)
    if (step := _trace.step_of(site)) is None:
        value = _continued(site, fitted, drawn)
    else:
        known = _continued(site, fitted[jnp.minimum(step, len(fitted) - 1)], drawn)
        value = jnp.where(step < len(fitted), known, drawn)
    return jnp.where(_trace.at_step(site, _by_entry(site, fresh, shape)), drawn, value)


def holds(shape: Shape, smaller: Shape) -> bool:
    """Whether it is at least as long along every axis."""
    return len(shape) == len(smaller) and all(map(int.__ge__, shape, smaller))


def whole_shape(site: _trace.Site) -> Shape:
    """That of a draw, over all the steps of a scan."""
    scan = _trace.scan_of(site)
    return (*((scan.length,) if scan else ()), *_trace.draw_shape(site))


def _by_entry(site: _trace.Site, fresh: Any, shape: Shape) -> jax.Array:
    """Booleans for the site's first axes, against all of them."""
    fresh = jnp.asarray(fresh)
    separate = shape[: len(shape) - _trace.unwrapped(site["fn"]).event_dim]
    if fresh.shape != separate[: fresh.ndim]:
        raise InputError(
            f"redraw has shape {fresh.shape} for the site {site['name']!r}, whose independent "
            f"entries have shape {separate}"
        )
    return jnp.broadcast_to(jnp.expand_dims(fresh, range(fresh.ndim, len(shape))), shape)


def _continued(site: _trace.Site, fitted: jax.Array, drawn: jax.Array) -> jax.Array:
    """A draw of the whole site, made one that begins with the fitted entries."""
    if drawn.shape == fitted.shape:
        return fitted
    fn, start = _trace.unwrapped(site["fn"]), tuple(map(slice, fitted.shape))
    if _trace.has_no_prior(site):
        raise InputError(f"the site {site['name']!r} has grown, but has no prior to draw from")
    if drawn.shape[drawn.ndim - fn.event_dim :] == fitted.shape[fitted.ndim - fn.event_dim :]:
        return drawn.at[start].set(fitted)

    count, miss = fitted.shape[-1], fitted - drawn[start]
    if isinstance(fn, dist.GaussianRandomWalk):
        shift = miss[..., -1:]
    elif isinstance(fn, dist.MultivariateNormal) and fitted.ndim == 1:
        # Kriging moves a joint draw to one from the conditional distribution.
        factor = fn.scale_tril
        shift = matmul(factor[count:, :count], lower_solve(factor[:count, :count], miss))
    else:
        raise InputError(
            f"the site {site['name']!r} has grown, but its {type(fn).__name__} ties its entries "
            "together. Give the new entries a site of their own"
        )
    return drawn.at[start].set(fitted).at[(*start[:-1], slice(count, None))].add(shift)
