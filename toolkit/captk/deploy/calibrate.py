"""`calibrate`: make a model's FP16 and INT8 variants from the user's photos, and check them."""

from pathlib import Path

from captk.deploy.export import find_bundle
from captk.deploy.verify import Verification, update_checkpoint, verify_routes
from captk.photos.choosing import Photos, choose_photos
from captk.pytorch_backends.routes import ROUTES
from captk.store.locate import Model
from captk_calibration.calibrate import calibrate_bundle
from captk_calibration.simulation import SIMULATED_ROUTES
from captk_engines.bundle import Bundle
from captk_engines.errors import CaptkError, UsageError

_LEAST_PHOTOS = 6


def calibrate(
    photos: Photos, model: Model = None, *, images: str | Path | None = None, limit: int = 64
) -> Verification:
    """Ranges come from at most `limit` of the photos, and the variants are compared with FP32 on others.

    A checkpoint of the user's keeps the calibration, so that its later exports need no photos.
    """
    if limit < _LEAST_PHOTOS:
        raise UsageError(f"the limit must be at least {_LEAST_PHOTOS} photos, not {limit}")
    examples = choose_photos(photos, images, limit * 3 // 2)
    if len(examples) < _LEAST_PHOTOS:
        raise CaptkError(
            f"ranges from {len(examples)} photos would not hold for others; give at least {_LEAST_PHOTOS}, "
            "and about 100 if you can"
        )
    compared = examples[2::3]
    del examples[2::3]
    folder = find_bundle(model).folder
    calibrate_bundle(folder, [example.photo for example in examples], gpu=True)
    routes = [route for route in (*ROUTES, *SIMULATED_ROUTES) if route.precision != "fp32"]
    verification = verify_routes(Bundle.open(folder), compared, routes)
    update_checkpoint(model)
    return verification
