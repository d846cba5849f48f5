from typing import Annotated

from typer import Option

from captk.cli._options import Backend, Beam, ModelOption, Precision
from captk.server.settings import ServerSettings


def run(
    model: ModelOption = None,
    host: Annotated[str, Option(help="0.0.0.0 opens the server to the network.")] = ServerSettings.host,
    port: Annotated[int, Option(help="0 takes any free port.")] = ServerSettings.port,
    beam: Beam = 3,
    backend: Backend = "auto",
    precision: Precision = "auto",
    max_queue: Annotated[int, Option(help="Requests at once. More are answered 503.")] = ServerSettings.max_queue,
    max_upload_mb: Annotated[float, Option(help="Larger uploads are answered 413.")] = ServerSettings.max_upload_mb,
    allow_host: Annotated[
        list[str] | None, Option(help="A name to answer to besides localhost, such as a proxy's. May be repeated.")
    ] = None,
    album: Annotated[
        list[str] | None, Option(metavar="FOLDER", help="A folder of photos that clients may search. May be repeated.")
    ] = None,
) -> None:
    """Serve captions, vectors and searches over HTTP, with a page to drop photos on."""
    from captk.server.running import serve

    settings = ServerSettings(host, port, max_queue, max_upload_mb, tuple(allow_host or ()), albums=tuple(album or ()))
    serve(model, settings, beam, backend, precision)
