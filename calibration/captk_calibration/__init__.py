"""ONNX to ONNX: activation ranges, the FP16 and INT8 variants, and their comparison with FP32."""

import captk_engines  # noqa: F401  (turns the dependencies' telemetry off)
