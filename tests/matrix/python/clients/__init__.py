"""The clients of the matrix."""

from dataclasses import dataclass

from .anthropic_messages import MessagesLoop
from .openai_chat import ChatLoop
from .openai_responses import ResponsesLoop
from .pydantic_agent import PydanticAgent

SDKS = {"responses": ResponsesLoop, "chat": ChatLoop, "messages": MessagesLoop}


@dataclass(frozen=True)
class Client:
    library: str
    protocol: str
    mode: str
    """A client reads a `whole` response, the events of a `stream`, or those through an SDK's `helper`."""
    chained: bool = False
    """Whether it sends `previous_response_id` in place of its history."""

    def __str__(self):
        return f"{self.library}-{self.protocol}-{self.mode}" + "-chained" * self.chained

    @property
    def streamed(self):
        return self.mode != "whole"

    def open(self, setting):
        """Starts a conversation, whose `run` takes one turn."""
        return (PydanticAgent if self.library == "pydantic" else SDKS[self.protocol])(self, setting)


FRAMEWORKS = [Client("pydantic", protocol, mode) for protocol in SDKS for mode in ("whole", "stream")]

CLIENTS = [
    *FRAMEWORKS,
    *(Client("pydantic", "responses", mode, chained=True) for mode in ("whole", "stream")),
    *(Client("sdk", protocol, mode) for protocol in SDKS for mode in ("whole", "stream", "helper")),
]
