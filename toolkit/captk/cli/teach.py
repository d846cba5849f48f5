import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def run(
    out: Annotated[Path, Option(help="The folder for the new checkpoint.")],
    folder: Annotated[Path | None, Argument(help="A folder with a subfolder of photos for each name.")] = None,
    names: Annotated[Path | None, Option(help="A text file of names without photos, one a line.")] = None,
    model: Annotated[str | None, Option(help="A shipped model or a checkpoint. It is not changed.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the checkpoint in the folder.")] = False,
) -> None:
    """Teach a model the names of your own things."""
    from captk.deploy.bundles import find_bundle
    from captk.training.teaching.run import teach

    taught = teach(folder, out=out, names=names, model=model, overwrite=overwrite)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    print(taught, flush=True)
    find_bundle(taught.checkpoint.folder)  # While PyTorch is loaded, which saves the first caption its import.
