"""Every back end and variant that the toolkit can run: those of `captk_engines`, and the PyTorch ones."""

from captk_engines.selection import CPU_ROUTES, GPU_ROUTES, Route

EAGER = Route("eager", "fp32", "captk.backends.eager:Eager", automatic=False)
ROUTES = (*GPU_ROUTES, *CPU_ROUTES, EAGER)
