"""The `reliability-jax` command."""

import atexit
import gc
import os
from typing import Annotated

import typer

from reliability_jax import __version__
from reliability_jax.cli._audit import audit
from reliability_jax.cli._runtime import keep_compilations
from reliability_jax.cli._score import score
from reliability_jax.cli._sweep import sweep

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (audit, score, sweep):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _commands(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """How far a model's predictions can be trusted, on familiar data and under shift."""


def main() -> None:
    """The console entry point."""
    # A command runs each program once or twice, so LLVM's last passes cost more than they save.
    # The user's own flags come later, and win.
    os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {os.getenv('XLA_FLAGS', '')}"
    keep_compilations()
    # Imports and tracing make millions of lasting objects. Searching them for cycles, on the way
    # and again at exit, took a sixth of the run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="reliability-jax")
