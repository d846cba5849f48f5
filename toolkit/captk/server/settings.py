"""Where the server listens, how much it accepts and what it searches. The command line reads this: import little."""

import os
from dataclasses import dataclass
from pathlib import Path

from captk_engines.errors import UsageError


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000  # 0 takes any free port.
    max_queue: int = 64  # Requests at once, from the first byte of the upload to the answer.
    max_upload_mb: float = 200
    allowed_hosts: tuple[str, ...] = ()
    stall_seconds: float = 30  # An upload that is silent for this long gives up its place in the queue.
    albums: tuple[str | os.PathLike[str], ...] = ()  # The folders that clients may search.

    def __post_init__(self) -> None:
        if not self.host:  # To a socket this means every interface, which an unset shell variable must not choose.
            raise UsageError("--host is empty; give 127.0.0.1 for this machine alone, or 0.0.0.0 for the network")
        if not 0 <= self.port <= 65535:
            raise UsageError(f"--port must be from 0 to 65535, not {self.port}")
        if self.max_queue < 1:
            raise UsageError(f"--max-queue must be at least 1, not {self.max_queue}")
        if not self.max_upload_mb > 0:
            raise UsageError(f"--max-upload-mb must be above 0, not {self.max_upload_mb:g}")
        self.album_folders()

    def album_folders(self) -> dict[str, Path]:
        """Each by its own name, which is all that a client can give."""
        folders: dict[str, Path] = {}
        for album in [self.albums] if isinstance(self.albums, str | os.PathLike) else self.albums:
            if not os.fspath(album):  # An unset shell variable must not publish the working folder.
                raise UsageError("--album is empty; name a folder of photos")
            folder = Path(album).resolve() if ".." in Path(album).parts else Path(album).absolute()
            name = os.fsencode(folder.name or folder).decode(errors="replace")
            if folders.setdefault(name, folder) != folder:
                raise UsageError(f"--album names two folders called {name!r}; give a link of another name to one")
        return folders
