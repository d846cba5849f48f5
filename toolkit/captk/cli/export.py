from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def run(
    model: Annotated[str | None, Argument(help="default, fast, or a checkpoint.")] = None,
    out: Annotated[Path | None, Option(help="The bundle's folder. Without it, the bundle goes to your cache.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the bundle that is there.")] = False,
) -> None:
    """Export to an ONNX bundle, checked against PyTorch, and print its path."""
    from captk.deploy.export import export

    print(export(model, out, overwrite).folder)
