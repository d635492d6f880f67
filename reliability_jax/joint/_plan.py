"""Before a prediction: the arguments that the model gets, and what becomes of each latent."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import Shape
from reliability_jax.joint import _trace
from reliability_jax.joint._arguments import RESERVED, Arguments
from reliability_jax.joint._carried import Fate, carried, holds, whole_shape
from reliability_jax.joint._coordinates import made_up_z
from reliability_jax.joint._joint import LogJoint
from reliability_jax.joint._numpyro import numpyro_model
from reliability_jax.joint._row_latents import TIES, row_latents, ties_rows
from reliability_jax.joint._survey import Survey, survey


class Plan:
    """For one site, some new arguments, and the user's `keep` and `redraw`.

    Attributes:
        found: The survey of the fitted model.
        values: The model's arguments.
        unset: The row arguments among them that are None because they were not given.
        same_rows: Whether the rows that were given begin with the fitted ones.
        fates: For each latent that is not simply kept, its own.
        faults: {message: whether it applies}, for what only the values of the arguments show.
    """

    def __init__(
        self,
        joint: LogJoint,
        new: Mapping[str, Any],
        site: str,
        keep: tuple[str, ...],
        redraw: Mapping[str, jax.Array | bool | None],
    ) -> None:
        self._joint, self._new, self._site = joint, new, site
        self._model = model = numpyro_model(joint._model, "predict")
        self.found = found = survey(model.fn, joint._arguments, joint.dtype)
        self._rows = model.rows or _as_long_as(site, found, joint._arguments)
        self._own = row_latents(model.fn, joint._arguments, joint.dtype, self._rows, found)
        given = [name for name in self._rows if new.get(name) is not None]
        # Of the site's own data, only the shape is read.
        self._inputs = {name: new[name] for name in given if name != found.observed.get(site)}
        self.same_rows = _begins_with(self._inputs, joint.arguments)
        self.faults: dict[str, jax.Array] = {}

        of_rows = [k for k in found.latents if k in self._own.obstacles or k in found.scans]
        undecided = [name for name in of_rows if name not in keep and name not in redraw]
        self._choose_values(goes_on=any(name in found.scans for name in undecided))
        self._require_history()
        self.fates = self._row_fates(undecided)
        # Imputed values belong to the rows that they were put in, whatever their shape.
        for name, filled in found.filling.items():
            if filled & self._inputs.keys() and name not in (*keep, *of_rows):
                self.fates[name] = Fate(~self.same_rows, may_shrink=True)
        for name, entries in redraw.items():
            spares = entries is None and name not in of_rows
            self.fates[name] = Fate(True if entries is None else entries, spares_added=spares)
        for name in redraw:
            self._require_reached(name)
        self._require_fitted_rows_unmoved(
            [k for k in found.continuous if k not in (*keep, *of_rows)]
        )

    def _choose_values(self, *, goes_on: bool) -> None:
        """Row arguments that are not given are None. But a forecast may need the fitted ones."""
        fitted, rows = self._joint._arguments.values(), self._model.rows
        self.unset = [name for name in rows if name not in self._new]
        self.values = fitted | dict.fromkeys(self.unset) | dict(self._new)
        if rows and len(self.unset) == len(rows) and (goes_on or not self._traced_shapes()):
            self.values, self.unset = fitted | dict(self._new), []

    @cached_property
    def _new_shapes(self) -> dict[str, Shape]:
        """Traced once, and only after `values` is settled."""
        return self._traced_shapes()

    def _traced_shapes(self) -> dict[str, Shape]:
        """Those of the sample sites under the new arguments, or none if the model fails on them."""
        shapes: dict[str, Shape] = {}

        def note() -> None:
            origin = partial(_trace.origin, dtype=self._joint.dtype)
            for name, site in _trace.run(self._model.fn, self.values, origin).items():
                if site["type"] == "sample":
                    shapes[name] = jnp.shape(site["value"])

        try:
            jax.eval_shape(note)
        except _trace.MODEL_ERRORS:
            return {}
        return shapes

    def _require_history(self) -> None:
        """An autoregression that is given further rows, but not its past, would start again."""
        read = self.found.inputs.get(self._site, frozenset())
        fitted = self._joint._arguments.arrays
        longer = any(
            len(jax.tree.leaves(x)[0]) > len(fitted[k][0]) for k, x in self._inputs.items()
        )
        if longer and (lost := [name for name in self.unset if name in read]):
            message = (
                f"the site {self._site!r} reads its past from {lost[0]!r}, which was not given. To "
                "forecast, give it as it was fitted; to start a new series, give it as None"
            )
            self.faults[message] = self.same_rows

    def _row_fates(self, names: list[str]) -> dict[str, Fate]:
        """Latents of independent rows are drawn afresh. If any ties rows together, all go on."""
        if not names:
            return {}
        found, shapes = self.found, self._new_shapes
        has_room = all(holds(shapes[k], found.value_shapes[k]) for k in names if k in shapes)
        fits = self.same_rows & has_room
        continuous = [name for name in names if name in found.continuous]
        if tying := [k for k in names if self._own.obstacles.get(k) or k in found.scans]:
            self._refuse_unless(fits, tying[0])
            return dict.fromkeys(names, Fate())

        goes_on = [fits] if self._extends_each_row(shapes) else []
        if continuous:
            joint = jax.lax.stop_gradient(self._joint)
            z = made_up_z(joint._layout)
            tied = ties_rows(self._model, joint._arguments, z, continuous, self._own.axes)
            # The latent itself is predicted by its distribution, which is right only if fresh.
            self._refuse_unless(~tied | (fits & (self._site not in names)), continuous[0])
            goes_on.append(tied)
        fresh = ~jnp.stack(goes_on).any() if goes_on else True
        return dict.fromkeys(names, Fate(fresh, may_shrink=True))

    def _extends_each_row(self, shapes: Mapping[str, Shape]) -> bool:
        """Whether the rows are series or groups, which are asked about further or other steps."""
        for name, axis in self._own.axes.items():
            old, new = self.found.value_shapes[name], shapes.get(name, ())
            if (
                len(old) == len(new)
                and old[:axis] + old[axis + 1 :] != new[:axis] + new[axis + 1 :]
            ):
                return True
        arrays = Arguments.of(self._new).arrays
        changed = {name for name, own in arrays.items() if any(array.ndim for array in own)}
        is_panel = len(self.found.value_shapes.get(self._site, ())) > 1
        return is_panel and bool(changed) and not changed & set(self._rows)

    def _refuse_unless(self, allowed: jax.Array, name: str) -> None:
        message = (
            f"the latent site {name!r} cannot be drawn for new rows: "
            f"{self._own.obstacles.get(name) or TIES}. To forecast, give the fitted rows followed "
            "by the new ones. Otherwise name it in keep=, for its fitted values, or in redraw=, "
            "for a new series"
        )
        self.faults[message] = ~allowed

    def _require_fitted_rows_unmoved(self, names: list[str]) -> None:
        """Entries that are added to a latent follow its prior only if no fitted row reads them.

        All rows do where effects are centred on their mean. So draw them twice, and compare.
        """
        found, joint = self.found, jax.lax.stop_gradient(self._joint)
        others = {k: v for k, v in self._new.items() if k not in self._rows}
        kept = [k for k in names if self.fates.get(k, Fate(spares_added=True)).spares_added]
        shapes = found.value_shapes | (self._new_shapes if others and kept else {})
        if not (grown := [name for name in kept if shapes[name] != found.value_shapes[name]]):
            return
        values = joint._arguments.values() | jax.lax.stop_gradient(Arguments.of(others)).values()
        fitted = joint.constrain(made_up_z(joint._layout))

        def latent(site: _trace.Site) -> jax.Array | None:
            name = site["name"]
            if name in grown or (name in fitted and whole_shape(site) == fitted[name].shape):
                return carried(site, fitted[name], Fate())
            return _trace.origin(site, joint.dtype)

        def terms(key: jax.Array) -> jax.Array:
            sites = _trace.run(self._model.fn, values, latent, key)
            logs = {k: _trace.density(sites[k]) for k in found.data_sites if k in sites}
            same = [own.ravel() for name, own in logs.items() if own.shape == found.shapes[name]]
            return jnp.concatenate([jnp.zeros(0, joint.dtype), *same])

        try:
            first, second = jax.lax.map(terms, jax.random.split(jax.random.key(0)))
        except _trace.MODEL_ERRORS:
            return  # the new arguments do not go with the fitted rows
        message = (
            f"the entries that are added to {grown} would change the fitted rows, as when effects "
            "are centred on their mean, so the posterior does not hold for them. Give the new "
            "groups a site of their own, or fit with all the groups"
        )
        self.faults[message] = ~jnp.isclose(first, second, 1e-4, 1e-4, equal_nan=True).all()

    def _require_reached(self, name: str) -> None:
        """Refuse to redraw a latent whose only way to the site is through one that is kept."""
        found, shapes = self.found, self._new_shapes
        sources = found.sources.get(self._site) or found.value_sources.get(self._site)
        reached = set(sources.latents) if sources else set(found.latents)
        for other in reversed(list(found.latents)):
            moves = other in self.fates or shapes.get(other) != found.value_shapes[other]
            if other in reached and moves:
                reached |= found.sources[other].latents
        children = [k for k in found.latents if k in reached and name in found.sources[k].latents]
        if name not in reached and children:
            raise InputError(
                f"redrawing {name!r} would change nothing, since its child {children[0]!r} keeps "
                "its fitted values. Name that in redraw= too"
            )


def _begins_with(new: Mapping[str, Any], fitted: Mapping[str, Any]) -> jax.Array:
    """Whether each of these arguments is the fitted one, perhaps with more rows after it."""
    same = [jnp.array(True)]
    for name in new:
        for a, b in zip(jax.tree.leaves(new[name]), jax.tree.leaves(fitted[name]), strict=False):
            if not holds(jnp.shape(a), jnp.shape(b)):
                return jnp.array(False)
            # Exactly, since one date is very near to the next.
            start = jnp.asarray(a)[tuple(map(slice, jnp.shape(b)))]
            start = start.astype(b.dtype) if jnp.result_type(b).kind == "f" else start
            same.append(jnp.array_equal(start, b, equal_nan=True))
    return jnp.stack(same).all()


def _as_long_as(site: str, found: Survey, fitted: Arguments) -> tuple[str, ...]:
    """If the rows are not named, they are whatever is as long as the data that is predicted."""
    shapes = [found.shapes[k] for k in found.observed if k == site or site not in found.observed]
    counts = {shape[:1] for shape in shapes if shape}
    return tuple(
        name
        for name, arrays in fitted.arrays.items()
        if arrays and name not in RESERVED and all(array.shape[:1] in counts for array in arrays)
    )
