"""The command line. Each public module here is one command, whose `run` parses, calls the library and prints.

Commands import the library inside `run`, so that `captk --help` and `captk caption` start quickly.
"""

import importlib
import logging
import pkgutil
import sys
from typing import Annotated

import typer

from captk import __version__
from captk_engines.errors import CaptkError, UsageError


def _print_version(asked: bool) -> None:
    if asked:
        print(f"captk {__version__}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Train an image captioner, export it, prove that it still says the same things, and run it fast.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_before_any_command)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            app.command(module.name.replace("_", "-"))(importlib.import_module(f"{__name__}.{module.name}").run)
    return app


def main() -> None:
    log = logging.getLogger("captk")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        build_app()(prog_name="captk")
    except (CaptkError, OSError) as error:
        print(f"captk: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
