"""Run a Pydantic AI agent's tools only when Wardkey allows that exact call, and at most once."""

from ._action import Action, Verification
from ._client import Client
from ._effect import no_effect
from ._errors import (
    AlreadyAttemptedError,
    AwaitingApprovalError,
    BlockedError,
    DeniedError,
    EvidenceNotSavedError,
    InexactArgumentsError,
    OverBudgetError,
    RefusedError,
    RejectedError,
    RequestError,
    ServerUnavailableError,
    WardkeyError,
)
from ._events import ProcessorEvent
from ._gateway import Gateway
from ._guard import Guard
from ._memory import Memory
from ._pipeline import Pipeline
from ._resume import resume, resume_results
from ._scope import current_action

__all__ = [
    "Action",
    "AlreadyAttemptedError",
    "AwaitingApprovalError",
    "BlockedError",
    "Client",
    "DeniedError",
    "EvidenceNotSavedError",
    "Gateway",
    "Guard",
    "InexactArgumentsError",
    "Memory",
    "OverBudgetError",
    "Pipeline",
    "ProcessorEvent",
    "RefusedError",
    "RejectedError",
    "RequestError",
    "ServerUnavailableError",
    "Verification",
    "WardkeyError",
    "current_action",
    "no_effect",
    "resume",
    "resume_results",
]
