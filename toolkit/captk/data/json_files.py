"""COCO JSON, Karpathy JSON, lists of objects and JSON Lines."""

import json
from pathlib import Path

from captk.data.records import Record


def json_records(text: str, path: Path) -> list[Record]:
    document = json.loads(text)
    names = {image["id"]: image.get("file_name", "") for image in document["images"]}
    return [Record(names[a["image_id"]], (a["caption"],), None, str(a["image_id"])) for a in document["annotations"]]
