"""The one producer, beneath the client, the gateway, MCP and the console."""

from limner.producer.producer import Producer
from limner.producer.requests import JobRequest

__all__ = ["JobRequest", "Producer"]
