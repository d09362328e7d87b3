"""What an attempt at a call comes to."""

from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

from ._action import Action
from ._errors import (
    AlreadyAttemptedError,
    AwaitingApprovalError,
    DeniedError,
    OverBudgetError,
    RefusedError,
    RejectedError,
)


@dataclass(frozen=True)
class Returned:
    """The tool ran now, or `is_recorded` and `result` is the JSON that the same call returned before."""

    action: Action
    result: Any = field(repr=False)
    is_recorded: bool = False

    def unwrap(self) -> Any:
        return self.result


@dataclass(frozen=True)
class Held:
    """The call waits for a reviewer or for the end user, as `action.ask` says. `message` is for the model."""

    action: Action
    message: str

    @property
    def error(self) -> AwaitingApprovalError:
        return AwaitingApprovalError(self.message, self.action)

    def unwrap(self) -> NoReturn:
        raise self.error


@dataclass(frozen=True)
class Refused:
    """The call will not run. `message` is for the model, and the type of `error` is for the host."""

    error: RefusedError

    @property
    def action(self) -> Action | None:
        return self.error.action

    @property
    def message(self) -> str:
        return str(self.error)

    def unwrap(self) -> NoReturn:
        raise self.error


Outcome: TypeAlias = Returned | Held | Refused


def outcome_without_grant(action: Action) -> Outcome:
    if action.next == "use_result" and "result" in action.model_fields_set:
        return Returned(action, action.result, is_recorded=True)
    message = action.message or (
        f"Wardkey: action {action.id} was not granted. Use a server and a client of one version."
    )
    match action.state:
        case "pending":
            return Held(action, message)
        case "denied" if action.verdict.cause == "over_budget":
            return Refused(OverBudgetError(message, action))
        case "denied":
            return Refused(DeniedError(message, action))
        case "rejected":
            return Refused(RejectedError(message, action))
        case "claimed" | "returned" | "failed" | "unknown" | "reconciled":
            return Refused(AlreadyAttemptedError(message, action))
        case _:
            return Refused(RefusedError(message, action))
