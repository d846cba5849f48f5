"""From PyTorch modules to a bundle of ONNX graphs."""

import captk_engines  # noqa: F401  (turns the dependencies' telemetry off)
