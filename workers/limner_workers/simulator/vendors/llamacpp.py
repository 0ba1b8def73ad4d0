"""llama.cpp's server: integer error codes, and a 500 when the model cannot see."""

from aiohttp import web

from ..chat import ChatRequest
from ..faults import Rejection
from ..wire import json_response
from .self_hosted import SelfHosted

ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 503: "unavailable_error"}


class LlamaCpp(SelfHosted):
    name = "llamacpp"

    def reject(self, rejection: Rejection) -> web.Response:
        status, message = self.status_and_message(rejection)
        error = {"code": status, "message": message, "type": ERROR_TYPES.get(status, "server_error")}
        return json_response({"error": error}, status)

    def check_chat(self, chat: ChatRequest) -> None:
        # A `json_schema` format without its nested schema is ignored here, not rejected.
        if chat.image_urls and "text-only" in chat.model:
            raise Rejection("server_error", "image input is not supported - hint: you may need to provide the mmproj")
