"""Make captk's list of names and their SigLIP vectors from public lists. README.md says where those come from."""

import argparse
import csv
import json
import re
import shelve
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import rules
from choose import CONCRETE, Lists, Thing, choose
from safetensors.numpy import save_file
from wordnet import WordNet

from captk.models.text_encoder import TextEncoder
from captk.store.names import COLOURS, RIVAL_COLOURS, SHIPPED_LIST, SHIPPED_VECTORS, Name, format_names, with_article
from captk_engines.cache import cache_dir

_RANK = 384  # Half of SigLIP's width. The names hardly differ along the rest.
_NEIGHBOURS = 20
_LEAST_ALIKE = {"animal": 0.55, "grown": 0.55, "made": 0.2}  # Made things often show or hold the others.
_SORTS = {"animal": "animal", "plant": "grown", "food": "grown"}
_PERSON_PRIOR, _PICTURE_PRIOR = 5.0, 3.0


def read_lists(net: WordNet, given: argparse.Namespace) -> Lists:
    everyday = {}
    for category in json.loads(given.lvis.read_bytes()):
        lemma, _, sense = category["synset"].replace("_", " ").rsplit(".", 2)
        for id in net.senses.get(lemma, [])[int(sense) - 1 : int(sense)]:
            everyday[id] = _plain(category["name"])
    by_definition = {synset.gloss.split('; "')[0]: id for id, synset in net.synsets.items()}
    for word, definition, *_ in csv.reader(given.things.read_text(encoding="utf-8").splitlines()[1:], delimiter="\t"):
        senses = [id for id in net.senses.get(_plain(word), []) if net.synsets[id].file in CONCRETE]
        if id := by_definition.get(definition.split('; "')[0].strip(), senses[0] if senses else ""):
            everyday[id] = _plain(word)

    def synsets(name: str) -> list[str]:
        return [line[1:] for line in (files("timm") / "data" / "_info" / f"{name}_synsets.txt").read_text().split()]

    labels = map(_plain, json.loads(given.labels.read_bytes()))
    return Lists(
        everyday=everyday,
        wordings={id: word for id, word in zip(synsets("imagenet"), labels, strict=True) if len(word.split()) < 4},
        photographed={*synsets("imagenet12k")},
        pictured={*synsets("imagenet22k")},
        tags={*given.tags.read_text(encoding="utf-8").lower().splitlines()},
    )


def _plain(label: str) -> str:
    return re.sub(r" \(.*|\d$", "", label.replace("_", " ")).lower()


def rows_of(things: Sequence[Thing]) -> list[tuple[Name, str]]:
    """Each name with its prompt. A word that stands for several things is told which it is."""
    places, uses = {thing.id: row for row, thing in enumerate(things)}, Counter(thing.word for thing in things)
    rows = []
    for thing in things:
        kind = f", a type of {thing.kind}" if uses[thing.word] > 1 and thing.kind else ""
        name = Name(thing.one, thing.many, places.get(thing.parent, -1), thing.group, round(thing.prior, 1))
        rows.append((name, f"a photo of {thing.one}{kind}."))

    def add_alike(name: Name, prompts: Sequence[str]) -> None:
        first = len(rows)
        rows.extend((name._replace(parent=first if row else -1), prompt) for row, prompt in enumerate(prompts))

    add_alike(Name("a person", "people", -1, "person", _PERSON_PRIOR), [f"a photo of a {p}." for p in rules.PEOPLE])
    for phrase, prompts in rules.NO_PHOTO.items():
        add_alike(Name(phrase, "", -1, "picture", _PICTURE_PRIOR), prompts)
    return rows


def text_vectors(prompts: Sequence[str]) -> np.ndarray:
    """Unit vectors. They take minutes, so the user's cache keeps them."""
    with shelve.open(str(cache_dir("names") / "prompts")) as known:
        if wanted := sorted({prompt for prompt in prompts if prompt not in known}):
            known.update(zip(wanted, TextEncoder.load().bfloat16().vectors(wanted), strict=True))
        return np.stack([known[prompt] for prompt in prompts])


def colour_directions() -> np.ndarray:
    """What each colour adds to the vector of "an object"."""
    prompts = [f"{with_article(colour)} object." for colour in (*COLOURS, *RIVAL_COLOURS)]
    return text_vectors(prompts) - text_vectors(["an object."])


def misread(things: Sequence[Thing], vectors: np.ndarray) -> set[str]:
    """Things whose word SigLIP takes for something else: its neighbours are of other sorts.

    "running postman" is a plant, and would win on photos of postmen.
    """
    apart = vectors - vectors.mean(0)
    apart /= np.linalg.norm(apart, axis=1, keepdims=True)
    sorts = np.array([_SORTS.get(thing.group, "made") for thing in things])
    neighbours = np.argpartition(-apart @ apart.T, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    alike = (sorts[neighbours] == sorts[:, None]).mean(1)
    return {thing.id for thing, sort, share in zip(things, sorts, alike, strict=True) if share < _LEAST_ALIKE[sort]}


def compress(vectors: np.ndarray) -> dict[str, np.ndarray]:
    """`vectors` is about `centre + (levels * scales) @ basis`.

    The basis is turned at random, so that all channels are about as large, and share the 8 bits evenly.
    """
    centre = vectors.mean(0)
    axes = np.linalg.svd(vectors - centre, full_matrices=False)[2][:_RANK]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(_RANK, _RANK)))[0]
    basis = (turn @ axes).astype(np.float16)
    reduced = (vectors - centre) @ basis.T
    scales = np.abs(reduced).max(1, keepdims=True) / 127
    return {"centre": centre, "basis": basis, "levels": np.round(reduced / scales).astype(np.int8), "scales": scales}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("wordnet", "things", "lvis", "tags", "labels"):
        parser.add_argument(f"--{option}", type=Path, required=True)
    given = parser.parse_args()
    net = WordNet(given.wordnet)
    lists = read_lists(net, given)
    things = choose(net, lists)
    doubtful = misread(things, text_vectors([prompt for _, prompt in rows_of(things)[: len(things)]]))
    protected = {*lists.everyday, *lists.wordings, *map(net.find, (*rules.KINDS, *rules.KEPT))}
    names, prompts = zip(*rows_of(choose(net, lists, without=doubtful - protected)), strict=True)

    def style(forms: Sequence[str]) -> np.ndarray:
        return text_vectors([form.format(subject) for form in forms for subject in rules.SUBJECTS]).mean(0)

    styles = np.stack([style(forms) - style(rules.PHOTO) for forms in rules.STYLES])
    save_file(compress(text_vectors(prompts)) | {"styles": styles, "colours": colour_directions()}, SHIPPED_VECTORS)
    SHIPPED_LIST.write_text(format_names(names), encoding="utf-8", newline="\n")
    print(f"{len(names)} names: {dict(Counter(name.group for name in names))}")


if __name__ == "__main__":
    main()
