from limner.client.asynchronous import AsyncClient, BatchError
from limner.client.blocking import Client

__all__ = ["AsyncClient", "BatchError", "Client"]
