"""The errors that the client raises. Each can be pickled, so its details are optional arguments."""

from typing import Any

from ._action import Action


class WardkeyError(Exception):
    """Base of the client's errors. `action` is the action concerned, if the server named one."""

    def __init__(self, message: str, action: Action | None = None) -> None:
        super().__init__(message)
        self.action = action


class RefusedError(WardkeyError):
    """This call will not run. Raised as itself for an expired or cancelled action, or an unknown state."""


class DeniedError(RefusedError):
    """The policy forbids the call, or it is not the action that the host declared."""


class OverBudgetError(DeniedError):
    """The run or its agent has reached a limit, so a tool call or a model call was not made."""


class RejectedError(RefusedError):
    """A reviewer said no. The reason, which is for the host alone, is in `action.review`."""


class AlreadyAttemptedError(RefusedError):
    """An earlier attempt claimed this call, and there is no result to hand back."""


class InexactArgumentsError(RefusedError):
    """JSON cannot show a reviewer the value that the tool would receive."""


class AwaitingApprovalError(WardkeyError):
    """The call was still held when the wait ended. It stays open for review."""


class BlockedError(WardkeyError):
    """A processor aborted a model call or a write to memory. The message is what the user may be told."""

    def __init__(
        self, message: str, processor: str = "", phase: str = "", reason: str = "", metadata: Any = None
    ) -> None:
        super().__init__(message)
        self.processor = processor
        self.phase = phase
        self.reason = reason
        self.metadata = metadata


class ServerUnavailableError(WardkeyError):
    """The server gave no usable answer."""


class RequestError(WardkeyError):
    """The server refused a request. `code` is the stable code of its problem document."""

    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class InvalidNoticeError(WardkeyError):
    """A webhook is not a fresh notice that the server signed."""


class EvidenceNotSavedError(WardkeyError):
    """The tool ran and returned `result`, but the server did not confirm that it saved it."""

    def __init__(
        self, message: str, action: Action | None = None, result_hash: str = "", result: Any = None
    ) -> None:
        super().__init__(message, action)
        self.result_hash = result_hash
        self.result = result
