"""vLLM, with the flat error body of its older releases."""

from http import HTTPStatus

from aiohttp import web

from ..faults import Rejection
from ..wire import json_response
from .self_hosted import SelfHosted


class VLLM(SelfHosted):
    name = "vllm"

    def reject(self, rejection: Rejection) -> web.Response:
        status, message = self.status_and_message(rejection)
        kind = HTTPStatus(status).phrase.replace(" ", "").removesuffix("Error") + "Error"
        return json_response(
            {"object": "error", "message": message, "type": kind, "param": rejection.param, "code": status}, status
        )
