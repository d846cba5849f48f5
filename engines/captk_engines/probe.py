"""The probe: before a variant first runs on a machine and back end, it must reproduce its own stored results."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from captk_engines.backends.base import Unavailable
from captk_engines.bundle import MANIFEST, Bundle, DamagedBundle
from captk_engines.decode import Runner
from captk_engines.flavours import build_command
from captk_engines.images import Pixels
from captk_engines.manifest import SLOT, Variant
from captk_engines.search_options import SearchOptions
from captk_engines.storage import CacheEntry


class ProbeFailed(Unavailable):
    """The route runs, but gives wrong results."""


class WrongInBatches(ProbeFailed):
    """It is right for one photo at a time."""


def probe_photos(bundle: Bundle) -> list[Sequence[Pixels]]:
    probe = bundle.manifest.probe
    named = zip(probe.pixels, bundle.manifest.tensors.pixels, strict=True)
    return list(zip(*(_read(bundle, name, "u1", spec.sized(probe.photos)) for name, spec in named), strict=True))


def expected_features(bundle: Bundle, variant: Variant) -> np.ndarray:
    return _read(bundle, variant.expected.features, "<f4", (bundle.manifest.probe.photos, -1))


def probe_options(beam: int) -> SearchOptions:
    """Names are banned: where two are level, rounding would choose between them, and so between two searches."""
    return SearchOptions(beam=beam, n_best=beam, banned=(SLOT,))


def probe_score(best: np.ndarray, findings: Mapping[str, np.ndarray]) -> np.ndarray:
    """The best name's score stands in for the names. It is halved, since rounding moves it twice as far."""
    return best + findings.get("name_score", 0) / 2


def measure(runner: Runner, photos: Sequence[Sequence[Pixels]]) -> tuple[np.ndarray, np.ndarray]:
    """The features (photos, values) and best scores (photos,) of one batch."""
    probe = runner.bundle.manifest.probe
    runner.encode(photos)
    features = runner.features()
    beams = runner.search(probe_options(probe.beam), probe.steps)
    return features, probe_score(beams.scores[:, 0], runner.backend.findings())


def run_probe(runner: Runner) -> None:
    """Raise `ProbeFailed` unless the results are within tolerance, both alone and in a batch."""
    expected, photos = runner.variant.expected, probe_photos(runner.bundle)
    features = expected_features(runner.bundle, runner.variant)
    for count in sorted({1, min(len(photos), runner.backend.max_batch)}):
        found, scores = measure(runner, photos[:count])
        with np.errstate(all="ignore"):
            drift = (np.linalg.norm(found - features[:count], axis=1) / np.linalg.norm(features[:count], axis=1)).max()
            gap = np.abs(scores - expected.scores[:count]).max()
        if not (drift <= expected.feature_tolerance and gap <= expected.score_tolerance):  # NaN fails too.
            way_out = "use another --backend or --precision"
            if runner.backend.name == "tensorrt":  # A build on the card itself goes on to safer engines.
                way_out = f"run {build_command(runner.bundle, runner.variant.precision)} on this machine, or {way_out}"
            raise (ProbeFailed if count == 1 else WrongInBatches)(
                f"{runner.variant.name} on {runner.backend.name} failed its probe at batch {count} (features off by "
                f"{drift:.2%} and scores by {gap:.3f}, where {expected.feature_tolerance:.2%} and "
                f"{expected.score_tolerance} are allowed); {way_out}"
            )


def ensure_probed(runner: Runner) -> None:
    """Run the probe unless the user's cache records that these files passed it on this runtime and device."""
    manifest, backend = runner.bundle.manifest, runner.backend
    variant = msgspec.structs.replace(runner.variant, checks=())
    identity = [backend.name, backend.runtime, variant, manifest.tensors, manifest.probe, manifest.engines]
    digests = [runner.bundle.digest(name) for name in (variant.encoder, variant.step)]
    verdict = CacheEntry("probes", msgspec.json.encode([identity, digests]))
    if not verdict.exists():
        run_probe(runner)
        verdict.keep()


def _read(bundle: Bundle, name: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.fromfile(bundle.file(name), dtype).reshape(shape)
    except ValueError as error:
        raise DamagedBundle(f"{bundle.folder / MANIFEST} does not fit {name}; copy the bundle again") from error
