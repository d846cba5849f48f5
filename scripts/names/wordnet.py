"""WordNet 3.0's nouns, from its database files. Their format is in the manual page wndb(5)."""

from dataclasses import dataclass
from pathlib import Path

ANIMAL, ARTIFACT, BODY, FOOD, OBJECT, PERSON, PLANT = 5, 6, 8, 13, 17, 18, 20  # Lexicographer files: lexnames(5).


@dataclass(frozen=True)
class Synset:
    id: str
    file: int
    lemmas: tuple[str, ...]
    parents: tuple[str, ...]  # Empty for an instance, such as the Eiffel Tower.
    usages: tuple[str, ...]  # Such as the synsets of "trade name" and "ethnic slur".
    is_part: bool  # Of something else, as a sail is.
    gloss: str


class WordNet:
    def __init__(self, folder: Path) -> None:
        self.synsets = {synset.id: synset for synset in map(_synset, _entries(folder / "data.noun"))}
        rows = [line.split() for line in _entries(folder / "index.noun")]
        self.senses = {row[0].replace("_", " "): row[-int(row[2]) :] for row in rows}  # The commonest first.
        self.adjectives = {line.split()[0].replace("_", " ") for line in _entries(folder / "index.adj")}

    def find(self, key: str) -> str:
        """The id of "dog", or of its second sense as "dog.2"."""
        word, _, number = key.partition(".")
        return self.senses[word][int(number or 1) - 1]

    def above(self, id: str) -> list[str]:
        """The synset and all that it is a kind of, the nearest first."""
        found = [id]
        for known in found:
            found += [parent for parent in self.synsets[known].parents if parent not in found]
        return found


def _entries(path: Path) -> list[str]:
    return [line for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith(" ")]


def _synset(line: str) -> Synset:
    head, _, gloss = line.partition(" | ")
    fields = head.split()
    end = 4 + 2 * int(fields[3], 16)
    pointers = list(zip(fields[end + 1 :: 4], fields[end + 2 :: 4], strict=True))
    return Synset(
        id=fields[0],
        file=int(fields[1]),
        lemmas=tuple(lemma.replace("_", " ") for lemma in fields[4:end:2]),
        parents=tuple(target for kind, target in pointers if kind == "@"),
        usages=tuple(target for kind, target in pointers if kind == ";u"),
        is_part=any(kind == "#p" for kind, _ in pointers),
        gloss=gloss.strip(),
    )
