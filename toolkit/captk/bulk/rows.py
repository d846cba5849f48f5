"""One photo's outcome, and how it is printed."""

import json
from dataclasses import dataclass
from typing import Any

from captk_engines.decode import Caption
from captk_engines.images import printable


@dataclass(frozen=True)
class Row:
    """Either `caption` or `error` is set. Under `min_confidence`, a caption has its confidence but no text."""

    path: str
    caption: Caption | None = None
    error: str | None = None

    @property
    def text(self) -> str:
        """The best caption, or an empty string."""
        return self.caption.text if self.caption else ""

    def as_dict(self) -> dict[str, Any]:
        if not self.caption:
            return {"path": self.path, "error": self.error}
        confidence = None if self.caption.confidence is None else round(self.caption.confidence, 4)
        fields = {"path": self.path, **_fields(self.caption), "confidence": confidence}
        if self.caption.alternatives:
            fields["alternatives"] = [_fields(other) for other in self.caption.alternatives]
        return fields

    def as_json(self) -> str:
        return json_text(self.as_dict())

    def as_lines(self, with_path: bool) -> list[str]:
        """The caption and its alternatives, best first."""
        captions = (self.caption, *self.caption.alternatives) if self.caption else ()
        return [f"{printable(self.path)}\t{caption}" if with_path else caption.text for caption in captions]


def json_text(value: object, indent: int | None = None) -> str:
    # A name that is not UTF-8 holds surrogates, whose backslash form is also JSON's.
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace").decode()


def _fields(caption: Caption) -> dict[str, Any]:
    return {"caption": caption.text, "score": round(caption.score, 4)}
