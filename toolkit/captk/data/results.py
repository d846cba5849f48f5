"""Captions that some model wrote, paired with a data set's photos."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from captk.data.caption_files import file_records
from captk.data.dataset import Example
from captk.data.records import Record, bare_name, name_parts
from captk_engines.errors import CaptkError


def read_results(path: Path, examples: Sequence[Example]) -> dict[Example, Record]:
    """The result for each of `examples` that has one: COCO results, or what `captk caption --out` writes.

    An id is matched to ids. A path is matched by as many of its last parts as agree, since it may have been written in
    another folder or on another machine.
    """
    if not path.is_file():
        raise CaptkError(f"{path} is not a file; --results names a JSON, JSON Lines or CSV file of captions")
    results = file_records(path)
    by_id = {example.id: example for example in examples}
    by_ending = defaultdict(list)
    for example in examples:
        for ending in _endings(os.path.abspath(example.photo)):  # noqa: PTH100 (links keep their own names)
            by_ending[ending].append(example)

    def by_name(result: Record) -> tuple[Example | None, int]:
        for ending in _endings(result.name):
            if owners := by_ending.get(ending):
                if len(owners) > 1:
                    raise CaptkError(
                        f"{path}: {result.name} could be {owners[0].photo} or {owners[1].photo}; "
                        "write the photos' paths in full"
                    )
                return owners[0], len(ending)
        return None, 0

    # One kind of key for the whole file: a stray id must not pass for the file name of another photo.
    with_ids = sum(result.id in by_id for result in results if not result.photo)
    with_names = sum((bare_name(result.id),) in by_ending for result in results if not result.photo)
    best: dict[Example, tuple[tuple[int, bool], Record]] = {}
    for result in results:
        owner, agreement = by_name(result) if result.photo or with_names > with_ids else (by_id.get(result.id), 0)
        if owner is None:
            continue
        merit = agreement, not result.error  # A resumed run may caption a photo that failed before.
        rival_merit, rival = best.get(owner, ((-1, False), result))
        if len(result.captions) > 1 or (merit == rival_merit and result.captions != rival.captions):
            raise CaptkError(f"{path} has several captions for {result.name}; keep one for each photo")
        if merit > rival_merit:
            best[owner] = merit, result
    return {example: result for example, (_, result) in best.items()}


def _endings(name: str) -> list[tuple[str, ...]]:
    """Ever shorter ends of a path, down to its bare file name. The extension counts for one part."""
    *folders, file_name = name_parts(name) or ("",)
    parts = (*folders, bare_name(file_name))
    bare = [parts[start:] for start in range(len(parts))]
    return [ending for end in bare for ending in ((*end, file_name.lower()), end)]
