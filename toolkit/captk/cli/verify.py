from typing import Annotated

from typer import Option

from captk.cli._options import Beam, Images, Json, ModelOption, Photos
from captk.cli._verdicts import print_verdicts


def run(
    photos: Photos,
    model: ModelOption = None,
    images: Images = None,
    backend: Annotated[str, Option(help="Compare only this back end.")] = "auto",
    precision: Annotated[str, Option(help="Compare only this precision.")] = "auto",
    beam: Beam = 3,
    limit: Annotated[int | None, Option(help="Use only this many of the photos.")] = None,
    json: Json = False,
) -> None:
    """Compare each variant and back end with FP32. Exits 1 if one fails."""
    from captk.deploy.verify import verify

    found = verify(photos, model, images=images, backend=backend, precision=precision, beam=beam, limit=limit)
    print_verdicts(found, json)
