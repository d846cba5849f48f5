"""Recipes: small TOML files that name a model's parts and its training settings."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from captk.store.encoder_names import EncoderName, portable, split_fusion
from captk.store.names import NAMING_ENCODER
from captk_engines.errors import CaptkError, UsageError

RECIPES = Path(__file__).parents[1] / "recipes"
type Share = Annotated[float, Meta(ge=0, lt=1)]
type Rate = Annotated[float, Meta(gt=0, lt=1)]
type Count = Annotated[int, Meta(ge=0)]
type Positive = Annotated[int, Meta(ge=1)]


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """`recipes/quick.toml` explains each setting."""

    encoders: Annotated[tuple[str, ...], Meta(min_length=1)]
    grey: bool
    embedding: str
    embedding_width: Annotated[int, Meta(ge=0, le=4096)]
    tune_embedding: bool
    min_count: Positive
    decoder: Literal["merge", "attend"]
    width: Annotated[int, Meta(ge=64, le=4096, multiple_of=64)]
    grid: Annotated[int, Meta(ge=1, le=32)]
    dropout: Share
    encoder_dropout: Share
    epochs: Positive
    patience: Count
    batch: Positive
    learning_rate: Rate
    schedule: Literal["one-cycle", "constant"]
    weight_decay: Share
    label_smoothing: Share
    teacher: str
    self_critical_epochs: Count
    self_critical_rate: Rate
    seed: Annotated[int, Meta(ge=0, lt=2**32)]
    names: bool = False
    name_eagerness: Annotated[float, Meta(ge=-10, le=10)] = 0.0
    named_photos: str = ""
    translation: str = ""
    caution: Annotated[float, Meta(ge=0, le=10)] = 0.0
    invention_penalty: Annotated[float, Meta(ge=0, le=10)] = 0.0
    registers: bool = False  # As in checkpoints of formats 1 and 2. Recipes have it true.
    adapter: str = ""
    adapt_steps: Count = 0
    adapt_photos: tuple[str, ...] = ()
    adapt_layers: Count = 0
    adapt_rank: Annotated[int, Meta(ge=1, le=256)] = 16
    adapt_batch: Annotated[int, Meta(ge=2)] = 16
    adapt_rate: Rate = 1e-3

    def __post_init__(self) -> None:
        if self.names and not self.can_name:
            raise ValueError(
                "names need siglip-b among the encoders, the attend decoder and colour; or set names = false"
            )
        if self.is_adapted and (self.grey or not self.registers):
            raise ValueError("an adapter needs colour and registers; leave out adapter and adapt_steps")

    @property
    def description(self) -> str:
        return f"{' + '.join(self.encoders)}, {self.embedding} vectors, {self.decoder} decoder"

    @property
    def is_adapted(self) -> bool:
        """Whether the first encoder has an adapter."""
        return bool(self.adapter or self.adapt_steps)

    @property
    def can_name(self) -> bool:
        return self.naming_encoder is not None and self.decoder == "attend" and not self.grey

    @property
    def naming_encoder(self) -> int | None:
        """Which of the encoders shares its space with the names' vectors."""
        sources = [EncoderName.parse(one).source for fusion in self.encoders for one in split_fusion(fusion)]
        return sources.index(NAMING_ENCODER) if NAMING_ENCODER in sources else None

    @property
    def grid_side(self) -> int:
        return self.grid if self.decoder == "attend" else 0


def load_recipe(name: str | Path | Recipe = "quick", **changes: Any) -> Recipe:
    """A shipped recipe, a TOML file or a `Recipe`. What a file leaves out is as in `quick`.

    `changes` that are not None override it. Encoders come out one a name, with local paths made absolute.
    """
    settings = msgspec.structs.asdict(name) if isinstance(name, Recipe) else _settings_of(name)
    changes = {key: value for key, value in changes.items() if value is not None}
    # Other parts may be asked of any recipe. Its names and adapter are then kept only if they still fit.
    recipe = _convert(settings | {"names": False, "adapter": ""} | changes, UsageError, "wrong setting")
    encoders = tuple(portable(one) for fusion in recipe.encoders for one in split_fusion(fusion))
    same_encoder = EncoderName.parse(encoders[0]) == EncoderName.parse(
        portable(split_fusion(settings["encoders"][0])[0])
    )
    fits = {"names": recipe.can_name, "adapter": same_encoder and recipe.registers and not recipe.grey}
    kept = {key: settings[key] for key, fit in fits.items() if fit and key not in changes}
    return msgspec.structs.replace(recipe, encoders=encoders, **kept)


def _settings_of(name: str | Path) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = shipped.get(str(name).lower(), Path(name))
    if not path.is_file():
        raise UsageError(f"no recipe {name}; use {', '.join(shipped)}, or a TOML file")
    settings = _read(shipped["quick"]) | _read(path)
    return msgspec.structs.asdict(_convert(settings, CaptkError, f"recipe {name}"))


def _read(path: Path) -> dict[str, Any]:
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise CaptkError(f"recipe {path} is not TOML in UTF-8: {error}") from error
    settings = {key.lower().replace("-", "_"): value for key, value in written.items()}
    if len(settings) < len(written):
        raise CaptkError(f"recipe {path} gives a setting twice, in two spellings; keep one")
    return settings


def _convert(settings: dict[str, Any], error_type: type[CaptkError], where: str) -> Recipe:
    for key in settings.keys() - set(Recipe.__struct_fields__):
        close = difflib.get_close_matches(key, Recipe.__struct_fields__, n=1, cutoff=0)
        raise error_type(f"{where}: there is no setting {key}; the closest is {close[0]}")
    settings = settings | {
        key: [settings[key]] for key in ("encoders", "adapt_photos") if isinstance(settings[key], str)
    }
    choices = {key: str(settings[key]).lower() for key in ("decoder", "schedule")}
    try:
        return msgspec.convert(settings | choices, Recipe, strict=False)
    except msgspec.ValidationError as error:
        hint = "; use merge or attend" if "$.decoder" in str(error) else ""
        raise error_type(f"{where}: {error}{hint}") from error
