"""`calibrate`: make a model's FP16 and INT8 variants from the user's photos, and check them."""

from pathlib import Path

import msgspec

from captk.locate import CALIBRATION, SHIPPED, Model, find_bundle, find_folder, is_bundle
from captk.photo_sets import Photos, choose_photos
from captk.routes import ROUTES
from captk.verification import Verification, verify_routes
from captk_calibration.calibrate import calibrate_bundle
from captk_calibration.simulation import SIMULATED_ROUTES
from captk_calibration.variants import stored_calibration
from captk_engines.bundle import Bundle
from captk_engines.progress import log
from captk_engines.storage import write_whole

_ENOUGH = 16


def calibrate(
    photos: Photos, model: Model = None, *, images: str | Path | None = None, limit: int = 64
) -> Verification:
    """Ranges come from `limit` of the photos. The variants are compared with FP32 on as many others, if there are any.

    A checkpoint of the user's keeps the calibration, so that its later exports need no photos.
    """
    examples = choose_photos(photos, images, 2 * limit if limit > 0 else limit)
    recorded, compared = (examples[::2], examples[1::2]) if len(examples) >= 2 * _ENOUGH else (examples, examples)
    if len(recorded) < _ENOUGH:
        log.warning(f"ranges from {len(recorded)} photos may not hold for others; give {2 * limit} if you can")
    folder = find_bundle(model).folder
    calibrate_bundle(folder, [example.photo for example in recorded[:limit]], gpu=True)
    routes = [route for route in (*ROUTES, *SIMULATED_ROUTES) if route.precision != "fp32"]
    verification = verify_routes(Bundle.open(folder), compared, routes)
    source = find_folder(model)
    if not is_bundle(source) and source.parent != SHIPPED:
        keep_calibration(Bundle.open(folder), source)
    return verification


def keep_calibration(bundle: Bundle, checkpoint: Path) -> None:
    """Copy a bundle's calibration to a checkpoint, with the verdicts that its variants have by now."""
    if calibration := stored_calibration(bundle):
        checks = {variant.name: variant.checks for variant in bundle.manifest.variants if variant.precision != "fp32"}
        write_whole(checkpoint / CALIBRATION, msgspec.json.encode(msgspec.structs.replace(calibration, checks=checks)))
