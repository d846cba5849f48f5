"""The bodies and errors of routes, for the OpenAPI description.

Routes read their own bodies. FastAPI would read one that is a parameter before the queue could refuse it.
"""

from typing import Any

from pydantic import BaseModel, Field

from captk.server.uploads import FIELD

_STATUSES = {
    400: "An option is unknown, or the form or the JSON is wrong.",
    401: "The key is missing or wrong.",
    403: "Another site sent the request.",
    404: "The album is unknown.",
    408: "The upload was silent for 30 s.",
    409: "The album has no readable photo.",
    413: "The upload is too large.",
    415: "The content type is wrong.",
    422: "The file is no readable photo, an option is out of range, or a text is empty or past 64 tokens.",
    500: "The model failed.",
    501: "The model has no vectors.",
    503: "The queue is full, or the album is not yet indexed. See Retry-After.",
}
_FORM = {"type": "object", "required": [FIELD], "properties": {FIELD: {"type": "string", "format": "binary"}}}


class ErrorBody(BaseModel):
    error: str = Field(description="The cause and the way out, on one line.")


def takes(model: type[BaseModel] | None = None) -> dict[str, Any]:
    """The arguments of a route whose body is JSON of this model or, with none, a photo."""
    media_type, schema = ("application/json", model.model_json_schema()) if model else ("multipart/form-data", _FORM)
    return {
        "responses": {status: {"model": ErrorBody, "description": cause} for status, cause in _STATUSES.items()},
        "openapi_extra": {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}},
    }
