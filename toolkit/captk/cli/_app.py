"""The commands, as one Typer application."""

import importlib
import pkgutil
from pathlib import Path
from typing import Annotated

import typer

from captk import __version__


def _print_version(asked: bool) -> None:
    if asked:
        print(f"captk {__version__}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def application(asked: str = "") -> typer.Typer:
    """If `asked` is a command's name, it is the only one: each takes a few milliseconds to set up."""
    app = typer.Typer(
        help="Train an image captioner, export it, prove that it still says the same things, and run it fast.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_before_any_command)
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    modules = {module.name.replace("_", "-"): module.name for module in found if module.name[0] != "_"}
    for name, module in modules.items():
        if name == asked or asked not in modules:
            app.command(name)(importlib.import_module(f"{__package__}.{module}").run)
    return app
