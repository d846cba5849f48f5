"""The HTTP interface: `POST /caption`, `GET /health`, the page and the OpenAPI description."""

import asyncio
import time
from pathlib import Path
from typing import Any, Literal

from fastapi import Depends, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from captk import __version__
from captk.server.batching import Batcher
from captk.server.origins import host_name, require_known_host, require_same_origin
from captk.server.settings import ServerSettings
from captk.server.uploads import FIELD, Uploads
from captk_engines.errors import first_line
from captk_engines.images import PhotoError
from captk_engines.progress import log

_PAGE = Path(__file__).parent / "page"
_PAGE_POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


class Captioned(BaseModel):
    caption: str
    score: float = Field(description="The sum of the words' log-probabilities.")
    confidence: float | None = Field(
        description="The chance that the main subject is right. Null if the model has none."
    )
    milliseconds: float = Field(description="From the end of the upload to the caption, with any wait in the queue.")


class Health(BaseModel):
    status: Literal["ok"]
    backend: str
    precision: str
    beam: int
    queued: int = Field(description="Requests that are uploading, waiting or being captioned.")


class Refusal(BaseModel):
    error: str = Field(description="The cause and the way out, on one line.")


_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        400: f"The form is damaged, or has not exactly one file named {FIELD}.",
        403: "The request came from another site's page, or under an unknown host name.",
        408: "The upload stalled.",
        413: "The upload is too large.",
        415: "The request is not multipart/form-data.",
        422: "The file is no photo that captk can read.",
        500: "The model failed.",
        503: "The queue is full, or the server is stopping.",
    }.items()
}
# Declared by hand: FastAPI would read an UploadFile parameter whole before the queue could refuse it.
_FORM = {"type": "object", "required": [FIELD], "properties": {FIELD: {"type": "string", "format": "binary"}}}
_BODY = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}}


def build_app(batcher: Batcher, settings: ServerSettings, loopback: bool) -> FastAPI:
    """On a network the server goes by names that it cannot know, so there it checks them only if some are listed."""
    uploads = Uploads(settings)
    public_names = {host_name(name) for name in settings.allowed_hosts}
    names = public_names | {host_name(settings.host)}

    async def check_caller(request: Request) -> None:
        if loopback or settings.allowed_hosts:
            require_known_host(request, names)
        if request.method == "POST":
            require_same_origin(request, public_names)

    app = FastAPI(
        title="captk",
        version=__version__,
        dependencies=[Depends(check_caller)],
        docs_url=None,  # Both of these pages load their scripts from a CDN.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE.with_suffix(".html"), headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/health", operation_id="health")
    async def health() -> Health:
        """Answers once the model is loaded, also while the queue is full."""
        model, beam = batcher.captioner, batcher.options.beam
        return Health(status="ok", backend=model.backend, precision=model.precision, beam=beam, queued=uploads.count)

    @app.post("/caption", operation_id="caption", responses=_REFUSALS, openapi_extra=_BODY)
    async def caption(request: Request) -> Captioned:
        """Caption one photo."""
        try:
            async with uploads.admit(request) as upload:
                start = time.perf_counter()
                result = await batcher.caption(upload.file)
                elapsed = time.perf_counter() - start
        except HTTPException:
            raise
        except PhotoError as error:
            raise HTTPException(422, str(error)) from None
        except asyncio.CancelledError:  # How uvicorn ends the requests that outlast a shutdown.
            raise HTTPException(503, "the server is stopping; try again when it is back") from None
        except Exception as error:
            log.error(f"a request failed: {first_line(error)}")
            raise HTTPException(500, "the server could not caption this photo; its log says why") from None
        return Captioned(
            caption=result.text, score=result.score, confidence=result.confidence, milliseconds=round(elapsed * 1000, 1)
        )

    return app
