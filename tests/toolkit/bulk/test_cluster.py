import ipaddress
import json
import os
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

import captk
from captk.bulk.cluster import plan_pool
from captk.bulk.job import caption_files
from captk.bulk.ray_session import CHECKED_RAY
from captk_engines.machine import usable_cores


def plan(*nodes, workers=None):
    size, resources, threads = plan_pool({str(index): node for index, node in enumerate(nodes)}, workers)
    return size, resources, list(threads.values())


def test_a_gpus_worker_has_its_own_nodes_share_of_the_cpus():
    nodes = {"CPU": 4.0}, {"CPU": 32.0, "GPU": 2.0}, {"CPU": 6.0, "GPU": 1.0}
    assert plan(*nodes) == (3, {"num_gpus": 1, "num_cpus": 6}, [16, 6])
    with pytest.raises(captk.UsageError):
        plan(*nodes, workers=4)


@pytest.mark.parametrize(
    ("cpus", "workers", "size", "each"),
    [([0, 4, 4], None, 2, 4), ([4, 4], 4, 4, 2), ([2, 64, 64], None, 2, 64), ([8, 32], None, 5, 8), ([2, 16], 4, 4, 4)],
)
def test_a_small_node_does_not_leave_a_large_one_idle(cpus, workers, size, each):
    assert plan(*({"CPU": float(n)} for n in cpus), workers=workers) == (size, {"num_cpus": each}, [each] * len(cpus))


@pytest.mark.parametrize(("node", "workers"), [({"CPU": 4.0}, 5), ({}, None)])
def test_each_worker_needs_a_cpu(node, workers):
    with pytest.raises(captk.UsageError):
        plan(node, workers=workers)


def test_a_private_ray_is_started_only_in_the_version_that_was_checked(bundle, photos, monkeypatch):
    extras = tomllib.loads(Path(__file__).parents[3].joinpath("pyproject.toml").read_text())["project"]
    major, minor = CHECKED_RAY.split(".")
    assert extras["optional-dependencies"]["ray"] == [f"ray[data]>={CHECKED_RAY},<{major}.{int(minor) + 1}"]
    ray = SimpleNamespace(__version__="2.610.0", is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setitem(sys.modules, "ray.data", ray)
    with pytest.raises(captk.CaptkError, match=r"this is 2\.610\.0"):
        caption_files(photos[0], bundle, ray="local").run()


def test_an_address_where_nothing_listens_is_refused(bundle, photos):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(captk.CaptkError, match="no Ray answers"):
            list(caption_files(photos[0], bundle, ray=f"127.0.0.1:{reserved.getsockname()[1]}"))


@pytest.mark.slow
def test_a_killed_worker_loses_no_photo(bundle, photos, tmp_path):
    pytest.importorskip("ray.data", reason="the ray extra is not installed")
    import psutil  # Ray brings it.

    album, out, count = tmp_path / "album", tmp_path / "out.jsonl", 768
    album.mkdir()
    for number in range(count):
        shutil.copy(photos[number % len(photos)], album / f"{number:03}.png")
    (album / "bad.jpg").touch()
    options = ["--model", bundle, "--precision", "fp32", "--ray", "local", "--out", out, "--json", "--verbose"]
    command = [sys.executable, "-m", "captk", "caption", "album", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "1"}, **pipes) as run:
        assert run.stdout.readline(), run.stderr.read()
        titles, addresses = {}, set()
        for process in [driver := psutil.Process(run.pid), *driver.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                titles[process] = " ".join(process.cmdline())
                addresses |= {end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end}
        next(process for process, title in titles.items() if title.startswith("ray::MapWorker")).kill()
        assert out.read_text().count("\n") < count
        errors = run.communicate(timeout=300)[1]

    assert {ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses} == {True}
    assert not any("dashboard/dashboard.py" in title for title in titles.values())  # It asks metadata services.
    assert run.returncode == 1
    assert "Traceback" not in errors
    assert f"threads: {usable_cores()}\n" in errors
    *rows, failed = map(json.loads, out.read_text().splitlines())
    assert failed == {"path": "album/bad.jpg", "error": "cannot read album/bad.jpg: it is empty; copy it again"}
    assert [row["path"] for row in rows] == [f"album/{number:03}.png" for number in range(count)]
    assert caption_files(album, bundle, out=out).run()[0].path == str(
        album / "bad.jpg"
    )  # The workers stamped the rest.
    expected = list(captk.Captioner.load(bundle, precision="fp32").caption_many(photos)) * (count // len(photos))
    assert [row["caption"] for row in rows] == [caption.text for caption in expected]
    assert [row["score"] for row in rows] == pytest.approx([caption.score for caption in expected], abs=1e-3)


def test_a_missing_ray_says_what_to_install(bundle, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(captk.CaptkError, match=r"pip install 'ray\[data\]"):
        list(caption_files(photos[0], bundle, ray="local"))
