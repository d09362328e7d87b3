"""The package `pydantic-ai-loopgrid`, on a real agent with a scripted model."""

import pytest
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai_loopgrid import EvidenceGateError, LoopGridPydanticAI

from door import ALLOWED, BLOCKED, HELD


class Refund:
    def __init__(self, shop, amount):
        self.amount, self.paid = amount, []
        self.bridge = LoopGridPydanticAI(
            base_url=shop.door.url, api_key=shop.agent.api_key, workspace_id=shop.id
        )
        self.id = self.bridge.start_decision(
            decision_type="refund",
            agent={"id": "support"},
            authority={"acting_for": "the shop"},
            model={"name": "scripted"},
            context={"prompt_version": "1"},
            proposed_action={"tool": "refund", "arguments": {"amount": amount}},
            policy=shop.verdict(amount),
        )["decision_id"]

    def run(self):
        def model(messages, _):
            call = ToolCallPart("refund", {"amount": self.amount})
            return ModelResponse([call if len(messages) == 1 else TextPart("Done.")])

        def refund(amount: int) -> str:
            self.paid.append(amount)
            return "re_1"

        capabilities = [self.bridge.capability(self.id)]
        Agent(FunctionModel(model), tools=[refund], capabilities=capabilities).run_sync("Refund it.")

    def is_stopped(self):
        with pytest.raises(EvidenceGateError):
            self.run()
        return self.paid == []


@pytest.mark.parametrize("workspace", ["shop", "strict"])
def test_allowed(request, workspace):
    shop = request.getfixturevalue(workspace)
    refund = Refund(shop, ALLOWED)
    refund.run()
    refund.bridge.record_observed_outcome(
        refund.id, outcome={"status": "paid"}, observer="bank", receipt_id="re_1"
    )

    assert refund.paid == [ALLOWED]
    assert refund.bridge.get_decision(refund.id)["coverage"]["complete"]
    assert shop.door.report(refund.bridge.export_evidence(refund.id))["stage"] == "evidence_complete"


def test_approved(shop):
    refund = Refund(shop, HELD)
    assert refund.is_stopped()
    refund.bridge.record_human_review(refund.id, reviewer="ann", approved=True)
    refund.run()
    assert (refund.paid, shop.report(refund.id)["stage"]) == ([HELD], "awaiting_outcome")


def test_rejected(shop):
    refund = Refund(shop, HELD)
    refund.bridge.record_human_review(refund.id, reviewer="ann", approved=False)
    assert refund.is_stopped()
    assert shop.report(refund.id)["stage"] == "rejected"


def test_blocked(shop):
    refund = Refund(shop, BLOCKED)
    assert refund.is_stopped()
    assert "tool_requested" not in shop.kinds(refund.id)
    assert shop.report(refund.id)["stage"] == "blocked"
