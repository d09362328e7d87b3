"""A scripted model and a tool that counts its effects."""

from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


class Shop:
    def __init__(self):
        self.refunds = []

    def refund(self, order: str, amount: int, currency: str = "USD") -> dict:
        self.refunds.append((order, amount, currency))
        return {"refund": len(self.refunds)}

    def agent(self, guard, *steps, capabilities=(), **settings):
        return Agent(
            scripted(*steps),
            tools=[self.refund],
            output_type=[str, DeferredToolRequests],
            capabilities=[guard, *capabilities],
            **settings,
        )


def refund(amount, order="A-1"):
    return "refund", {"order": order, "amount": amount}


def scripted(*steps):
    """A step is a `(tool, arguments)` call, a list of parallel calls, or a text. "done" comes last."""

    def respond(messages, _):
        index = sum(isinstance(message, ModelResponse) for message in messages)
        step = steps[index] if index < len(steps) else "done"
        if isinstance(step, str):
            return ModelResponse([TextPart(step)])
        return ModelResponse([ToolCallPart(*call) for call in (step if isinstance(step, list) else [step])])

    async def stream(messages, info):
        for index, part in enumerate(respond(messages, info).parts):
            if isinstance(part, TextPart):
                for character in part.content:
                    yield character
            else:
                call = DeltaToolCall(part.tool_name, part.args_as_json_str(), tool_call_id=part.tool_call_id)
                yield {index: call}

    return FunctionModel(respond, stream_function=stream, model_name="scripted")


def returns(result):
    parts = (part for message in result.all_messages() for part in message.parts)
    return [part for part in parts if isinstance(part, ToolReturnPart)]
