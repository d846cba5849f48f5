import ipaddress
import json
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

import captk
from captk.bulk.cluster import plan_pool
from captk.bulk.job import caption_files


def test_one_worker_a_gpu_or_else_a_node():
    head, large, small = {"CPU": 4.0}, {"CPU": 32.0, "GPU": 4.0}, {"CPU": 6.0, "GPU": 1.0}
    assert plan_pool([head, large, small], None) == (5, {"num_gpus": 1, "num_cpus": 6})
    assert plan_pool([{}, head, head], None) == (2, {"num_cpus": 4})
    assert plan_pool([head, head], 4) == (4, {"num_cpus": 2})
    for nodes, workers in [([small], 2), ([head], 5), ([{}], None)]:
        with pytest.raises(captk.UsageError):
            plan_pool(nodes, workers)


def test_an_address_where_nothing_listens_is_refused(bundle, photos):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(captk.CaptkError, match="no Ray answers"):
            list(caption_files(photos[0], bundle, ray=f"127.0.0.1:{reserved.getsockname()[1]}"))


def test_a_killed_worker_loses_no_photo(bundle, photos, tmp_path):
    pytest.importorskip("ray.data", reason="the ray extra is not installed")
    import psutil  # Ray brings it.

    album, out, count = tmp_path / "album", tmp_path / "out.jsonl", 768
    album.mkdir()
    for number in range(count):
        shutil.copy(photos[number % len(photos)], album / f"{number:03}.png")
    (album / "bad.jpg").touch()
    options = ["--model", bundle, "--precision", "fp32", "--ray", "local", "--out", out, "--json"]
    command = [sys.executable, "-m", "captk", "caption", "album", *options]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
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
    *rows, failed = map(json.loads, out.read_text().splitlines())
    assert failed == {"path": "album/bad.jpg", "error": "cannot read album/bad.jpg: it is empty; copy it again"}
    assert [row["path"] for row in rows] == [f"album/{number:03}.png" for number in range(count)]
    expected = list(captk.Captioner.load(bundle, precision="fp32").caption_many(photos)) * (count // len(photos))
    assert [row["caption"] for row in rows] == [caption.text for caption in expected]
    assert [row["score"] for row in rows] == pytest.approx([caption.score for caption in expected], abs=1e-3)


def test_a_missing_ray_says_what_to_install(bundle, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(captk.CaptkError, match=r"pip install 'ray\[data\]'"):
        list(caption_files(photos[0], bundle, ray="local"))
