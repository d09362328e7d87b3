"""Receives the order webhook, and checks its signature with the Standard Webhooks library."""

import base64
import secrets
from queue import SimpleQueue
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError


class Warehouse:
    def __init__(self) -> None:
        self.secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        self.orders: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self._seen: set[str] = set()

    def receive(self, body: bytes, headers: dict[str, str]) -> tuple[int, object]:
        try:
            event = Webhook(self.secret).verify(body, headers)
        except WebhookVerificationError as error:
            return 401, {"error": str(error)}
        # A webhook is sent until it is acknowledged, so one may come twice.
        delivery = next(value for name, value in headers.items() if name.lower() == "webhook-id")
        if delivery not in self._seen:
            self._seen.add(delivery)
            self.orders.put(event["data"])
        return 200, {}
