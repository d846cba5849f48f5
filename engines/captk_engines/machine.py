"""What this machine's CPU is."""

import hashlib
import os
import platform
from functools import cache
from itertools import takewhile
from pathlib import Path


def cpu_threads() -> int:
    """The threads that a CPU runtime may use, or 0 to leave it to the runtime. `OMP_NUM_THREADS` sets it."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0


@cache
def cpu_identity() -> str:
    """The CPU's name, and a hash of its instruction sets: virtual machines give one name to many kinds."""
    name, features = platform.machine(), ""
    if platform.system() != "Linux":
        name = platform.processor() or name
    else:
        with Path("/proc/cpuinfo").open() as file:
            lines = (line.partition(":") for line in takewhile(str.strip, file))  # The first core's.
            fields = {key.strip(): value.strip() for key, _, value in lines}
        name, features = fields.get("model name", name), fields.get("flags") or fields.get("Features", "")
    features += os.environ.get("ONEDNN_MAX_CPU_ISA", "")
    return f"{name} ({hashlib.sha256(features.encode()).hexdigest()[:6]})"
