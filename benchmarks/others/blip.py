"""BLIP-base on random weights, in OpenVINO's INT8: greedy, with no prompt, for a caption of the usual length."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.others import normalised, request, squeezed
from benchmarks.workers import serve

SIDE, LAYERS, HEADS, HEAD_WIDTH = 384, 12, 12, 64
START = 30522
STEPS = 12  # Eleven words of one token each, and the end.


def pixels(photo: Path) -> np.ndarray:
    return normalised(squeezed(photo, SIDE, Image.Resampling.BICUBIC), (0.481, 0.458, 0.408), (0.269, 0.261, 0.276))


class OpenVino:
    def __init__(self, folder: Path) -> None:
        self.encoder, self.step = request(folder / "encoder.xml"), request(folder / "step.xml")

    def __call__(self, photo: Path) -> str:
        """The tokens' numbers, since they mean nothing."""
        self.encoder.infer([pixels(photo)], True, True)
        for index, tensor in enumerate(self.encoder.output_tensors):
            self.step.set_input_tensor(2 + index, tensor)
        said, past = [START], np.zeros((LAYERS, 2, 1, HEADS, 0, HEAD_WIDTH), np.float32)
        for _ in range(STEPS):
            logits, latest = self.step.infer({0: np.array([said[-1:]]), 1: past}, True, True).to_tuple()
            said.append(int(logits.argmax()))
            past = np.concatenate([past, latest], 4)
        return " ".join(map(str, said[1:-1]))


if __name__ == "__main__":
    serve(lambda: ("openvino int8, random weights", OpenVino(Path(sys.argv[1]))))
