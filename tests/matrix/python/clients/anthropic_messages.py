"""A tool loop on Messages."""

import json

from anthropic import AsyncAnthropic

from .shop import MODELS, REFUND_SCHEMA

TOOLS = [{"name": "refund", "input_schema": REFUND_SCHEMA}]


class MessagesLoop:
    def __init__(self, client, setting):
        self.api = AsyncAnthropic(**setting.connection()).messages
        self.ask = getattr(self, client.mode)
        self.refund = setting.refund
        self.messages = []
        self.request = {
            "model": MODELS["messages"],
            "max_tokens": 2048,
            "system": setting.instructions,
            "messages": self.messages,
            "tools": TOOLS,
        }

    async def run(self, prompt, turn):
        self.messages.append({"role": "user", "content": prompt})
        while True:
            message = await self.ask(turn)
            self.messages.append({"role": message.role, "content": message.content})
            turn.tokens += message.usage.input_tokens + message.usage.output_tokens
            turn.filtered = message.stop_reason == "refusal"
            calls = [block for block in message.content if block.type == "tool_use"]
            assert (message.stop_reason == "tool_use") == bool(calls)
            if not calls:
                return
            self.messages.append({"role": "user", "content": [self.result_of(call) for call in calls]})

    def result_of(self, call):
        content = json.dumps(self.refund(**call.input))
        return {"type": "tool_result", "tool_use_id": call.id, "content": content}

    async def whole(self, turn):
        message = turn.receive(await self.api.create(**self.request))
        turn.write("".join(block.text for block in message.content if block.type == "text"))
        return message

    async def stream(self, turn):
        async for event in await self.api.create(**self.request, stream=True):
            match turn.receive(event).type, getattr(event, "delta", None):
                case "message_start", _:
                    message = event.message
                case "content_block_start", _:
                    assert event.index == len(message.content)
                    block, arguments = event.content_block, ""
                case "content_block_delta", delta if delta.type == "text_delta":
                    block.text += turn.write(delta.text)
                case "content_block_delta", delta if delta.type == "thinking_delta":
                    block.thinking += delta.thinking
                case "content_block_delta", delta if delta.type == "signature_delta":
                    block.signature = delta.signature
                case "content_block_delta", delta:
                    arguments += delta.partial_json
                case "content_block_stop", _:
                    if arguments:
                        block.input = json.loads(arguments)
                    message.content.append(block)
                case "message_delta", delta:
                    message.stop_reason = delta.stop_reason
                    message.usage.output_tokens = event.usage.output_tokens
        assert event.type == "message_stop"
        return message

    async def helper(self, turn):
        async with self.api.stream(**self.request) as stream:
            async for event in stream:
                if turn.receive(event).type == "text":
                    turn.write(event.text)
            return await stream.get_final_message()
