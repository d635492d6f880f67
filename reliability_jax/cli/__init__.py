"""The `reliability-jax` command."""

from typing import Annotated

import typer

from reliability_jax import __version__
from reliability_jax.cli._audit import audit
from reliability_jax.cli._ending import clean_up_when_stopped, quiet_if_unread
from reliability_jax.cli._messages import reporting_errors
from reliability_jax.cli._runtime import prepare_process
from reliability_jax.cli._score import score
from reliability_jax.cli._sweep import sweep

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (reporting_errors(audit), reporting_errors(score), reporting_errors(sweep)):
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
    prepare_process()
    clean_up_when_stopped()
    with quiet_if_unread():
        app(prog_name="reliability-jax")
