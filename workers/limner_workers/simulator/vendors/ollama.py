"""Ollama, which takes images only as data URLs."""

from aiohttp import web

from ..chat import ChatRequest
from ..faults import Rejection, require
from ..references import COMMON_FORMATS
from ..wire import json_response
from .self_hosted import SelfHosted


class Ollama(SelfHosted):
    name = "ollama"
    chat_formats = COMMON_FORMATS

    def reject(self, rejection: Rejection) -> web.Response:
        status, message = self.status_and_message(rejection)
        kind = "invalid_request_error" if status == 400 else "api_error"
        return json_response({"error": {"message": message, "type": kind, "param": None, "code": None}}, status)

    def check_chat(self, chat: ChatRequest) -> None:
        super().check_chat(chat)
        inline = all(url.startswith("data:") for url in chat.image_urls)
        require(inline, "messages", "image URLs are not currently supported, please use base64 encoded data instead")
