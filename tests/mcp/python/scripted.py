from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, RetryPromptPart, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel


async def run(toolset, *calls):
    """Has a real agent make these calls, one a step. Gives what its model was told of each."""
    heard = []

    async def model(messages, _info):
        parts = messages[-1].parts
        heard.extend(part.content for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart))
        is_done = len(heard) == len(calls)
        return ModelResponse([TextPart("Done.") if is_done else ToolCallPart(*calls[len(heard)])])

    result = await Agent(FunctionModel(model), toolsets=[toolset]).run("Go on.")
    assert result.output == "Done."
    return heard
