"""Which of WordNet's nouns become names, what each is called, and what it is a kind of."""

import math
import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass

import inflect
import rules
from wordfreq import zipf_frequency
from wordnet import ANIMAL, ARTIFACT, FOOD, OBJECT, PERSON, PLANT, Synset, WordNet

CONCRETE = (ANIMAL, ARTIFACT, FOOD, OBJECT, PLANT)
_VAGUE = 14  # A word with this many kinds under it.
_LEAST_ZIPF = 1.5  # Log10 of a word's uses in a billion.
_MOST_WORDS = 3
_english = inflect.engine()


@dataclass(frozen=True)
class Lists:
    everyday: dict[str, str]  # Synsets that people chose as easy to name, each with their word for it.
    wordings: dict[str, str]  # Further synsets, each with a plain word for it. They get no head start.
    photographed: set[str]  # Synsets of which many photos are on the web.
    pictured: set[str]  # Synsets of which some are.
    tags: set[str]  # Words that people put on photos.


@dataclass(frozen=True)
class Thing:
    id: str
    word: str
    one: str  # "an emu", "sushi", "scissors"
    many: str  # Empty for what is not counted.
    parent: str  # A thing's id, or empty.
    kind: str
    group: str
    prior: float


def choose(net: WordNet, lists: Lists, without: Container[str] = ()) -> list[Thing]:
    kinds = {net.find(key): key.partition(".")[0].removeprefix("edible ") for key in rules.KINDS}
    groups = dict(zip(kinds, rules.KINDS.values(), strict=True))
    kept = {net.find(key): key.partition(".")[0] for key in rules.KEPT}
    left_out = {net.find(key) for key in rules.LEFT_OUT}
    shunned = {net.find(key) for key in ("trade name", "disparagement", "ethnic slur", "obscenity.2")}
    given = lists.everyday | kept | kinds

    words = {}
    for id, synset in net.synsets.items():
        barred = next((above for above in net.above(id) if above in left_out or above in kept), None) in left_out
        if (
            barred
            or id in without
            or synset.file == PERSON
            or not synset.parents
            or (shunned & {*synset.usages} and id not in given)
        ):
            continue
        word = given.get(id) or lists.wordings.get(id) or _word(net, synset, lists)
        word = rules.RENAMED.get(word or "", word)
        if (
            word
            and word not in rules.UNSAID
            and len(word.split()) <= _MOST_WORDS
            and re.fullmatch("[a-z][-' a-z]+", word)
            and not rules.OFFENSIVE & {*word.replace("-", " ").split()}
        ):
            words[id] = word
    below = Counter(above for id in words for above in net.above(id)[1:])
    words = {
        id: w
        for id, w in words.items()
        if below[id] < _VAGUE or id in given or w in rules.PLAIN_ENOUGH or id in lists.wordings
    }

    things = []
    for id, word in words.items():
        above = net.above(id)
        kind = next((kind for kind in kinds if kind in above[1:]), "")
        group = (
            groups.get(id)
            or groups.get(kind)
            or {FOOD: "food", PLANT: "plant", ANIMAL: "animal"}.get(net.synsets[id].file, "object")
        )
        parent = next((other for other in above[1:] if other in words and words[other] != word), "")
        phrases = _phrases(word, group, kinds.get(kind, ""))
        prior = _prior(net, lists, id, word, group) + 0.8 * (id in given)
        things.append(Thing(id, word, *phrases, parent, kinds.get(kind, ""), group, prior))
    return things


def _zipf(word: str) -> float:
    return zipf_frequency(word, "en")


def _prior(net: WordNet, lists: Lists, id: str, word: str, group: str) -> float:
    """In logits. wordfreq overrates a phrase, and a word with many senses is seldom this one."""
    senses = net.senses.get(word, [id])
    usage = min(_zipf(word) - 0.4 * bool(re.search("[ -]", word)), 4.0) - 0.3 * math.log(len(senses))
    listed = (word in lists.tags) + (id in lists.photographed)
    doubts = 0.6 * (id != senses[0]) + 0.6 * net.synsets[id].is_part + 0.6 * (group == "place")
    return round(0.9 * usage + 0.5 * listed + 0.8 * (group == "animal") - doubts, 1)


def _word(net: WordNet, synset: Synset, lists: Lists) -> str | None:
    """The word that people would know this thing by, if there is one."""
    if synset.file not in CONCRETE:
        return None
    usable = []
    for place, lemma in enumerate(synset.lemmas):
        word, parts = lemma.lower(), lemma.lower().split()
        senses = net.senses[word]
        concrete = [sense for sense in senses if net.synsets[sense].file in CONCRETE]
        same_file = [sense for sense in senses if net.synsets[sense].file == synset.file]
        alive = synset.file in (ANIMAL, PLANT)
        latin = alive and place > 0 and lemma[0].isupper() and lemma[1:].islower()
        no_thing = word in net.adjectives or (len(parts) == 1 and word.endswith("ing") and not alive)
        if (no_thing and not alive) or (
            lemma[0].isupper() and len(parts) == 1 and word not in lists.tags and not alive
        ):
            continue
        plain = word.replace("-", "").replace(" ", "").replace("'", "").isalpha() and len(word) > 2
        if latin or not plain or len(parts) > _MOST_WORDS or rules.OFFENSIVE & {*word.replace("-", " ").split()}:
            continue
        # A common word's rare sense would take the votes of its common ones: "a shot", "a press", "a set".
        known_so = synset.id == senses[0] or (
            synset.id == same_file[0]
            and (synset.file in (ANIMAL, PLANT) or synset.id == concrete[0])
            and _zipf(word) < 4.4
        )
        single = len(parts) == 1 and "-" not in word
        seen = (
            synset.id in lists.photographed
            or (word in lists.tags and synset.id == concrete[0])
            or (single and synset.id in lists.pictured and _zipf(word) >= 2.0)
            or (single and len(senses) == 1 and synset.file == ANIMAL and _zipf(word) >= 2.0)
        )
        if known_so and seen and (_zipf(word) >= _LEAST_ZIPF or word in lists.tags):
            # The first word is the usual one, unless a later one is plainly more used for this alone.
            bonus = _zipf(word) - 0.4 if single and len(senses) == 1 else 0.0
            usable.append((word in lists.tags and not place, max(bonus, min(_zipf(word), 3.0) * (not place)), word))
    return max(usable, key=lambda found: found[:2])[2] if usable else None


def _phrases(word: str, group: str, kind: str) -> tuple[str, str]:
    """A food or plant whose plural is far rarer than itself is taken for one that is not counted."""
    head = re.split(" (?:of|with|and|con|au|en) ", word)[0].split()[-1]
    stem = head.removesuffix("s")
    if (
        group != "animal"
        and stem != head
        and _zipf(stem) > 0
        and not head.endswith(("ss", "us", "is", "as", "os", "ens"))
    ):
        return word, ""
    plural = rules.PLURALS.get(head) or _english.plural_noun(head) or head
    rarer = _zipf(head) - _zipf(plural)
    if (
        head in rules.UNCOUNTED
        or (group == "food" and head not in rules.PLURALS and (rarer > 1.0 or plural == head))
        or (group == "plant" and kind not in ("tree", "flower") and head not in rules.PLURALS and rarer > 1.5)
    ):
        return word, ""
    return rules.phrases(_english.a(word), word, head, plural)
