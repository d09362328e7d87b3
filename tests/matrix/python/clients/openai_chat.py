"""A tool loop on Chat Completions."""

import json

from openai import AsyncOpenAI, ContentFilterFinishReasonError
from openai.lib.streaming.chat import ChatCompletionStreamState

from .shop import MODELS, REFUND_SCHEMA

TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": REFUND_SCHEMA}}]
COUNTED = {"stream_options": {"include_usage": True}}


class ChatLoop:
    def __init__(self, client, setting):
        self.completions = AsyncOpenAI(**setting.connection("/v1")).chat.completions
        self.ask = getattr(self, client.mode)
        self.refund = setting.refund
        self.messages = [{"role": "system", "content": setting.instructions}]
        self.request = {"model": MODELS["chat"], "messages": self.messages, "tools": TOOLS}

    async def run(self, prompt, turn):
        self.messages.append({"role": "user", "content": prompt})
        while True:
            completion = await self.ask(turn)
            [choice] = completion.choices
            self.messages.append(choice.message.model_dump(exclude_none=True))
            turn.tokens += completion.usage.total_tokens if completion.usage else 0
            turn.filtered = choice.finish_reason == "content_filter"
            if choice.finish_reason != "tool_calls" and not choice.message.tool_calls:
                return
            for call in choice.message.tool_calls:
                result = self.refund(**json.loads(call.function.arguments))
                self.messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})

    async def whole(self, turn):
        completion = turn.receive(await self.completions.create(**self.request))
        turn.write(completion.choices[0].message.content or "")
        return completion

    async def stream(self, turn):
        state = ChatCompletionStreamState()
        async for chunk in await self.completions.create(**self.request, **COUNTED, stream=True):
            state.handle_chunk(turn.receive(chunk))
            for choice in chunk.choices:
                turn.write(choice.delta.content or "")
        return state.current_completion_snapshot

    async def helper(self, turn):
        async with self.completions.stream(**self.request, **COUNTED) as stream:
            try:
                async for event in stream:
                    if event.type == "chunk":
                        turn.receive(event.chunk)
                    elif event.type == "content.delta":
                        turn.write(event.delta)
                return await stream.get_final_completion()
            except ContentFilterFinishReasonError:  # This helper's way to report any filter finish.
                return stream.current_completion_snapshot
