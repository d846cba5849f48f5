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


def instruction_cap() -> str:
    """The newest instruction set that the user lets OpenVINO's kernels use, such as AVX2, or "" for no limit."""
    cap = (os.environ.get("OV_CPU_MAX_ISA") or os.environ.get("ONEDNN_MAX_CPU_ISA", "")).upper()
    return "" if cap in ("ALL", "DEFAULT") else cap


def has_only_avx2() -> bool:
    """Whether this is an x86 CPU with neither AVX-512 nor VNNI. Only Linux says."""
    flags = _cpu()[1].split()
    return instruction_cap() == "AVX2" or ("avx2" in flags and not {"avx512f", "avx_vnni"} & {*flags})


def cpu_identity() -> str:
    """The CPU's name, and a hash of its instruction sets: virtual machines give one name to many kinds."""
    name, flags = _cpu()
    return f"{name} ({hashlib.sha256((flags + instruction_cap()).encode()).hexdigest()[:6]})"


@cache
def _cpu() -> tuple[str, str]:
    if platform.system() != "Linux":
        return platform.processor() or platform.machine(), ""
    with Path("/proc/cpuinfo").open() as file:
        lines = (line.partition(":") for line in takewhile(str.strip, file))  # The first core's.
        fields = {key.strip(): value.strip() for key, _, value in lines}
    return fields.get("model name", platform.machine()), fields.get("flags") or fields.get("Features", "")
