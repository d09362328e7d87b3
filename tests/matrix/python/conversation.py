"""One client's conversation with the scripted provider."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio

from clients.shop import Setting
from provider_client import Script


@dataclass
class Turn:
    """What a client got in one turn."""

    on_text: Callable[[], Any]
    text: str = ""
    """The text, as a user would see it."""
    received: str = ""
    """Every response or event that the client handed over."""
    tokens: int = 0
    filtered: bool = False
    """Whether the turn ended with the protocol's filter finish."""
    output: Any = None

    def write(self, text):
        if text and not self.text:
            self.on_text()
        self.text += text
        return text

    def receive(self, data):
        """Also checks the data against the SDK's own type, which the SDK does not do."""
        fields = data.to_dict(warnings=False)
        type(data).model_validate(fields)
        self.received += repr(fields)
        return data


class Conversation:
    def __init__(self, client, provider, http, url, key, *, replies, result=None, **script):
        if not client.streamed:  # Pydantic AI streams from Anthropic even then, but shows no text.
            replies = [{**reply, "pause": None} for reply in replies]
        self.script = Script(provider, replies, **script)
        self.result = result or {"refund": "re_1"}
        self.ran = []
        """The arguments of each run of the tool."""
        instructions = f"You work for a shop. Follow {self.script.id}."
        self.client = client.open(Setting(http, url, key, instructions, self.refund))

    def refund(self, **arguments):
        self.ran.append(arguments)
        return self.result

    async def say(self, prompt, **options):
        """Runs a turn. A stream that the script pauses goes on once the client has shown some text."""
        self.turn = Turn(on_text=self.script.resume)
        with anyio.fail_after(30):
            await self.client.run(prompt, self.turn, **options)
        return self.turn

    def will_reply(self, *replies):
        """Adds replies to the script."""
        self.script.add(replies=replies)

    def seen(self, what="requests"):
        """What the provider has seen. It must have refused nothing."""
        assert self.script.seen("refusals") == []
        return self.script.seen(what)


def refund_of(amount, order="A-1"):
    """A reply that calls the tool: up to 20 is allowed, over 1,000 denied, and the rest held."""
    return {"calls": [{"name": "refund", "arguments": {"order": order, "amount": amount}}]}
