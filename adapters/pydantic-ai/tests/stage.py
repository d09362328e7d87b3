"""Real models, on the scripted provider or through the gateway, and the ways to drive a run."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic_ai import Agent, AgentRunResultEvent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from provider_client import PROVIDER_KEY, Script
from server import Server

PROTOCOLS = ["responses", "chat", "messages"]


def staged_server(directory, provider, name="processing.toml"):
    config = Path(__file__).with_name(name).read_text()
    config = config.replace("http://127.0.0.1:8080", provider.url)
    return Server(directory, config, {"PROVIDER_KEY": PROVIDER_KEY})


class Stage:
    def __init__(self, server, provider, http, monkeypatch):
        self.server, self.provider, self.http, self.monkeypatch = server, provider, http, monkeypatch
        self.events = []
        self.sent = []
        self.told = []
        self.ran = []
        http.event_hooks["request"].append(self._note)
        monkeypatch.setenv("WARDKEY_URL", server.url)
        self.act_as("plain")

    async def _note(self, request):
        (self.told if request.url.path.startswith("/v1/sessions/") else self.sent).append(request)

    def act_as(self, agent):
        self.server.use_agent(agent)
        self.key = self.server.agent_key
        self.monkeypatch.setenv("WARDKEY_KEY", self.key)

    def gateway_model(self, protocol="chat"):
        return self._model(protocol, self.server.url, self.key)

    def direct_model(self, protocol="chat"):
        return self._model(protocol, self.provider.url, PROVIDER_KEY)

    def _model(self, protocol, url, key):
        if protocol == "messages":
            provider = AnthropicProvider(base_url=url, api_key=key, http_client=self.http)
            return AnthropicModel("claude-sonnet-4-6", provider=provider)
        provider = OpenAIProvider(base_url=f"{url}/v1", api_key=key, http_client=self.http)
        return (OpenAIChatModel if protocol == "chat" else OpenAIResponsesModel)("gpt-5.2", provider=provider)

    def agent(self, model, capabilities, *replies, verdicts=(), checks=(), **settings):
        """An agent with three tools that note their calls. Its script becomes `self.script`."""
        self.script = Script(self.provider, replies, verdicts=verdicts, checks=checks)
        agent = Agent(model, instructions=f"Follow {self.script.id}.", capabilities=capabilities, **settings)

        @agent.tool_plain
        def look_up(name: str) -> dict:
            self.ran.append(("look_up", name))
            return {"name": name, "email": "on-file@example.com"}

        @agent.tool_plain
        def send(to: str) -> str:
            self.ran.append(("send", to))
            return "sent"

        @agent.tool_plain
        def refund(order: str) -> str:
            self.ran.append(("refund", order))
            return "refunded"

        return agent

    def named(self):
        """The session and the run that each model request named."""
        return [
            (each.headers.get("x-wardkey-session"), each.headers.get("x-wardkey-run")) for each in self.sent
        ]

    def actions(self, session):
        return [action for action in self.server.actions() if action["session"] == session]

    def heard(self, kind):
        return [event for event in self.events if event.type == kind]


@dataclass
class Outcome:
    output: object
    result: object
    shown: str
    """All the text that reached the caller."""
    stream: list = field(default_factory=list)


async def run(agent, prompt, **arguments):
    result = await agent.run(prompt, **arguments)
    return Outcome(result.output, result, str(result.output))


async def run_stream(agent, prompt, **arguments):
    async with agent.run_stream(prompt, **arguments) as result:
        partials = [str(partial) async for partial in result.stream_output(debounce_by=None)]
        return Outcome(await result.get_output(), result, "\n".join(partials))


async def run_stream_events(agent, prompt, **arguments):
    async with agent.run_stream_events(prompt, **arguments) as events:
        stream = [event async for event in events]
    assert isinstance(stream[-1], AgentRunResultEvent)
    return Outcome(stream[-1].result.output, stream[-1].result, "".join(map(text_of, stream)), stream)


DRIVES = [run, run_stream, run_stream_events]


def text_of(event):
    match event:
        case (
            PartStartEvent(part=TextPart(content=text))
            | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
        ):
            return text
        case _:
            return ""
