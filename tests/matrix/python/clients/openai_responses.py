"""A tool loop on Responses."""

import json

from openai import AsyncOpenAI

from .shop import MODELS, REFUND_SCHEMA

TOOLS = [{"type": "function", "name": "refund", "parameters": REFUND_SCHEMA, "strict": False}]


class ResponsesLoop:
    def __init__(self, client, setting):
        self.responses = AsyncOpenAI(**setting.connection("/v1")).responses
        self.ask = getattr(self, client.mode)
        self.refund = setting.refund
        self.input = []
        self.request = {
            "model": MODELS["responses"],
            "instructions": setting.instructions,
            "input": self.input,
            "tools": TOOLS,
        }

    async def run(self, prompt, turn):
        self.input.append({"role": "user", "content": prompt})
        while True:
            response = await self.ask(turn)
            self.input.extend(response.output)
            turn.tokens += response.usage.total_tokens if response.usage else 0
            details = response.incomplete_details
            turn.filtered = bool(details and details.reason == "content_filter")
            assert response.status == ("incomplete" if turn.filtered else "completed")
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return
            for call in calls:
                output = json.dumps(self.refund(**json.loads(call.arguments)))
                self.input.append({"type": "function_call_output", "call_id": call.call_id, "output": output})

    async def whole(self, turn):
        response = turn.receive(await self.responses.create(**self.request))
        turn.write(response.output_text)
        return response

    async def stream(self, turn):
        return await self.read(await self.responses.create(**self.request, stream=True), turn)

    async def helper(self, turn):
        async with self.responses.stream(**self.request) as stream:
            response = await self.read(stream, turn)
            # The helper has a final response only for one that completed.
            return await stream.get_final_response() if response.status == "completed" else response

    async def read(self, events, turn):
        text = ""
        async for event in events:
            if turn.receive(event).type == "response.output_text.delta":
                text += turn.write(event.delta)
        assert event.response.output_text == text
        return event.response
