"""The application: `POST /caption`, `GET /health`, the OpenAPI description, and the other files' routes."""

import time
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Query, Request
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from captk import __version__
from captk.server.access import check_caller
from captk.server.batching import Batcher
from captk.server.errors import as_http_errors, error_response
from captk.server.find_routes import SearchService, add_find_routes
from captk.server.ollama_routes import ollama_routes
from captk.server.openai_routes import openai_routes
from captk.server.openapi import takes
from captk.server.options import CaptionQuery
from captk.server.page_routes import add_page_routes
from captk.server.settings import ServerSettings
from captk.server.uploads import Uploads


class ScoredCaption(BaseModel):
    caption: str
    score: float = Field(description="The sum of the words' log-probabilities.")


class CaptionResponse(ScoredCaption):
    confidence: float | None = Field(
        description="The chance that nothing is wrong or, from an older model, that the subject is right. May be null."
    )
    tags: tuple[str, ...] = Field(description="What is surely in the photo, surest first, with broader words.")
    milliseconds: float = Field(description="From the end of the upload to the caption, with any wait in the queue.")
    alternatives: list[ScoredCaption] = Field([], exclude_if=lambda others: not others, description="With n_best.")


class Health(BaseModel):
    status: Literal["ok"]
    backend: str
    precision: str
    beam: int
    queued: int = Field(description="Requests that are uploading, waiting or being captioned.")


def build_app(
    batcher: Batcher, settings: ServerSettings, loopback: bool, service: SearchService | None = None
) -> FastAPI:
    uploads = Uploads(settings)

    async def guard(request: Request) -> None:
        check_caller(request, settings, loopback)

    app = FastAPI(
        title="captk",
        version=__version__,
        dependencies=[Depends(guard), Depends(as_http_errors, scope="function")],
        openapi_url=None,  # FastAPI's own route would pass the guard by, and its pages load scripts from a CDN.
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.exception_handler(HTTPException)(error_response)
    if origins := settings.origins():
        app.add_middleware(CORSMiddleware, origins, ["GET", "POST"], ["*"], allow_private_network=True)

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> dict[str, Any]:
        return app.openapi()

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model is loaded, also while the queue is full."""
        model, beam = batcher.captioner, batcher.options.beam
        return Health(status="ok", backend=model.backend, precision=model.precision, beam=beam, queued=uploads.count)

    @app.post("/caption", **takes())
    async def caption(request: Request, query: Annotated[CaptionQuery, Query()]) -> CaptionResponse:
        """Caption one photo."""
        async with uploads.photo(request) as upload:
            start = time.perf_counter()
            result = await batcher.caption(upload, query.over(batcher.options))
            elapsed = time.perf_counter() - start
        return CaptionResponse(
            caption=result.text,
            score=result.score,
            confidence=result.confidence,
            tags=result.tags,
            milliseconds=round(elapsed * 1000, 1),
            alternatives=[ScoredCaption(caption=other.text, score=other.score) for other in result.alternatives],
        )

    add_find_routes(app, batcher, uploads, service)
    add_page_routes(app, batcher, uploads)
    app.include_router(openai_routes(batcher, uploads))
    app.include_router(ollama_routes(batcher, uploads))
    return app
