"""Opens a turn around each run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import agents
from agents import RunContextWrapper, RunResult, RunResultStreaming, RunState, UserError

from wardkey_client import Action, Client, Session
from wardkey_client.adapter import claimed_session

from ._agent import Agent, guarded_config, refuse_sdk_agents_in_guarded_tools, unguarded_agent
from ._hooks import GuardHooks
from ._items import new_words
from ._turn import Turn, action_of, running_turn

_held: WeakKeyDictionary[RunContextWrapper[Any], dict[str, Action]] = WeakKeyDictionary()


class Runner:
    """The SDK's `Runner` for guarded agents. Each method takes the SDK's options, and also `wardkey`.

    `wardkey` is a new `Client.session(...)`. The default one is named after the SDK's `session`, its
    `conversation_id` or the config's `group_id`.
    """

    @staticmethod
    async def run(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:  # noqa: A002
        with _turn(input, options) as turn:
            result = await agents.Runner.run(starting_agent, input, **options)
        _held[result.context_wrapper] = turn.actions
        return result

    @staticmethod
    def run_sync(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:  # noqa: A002
        with _turn(input, options) as turn:
            result = agents.Runner.run_sync(starting_agent, input, **options)
        _held[result.context_wrapper] = turn.actions
        return result

    @staticmethod
    def run_streamed(starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:  # noqa: A002
        with _turn(input, options) as turn:
            result = agents.Runner.run_streamed(starting_agent, input, **options)
        _held[result.context_wrapper] = turn.actions
        return result


def held_actions(result: RunResult | RunResultStreaming) -> dict[str, Action]:
    """The actions for which a run has paused, by the `call_id` of their items in `result.interruptions`."""
    held = _held.get(result.context_wrapper, {})
    return {item.call_id: held[item.call_id] for item in result.interruptions if item.call_id in held}


async def load_state(agent: Agent[Any], saved: str, session: Session | str, **options: Any) -> RunState[Any]:
    """`RunState.from_string`, after which the calls that Wardkey no longer holds can go on.

    The SDK continues only a call that it counts as approved. Whether the tool runs is still up to the server.
    """
    state: RunState[Any] = await RunState.from_string(agent, saved, **options)
    session = Client().session(session) if isinstance(session, str) else session
    for item in state.get_interruptions():
        action = await action_of(session, item)
        if action is not None and action.state != "pending":
            state.approve(item)
    return state


@contextmanager
def _turn(prompt: Any, options: dict[str, Any]) -> Iterator[Turn]:
    """Takes `wardkey` out of the options, and puts the guard's config and hooks in."""
    refuse_sdk_agents_in_guarded_tools()
    options["hooks"] = GuardHooks(options.get("hooks"))
    options["run_config"] = guarded_config(options.get("run_config"))
    given: Session | None = options.pop("wardkey", None)
    outer = running_turn.get()
    if parent := outer.session if outer else claimed_session():
        if given is not None:
            raise UserError("A run inside another run shares that run's session. Leave out `wardkey`.")
        turn = Turn(parent.subagent())
    else:
        turn = Turn(given or Client().session(_session_id(options)), is_new=not isinstance(prompt, RunState))
        turn.session.run = uuid4().hex
    if isinstance(prompt, RunState):
        turn.unanswered = prompt.get_interruptions()
        turn.needs_run = bool(turn.unanswered) and not parent
        for item in turn.unanswered:
            if not isinstance(item.agent, Agent):
                raise unguarded_agent(item.agent.name)
    else:
        turn.session.note_user(*new_words(prompt))
    token = running_turn.set(turn)
    try:
        yield turn
    finally:
        running_turn.reset(token)


def _session_id(options: dict[str, Any]) -> str:
    if options.get("session") is not None:
        return str(options["session"].session_id)
    if name := options.get("conversation_id") or options["run_config"].group_id:
        return str(name)
    raise UserError('The run has no session. Pass `session=`, or `wardkey=Client().session("chat-1")`.')
