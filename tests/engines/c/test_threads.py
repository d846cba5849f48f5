"""The library starts no more threads than the process can run. Quotas are read from made-up /proc and /sys folders."""

import os

import pytest

pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="one CPU cannot be limited")
V1 = "cpu,cpuacct/cpu.cfs_"


@pytest.mark.parametrize(
    ("groups", "files", "limited"),
    [
        ("0::/", {"cpu.max": "50000 100000"}, True),
        ("0::/pod/box", {"pod/cpu.max": "100000 100000", "pod/box/cpu.max": "max 100000"}, True),
        ("5:cpuset:/a\n4:cpu,cpuacct:/docker/a", {f"{V1}quota_us": "100000", f"{V1}period_us": "100000"}, True),
        ("4:cpu,cpuacct:/", {f"{V1}quota_us": "-1", f"{V1}period_us": "100000"}, False),
        ("0::/mine", {"mine/cpu.max": "max 100000", "other/cpu.max": "100000 100000"}, False),
    ],
)
def test_a_quota_limits_the_threads(sanitized, run, tmp_path, groups, files, limited):
    unlimited = run(sanitized / "threads", tmp_path, OMP_NUM_THREADS="")
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert run(sanitized / "threads", tmp_path, OMP_NUM_THREADS="") == ("1\n" if limited else unlimited)
    assert run(sanitized / "threads", tmp_path, OMP_NUM_THREADS="3") == "3\n"


def test_taskset_limits_the_threads(sanitized, run, tmp_path):
    one_cpu = min(os.sched_getaffinity(0))
    assert run("taskset", "--cpu-list", one_cpu, sanitized / "threads", tmp_path, OMP_NUM_THREADS="") == "1\n"
