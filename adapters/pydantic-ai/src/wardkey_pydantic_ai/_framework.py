"""Probes for what only some versions of Pydantic AI have, or keep to themselves."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from pydantic_ai import DeferredToolRequests, RunContext, UserError
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls


def _optional(module: str, name: str, default: Any = None) -> Any:
    with suppress(ImportError):
        return getattr(import_module(f"pydantic_ai.{module}"), name, default)
    return default


WRAPS_MODELS = hasattr(AbstractCapability, "get_wrapper_model")
CONVERSATION = _optional("conversation", "ConversationTypeAdapter")
STATUS_TEXTS = _optional(
    "_tool_status",
    "TOOL_STATUS_TEXTS",
    {"Final result processed.", "Tool not executed - a final result was already processed."},
)
"""What the framework writes in a tool's place. A text that is missing here only labels a session early."""
current_run: Callable[[], RunContext[Any] | None] | None = _optional(
    "_run_context", "get_current_run_context"
)


STREAMS_LIVE = hasattr(_optional("_parts_manager", "ModelResponsePartsManager"), "apply_event")
"""Whether the framework has the internal that `LiveReply` uses. Otherwise a reply arrives whole."""


def capabilities_of(root: AbstractCapability[Any] | None) -> list[AbstractCapability[Any]]:
    found: list[AbstractCapability[Any]] = []
    if root is not None:
        root.apply(found.append)
    return found


def can_defer(ctx: RunContext[Any]) -> bool:
    """Whether the run can end on a request for approval, or has a handler that may still take one."""
    internals: Any = ctx
    try:
        can_end = internals._output_submitter.ctx.deps.output_schema.allows_deferred_tools
        has_handler = internals.root_capability._handles_deferred_tool_calls(ctx)
    except AttributeError:
        # The public way does not see an output type that is given to one run.
        can_end = ctx.agent is not None and _lists_requests(ctx.agent.output_type)
        has_handler = any(
            isinstance(each, HandleDeferredToolCalls) for each in capabilities_of(ctx.root_capability)
        )
    return bool(can_end or (has_handler and not ctx.tool_call_approved))


def _lists_requests(output: Any) -> bool:
    members = output if isinstance(output, list | tuple) else getattr(output, "__args__", ())
    return output is DeferredToolRequests or any(map(_lists_requests, members))


def refuse_durable(ctx: RunContext[Any]) -> None:
    for part in (ctx.model, *capabilities_of(ctx.root_capability)):
        if any(kind.__module__.startswith("pydantic_ai.durable_exec") for kind in type(part).__mro__):
            raise UserError(
                "Wardkey cannot run under durable execution, since a claim must never be replayed."
            )
