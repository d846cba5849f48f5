"""A bundle on disk: opening it, proving that its files are whole, and adding to it."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from captk_engines.bundles.manifest import FORMAT, Engine, FileEntry, Manifest, TextGraph, Variant
from captk_engines.cache import COMPILED, MODELS, has_content, hashed_name, hold, model_folder
from captk_engines.errors import CaptkError
from captk_engines.storage import is_draft, locked, read_versioned, sha256_of, write_json, write_whole

MANIFEST = "manifest.json"
LOCK = ".lock"
CARD = "README.md"  # For people, who may edit it. The manifest does not list it.
_WAY_OUT = "copy the bundle again, or delete its folder and run captk export for its model"


class DamagedBundle(CaptkError):
    """A file is not as the manifest says. No other back end is tried: the user should know."""


def checked_file(path: Path, entry: FileEntry, way_out: str = _WAY_OUT) -> Path:
    if not path.is_file():
        raise DamagedBundle(f"{path} is missing; {way_out}")
    if not has_content(path, entry.sha256):
        raise DamagedBundle(f"{path} is damaged: its content is not what the manifest records; {way_out}")
    return path


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Bundle:
        """Read the manifest. Each other file is checked when it is first asked for, so unused ones may be left out."""
        if not (folder / MANIFEST).is_file():
            raise DamagedBundle(f"{folder} is not a bundle: it has no {MANIFEST}; {_WAY_OUT}")
        bundle = cls(folder, read_versioned(folder / MANIFEST, Manifest, FORMAT, _WAY_OUT))
        if folder.parent.parent.name == MODELS:  # In the cache. A running model goes back to its graphs for new shapes.
            hold(folder, bundle)
        return bundle

    def file(self, name: str) -> Path:
        """The path of a file whose content is as the manifest says. It is hashed again only once it has changed."""
        return checked_file(self.folder / name, self.manifest.files[name])

    def digest(self, name: str) -> str:
        return self.manifest.files[name].sha256

    @property
    def weights(self) -> str:
        """What tells this model from others. A checkpoint and all of its bundles have the same."""
        return hashed_name(self.manifest.weights_sha256 or self.digest(self.manifest.variants[0].encoder))

    def cache_for(self, graph: str) -> Path:
        """The folder of the user's cache for what is made from one of its files."""
        return model_folder(self.weights, self.folder) / COMPILED / hashed_name(self.digest(graph))

    @cached_property
    def words(self) -> list[str]:
        words = self.file(self.manifest.vocabulary).read_text(encoding="utf-8").split("\n")[:-1]
        if (len(words),) != self.manifest.tensors.controls[0].shape:
            raise DamagedBundle(f"{self.folder / MANIFEST} does not fit its vocabulary; {_WAY_OUT}")
        return words

    @cached_property
    def tags(self) -> list[str]:
        """By id. Id 0 is no tag."""
        return self.file(self.manifest.tags).read_text(encoding="utf-8").split("\n")[:-1] if self.manifest.tags else []


class BundleEdit:
    """Additions to a bundle. A new file has its hash in its name, so it never replaces one that is being read."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self._original = bundle, bundle.manifest

    def add_file(self, name: str, content: bytes | memoryview) -> str:
        """Store `content`, and return its name in the bundle."""
        entry = FileEntry(len(content), hashlib.sha256(content).hexdigest())
        stored = f"{Path(name).stem}-{entry.sha256[:8]}{Path(name).suffix}"
        write_whole(self.bundle.folder / stored, content)
        self._change(files=self.bundle.manifest.files | {stored: entry})
        return stored

    def put_variant(self, variant: Variant) -> None:
        """Add or replace a variant. Engines built from graphs that it replaces are dropped."""
        manifest = self.bundle.manifest
        graphs = (self.bundle.digest(variant.encoder), self.bundle.digest(variant.step))
        variants = {known.name: known for known in manifest.variants} | {variant.name: variant}
        engines = [
            e for e in manifest.engines if e.variant != variant.name or (e.encoder_graph, e.step_graph) == graphs
        ]
        self._change(variants=tuple(variants.values()), engines=tuple(engines))
        if variant.encoder_weights and manifest.format < FORMAT:  # An older captk would not find the weights.
            self._change(format=FORMAT, resize_in_full=not manifest.reduces)

    def put_engine(self, engine: Engine) -> None:
        """Add an engine, in place of any for the same variant, flavour and GPU generation."""
        engines = {(e.variant, e.flavour, e.capability): e for e in (*self.bundle.manifest.engines, engine)}
        self._change(engines=tuple(engines.values()))

    def put_calibration(self, content: bytes) -> None:
        self._change(calibration=self.add_file("calibration.json", content))

    def put_text(self, text: TextGraph) -> None:
        self._change(text=text)

    def discard(self) -> None:
        """Go back to the bundle as it was. `editing` then removes the new files, which nothing names."""
        self._change(**msgspec.structs.asdict(self._original) | {"files": self.bundle.manifest.files})

    def _change(self, **fields: object) -> None:
        self.bundle = Bundle(self.bundle.folder, msgspec.structs.replace(self.bundle.manifest, **fields))


def is_leftover(path: Path) -> bool:
    """Whether a killed writer left it in a bundle: a draft, or an added file that the manifest never got to name."""
    added = re.fullmatch(r"(?:encoder|step|probe|calibration|text)\b.*-([0-9a-f]{8})\.\w+", path.name)
    return is_draft(path) or bool(added and path.is_file() and sha256_of(path).startswith(added[1]))


@contextmanager
def editing(folder: Path) -> Iterator[BundleEdit]:
    """Change a bundle under its lock. The manifest is replaced last, and only if the block succeeds."""
    with locked(folder / LOCK):
        edit = BundleEdit(Bundle.open(folder))
        kept = edit.bundle.manifest.named_files()
        try:
            yield edit
            manifest = edit.bundle.manifest.trimmed()
            write_json(folder / MANIFEST, manifest)
            kept = set(manifest.files)
        finally:
            for name in edit.bundle.manifest.files.keys() - kept:
                with suppress(OSError):  # Windows cannot delete a file that another process has open.
                    (folder / name).unlink()
