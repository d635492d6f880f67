"""Change the operations of a traced function, whoever wrote it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
from jax.extend import core, linear_util

from reliability_jax._numerics.programs import Equation, bare, is_literal, is_program
from reliability_jax._numerics.typed import PyTree

P = ParamSpec("P")
T = TypeVar("T")
Change: TypeAlias = Callable[[Equation], Equation]
# From the operations of one program to those that replace them.
Pass: TypeAlias = Callable[[list[Equation]], list[Equation]]
Context: TypeAlias = Callable[[], AbstractContextManager[object]]
# From an operation, its operands and its results to the results that the program goes on with.
After: TypeAlias = Callable[[Equation, list[jax.Array], list[jax.Array]], list[jax.Array]]

# Calls whose derivative is that of their body.
_PLAIN_CALLS = {"jit", "closed_call", "remat2", "checkpoint"}


def edited(
    fn: Callable[P, T],
    change: Change,
    context: Context = nullcontext,
    *,
    rules: bool = True,
    spared: tuple[str, ...] = (),
    then: Pass = list,
) -> Callable[P, T]:
    """`fn`, traced within `context`, with `change` applied to each operation.

    `then` sees the changed operations of each program together, and may add to them.
    Custom derivatives are traced only when one is asked for. With `rules`, they are edited then.
    The operations named in `spared` stay as they are, with all that is inside them.
    """

    @wraps(fn)
    def call(*args: P.args, **options: P.kwargs) -> T:
        found: list[T] = []

        def traced_results() -> list[jax.Array]:
            with context():
                found.append(fn(*args, **options))
            return list(filter(_is_traced, jax.tree.leaves(found)))

        program = _rewriter(change, context, rules, spared, then)(jax.make_jaxpr(traced_results)())
        results = iter(core.jaxpr_as_fun(program)())
        whole: T = jax.tree.map(lambda x: next(results) if _is_traced(x) else x, found.pop())
        return whole

    return call


def as_call(fn: Callable[..., object], equation: Equation) -> Equation:
    """In place of an equation, one call of `fn`, which is jitted or has a custom derivative."""
    (call,) = jax.make_jaxpr(fn)(*(variable.aval for variable in equation.invars)).eqns
    new: Equation = call.replace(invars=equation.invars, outvars=equation.outvars)
    return new


def evaluated(
    program: PyTree, arguments: Sequence[jax.Array], after: After | None = None
) -> list[jax.Array]:
    """A program's results, with `after` each operation. Traced again, it has no plain calls."""
    jaxpr = bare(program)
    known = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    known.update(zip(jaxpr.invars, arguments, strict=True))

    def values(atoms: Iterable[Any]) -> list[jax.Array]:
        return [atom.val if is_literal(atom) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        operands, operation = values(equation.invars), equation.primitive
        if operation.name in _PLAIN_CALLS:
            results = evaluated(next(filter(is_program, equation.params.values())), operands, after)
        else:
            with equation.ctx.manager:
                found = operation.bind(*operands, **operation.get_bind_params(equation.params))
            results = found if operation.multiple_results else [found]
            results = after(equation, operands, results) if after else results
        known.update(zip(equation.outvars, results, strict=True))
    return values(jaxpr.outvars)


def _is_traced(leaf: object) -> bool:
    return isinstance(leaf, jax.core.Tracer)


def _rewriter(
    change: Change, context: Context, rules: bool, spared: tuple[str, ...], then: Pass
) -> Callable[[PyTree], PyTree]:
    """For programs and tuples of them. What it leaves alone stays the same object."""

    def of_value(old: Any) -> object:
        if isinstance(old, tuple):  # such as the branches of a conditional
            new = tuple(map(of_value, old))
            return old if _same(new, old) else getattr(old, "_make", tuple)(new)
        return of_program(old) if is_program(old) else old

    @cache
    def of_program(old: Any) -> object:
        if not isinstance(old, core.Jaxpr):
            inner = of_program(old.jaxpr)
            return old if inner is old.jaxpr else old.replace(jaxpr=inner)
        new = then([of_equation(equation) for equation in old.eqns])
        return old if len(new) == len(old.eqns) and _same(new, old.eqns) else old.replace(eqns=new)

    def of_equation(old: Equation) -> Equation:
        if old.primitive.name in spared:
            return old
        params = {name: of_parameter(name, value) for name, value in old.params.items()}
        return change(
            old if _same(params.values(), old.params.values()) else old.replace(params=params)
        )

    def of_parameter(name: str, old: object) -> object:
        if not (rules and isinstance(old, linear_util.WrappedFun)):
            return of_value(old)

        def traced_rule(*zeros: bool) -> object:
            with context():
                return of_value(old.call_wrapped(*zeros))

        # A backward pass is a function of arrays. The other rules return their programs.
        backward = edited(old.call_wrapped, change, context, then=then)
        rule = backward if name == "bwd" else traced_rule
        return linear_util.wrap_init(rule, debug_info=old.debug_info)

    return of_value


def _same(new: Iterable[object], old: Iterable[object]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
