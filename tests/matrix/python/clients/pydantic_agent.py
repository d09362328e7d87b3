"""A plain Pydantic AI agent, with no adapter."""

from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from .shop import MODELS


def model_for(protocol, setting):
    if protocol == "messages":
        return AnthropicModel(MODELS[protocol], provider=AnthropicProvider(**setting.connection()))
    model = OpenAIChatModel if protocol == "chat" else OpenAIResponsesModel
    return model(MODELS[protocol], provider=OpenAIProvider(**setting.connection("/v1")))


class PydanticAgent:
    def __init__(self, client, setting):
        async def refund(order: str, amount: int):
            return setting.refund(order=order, amount=amount)

        self.streamed = client.streamed
        self.history = []
        self.agent = Agent(
            model_for(client.protocol, setting),
            instructions=setting.instructions,
            tools=[refund],
            model_settings={"openai_previous_response_id": "auto"} if client.chained else None,
        )

    async def run(self, prompt, turn, output_type=None):
        async def show(_context, events):
            async for event in events:
                match event:
                    case PartStartEvent(part=TextPart(content=text)):
                        turn.write(text)
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        turn.write(text)

        result = await self.agent.run(
            prompt,
            message_history=self.history,
            output_type=output_type,
            event_stream_handler=show if self.streamed else None,
        )
        self.history = result.all_messages()
        parts = [part for each in result.new_messages() if each.kind == "response" for part in each.parts]
        turn.received = repr(parts)
        text = "".join(part.content for part in parts if isinstance(part, TextPart))
        if not self.streamed:
            turn.write(text)
        assert turn.text == text
        turn.filtered = result.response.finish_reason == "content_filter"
        turn.tokens = result.usage.total_tokens
        turn.output = result.output
