import json

from captk.cli._options import Json, ModelArgument


def run(model: ModelArgument = None, as_json: Json = False) -> None:
    """Show what a bundle holds, what this machine can run, and what auto takes."""
    from captk.info import info

    found = info(model)
    print(json.dumps(found.as_json()) if as_json else found.as_table())
