from typing import Annotated

from typer import Option

from captk.cli._options import Images, Json, ModelOption, Photos
from captk.cli._verdicts import print_verdicts


def run(
    photos: Photos,
    model: ModelOption = None,
    images: Images = None,
    limit: Annotated[int, Option(help="Photos to record ranges on. Half as many others check the result.")] = 64,
    json: Json = False,
) -> None:
    """Record activation ranges, and write the FP16 and INT8 variants."""
    from captk.deploy.calibrate import calibrate

    print_verdicts(calibrate(photos, model, images=images, limit=limit), json)
