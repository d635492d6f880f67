"""MkDocs hooks: the pages in the root folder, and a reference page for each subpackage."""

import importlib
import inspect
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File

import reliability_jax as rj

_ROOT = Path(__file__).parents[1]
_FROM_ROOT = {
    "index.md": "README.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CITATION.cff": "CITATION.cff",
}
_PACKAGES = [name for name in rj.__all__ if inspect.ismodule(getattr(rj, name))]


class PlainDocstrings(griffe.Extension):
    """Our docstrings are plain text, in which only an example needs marking as code."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Griffe takes "Examples" for doctests, and a star in a formula is no emphasis."""
        if obj.docstring:
            text = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
            prose, mark, example = text.partition("\nExamples:\n")
            prose = re.sub(r"(`[^`]*`)|([*\[])", lambda found: found[1] or f"\\{found[2]}", prose)
            obj.docstring.value = prose + mark + example

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        """A metric or a corruption is called with other arguments than it is written with."""
        if {str(decorator.value) for decorator in func.decorators} & {"built_in", "from_image"}:
            made = getattr(importlib.import_module(func.module.path), func.name)
            func.parameters = griffe.Parameters(
                *(
                    griffe.Parameter(
                        own.name,
                        kind=griffe.ParameterKind[own.kind.name.lower()],
                        default=None if own.default is own.empty else repr(own.default),
                    )
                    for own in inspect.signature(made).parameters.values()
                )
            )


def on_config(config: Any) -> None:
    """List the reference pages."""
    pages = [{"rj": "api/rj.md"}, *({f"rj.{name}": f"api/{name}.md"} for name in _PACKAGES)]
    config.nav.append({"Every function": pages})


def on_files(files: Any, config: Any) -> None:
    """Make the pages that are not kept in docs/."""
    pages = {
        page: (_ROOT / name).read_text("utf-8").replace("](docs/", "](")
        for page, name in _FROM_ROOT.items()
    }
    pages["api/rj.md"] = _reference(
        "rj", rj, [name for name in rj.__all__ if name not in _PACKAGES]
    )
    for name in _PACKAGES:
        package = getattr(rj, name)
        pages[f"api/{name}.md"] = _reference(f"rj.{name}", package, package.__all__)
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))


def _reference(title: str, package: Any, names: list[str]) -> str:
    entries = [
        f"::: {package.__name__}.{name}\n    options: {{toc_label: {name}}}" for name in names
    ]
    return "\n\n".join([f"# {title}", package.__doc__, *entries])
