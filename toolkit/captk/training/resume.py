"""What a training run has done so far, kept in one file so that a killed run goes on from its last epoch."""

from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from captk.store.checkpoint import Epoch
from captk_engines.errors import CaptkError
from captk_engines.storage import staged


class Progress:
    def __init__(self, path: Path, run: str, overwrite: bool, keep_last: bool = False) -> None:
        """`run` identifies the settings and the data. Another run's progress is discarded only with `overwrite`."""
        self.path, self.run, self.keep_last = path, run, keep_last
        self.epochs: list[Epoch] = []
        self.best: dict[str, Tensor] = {}
        if not path.exists():
            return
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
        except SafetensorError:
            metadata = {}
        if metadata.get("run") == run:
            self.epochs = msgspec.json.decode(metadata["epochs"], type=list[Epoch])
            self.best = self._part("best")
        elif not overwrite:
            raise CaptkError(
                f"{path.parent} holds an unfinished run with other settings or data; "
                "repeat its command to finish it, choose another --out, or pass --overwrite"
            )

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Of equals, the last, which has learnt the most."""
        if self.keep_last:
            return len(self.epochs)
        ranked = [(epoch.cider, number) for number, epoch in enumerate(self.epochs, 1)]
        return max(ranked, default=(0, 0))[1]

    def record(self, epoch: Epoch, decoder: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self.epochs.append(epoch)
        if self.best_epoch == len(self.epochs):
            self.best = {name: value.clone() for name, value in decoder.state_dict().items()}
        moments = optimiser.state_dict()["state"]
        parts = {"best": self.best, "last": decoder.state_dict()} | {f"adam{i}": own for i, own in moments.items()}
        tensors = {f"{part}/{name}": value.cpu().clone() for part, own in parts.items() for name, value in own.items()}
        with staged(self.path) as draft:
            save_file(tensors, draft, {"run": self.run, "epochs": msgspec.json.encode(self.epochs).decode()})

    def restore(self, decoder: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        decoder.load_state_dict(self._part("last"))
        saved = optimiser.state_dict()
        moments = {i: self._part(f"adam{i}") for group in saved["param_groups"] for i in group["params"]}
        optimiser.load_state_dict(saved | {"state": moments})

    def _part(self, part: str) -> dict[str, Tensor]:
        tensors = load_file(self.path)
        return {name.partition("/")[2]: value.clone() for name, value in tensors.items() if name.startswith(f"{part}/")}
