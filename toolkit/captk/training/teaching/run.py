"""`teach`: from a checkpoint, example photos and names to a checkpoint that says those names too."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import torch
from torch import Tensor
from torch.nn import functional

from captk.models.encoders.base import Encoder
from captk.models.model import CaptionModel, with_name_vectors
from captk.models.naming.namer import Namer
from captk.models.naming.taught import TaughtPhrase, Teaching
from captk.models.text_encoder import TextEncoder
from captk.store.checkpoint import CALIBRATION, Checkpoint
from captk.store.locate import Model, find_checkpoint
from captk.training.features import FeatureCache
from captk.training.folder import claimed, put_checkpoint
from captk.training.teaching.cross_validation import FoldCounts, cross_validate
from captk.training.teaching.examples import ExampleFolder, Thing, Things, read_example_folders
from captk.training.teaching.fit import Fitter, NameModel, Projected, from_photos, strays
from captk.training.teaching.report import Taught, TaughtName
from captk.training.teaching.wording import Speller, Wording, read_names
from captk_engines.backends.base import Unavailable
from captk_engines.errors import CaptkError, UsageError
from captk_engines.images import printable
from captk_engines.progress import log

_ONE_SITTING = 0.95  # The mean cosine between examples and their prototype, for photos that are all but the same.


def teach(
    folder: str | Path | None = None,
    *,
    out: str | Path,
    names: str | Path | Sequence[str] | None = None,
    model: Model = None,
    overwrite: bool = False,
) -> Taught:
    """Write to `out` a copy of `model` that also names your things.

    `folder` has a subfolder of photos for each name. `names` are names without photos, or a text file of them.
    """
    if folder is None and not names:
        raise UsageError("nothing to teach; give a folder with a subfolder of photos for each name, or --names FILE")
    out, source = Path(out), _teachable(model)
    if isinstance(names, str | Path):
        wordings = read_names(Path(names))
    else:
        wordings = [Wording.parse(name, repr(name)) for name in names or ()]
    folders = [] if folder is None else read_example_folders(Path(folder), out)
    with claimed(out, overwrite, source), torch.no_grad():
        namer, encoder = _parts(source)
        things = Things(Teaching.unpack(namer.vectors), Speller(namer.spoken, english=not namer.translation))
        things.add_folders(folders)
        things.drop_shared(folders)
        if not (things.add_names(wordings) or folders) or not any(things):
            raise CaptkError("nothing new to teach; give names that the model lacks, or a subfolder of photos for each")
        things.require_photos(folders)  # Before the long part, and again once it is known which can be read.
        vectors = _photo_vectors(encoder, folders)
        things.require_photos(folders)
        things.add_photos(folders, vectors)
        kept = [thing for thing in things.values() if thing.phrase or thing.photos]
        _read_words([thing for thing in kept if not thing.photos and thing.words is None])
        paths = {digest: path for examples in folders for digest, path in examples.photos.items()}
        teaching, report, others = _fit(namer, kept, paths)
        weights = with_name_vectors(source, teaching.pack())
        record = msgspec.structs.replace(source.record, weights_sha256=hashlib.sha256(weights).hexdigest())
        calibration = source.folder / CALIBRATION
        put_checkpoint(
            out, record, weights, source.adapter(), calibration.read_bytes() if calibration.exists() else b""
        )
    return Taught(Checkpoint.open(out), report, sum(len(t.photos) for t in kept if not t.phrase), others.got.total())


def _teachable(model: Model) -> Checkpoint:
    try:
        checkpoint = find_checkpoint(model)
    except Unavailable as error:
        raise CaptkError(
            f"{model} is a bundle whose checkpoint is missing or has changed; teach a checkpoint"
        ) from error
    if not checkpoint.record.recipe.names:
        raise CaptkError(
            f"{model} cannot be taught: it has no names; use default, fast, or a model trained with names = true"
        )
    return checkpoint


def _parts(source: Checkpoint) -> tuple[Namer, Encoder]:
    graph = CaptionModel.load(source).encoder
    assert graph.namer and graph.siglip is not None
    return graph.namer, graph.encoders[graph.siglip]  # type: ignore[return-value]


def _photo_vectors(encoder: Encoder, folders: Sequence[ExampleFolder]) -> dict[str, Tensor]:
    """By hash, as the checkpoint will keep them. A photo that cannot be read leaves its folder."""
    paths = {digest: path for examples in folders for digest, path in examples.photos.items()}
    with closing(FeatureCache(encoder, side=0, grey=False)) as cache:
        for digest, why in cache.fill(encoder, paths, "the examples").items():
            log.warning(f"skipped a photo: {why}")
            del paths[digest]
            for examples in folders:
                examples.photos.pop(digest, None)
        return dict(zip(paths, functional.normalize(cache.read([*paths])[0]).half(), strict=True)) if paths else {}


def _read_words(things: Sequence[Thing]) -> None:
    if things:
        vectors = TextEncoder.load().vectors([f"a photo of {thing.phrase}." for thing in things])
        for thing, vector in zip(things, torch.from_numpy(vectors).half(), strict=True):
            thing.words = vector


def _fit(
    namer: Namer, things: Sequence[Thing], paths: Mapping[str, Path]
) -> tuple[Teaching, tuple[TaughtName, ...], FoldCounts]:
    fitter = Fitter(namer)
    vectors = {thing.phrase: thing.vectors for thing in things}
    examples = {thing.phrase: fitter.project(vectors[thing.phrase].float()) for thing in things if thing.photos}
    counts = cross_validate(fitter, examples)
    rows, kinds, report = [], [], []
    for thing in things:
        if not (phrase := thing.phrase):
            continue
        seen, own = examples.get(phrase), counts.get(phrase, FoldCounts())
        row = from_photos(seen, examples.get("")) if seen else fitter.from_words(vectors[phrase][0].float())
        rows.append(row)
        kinds.append(fitter.kind(row, seen))
        named = own.got.pop(phrase, 0)
        like = namer.names[kinds[-1]].one
        report.append(TaughtName(phrase, like, len(thing.photos), named, dict(own.got), dict(own.also_fit)))
        if seen and not paths.keys().isdisjoint(thing.photos):
            _advise(fitter, thing, seen, row, paths)
    phrases = [TaughtPhrase(thing.phrase, tuple(thing.photos)) for thing in things]
    teaching = Teaching(phrases, torch.cat([*vectors.values()]), fitter.recogniser(rows, kinds))
    return teaching, tuple(report), counts.get("", FoldCounts())


def _advise(fitter: Fitter, thing: Thing, seen: Projected, row: NameModel, paths: Mapping[str, Path]) -> None:
    phrase = thing.phrase
    for digest, stray in zip(thing.photos, strays(seen), strict=True):
        if stray and digest in paths:
            log.warning(f"{printable(str(paths[digest]))} is unlike the other photos of {phrase}, so it is not used")
    if (seen.whitened @ row.prototype).mean() > _ONE_SITTING:
        log.warning(f"the photos of {phrase} are nearly the same; add some from other places and angles")
    if fitter.of_people(seen):
        log.warning(f"the photos of {phrase} are mostly of people; captk cannot tell one face from another")
