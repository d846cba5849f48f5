"""Every back end and variant that the toolkit can run: those of `captk_engines`, and the PyTorch ones."""

from captk_engines.selection import CPU_ROUTES, GPU_ROUTES, Route

_EAGER = "captk.pytorch_backends.eager:Eager"

# After the other GPU routes whatever its speed: it takes seconds to start, and needs the checkpoint.
TORCH = Route("torch", "fp16", "captk.pytorch_backends.torch_graphs:TorchGraphs", gpu=True)
EAGER = Route("eager", "fp32", _EAGER, automatic=False)
EAGER_FP16 = Route("eager", "fp16", _EAGER, automatic=False, gpu=True)
PYTORCH_ROUTES = (TORCH, EAGER, EAGER_FP16)  # Their factories also take `model=`.
ROUTES = (*GPU_ROUTES, TORCH, *CPU_ROUTES, EAGER, EAGER_FP16)
