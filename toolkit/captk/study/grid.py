"""Which models a study trains."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from captk.store.encoder_names import split_fusion
from captk.store.recipe import Recipe, load_recipe
from captk_engines.errors import UsageError

PAPER_ENCODERS = (
    *("vgg16", "resnet50", "vit-b16", "pvt-b5", "xcit-l", "swin-l"),
    *("dino-resnet50", "dino-vit-s8", "dino-vit-s16", "dino-vit-b8", "dino-xcit-m24"),
)
PAPER_FUSIONS = (
    "dino-vit-b8+pvt-b5",
    "swin-l+dino-vit-b8",
    "swin-l+pvt-b5",
    "swin-l+pvt-b5+dino-vit-b8",
    "xcit-l+pvt-b5",
    "swin-l+xcit-l",
)
PAPER_EMBEDDINGS = ("glove", "bert", "tacl")


def plan(
    encoders: Sequence[str], embeddings: Sequence[str], recipe: str | Path | Recipe | None, paper: bool, **changes: Any
) -> list[Recipe]:
    """A recipe for each cell. Named encoders, embeddings and `changes` come before the paper's, and those before the
    recipe's."""
    if paper:
        encoders, embeddings = encoders or (*PAPER_ENCODERS, *PAPER_FUSIONS), embeddings or PAPER_EMBEDDINGS
        changes["grey"] = changes.get("grey") is not False
    base = load_recipe(recipe or ("paper" if paper else "quick"), **changes)
    sets = dict.fromkeys(tuple(split_fusion(fusion)) for fusion in encoders) or {base.encoders: None}
    if any(not name.strip() for names in (*sets, embeddings) for name in names):
        raise UsageError("an encoder or embedding has an empty name; write a fusion as --encoder a+b")
    vectors = dict.fromkeys(embeddings or [base.embedding])
    return [replace(base, encoders=names, embedding=embedding) for names, embedding in product(sets, vectors)]
