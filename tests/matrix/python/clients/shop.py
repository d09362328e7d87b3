"""What every client is set up with."""

from collections.abc import Callable
from dataclasses import dataclass

import httpx2

MODELS = {"responses": "gpt-5.2", "chat": "gpt-5.2", "messages": "claude-sonnet-4-6"}

REFUND_SCHEMA = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "amount": {"type": "integer"}},
    "required": ["order", "amount"],
}


@dataclass
class Setting:
    http: httpx2.AsyncClient
    url: str
    key: str
    instructions: str
    refund: Callable[..., dict]

    def connection(self, path=""):
        return {"base_url": self.url + path, "api_key": self.key, "http_client": self.http}
