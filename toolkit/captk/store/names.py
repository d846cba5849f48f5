"""The list of names: what each thing is called, and what it is a kind of. `scripts/names` makes the shipped one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

SHIPPED_LIST = Path(__file__).parents[1] / "names" / "names.tsv"
SHIPPED_VECTORS = SHIPPED_LIST.with_name("vectors.safetensors")
NAMING_ENCODER = "google/siglip-base-patch16-224"  # Whose text encoder made the vectors.
MOST_WORDS = 4  # In a phrase, with its article.
MOST_TRANSLATED_WORDS = 8
FORMS = ("{}", "a drawing of {}", "{} on a plain background")  # For a photo, then for each of the voter's STYLES.
COLOURS = ("black", "white", "grey", "brown", "red", "orange", "yellow", "green", "blue", "purple", "pink", "silver")
RIVAL_COLOURS = ("gold", "colourful")  # Never said: warm light looks gold. They keep the others from a guess.
VAGUE = {
    "": "something", "person": "someone", "picture": "an image", "place": "a place", "food": "food",
    "clothing": "clothing", "object": "an object",
}  # fmt: skip

type Translation = dict[str, tuple[str, str]]  # From "name|group", or "name|" for any group, to `one` and `many`.
Group = Literal["animal", "plant", "food", "vehicle", "clothing", "place", "object", "person", "picture"]


class Name(NamedTuple):
    one: str  # "an emu", "sushi", "scissors"
    many: str  # "emus". Empty for what is not counted.
    parent: int  # The row of what it is a kind of, or -1.
    group: Group  # A picture is what is no photo, such as a chart.
    prior: float  # Added to its score: things that are often photographed, under a usual word, have more.

    @property
    def word(self) -> str:
        return self.one.removeprefix("a ").removeprefix("an ")


def with_article(colour: str) -> str:
    return f"an {colour}" if colour[0] in "aeiou" else f"a {colour}"


def parse_names(text: str) -> list[Name]:
    return msgspec.convert([line.split("\t") for line in text.splitlines()[1:]], list[Name], strict=False)


def format_names(names: Sequence[Name]) -> str:
    return "".join("\t".join(map(str, row)) + "\n" for row in [Name._fields, *names])


def lineage(names: Sequence[Name], row: int) -> list[int]:
    """The row, then all that it is a kind of."""
    return [row, *lineage(names, names[row].parent)] if row >= 0 else []


def translated(name: Name, translation: Translation) -> Name:
    """Its `one` is empty if a translation lacks it. Without any translation it is as it was."""
    if not translation:
        return name
    one, many = translation.get(f"{name.one}|{name.group}") or translation.get(f"{name.one}|", ("", ""))
    return name._replace(one=one, many=many)


def as_spoken(names: Sequence[Name], translation: Translation) -> list[Name]:
    """A name with no translation takes the words of the nearest broader one that has any."""
    own = [translated(name, translation) for name in names]
    nearest = (
        next((own[row] for row in lineage(names, start) if own[row].one), own[start]) for start in range(len(own))
    )
    return [name._replace(one=said.one, many=said.many) for name, said in zip(names, nearest, strict=True)]
