"""Run a function only when Wardkey allows that exact call, and at most once."""

from ._action import Action, Verification
from ._client import Client, SyncClient
from ._current import current_action, current_session, no_effect
from ._errors import (
    AlreadyAttemptedError,
    AwaitingApprovalError,
    BlockedError,
    DeniedError,
    EvidenceNotSavedError,
    InexactArgumentsError,
    InvalidNoticeError,
    OverBudgetError,
    RefusedError,
    RejectedError,
    RequestError,
    ServerUnavailableError,
    WardkeyError,
)
from ._function import guard
from ._notices import Notice, verify_notice
from ._outcome import Held, Outcome, Refused, Returned
from ._session import Session, SyncSession

__all__ = [
    "Action",
    "AlreadyAttemptedError",
    "AwaitingApprovalError",
    "BlockedError",
    "Client",
    "DeniedError",
    "EvidenceNotSavedError",
    "Held",
    "InexactArgumentsError",
    "InvalidNoticeError",
    "Notice",
    "Outcome",
    "OverBudgetError",
    "Refused",
    "RefusedError",
    "RejectedError",
    "RequestError",
    "Returned",
    "ServerUnavailableError",
    "Session",
    "SyncClient",
    "SyncSession",
    "Verification",
    "WardkeyError",
    "current_action",
    "current_session",
    "guard",
    "no_effect",
    "verify_notice",
]
