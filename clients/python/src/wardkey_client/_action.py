"""An action and its verification, as the server describes them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class _Answer(BaseModel):
    # Strict, so that nothing but a JSON `true` reads as a grant.
    model_config = ConfigDict(frozen=True, strict=True)


class Verdict(_Answer):
    """What the policy said."""

    decision: str
    reason: str | None = None
    rules: list[str] = []
    cause: str | None = None
    labels: list[str] = []
    """Those of its session when it was proposed."""
    waived: list[str] = []
    """The labels that would have held it, had a rule not waived them."""


class Review(_Answer):
    """What a reviewer said, and whether the `server` or the `host` vouches for who it was."""

    decision: str
    reviewer: str | None = None
    vouched_by: str
    asked_by: str | None = None
    """Present if the end user answered: who asked them."""
    remember: str | dict[str, int] | None = None
    """Present if the approval also vouches for the call's targets: `"session"`, or `{"seconds": N}`."""
    reason: str | None = None
    """The reviewer's private note. Never show it to a model."""
    message: str | None = None
    """What the reviewer wants the agent to be told."""


class Evidence(_Answer):
    """The kinds of event that an action has, and those it still lacks."""

    present: list[str]
    missing: list[str]


class Earlier(_Answer):
    """The attempt that an action repeats."""

    id: str
    state: str
    created_at: str
    result: Any = Field(default=None, repr=False)


class Action(_Answer):
    """One tool call and what became of it. Payloads stay out of its repr."""

    id: str
    tool: str
    state: str
    digest: str
    granted: bool = False
    next: str | None = None
    """In the answer to a claim: `run`, `wait`, `use_result` or `stop`."""
    message: str | None = None
    """Why the call does not run now, in words for the model."""
    verdict: Verdict
    review: Review | None = None
    evidence: Evidence
    effect: str | None = None
    expires_at: str | None = None
    review_url: str | None = None
    ask: str | None = None
    """While it is pending, who is asked: `reviewer` or `end_user`."""
    question: str | None = None
    """While the end user is asked: one sentence that is fit to show them."""
    can_remember: bool = False
    """Whether an approval with `remember` could let later calls pass."""
    waiting: bool = False
    """Whether a client is waiting for it."""
    result: Any = Field(default=None, repr=False)
    result_hash: str | None = None

    # Only the answer of `Client.action` has the following fields.
    session: str | None = None
    run: str | None = None
    call_id: str | None = None
    earlier: Earlier | None = None
    end_user: str | None = Field(default=None, repr=False)
    arguments: dict[str, Any] | None = Field(default=None, repr=False)
    context: dict[str, Any] | None = Field(default=None, repr=False)


class HeldCalls(_Answer):
    """Where a session's held calls stand."""

    message: str | None = None


class Labels(_Answer):
    """Those of a session."""

    labels: list[str]


class Verification(_Answer):
    """The server's own check of an action's bundle, in sentences."""

    valid: bool
    story: list[str]
    proved: list[str]
    asserted: list[str]
    unchecked: list[str]
    failures: list[str]
