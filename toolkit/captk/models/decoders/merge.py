"""The paper's decoder: the pooled photo and the LSTM's output are added, then classified."""

from torch import Tensor, nn

from captk.models.decoders.base import Decoder, DecoderShape, Memory


class MergeDecoder(Decoder):
    memory_names = ("photo",)

    def __init__(self, shape: DecoderShape) -> None:
        super().__init__(shape)
        self.photo = nn.Linear(shape.pooled_width, shape.width)
        self.dense = nn.Linear(shape.width, shape.width)
        self.output = nn.Linear(shape.width, shape.words)

    def remember(self, pooled: Tensor, grid: Tensor) -> Memory:
        return (self.photo(self.drop(pooled)).relu()[:, None],)

    def combine(self, hidden: Tensor, memory: Memory) -> Tensor:
        return self.dense(hidden + memory[0]).relu()
