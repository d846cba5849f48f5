"""The study's two questions, answered photo by photo: does fusion help, and does the embedding matter?"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from captk.metrics import paired_interval
from captk.study.results import Cell, Contrast, Outcome


def compare_fusions(cells: Sequence[Cell]) -> Iterator[Contrast]:
    """Each fusion against the best of its own encoders that the grid has alone, with the same embedding."""
    grid = _grid(cells)
    for (encoders, embedding), fused in grid.items():
        alone = {name: grid[(name,), embedding] for name in encoders if ((name,), embedding) in grid}
        if len(encoders) > 1 and alone:
            best = max(alone, key=lambda name: alone[name].scores.cider)
            yield _compare(" + ".join(encoders), best, f"with {embedding}", [(fused, alone[best])])


def compare_embeddings(cells: Sequence[Cell]) -> Iterator[Contrast]:
    """Each pair of embeddings, averaged over the encoder sets on which both were trained."""
    grid = _grid(cells)
    for second, first in combinations(dict.fromkeys(embedding for _, embedding in grid), 2):
        shared = [encoders for encoders, embedding in grid if embedding == first and (encoders, second) in grid]
        if shared:
            where = f"over {len(shared)} encoder sets" if shared[1:] else f"with {' + '.join(shared[0])}"
            yield _compare(first, second, where, [(grid[names, first], grid[names, second]) for names in shared])


def _grid(cells: Sequence[Cell]) -> dict[tuple[tuple[str, ...], str], Outcome]:
    return {(cell.recipe.encoders, cell.recipe.embedding): cell.outcome for cell in cells if cell.outcome}


def _compare(first: str, second: str, where: str, pairs: Sequence[tuple[Outcome, Outcome]]) -> Contrast:
    # A photo is the unit that is resampled, so the encoder sets are averaged within each photo first.
    shared = list(set.intersection(*(set(outcome.captions) for pair in pairs for outcome in pair)))

    def per_photo(outcome: Outcome) -> list[float]:
        scores = dict(zip(outcome.captions, outcome.scores.cider_per_photo, strict=True))
        return [scores[place] for place in sorted(shared)]

    ours, theirs = np.mean([[per_photo(outcome) for outcome in pair] for pair in pairs], 0)
    return Contrast(first, second, where, float((ours - theirs).mean()), paired_interval(ours, theirs))
