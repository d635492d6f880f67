"""Everything that programs can rely on, one promise to a line.

Run this file to add new promises to the snapshot. It never removes one.
"""

import dataclasses
import inspect
from pathlib import Path

import typer

import reliability_jax as rj
from reliability_jax.cli import app

SNAPSHOT = Path(__file__).parent / "contract" / "promises.txt"


def public_objects():
    found = {}
    for name in rj.__all__:
        value = getattr(rj, name)
        if inspect.ismodule(value):
            found |= {f"{name}.{own}": getattr(value, own) for own in value.__all__}
        else:
            found[name] = value
    return found


def signature(name, function):
    """The required arguments share a line, so that a further one breaks it."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    if any(parameter.name.startswith("_") for parameter in parameters):
        return  # only the library makes these
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    required = [p for p in parameters if p.default is p.empty and p.kind not in stars]
    yield f"{name}({', '.join(p.name + '=' * (p.kind == p.KEYWORD_ONLY) for p in required)})"
    for place, p in enumerate(parameters):
        if p.kind in stars:
            yield f"{name}: {stars[p.kind]}"
        elif p.default is not p.empty:
            default = p.default.__name__ if callable(p.default) else repr(p.default)
            yield f"{name}: {p.name}={default}" + f" at {place}" * (p.kind != p.KEYWORD_ONLY)


def also_kept(name, function):
    """The lines of earlier releases, in which the first optional arguments were required."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    placed = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    named = [f"{p.name}=" for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is p.empty]
    for count in range(sum(p.default is p.empty for p in placed), len(placed)):
        yield f"{name}({', '.join([p.name for p in placed[: count + 1]] + named)})"


def members(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("reliability_jax")]
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    names = {member for base in own for member in (*vars(base), *inspect.get_annotations(base))}
    for member in names | {field.name for field in fields}:
        value = getattr(kind, member, None)
        if inspect.isroutine(value) and (member[0] != "_" or member in ("__call__", "__init__")):
            yield from signature(f"{name}.{member}", value)
        elif member[0] != "_":
            yield f"{name}.{member}"


def promises():
    lines = set()
    for name, value in public_objects().items():
        if inspect.isclass(value):
            lines |= {name, *members(name, value)}
        else:
            lines |= set(signature(name, value)) if callable(value) else {name}
    for name, command in typer.main.get_command(app).commands.items():
        needed = [parameter.opts[0] for parameter in command.params if parameter.required]
        lines.add(" ".join(["reliability-jax", name, *needed]))
        flags = [flag for p in command.params for flag in (*p.opts, *p.secondary_opts)]
        lines |= {f"reliability-jax {name}: {flag}" for flag in flags}
    return lines


def kept():
    """Every line that is true, whether or not it needs recording."""
    functions = {
        k: v for k, v in public_objects().items() if callable(v) and not inspect.isclass(v)
    }
    lines = promises().union(*(also_kept(*each) for each in functions.items()))
    # The audit's default ladder was allowed to gain this one rung.
    ladders = (line for line in lines if line.startswith("studies.audit: methods="))
    return lines | {line.replace(", 'boosted')", ")") for line in ladders}


def recorded():
    return set(SNAPSHOT.read_text("utf-8").splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(recorded() | promises())), "utf-8")
