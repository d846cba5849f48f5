from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def run(
    model: Annotated[str | None, Argument(help="A shipped model, a checkpoint, or with --for a bundle.")] = None,
    out: Annotated[Path | None, Option(help="The bundle's folder. Without it, the bundle goes to your cache.")] = None,
    device: Annotated[
        str | None, Option("--for", metavar="DEVICE", help="Write only what it runs: cpu, rtx2060, or such as sm_86.")
    ] = None,
    text: Annotated[bool, Option("--text", help="Add the text encoder, which captk find needs.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the bundle that is there.")] = False,
) -> None:
    """Export to an ONNX bundle, checked against PyTorch, and print its path."""
    from captk.deploy.export import export

    print(export(model, out, overwrite, device=device, text=text).folder)
