from pathlib import Path
from typing import Annotated

from typer import Argument

from captk.cli._options import Backend, Beam, ModelOption, Precision


def run(
    paths: Annotated[list[Path], Argument(help="Photos.")],
    model: ModelOption = None,
    beam: Beam = 3,
    backend: Backend = "auto",
    precision: Precision = "auto",
) -> None:
    """Caption photos."""
    from captk.captioner import Captioner

    for result in Captioner.load(model, backend, precision).caption_many(paths, beam):
        print(result)
