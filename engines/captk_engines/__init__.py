"""Everything that a device needs: the bundle format, photo loading, back ends, engine building and the decode loop."""

import os

# Each of these libraries reports usage unless told otherwise before it is imported. Every captk package imports this
# one first, and child processes inherit the settings.
os.environ.update(
    DISABLE_SAFETENSORS_CONVERSION="1",  # transformers would ask a service to convert a model's `.bin` weights.
    HF_HUB_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
)
