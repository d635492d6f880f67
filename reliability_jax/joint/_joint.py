"""The object that every inference method reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import DType, Numbers
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.pytree import pytree, static
from reliability_jax._numerics.typed import PyTree, jit, map_leaves
from reliability_jax.joint._arguments import FIXED_PARAMS, FREE_PARAMS, PICKED_ROWS, Arguments
from reliability_jax.joint._coordinates import Coordinates, made_up_z
from reliability_jax.joint._layout import Layout
from reliability_jax.joint._model import Model, Terms
from reliability_jax.joint._numpyro import numpyro_model
from reliability_jax.joint._rows import masked, row_count
from reliability_jax.joint._start import Validity, given_start, require_start, search

# From {site: its draw} to the arguments that would record that data.
Record: TypeAlias = Callable[[dict[str, jax.Array]], Mapping[str, Any]]
RECORD_ADVICE = (
    "give record=, a function from {site: its draw} to the arguments that would record it"
)


@pytree
class LogJoint:
    """log p(z, data) for unconstrained z. Make one with `rj.log_joint`, or `from_functions`.

    With parameters theta = constrain(z), and exponents a and b that are 1 until `tempered`:

        log_density(z) = a sum_i log p(row_i | theta) + b log p(theta) + log |det d theta / dz|

    It is a pytree whose leaves are the data and hyperparameters, so pass it through `jit`, `vmap`
    and `grad`. Its methods take one z and one data set; map them for more.

    Attributes:
        mask: Which rows count, or None.
        likelihood_power: a.
        prior_power: b.
    """

    mask: jax.Array | None
    likelihood_power: jax.Array
    prior_power: jax.Array
    # What makes a minibatch unbiased.
    _row_scale: jax.Array
    _arguments: Arguments
    _start: Arguments
    _model: Model = static()
    _layout: Layout = static()

    def __repr__(self) -> str:
        return f"<LogJoint over {self._layout.named_shapes}, with the rows in {self._model.rows}>"

    @classmethod
    def from_functions(
        cls,
        log_prior: Callable[[Any], Any],
        log_likelihood: Callable[[Any, Any], Any] | None,
        init: PyTree,
        data: PyTree = None,
        *,
        mask: Numbers | None = None,
    ) -> LogJoint:
        """A log-joint without NumPyro, for any pytree z of unconstrained arrays.

        Args:
            log_prior: z -> a scalar. To trace its hyperparameters without compiling again, bind
                them with `jax.tree_util.Partial`; the other functions take that too.
            log_likelihood: (z, data) -> one term for each row. None leaves the prior as the target.
            init: A starting z, or a function from a key to one.
            data: A pytree of arrays whose first axis is the rows.
            mask: As in `rj.log_joint`.

        Example:
            >>> joint = rj.LogJoint.from_functions(
            ...     lambda z: -z**2 / 2, lambda z, y: -(y - z)**2 / 2, 0.0, jnp.array([1.0, 3.0])
            ... )
            >>> joint.log_likelihood(1.0)
            Array([-0., -2.], dtype=float32)
        """
        arguments = Arguments.of(
            {"log_prior": log_prior, "log_likelihood": log_likelihood, "data": data}
        )
        rows = ("data",) if arguments.arrays["data"] else ()
        arguments, hidden = masked(arguments, rows, mask)
        start = Arguments.of({"init": init if callable(init) else _floats(init)})
        z = jax.eval_shape(given_start, jax.random.key(0), start)
        # An array of the dtype stands in for a start that was only traced.
        like = (np.zeros((), leaf.dtype) for leaf in jax.tree.leaves(z) if not leaf.weak_type)
        layout = Layout.of(z, arguments_dtype(arguments, *like))
        model = Model(rows, None if rows else "there is no data")
        one = jnp.ones((), layout.dtype)
        joint = cls(hidden, one, one, one, arguments, start, model, layout)
        terms = jax.eval_shape(cls._terms, joint, z)
        if terms.prior.shape:
            raise InputError(f"log_prior must give a scalar, not shape {terms.prior.shape}")
        wanted = (row_count(arguments, rows),) if rows else (terms.rows.size,)
        if terms.rows.shape != wanted:
            raise InputError(
                f"log_likelihood must give one term for each row, {wanted}, not {terms.rows.shape}"
            )
        joint._require_start()
        return joint

    @property
    def size(self) -> int:
        """The number of unconstrained parameters."""
        return self._layout.size

    @property
    def dtype(self) -> DType:
        """The floating type of z, which follows the arguments."""
        return self._layout.dtype

    @property
    def arguments(self) -> dict[str, Any]:
        """The model's arguments by name."""
        return self._arguments.given()

    @property
    def _coordinates(self) -> Coordinates:
        """The map from vectors to parameters, which a posterior keeps."""
        anchor = cast(jax.Array, np.zeros(self.prior_power.shape, bool))  # costs no program
        return Coordinates(anchor, self._arguments, self._model, self._layout)

    def log_density(self, z: PyTree) -> jax.Array:
        """`log_prior(z) + log_likelihood(z).sum()`: the target of every sampler."""
        terms = self._terms(z)
        return terms.prior + terms.log_jacobian + terms.rows.sum()

    def log_prior(self, z: PyTree) -> jax.Array:
        """The tempered log prior of z, the Jacobian, and any observations outside the rows."""
        terms = self._terms(z)
        return terms.prior + terms.log_jacobian

    def log_likelihood(self, z: PyTree) -> jax.Array:
        """Each row's tempered log likelihood, `(rows,)`, and 0 for a masked row."""
        return self._terms(z).rows

    def log_jacobian(self, z: PyTree) -> jax.Array:
        """log |det d theta / dz|. Subtract it from `log_density` for the density of theta."""
        return self._terms(z).log_jacobian

    def init(self, key: jax.Array) -> PyTree:
        """A starting z at which the density is finite, or NaN if none is found.

        A NumPyro model starts at its `init`, or else uniformly in [-2, 2], and further out if that
        fails. It prefers a point with a finite gradient.
        """
        model = Partial(LogJoint.log_density, self), Partial(LogJoint.constrain, self)
        return search(key, self._validity, self._start, self._layout, model)[0]

    def constrain(self, z: PyTree, *, deterministic: bool = False) -> PyTree:
        """{site: value} for the latent sites, and for the deterministic ones if asked."""
        return _constrain(self, self._layout.checked(z), deterministic)

    def unconstrain(self, params: PyTree) -> PyTree:
        """The z of {site: value}. Other names, such as deterministic sites, are ignored."""
        z = self._layout.checked(_unconstrain(self, _floats(params, self.dtype)), "params")
        for path, leaf in [] if checks.is_traced(z) else jax.tree.leaves_with_path(z):
            if not np.isfinite(leaf).all():
                raise InputError(f"params{jax.tree_util.keystr(path)} is not inside its support")
        return z

    def flatten(self, z: PyTree) -> jax.Array:
        """z as a vector `(..., size)`, with the sites in alphabetical order."""
        return self._layout.flatten(z)

    def unflatten(self, flat: Numbers) -> PyTree:
        """The inverse of `flatten`."""
        return self._layout.unflatten(jnp.asarray(flat, self.dtype))

    def tempered(self, likelihood: Numbers = 1.0, prior: Numbers = 1.0) -> LogJoint:
        """The joint with these further exponents, each at least 0.

        Both at 1 / T give the temperature T. `prior=0` leaves a flat prior on the parameters.
        """
        likelihood, prior = (
            checks.checked_scalar(name, power, checks.NON_NEGATIVE, self.dtype)
            for name, power in (("likelihood", likelihood), ("prior", prior))
        )
        return replace(
            self,
            likelihood_power=self.likelihood_power * likelihood,
            prior_power=self.prior_power * prior,
        )

    def minibatch(self, indices: Numbers) -> LogJoint:
        """The joint of these rows, with the likelihood scaled by rows / len(indices).

        If each index is uniform over all rows, masked ones included, its density is unbiased.
        """
        if self._model.local:
            raise InputError(
                f"minibatches are not possible: the latent site {self._model.local[0]!r} belongs "
                "to single rows. rj.infer.vi takes them, with a guide"
            )
        return self._picked(indices)

    def _picked(self, indices: Numbers) -> LogJoint:
        count, chosen = self._row_count(), jnp.asarray(indices)
        if chosen.ndim != 1 or not chosen.size or chosen.dtype.kind not in "iu":
            raise InputError(f"indices must be integers (size,), not {chosen.dtype} {chosen.shape}")
        domain = checks.Domain(f"from 0 to {count - 1}", lambda x: (x >= 0) & (x < count))
        if not checks.is_traced(indices):
            checks.require("indices", indices, domain)
        scale = jnp.where(domain.contains(chosen).all(), count / len(chosen), jnp.nan)
        if plate := self._model.plate:
            earlier = self._arguments.arrays.get(PICKED_ROWS)
            picked = {plate.name: earlier[0][chosen] if earlier else chosen}
            arguments = self._arguments.updated({PICKED_ROWS: picked})
        else:
            arguments = self._arguments.map(lambda array: array[chosen], self._model.rows)
        return replace(
            self,
            mask=None if self.mask is None else self.mask[chosen],
            _row_scale=self._row_scale * scale.astype(self.dtype),
            _arguments=arguments,
        )

    def subsample(self, key: jax.Array, batch_size: int) -> LogJoint:
        """A `minibatch` of rows drawn with replacement, at a cost free of the number of rows."""
        shape = (checks.checked_count("batch_size", batch_size),)
        return self.minibatch(jax.random.randint(key, shape, 0, self._row_count()))

    def simulate(
        self,
        key: jax.Array,
        params: Mapping[str, Any] | None = None,
        *,
        record: Record | None = None,
    ) -> tuple[dict[str, jax.Array], LogJoint]:
        """Parameters from the prior, unless given, and the joint of data drawn with them.

        The new data keeps the old data's shape, its gaps and a multinomial's totals. A model that
        reads more of its data, as an autoregression does, is refused. Tempering plays no part.

        Args:
            key: A random key.
            params: Constrained values of the continuous latent sites, and of any discrete ones or
                params.
            record: From {site: its draw} to the arguments that would record that data. It is needed
                unless each observed site's data is simply an argument, as in `obs=y`. For times
                that are cut at 1: `lambda s: {"time": jnp.minimum(s["time"], 1), "cut": s["time"] >
                1}`. It may leave out the sites that need none.
        """
        model = numpyro_model(self._model, "simulate")
        drawn = _replicate(key, self, None if params is None else _floats(params, self.dtype))
        recorded = record(drawn) if record else {}
        for site, argument in model.observed:
            if record and argument in (None, *recorded):
                continue
            if site in model.censored:
                raise InputError(f"the site {site!r} is censored: {RECORD_ADVICE}")
            if argument is None:
                raise InputError(
                    f"the data of the site {site!r} is not an argument of the model: "
                    f"{RECORD_ADVICE}"
                )
        truth = {name: drawn[name] for name in (*model.latents, *model.discrete)}
        self._require_data_unread(truth, recorded)
        return truth, self._holding(drawn, recorded)

    def _require_data_unread(self, truth: PyTree, recorded: Mapping[str, Any]) -> None:
        """Refuse to replace data that the draws were made from: the two would not go together."""
        model = numpyro_model(self._model, "simulate")
        read = model.data_read_by(
            self._arguments,
            lambda own: _replicate(jax.random.key(0), replace(self, _arguments=own), truth),
        )
        if stale := [name for name in read if name not in recorded]:
            raise InputError(
                f"the model reads its data {stale[0]!r} as an input too, so new data would not go "
                "with the other draws. Read the value that numpyro.sample returns instead, or "
                "return that argument unchanged from record="
            )

    def _holding(self, drawn: dict[str, jax.Array], recorded: Mapping[str, Any]) -> LogJoint:
        model, z = numpyro_model(self._model, "drawing data"), made_up_z(self._layout)
        for name in recorded:
            checks.check_choice("each name that record gives", name, list(self.arguments))
        data = model.as_data(self._arguments, z, drawn) | dict(recorded)
        return replace(self, _arguments=self._arguments.updated(data))

    def _without_code(self) -> SavedJoint:
        """What `rj.io.save` keeps of it."""
        powers = self.likelihood_power, self.prior_power
        return SavedJoint(self._coordinates, self.mask, *powers, self._row_scale)

    @property
    def _validity(self) -> Validity:
        return cast(Validity, Partial(_valid_terms, self))

    def _require_start(self) -> None:
        require_start(self._validity, self._start, self._layout)

    def _terms(self, z: PyTree) -> Terms:
        if self.prior_power.ndim:
            raise InputError(f"this joint has the leading axes {self.prior_power.shape}: use vmap")
        return _weighted_terms(self, self._layout.checked(z))

    def _row_count(self) -> int:
        if self._model.no_minibatches:
            raise InputError(f"minibatches are not possible: {self._model.no_minibatches}")
        if plate := self._model.plate:
            picked = self._arguments.arrays.get(PICKED_ROWS)
            return len(picked[0]) if picked else plate.size
        return row_count(self._arguments, self._model.rows)


class SavedJoint(NamedTuple):
    """A `LogJoint` as data."""

    coordinates: Coordinates
    mask: jax.Array | None
    likelihood_power: jax.Array
    prior_power: jax.Array
    row_scale: jax.Array

    def _with_code(self, like: Sequence[object]) -> LogJoint:
        """The coordinates have their code back by now."""
        own, weights = self.coordinates, (self.likelihood_power, self.prior_power, self.row_scale)
        start = next(part._start for part in like if isinstance(part, LogJoint))
        start = Arguments.of({}) if self.prior_power.ndim else start
        return LogJoint(self.mask, *weights, own.arguments, start, own.model, own.layout)


def arguments_dtype(arguments: Arguments, *others: Any) -> DType:
    """The floating type of a model with these arguments."""
    arrays = jax.tree.leaves(arguments)
    return checks.float_dtype(*(a for a in arrays if jnp.issubdtype(a.dtype, jnp.inexact)), *others)


def _floats(tree: PyTree, dtype: Any = None) -> PyTree:
    """Numbers and lists of them as floating arrays. Dividing keeps Python's weakly typed."""
    arrays = Arguments.of({"values": tree}).values()["values"]
    return jax.tree.map(lambda leaf: jnp.asarray(jnp.true_divide(leaf, 1), dtype), arrays)


@guarded
def _valid_terms(joint: LogJoint, z: PyTree) -> dict[str, jax.Array]:
    return joint._model.valid_terms(joint._arguments, z, joint.mask)


def _raised(power: jax.Array, log_value: jax.Array) -> jax.Array:
    """The log of value^power, with 0^0 = 1."""
    return power * jnp.where((power == 0) & jnp.isinf(log_value), 0, log_value)


@jit
@guarded
def _weighted_terms(joint: LogJoint, z: PyTree) -> Terms:
    terms = Terms(*(t.astype(joint.dtype) for t in joint._model.terms(joint._arguments, z)))
    rows = terms.rows if joint.mask is None else jnp.where(joint.mask, terms.rows, 0)
    power = joint.likelihood_power
    return terms._replace(
        prior=_raised(joint.prior_power, terms.prior) + _raised(power, terms.other_data),
        rows=_raised(power * joint._row_scale, rows),
    )


@jit(static_argnums=2)
@guarded
def _constrain(joint: LogJoint, z: PyTree, deterministic: bool) -> PyTree:
    return joint._model.constrain(joint._arguments, z, deterministic=deterministic)


@jit
@guarded
def _unconstrain(joint: LogJoint, params: PyTree) -> PyTree:
    return joint._model.unconstrain(joint._arguments, params)


@jit
@guarded
def _replicate(key: jax.Array, joint: LogJoint, params: PyTree) -> dict[str, jax.Array]:
    model = numpyro_model(joint._model, "drawing data")
    if params is not None:
        params = {k: v.astype(int) if k in model.discrete else v for k, v in params.items()}
    arguments = joint._arguments
    if given := {k: params[k] for k in arguments.only(FREE_PARAMS) or () if k in (params or ())}:
        arguments = arguments.updated({FIXED_PARAMS: (arguments.only(FIXED_PARAMS) or {}) | given})
    drawn = model.replicate(key, arguments, params)
    return map_leaves(lambda x: x.astype(joint.dtype) if x.dtype.kind == "f" else x, drawn)
