"""The middleware. Its blocking hooks share the async code, but models and tools stay in their thread."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Annotated, Any, NotRequired
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ToolCallRequest
from langchain.agents.middleware.types import OmitFromOutput
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.runtime import Runtime

from wardkey_client import Client, Session, WardkeyError
from wardkey_client.adapter import call_host, claimed_session, run_blocking

from ._call import guarded_call
from ._messages import mark_results, messages_of, new_words, note_readings, with_every_result
from ._resume import restore_later_turns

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
        if claimed_session() or _in_subgraph(runtime):
            return None
        update = {"wardkey_run": uuid4().hex}
        if session := self._session(update, runtime):
            messages = messages_of(state)
            session.note_user(*new_words(messages))
            note_readings(session, messages)
            await session.flush_if_available()
        return update

    def before_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Restores the turns that came during a pause. A graph of your own has this node after its tools."""
        return None if claimed_session() else restore_later_turns(messages_of(state))

    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return self.before_model(state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return run_blocking(self.awrap_model_call(request, handler))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        session = self._session(request.state, request.runtime)
        messages = with_every_result(request.messages)
        has_open_call = len(messages) > len(request.messages)
        starts_turn = bool(messages) and isinstance(messages[-1], HumanMessage)
        request = request.override(messages=messages)
        if session is None:
            return await call_host(handler, request)
        needs_status = (starts_turn or has_open_call) and not session.is_subagent
        if needs_status and (status := await session.held_message()):
            request = request.override(system_message=_appended(request.system_message, status))
        response = await call_host(handler, request)
        # The framework itself answers the call that gives a structured output.
        mark_results(session, response.result)
        # A summary may replace these messages before the next tool call.
        if note_readings(session, [*messages_of(request.state), *response.result]):
            await session.flush_if_available()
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
        note_readings(session, messages_of(request.state))
        return session

    def _session(self, state: Any, runtime: Any) -> Session | None:
        if parent := claimed_session():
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


def _in_subgraph(runtime: Any) -> bool:
    return runtime.execution_info is not None and "|" in runtime.execution_info.checkpoint_ns


def _appended(system: SystemMessage | None, text: str) -> SystemMessage:
    if system is None:
        return SystemMessage(text)
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{text}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": text}]})
