"""What vLLM, Ollama and llama.cpp share: chat without a key, and errors that are little more than a status."""

from ..chat import ChatVendor
from ..faults import Rejection

# These servers have no accounts or filters; such refusals stand for a proxy in front of them.
ERRORS = {
    "auth": (401, "Unauthorized"),
    "balance": (402, "Payment required"),
    "invalid": (400, "Invalid request"),
    "rate_limit": (429, "Too many requests"),
    "concurrency": (429, "Too many concurrent requests"),
    "server_error": (500, "Internal server error"),
    "overloaded": (503, "Loading model"),
}


class SelfHosted(ChatVendor):
    needs_key = False

    @staticmethod
    def status_and_message(rejection: Rejection) -> tuple[int, str]:
        status, stock = ERRORS.get(rejection.kind, (400, "The request was blocked by a content filter"))
        return status, rejection.message or stock
