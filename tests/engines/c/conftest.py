import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3] / "engines" / "c"


@pytest.fixture(scope="session")
def run():
    """Runs a command that must succeed, and returns what it printed."""

    def run(*command, **variables):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def build(run, workspace):
    """Builds a CMake project with warnings as errors, and returns its build folder."""
    if not (dependencies := os.environ.get("CAPTK_TEST_C_PREFIX")):
        pytest.skip("the C library is not tested: CAPTK_TEST_C_PREFIX is not set; .ci/c installs what it needs")

    def build(source, name, *options):
        folder = workspace / "c" / name
        search = f"-DCMAKE_PREFIX_PATH={dependencies};{workspace / 'c' / 'installed'}"
        run("cmake", "-S", source, "-B", folder, search, "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON", *options)
        run("cmake", "--build", folder)
        return folder

    return build


@pytest.fixture(scope="session")
def installed(build, run, workspace):
    """The library, on the ONNX Runtime of Python's wheel so that like is compared with like."""
    runtime = workspace / "c" / "runtime" / "libonnxruntime.so.1"
    runtime.parent.mkdir(parents=True, exist_ok=True)
    runtime.unlink(missing_ok=True)
    runtime.symlink_to(next(Path(find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.so.*")))
    options = ["-DCAPTK_EXAMPLE=OFF", "-DCMAKE_INSTALL_LIBDIR=lib", f"-DONNXRUNTIME_LIBRARY={runtime}"]
    folder = build(SOURCE, "release", *options)
    run("cmake", "--install", folder, "--prefix", folder.parent / "installed")
    return folder.parent / "installed"


@pytest.fixture(scope="session")
def library(installed):
    return installed / "lib" / "libcaptk.so"


@pytest.fixture(scope="session")
def example(build, installed):
    """captk-caption, built against the installed library."""
    runtime = f"-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,{installed.parent / 'runtime'}"  # Ahead of conda-forge's.
    return build(SOURCE / "example", "example", runtime) / "captk-caption"


@pytest.fixture(scope="session")
def sanitized(build):
    """The folder of the programs beside this file, built with the library under AddressSanitizer and UBSan."""
    return build(Path(__file__).parent, "sanitized")
