"""The middleware. Its blocking hooks share the async code, but models and tools stay in their thread."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, NotRequired
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ToolCallRequest
from langchain.agents.middleware.types import OmitFromOutput
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.runtime import Runtime

from wardkey_client import (
    Client,
    ServerUnavailableError,
    Session,
    WardkeyError,
    current_action,
    current_session,
)
from wardkey_client.adapter import call_host, run_blocking

from ._call import guarded_call
from ._messages import messages_of, new_words, note_history, note_provider_tools, with_every_result

MAX_REMEMBERED_TURNS = 256

Facts = Callable[[Any], Mapping[str, Any]]


class GuardState(AgentState[Any]):
    wardkey_run: NotRequired[Annotated[str, OmitFromOutput]]
    """Names the turn, which outlasts a summary and a restart, and which a subgraph shares."""


class Guard(AgentMiddleware[GuardState, Any, Any]):
    """Runs each tool only on Wardkey's grant. It must be the last middleware that wraps tool calls.

    `end_user`, `authority` and `context` are functions of the graph's `context`.
    """

    state_schema = GuardState

    def __init__(
        self,
        client: Client | None = None,
        *,
        end_user: Callable[[Any], str] | None = None,
        authority: Facts | None = None,
        context: Facts | None = None,
    ) -> None:
        self.client = client or Client()
        self._end_user = end_user
        self._authority = authority
        self._context = context
        # A session knows what it has sent. One that is made anew only sends some of that again.
        self._turn_session = lru_cache(MAX_REMEMBERED_TURNS)(self.client.session)

    def before_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Starts a turn with the user's words. A graph of your own has this as its first node."""
        return run_blocking(self.abefore_agent(state, runtime))

    async def abefore_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        if _in_guarded_tool() or _in_subgraph(runtime):
            return None
        update = {"wardkey_run": uuid4().hex}
        if session := self._session(update, runtime):
            messages = messages_of(state)
            session.note_user(*new_words(messages))
            note_history(session, messages)
            # The turn may need no tool. If it needs one, the notes are sent first.
            with suppress(ServerUnavailableError):
                await session.flush()
        return update

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return run_blocking(self.awrap_model_call(request, handler))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        session = self._session(request.state, request.runtime)
        starts_turn = bool(request.messages) and isinstance(request.messages[-1], HumanMessage)
        request = request.override(messages=with_every_result(request.messages))
        if session and starts_turn and not session.is_subagent and (status := await session.held_message()):
            request = request.override(system_message=_appended(request.system_message, status))
        response = await call_host(handler, request)
        # A summary may replace this reply before the next tool call.
        if session and note_provider_tools(session, response.result):
            with suppress(ServerUnavailableError):
                await session.flush()
        return response

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return run_blocking(guarded_call(self._session_for_call(request), request, handler, is_async=False))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return await guarded_call(self._session_for_call(request), request, handler, is_async=True)

    def _session_for_call(self, request: ToolCallRequest) -> Session:
        session = self._session(request.state, request.runtime)
        if session is None:
            raise WardkeyError(
                f"`{request.tool_call['name']}` did not run, because the run has no session. "
                'Invoke the graph with {"configurable": {"thread_id": ...}}.'
            )
        note_history(session, messages_of(request.state))
        return session

    def _session(self, state: Any, runtime: Any) -> Session | None:
        if _in_guarded_tool() and (parent := current_session()):
            return parent.subagent(self.client)
        if runtime.execution_info is None or runtime.execution_info.thread_id is None:
            return None
        run = state.get("wardkey_run") if isinstance(state, Mapping) else getattr(state, "wardkey_run", None)
        prompts = [message.id for message in messages_of(state) if isinstance(message, HumanMessage)]
        session = self._turn_session(
            str(runtime.execution_info.thread_id),
            run=run or (prompts[-1] if prompts else None),
            end_user=self._named_end_user(runtime.context),
        )
        session.authority = self._authority(runtime.context) if self._authority else None
        session.context = self._context(runtime.context) if self._context else None
        if _in_subgraph(runtime) and not run:
            session.note_untrusted("A task from a graph that Wardkey does not follow")
        return session

    def _named_end_user(self, context: Any) -> str | None:
        if self._end_user is None:
            return None
        if not (name := self._end_user(context)):
            raise WardkeyError("`end_user` found nobody. Pass the graph's `context`, also when you resume.")
        return name


def _in_guarded_tool() -> bool:
    try:
        current_action()
    except WardkeyError:
        return False
    return True


def _in_subgraph(runtime: Any) -> bool:
    return runtime.execution_info is not None and "|" in runtime.execution_info.checkpoint_ns


def _appended(system: SystemMessage | None, text: str) -> SystemMessage:
    if system is None:
        return SystemMessage(text)
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{text}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": text}]})
