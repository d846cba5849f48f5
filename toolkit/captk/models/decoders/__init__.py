"""LSTM decoders, by name."""

from captk.models.decoders.attend import AttendDecoder
from captk.models.decoders.base import Decoder
from captk.models.decoders.merge import MergeDecoder

DECODERS: dict[str, type[Decoder]] = {"merge": MergeDecoder, "attend": AttendDecoder}
