import json
from typing import Annotated

from typer import Option

from captk.cli._options import Json, ModelArgument


def run(
    model: ModelArgument = None,
    retime: Annotated[bool, Option("--retime", help="Time the routes again, and let auto choose afresh.")] = False,
    as_json: Json = False,
) -> None:
    """Show what a bundle holds, what this machine can run, and what auto takes."""
    from captk.info import info

    found = info(model, retime)
    print(json.dumps(found.as_json()) if as_json else found.as_table())
