"""Asks through Pydantic AI for a refund, for the same one again, and for one that is too large."""

from importlib.resources import files
from pathlib import Path

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from wardkey_pydantic_ai import Guard


def refund(order: str, amount: int) -> str:
    with Path("payments.txt").open("a") as payments:
        print(order, amount, file=payments)
    return "paid"


def ask(order: str, amount: int) -> str:
    def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        last = messages[-1].parts[-1]
        if isinstance(last, ToolReturnPart):
            return ModelResponse([TextPart(str(last.content))])
        return ModelResponse([ToolCallPart("refund", {"order": order, "amount": amount})])

    agent = Agent(FunctionModel(scripted), tools=[refund], capabilities=[Guard(tell_model=True)])
    return agent.run_sync(f"Refund {amount} for {order}.").output


assert files("wardkey_pydantic_ai").joinpath("py.typed").is_file()
assert ask("A-1", 15) == "paid"
assert "denied" in ask("A-1", 15)
assert "denied" in ask("A-2", 500)
