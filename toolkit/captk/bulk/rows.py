"""One photo's outcome, and how it is printed."""

import json
from dataclasses import dataclass
from typing import Any

from captk_engines.decode import Caption
from captk_engines.images import printable


@dataclass(frozen=True)
class Row:
    """Either `caption` or `error` is set."""

    path: str
    caption: Caption | None = None
    error: str | None = None

    def as_json(self) -> str:
        fields: dict[str, Any] = {"path": self.path}
        fields |= _fields(self.caption) if self.caption else {"error": self.error}
        if self.caption and self.caption.alternatives:
            fields["alternatives"] = [_fields(other) for other in self.caption.alternatives]
        # A name that is not UTF-8 holds surrogates, whose backslash form is also JSON's.
        return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace").decode()

    def as_lines(self, with_path: bool) -> list[str]:
        """The caption and its alternatives, best first."""
        captions = (self.caption, *self.caption.alternatives) if self.caption else ()
        return [f"{printable(self.path)}\t{caption}" if with_path else caption.text for caption in captions]


def _fields(caption: Caption) -> dict[str, Any]:
    return {"caption": caption.text, "score": round(caption.score, 4)}
