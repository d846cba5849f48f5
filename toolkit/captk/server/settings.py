"""Where the server listens and how much it accepts. The command line reads the defaults, so this imports little."""

from dataclasses import dataclass

from captk_engines.errors import UsageError


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000  # 0 takes any free port.
    max_queue: int = 64  # Requests at once, from the first byte of the upload to the answer.
    max_upload_mb: float = 200
    allowed_hosts: tuple[str, ...] = ()
    stall_seconds: float = 30  # An upload that is silent for this long gives up its place in the queue.

    def __post_init__(self) -> None:
        if not self.host:  # To a socket this means every interface, which an unset shell variable must not choose.
            raise UsageError("--host is empty; give 127.0.0.1 for this machine alone, or 0.0.0.0 for the network")
        if not 0 <= self.port <= 65535:
            raise UsageError(f"--port must be from 0 to 65535, not {self.port}")
        if self.max_queue < 1:
            raise UsageError(f"--max-queue must be at least 1, not {self.max_queue}")
        if not self.max_upload_mb > 0:
            raise UsageError(f"--max-upload-mb must be above 0, not {self.max_upload_mb:g}")
