"""Alibaba's DashScope in compatible mode, where `insufficient_quota` is only a throttle."""

from aiohttp import web

from ..chat import ChatRequest, ChatVendor
from ..faults import Rejection, require
from ..gallery import new_id
from ..recent import MB
from ..wire import json_response

ERRORS = {
    "auth": (401, "invalid_api_key", "Incorrect API key provided."),
    "balance": (400, "Arrearage", "Access denied: the account is not in good standing."),
    "safety": (400, "data_inspection_failed", "Input data may contain inappropriate content."),
    "invalid": (400, "invalid_parameter_error", "A parameter is not valid."),
    "rate_limit": (429, "insufficient_quota", "You exceeded your current quota."),
    "concurrency": (429, "limit_requests", "Too many requests at once."),
    "server_error": (500, "internal_error", "An internal error has occurred."),
    "overloaded": (503, "model_unavailable", "The model is temporarily unavailable."),
}


class DashScope(ChatVendor):
    name = "dashscope"
    chat_image_bytes = 10 * MB

    def reject(self, rejection: Rejection) -> web.Response:
        status, code, stock = ERRORS[rejection.kind]
        error = {"message": rejection.message or stock, "type": code, "param": None, "code": code}
        return json_response({"error": error, "request_id": new_id()}, status)

    def check_chat(self, chat: ChatRequest) -> None:
        wanted = chat.response_format.type if chat.response_format else "text"
        require(wanted != "json_schema", "response_format", "This model does not support json_schema.")
        require(wanted == "text" or "json" in chat.text().lower(), "messages", "'messages' must contain 'json'.")
