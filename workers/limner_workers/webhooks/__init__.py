"""Delivers each finished job's event to its callback URL, as Standard Webhooks lays down."""

from limner_workers.webhooks.sending import deliver_webhook

__all__ = ["deliver_webhook"]
