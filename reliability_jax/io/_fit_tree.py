"""A fit as JSON and arrays, and back.

Classes go by name, with their fields by name. One that holds code has `_without_code()`, which
gives plain data, and that has `_with_code(like)`.
A file never says what to import, bar our own packages.
"""

import dataclasses
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reliability_jax._errors import InputError
from reliability_jax._numerics.checks import is_traced
from reliability_jax._numerics.typed import PyTree

_OURS = "reliability_jax"
# What comes of using a field that is not what was saved.
_DAMAGE = (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError)


def encoded(fit: PyTree) -> tuple[object, list[np.ndarray]]:
    """JSON, and the arrays that it names as `np.savez` does."""
    if is_traced(fit):
        raise InputError(
            "save works on the host: return the fit from jit or vmap, and then save it"
        )
    arrays: list[np.ndarray] = []

    def encode(node: Any, place: str) -> object:
        if isinstance(node, jax.Array | np.ndarray | np.generic):
            plain, description = _plain_array(node)
            arrays.append(plain)
            return {"array": f"arr_{len(arrays) - 1}"} | description
        if node is None or type(node) in (bool, int, float, str):
            return node
        if type(node) in (list, tuple):
            return {type(node).__name__: [encode(item, place) for item in node]}
        if type(node) is dict:
            return {
                "dict": [
                    [encode(k, place), encode(item, f"{place}[{k!r}]")] for k, item in node.items()
                ]
            }
        needs_code = hasattr(type(node), "_without_code")
        node = node._without_code() if needs_code else node
        if (names := _field_names(type(node))) is None:
            raise InputError(
                f"{place} is a {type(node).__name__}, which cannot be saved. Fields must hold "
                "arrays, numbers, text, or tuples, lists, dicts and rj.pytree classes of those"
            )
        fields = {name: encode(getattr(node, name), f"{place}.{name}") for name in names}
        return {"class": _class_name(type(node)), "fields": fields, "needs_code": needs_code}

    return encode(fit, "fit"), arrays


class Decoder:
    """Rebuilds one fit from its arrays and the code in `like`."""

    def __init__(self, arrays: dict[str, np.ndarray], like: object) -> None:
        self._arrays = arrays
        self._like = list(_parts(like))
        self._classes = {_class_name(kind): kind for kind in _classes_in(self._like)}
        self._used_like = False

    def whole(self, tree: object) -> PyTree:
        """The fit. A `like` of which it needs nothing is some other fit's."""
        try:
            fit = self._decode(tree)
        except InputError:
            raise
        except _DAMAGE as error:
            # The cause is kept, since it may lie in the user's code.
            other = ", or does not match like" if self._like else ""
            raise InputError(f"it is damaged{other} ({error})") from error
        if self._like and not self._used_like:
            given = [getattr(part, "__name__", type(part).__name__) for part in self._like]
            raise InputError(
                f"it holds a {type(fit).__name__}, which has no use for like's {given}"
            )
        return fit

    def _decode(self, node: object) -> PyTree:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"array": str(name), "dtype": str(dtype), "kind": str(kind)} if (
                name in self._arrays
            ):
                return _restored_array(self._arrays[name], dtype, kind)
            case {"list": list(items)}:
                return [self._decode(item) for item in items]
            case {"tuple": list(items)}:
                return tuple(self._decode(item) for item in items)
            case {"dict": list(pairs)}:
                return {self._decode(key): self._decode(item) for key, item in pairs}
            case {"class": str(name), "fields": dict(fields), "needs_code": bool(needs_code)}:
                instance = self._instance(name, fields)
                self._used_like |= needs_code or name in self._classes
                return instance._with_code(self._like) if needs_code else instance
        raise InputError(f"it is damaged: {str(node)[:80]} describes nothing in it")

    def _instance(self, name: str, fields: dict[str, object]) -> PyTree:
        kind = self._classes.get(name) or _own_class(name)
        # A field that a class has gained since the file was written takes its default.
        defaults = _field_defaults(kind)
        if set(_field_names(kind) or ()) != {*fields, *defaults}:
            raise InputError(f"its {name} has the fields {list(fields)}, not {_field_names(kind)}")
        values = defaults | {field: self._decode(value) for field, value in fields.items()}
        if issubclass(kind, tuple):
            return kind(**values)
        # As when JAX rebuilds it: the checks of its `__init__` were passed once.
        instance: object = object.__new__(kind)
        for field, value in values.items():
            object.__setattr__(instance, field, value)
        return instance


def _plain_array(array: Any) -> tuple[np.ndarray, dict[str, str]]:
    """An array of a dtype that NumPy's files know, and how to get the original back."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(array)), {
            "dtype": str(jax.random.key_impl(array)),
            "kind": "key",
        }
    host = np.asarray(array)
    if host.dtype.hasobject:
        raise InputError("an array of Python objects cannot be saved")
    # A weakly typed number adapts to the arrays beside it, and must go on doing so.
    is_number = getattr(array, "weak_type", False) and not host.ndim
    kind = "number" if is_number else "jax" if isinstance(array, jax.Array) else "numpy"
    plain = host.view(f"u{host.dtype.itemsize}") if host.dtype.isbuiltin == 2 else host
    return plain, {"dtype": str(host.dtype), "kind": kind}


def _restored_array(plain: np.ndarray, dtype: str, kind: str) -> jax.Array | np.ndarray:
    if kind == "key":
        return jnp.asarray(jax.random.wrap_key_data(jnp.asarray(plain), impl=dtype))
    host = plain.view(jnp.dtype(dtype))
    if kind == "numpy":
        return host
    if kind == "number":
        return jnp.asarray(host.item())
    if host.dtype == np.float64 and not jax.enable_x64.value:
        raise InputError("it holds float64, which JAX would round: turn on jax_enable_x64 first")
    return jnp.asarray(host)


def _field_names(kind: type) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ())) or None


def _field_defaults(kind: type) -> dict[str, object]:
    if not dataclasses.is_dataclass(kind):
        return dict(getattr(kind, "_field_defaults", {}))
    fields = dataclasses.fields(kind)
    return {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}


def _class_name(kind: type) -> str:
    """ "gp.RBF" for one of ours, whichever of the package's files holds it. A user's has no dot."""
    root, _, rest = kind.__module__.partition(".")
    return f"{rest.partition('.')[0]}.{kind.__name__}" if root == _OURS else kind.__name__


def _own_class(name: str) -> type:
    package, _, own = name.rpartition(".")
    if not package:
        raise InputError(f"it holds a {name}, which is your own: give that class in like=")
    prefix = f"{_OURS}.{package}"
    if package.isidentifier() and not package.startswith("__") and importlib.util.find_spec(prefix):
        # A private class is in a module that its owner, which is found first, has imported.
        modules = [importlib.import_module(prefix)]
        modules += [
            module for key, module in list(sys.modules.items()) if key.startswith(f"{prefix}.")
        ]
        for module in modules:
            found = getattr(module, own, None)
            if (
                isinstance(found, type)
                and _class_name(found) == name
                and _field_names(found) is not None
            ):
                return found
    raise InputError(f"it holds a {name}, which this release lacks: upgrade reliability_jax")


def _parts(like: object) -> Iterator[object]:
    if type(like) in (tuple, list):
        for part in like:  # type: ignore[attr-defined]
            yield from _parts(part)
    elif like is not None:
        yield like


def _classes_in(parts: list[object]) -> Iterator[type]:
    """Those given, and those of their fields, as of the kernels in a sum."""
    for part in parts:
        if isinstance(part, type):
            yield part
        elif (names := _field_names(type(part))) is not None:
            yield type(part)
            yield from _classes_in([getattr(part, name) for name in names])
