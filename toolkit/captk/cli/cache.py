import json
from typing import Annotated

from typer import Option

from captk.cli._options import Json


def run(
    prune: Annotated[bool, Option("--prune", help="Remove what the list calls unused.")] = False,
    as_json: Json = False,
) -> None:
    """Show what your cache holds for each model."""
    from captk.store.cache import cache

    listing = cache(prune)
    print(json.dumps(listing.as_json()) if as_json else listing.as_table())
