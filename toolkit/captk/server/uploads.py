"""Taking in a photo within the server's limits: on requests at once, on size, and on silence."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from captk.server.settings import ServerSettings

FIELD = "image"
_HOW = f"send one photo as a multipart file named {FIELD}, as curl -F {FIELD}=@photo.jpg does"
_DISCARD_SECONDS = 2


class Uploads:
    """Used from the event loop alone, so the count needs no lock."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.count = 0

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[UploadFile]:
        """Yield the request's photo, which holds a place in the queue and a temporary file until the block ends."""
        body = _Body(request, self.settings)
        try:
            body.check_headers()
            with self._place():  # Taken before the body is read, so that temporary files are bounded too.
                async with Request(request.scope, body.receive).form(max_files=8, max_fields=8) as form:
                    yield _photo_in(form)
        except ClientDisconnect:
            raise HTTPException(400, "the upload was cut off") from None
        except HTTPException:
            await body.discard()
            raise

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self.count >= self.settings.max_queue:
            full = f"the queue is full (--max-queue {self.settings.max_queue}); try again shortly"
            raise HTTPException(503, full, {"Retry-After": "1"})
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1


def _photo_in(form: FormData) -> UploadFile:
    files = [value for value in form.getlist(FIELD) if isinstance(value, UploadFile)]
    if len(files) != 1:
        raise HTTPException(400, f"the request has {len(files) or 'no'} files named {FIELD}; {_HOW}")
    files[0].file.seek(0)  # The parser rewinds only a file whose closing boundary came.
    return files[0]


class _Body:
    """A request's body, counted as it comes: a chunked one declares no length."""

    def __init__(self, request: Request, settings: ServerSettings) -> None:
        self._request, self._settings = request, settings
        self._size, self._more = 0, True

    def check_headers(self) -> None:
        headers = self._request.headers
        self._check_size(int(headers.get("content-length", 0)))
        if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(415, f"the request is not multipart/form-data; {_HOW}")

    async def receive(self) -> Message:
        patience = self._settings.stall_seconds
        try:
            async with asyncio.timeout(patience):
                message = await self._next()
        except TimeoutError:
            stalled = f"the upload stalled for {patience:g} s; send it again"
            raise HTTPException(408, stalled, {"Connection": "close"}) from None
        self._size += len(message.get("body", b""))
        self._check_size(self._size)
        return message

    async def discard(self) -> None:
        """Closing on a client that is still sending gives it a broken pipe in place of the answer.

        uvicorn discards the rest itself on a connection that stays open, which urllib's and many proxies' do not.
        """
        if self._request.headers.get("connection", "").lower() == "close":
            with suppress(TimeoutError):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    while self._more:
                        await self._next()

    async def _next(self) -> Message:
        message = await self._request.receive()
        self._more = message.get("more_body", False)
        return message

    def _check_size(self, size: int) -> None:
        limit = self._settings.max_upload_mb
        if size > limit * 1e6:
            raise HTTPException(413, f"the upload is over {limit:g} MB; shrink the photo, or raise --max-upload-mb")
