"""Starting a private Ray, or joining a cluster, without Ray's calls to the outside."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from captk_engines.errors import CaptkError, UsageError, first_line
from captk_engines.machine import usable_cores
from captk_engines.progress import log

LOCAL = "local"
CHECKED_RAY = "2.61"  # `_kept_private` patches its private names. pyproject.toml asks for the same one.
_OBJECT_STORE_BYTES = 256 << 20  # Only paths and captions pass through it. Ray would take a third of the memory.


@contextmanager
def ray_session(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected. A connection that the caller made already is used, and left open."""
    if address not in (LOCAL, "auto"):
        _require_listener(address)
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise CaptkError(
            f"--ray needs Ray Data ({first_line(error)}); pip install 'ray[data]=={CHECKED_RAY}.*'"
        ) from error
    with ExitStack() as stack:
        if not ray.is_initialized():
            if not log.isEnabledFor(logging.DEBUG) and "RAY_BACKEND_LOG_LEVEL" not in os.environ:
                # Ray's core logs an error about each actor pool that Ray Data starts, though nothing is wrong.
                stack.enter_context(patch.dict(os.environ, RAY_BACKEND_LOG_LEVEL="fatal"))
            options = stack.enter_context(_kept_private(ray.__version__)) if address == LOCAL else {}
            stack.callback(ray.shutdown)
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                cause = first_line(error)
                raise CaptkError(f"cannot use Ray at {address} ({cause}); check it with ray status") from error
        yield ray


@contextmanager
def _kept_private(version: str) -> Iterator[dict[str, Any]]:
    """Settings for a Ray that listens on loopback alone and asks nothing of any other host."""
    if not version.startswith(f"{CHECKED_RAY}."):
        raise CaptkError(
            f"--ray local can keep only Ray {CHECKED_RAY} from calling other hosts, and this is {version}; "
            f"pip install 'ray[data]=={CHECKED_RAY}.*', or start Ray yourself and pass --ray auto"
        )
    with (
        # Despite its name this holds on every system. Without it Ray turns 127.0.0.1 into the machine's outward
        # address, which it finds by routing to a public name server. Ray's own processes read the variable.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reporting off, this process asks three clouds' metadata services which
        # cloud it is on. No setting stops that, and Ray Data does not need the process.
        patch("ray._private.node.Node.start_api_server"),
    ):
        # Ray asks Google's metadata service about any device that it takes for a TPU.
        yield {
            "include_dashboard": False,
            "resources": {"TPU": 0},
            "object_store_memory": _OBJECT_STORE_BYTES,
            "num_cpus": usable_cores(),  # Ray would count the cores that taskset has ruled out.
        }


def _require_listener(address: str) -> None:
    """Ray itself retries a wrong address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or not parts.hostname or not parts.port:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except ValueError:
        raise UsageError(f"--ray takes local, auto or the head node's HOST:PORT, not {address!r}") from None
    except OSError as error:
        raise CaptkError(f"no Ray answers at {address} ({first_line(error)}); check it with ray status") from error
