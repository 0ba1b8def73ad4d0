"""/v1/webhooks: inspect and resend a tenant's webhooks, and manage the secret that signs them."""

from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from pydantic import Field

from limner.gateway.access import caller_of, producer_of
from limner.keys import Caller
from limner_shared.store import webhooks
from limner_shared.store.link import Link
from limner_shared.store.webhooks import MAX_OVERLAP_S, MAX_PAGE, OVERLAP_S, Webhook, WebhookPage, WebhookStatus
from limner_shared.values import Input, Value

router = APIRouter(prefix="/v1/webhooks", tags=["webhooks"])


async def _link(request: Request) -> Link:
    return producer_of(request).backend.link


Store = Annotated[Link, Depends(_link)]
Authorised = Annotated[Caller, Depends(caller_of)]


class WebhookSecret(Value):
    secret: str
    previous: list[str] = Field(description="Earlier secrets that still sign too.")


class Rotation(Input):
    overlap_s: float = Field(default=OVERLAP_S, ge=0, le=MAX_OVERLAP_S, description="How long the old one signs too.")


@router.get("")
async def list_webhooks(
    caller: Authorised,
    link: Store,
    status: WebhookStatus | None = None,
    cursor: str | None = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
) -> WebhookPage:
    """Those of the newest jobs first."""
    return await webhooks.page(link, caller.tenant, status=status, cursor=cursor, limit=limit)


@router.get("/secret")
async def get_webhook_secret(caller: Authorised, link: Store, response: Response) -> WebhookSecret:
    return _reveal(await webhooks.signing_secrets(link, caller.tenant), response)


@router.post("/secret/rotate")
async def rotate_webhook_secret(
    caller: Authorised, link: Store, response: Response, rotation: Rotation | None = None
) -> WebhookSecret:
    """Makes a new secret. Webhooks carry a signature from the old one too, for a day unless told otherwise."""
    return _reveal(await webhooks.rotate_secret(link, caller.tenant, (rotation or Rotation()).overlap_s), response)


@router.get("/{id}")
async def get_webhook(caller: Authorised, link: Store, id: str) -> Webhook:
    """By its own id or its job's."""
    return await webhooks.get(link, caller.tenant, id)


@router.post("/{id}/resend", status_code=202)
async def resend_webhook(caller: Authorised, link: Store, id: str) -> Webhook:
    """Sends it now under the same id, and retries for another day if need be."""
    return await webhooks.resend(link, caller.tenant, id)


def _reveal(secrets: list[str], response: Response) -> WebhookSecret:
    response.headers["Cache-Control"] = "no-store"
    return WebhookSecret(secret=secrets[0], previous=secrets[1:])


def install(app: FastAPI) -> None:
    app.include_router(router)
