"""What captk costs on a small device: the first run, the disk, and a whole `captk caption` process.

From the repository's root, on Linux: python -m benchmarks.device SCRATCH [--against CHECKOUT]
The encoders must have been downloaded. SCRATCH takes about 2 GB, and keeps what a later part needs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
PHOTO = ROOT / "toolkit/captk/samples/cat.jpg"
PARTS = ("first-run", "disk", "process")
_FOLDERS = ("toolkit", "engines", "export", "calibration")
_INSTALLERS = ("pip", "setuptools", "pkg_resources", "_distutils_hack")


@dataclass(frozen=True)
class Install:
    name: str
    python: Path
    cache: Path
    checkout: Path | None = None

    def run(self, *arguments: str | Path) -> tuple[float, float]:
        """A captk process's seconds, and its peak resident MB."""
        settings = {"CAPTK_CACHE": str(self.cache), "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
        if self.checkout:
            settings["PYTHONPATH"] = os.pathsep.join(str(self.checkout / folder) for folder in _FOLDERS)
        command = [self.python, "-m", "captk", *arguments]
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | settings)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{self.name}: captk {arguments[0]} failed")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def megabytes(*paths: Path) -> float:
    files = (file for path in paths for file in (path, *path.rglob("*")))
    return sum(file.stat().st_size for file in files if file.is_file() and not file.is_symlink()) / 1e6


def first_run(installs: list[Install], model: str) -> None:
    for install in installs:
        shutil.rmtree(install.cache, ignore_errors=True)
        seconds, peak = install.run("caption", PHOTO, "--model", model)
        print(f"first run of {model}, {install.name}: {seconds:.1f} s, {peak:.0f} MB at its peak", flush=True)


def prepare_device(plain: Install, scratch: Path, model: str) -> tuple[Install, Path]:
    """The two commands of the manual."""
    bundle, venv = scratch / f"{model}-cpu", scratch / "lean"
    plain.run("export", model, "--for", "cpu", "--out", bundle, "--overwrite")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "--quiet", ROOT / "lean"], check=True)
    return Install("lean install", venv / "bin/python", scratch / "lean-cache"), bundle


def disk(lean: Install, bundle: Path, c_files: list[Path]) -> None:
    shutil.rmtree(lean.cache, ignore_errors=True)
    lean.run("caption", PHOTO, PHOTO, "--model", bundle)
    installed = list(lean.python.parents[1].glob("lib/*/site-packages/*"))
    own = [path for path in installed if path.name.partition("-")[0] not in _INSTALLERS]
    sizes = {"bundle": megabytes(bundle), "packages": megabytes(*own), "cache": megabytes(lean.cache)}
    print(", ".join(f"{name} {size:.1f} MB" for name, size in sizes.items()) + f": {sum(sizes.values()):.1f} MB in all")
    print(f"besides Python's own installer: {megabytes(*installed) - sizes['packages']:.1f} MB")
    if c_files:
        libraries = megabytes(*(path.resolve() for path in c_files))
        print(f"in C: libraries {libraries:.1f} MB, {libraries + sizes['bundle']:.1f} MB in all")


def process(cases: list[tuple[Install, str | Path]], rounds: int) -> None:
    """In turns, after a round that fills the caches."""
    times = [[one.run("caption", PHOTO, "--model", model) for one, model in cases] for _ in range(1 + rounds)][1:]
    for (install, _), runs in zip(cases, zip(*times, strict=True), strict=True):
        seconds, peak = (median(column) for column in zip(*runs, strict=True))
        print(f"a whole process, {install.name}: {seconds:.3f} s, {peak:.0f} MB at its peak")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--against", type=Path, help="another checkout of captk, to measure in turns with this one")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--c-files", nargs="+", type=Path, default=[], help="libcaptk and the libraries that it needs")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    scratch, python = options.scratch.resolve(), Path(sys.executable)
    installs = [Install("plain install", python, scratch / "cache", ROOT)]
    if options.against:
        installs.append(Install(str(options.against), python, scratch / "other-cache", options.against.resolve()))
    if "first-run" in options.only:
        first_run(installs, options.model)
    if {"disk", "process"} & {*options.only}:
        lean, bundle = prepare_device(installs[0], scratch, options.model)
        if "disk" in options.only:
            disk(lean, bundle, options.c_files)
        if "process" in options.only:
            process([(lean, bundle), *((install, options.model) for install in installs)], options.rounds)


if __name__ == "__main__":
    main()
