"""Failed requests, and their bodies in the forms of Multi Model Server and OpenAI."""

from __future__ import annotations

import logging
import traceback

from starlette.exceptions import HTTPException

from convertkit.runtime.errors import BadInput, Unavailable

CLIENT_LEFT = 499  # nginx's status. It is only counted, since nobody is there to read it.

_LONGEST_MESSAGE = 1000  # a message may quote a name from the request, which can be of any length
_TYPES = {
    401: "UnauthorizedException",
    404: "ResourceNotFoundException",
    405: "MethodNotAllowedException",
    408: "RequestTimeoutException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

_log = logging.getLogger("convertkit.serving")


class Refusal(HTTPException):
    """A status and its cause. As an HTTPException, it keeps both in an app that mounts ours."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message[:_LONGEST_MESSAGE], _HEADERS.get(status))

    @property
    def kind(self) -> str:
        return _TYPES.get(self.status_code, "BadRequestException")

    def body(self) -> dict[str, object]:
        return {"code": self.status_code, "type": self.kind, "message": self.detail}

    def openai_body(self) -> dict[str, object]:
        kind = "server_error" if self.status_code >= 500 else "invalid_request_error"
        code = "model_not_found" if isinstance(self, ModelNotFound) else None
        return {"error": {"message": self.detail, "type": kind, "param": None, "code": code}}


class ModelNotFound(Refusal):
    kind = "ModelNotFoundException"

    def __init__(self, name: str) -> None:
        super().__init__(404, f"Model not found: {name}")


def refusal_for(error: Exception) -> Refusal:
    """What to tell the caller. A fault of ours is logged without its message, which may quote."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, BadInput):
        return Refusal(400, str(error))
    kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    _log.error("A request failed with %s at:\n%s", kind, frames)
    if isinstance(error, Unavailable):  # such as memory
        return Refusal(500, str(error))
    return Refusal(500, f"the server failed with {kind}; its log says where")
