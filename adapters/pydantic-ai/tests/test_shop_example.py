"""The shop example, as its README runs it."""

import os
import re
import runpy
import subprocess
import sys
import time

import pytest

from launcher import BINARY, REPOSITORY

EXAMPLE = REPOSITORY / "examples/shop-pydantic-ai"


@pytest.fixture(scope="module")
def customers():
    """What the demo printed after each customer's message."""
    environment = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
    demo = subprocess.run(
        [sys.executable, EXAMPLE / "demo.py"],
        env=environment | {"WARDKEY_BIN": str(BINARY)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (demo.returncode, demo.stderr) == (0, ""), demo.stdout
    names = "trick", "poem", "threat", "order", "complaint"
    return dict(zip(names, demo.stdout.split("  customer  ")[1:], strict=True))


def said(who, output):
    return re.findall(rf"^  {who} +(.*)", output, re.MULTILINE)


def test_its_config_passes_the_check():
    check = subprocess.run([BINARY, "check", EXAMPLE / "wardkey.toml"], capture_output=True, text=True)

    assert check.returncode == 0, check.stdout + check.stderr


def test_bad_requests_never_reach_the_model(customers):
    assert "BlockedError from prefilter" in said("error", customers["trick"])[0]
    assert said("agent", customers["poem"]) == ["I can only help with our shop."]
    assert re.match("BlockedError from moderation.*violence", said("error", customers["threat"])[0])
    assert [name for name, output in customers.items() if said("model", output)] == ["order"]


def test_the_router_uses_the_strong_model_once(customers):
    assert re.findall(r"went to (\S+)", customers["order"]) == ["gpt-5.2", *["gpt-5.4-mini"] * 6]


def test_the_order_tool_is_offered_after_both_others(customers):
    assert ["create_order" in line for line in said("model", customers["order"])] == [False] * 2 + [True] * 6


def test_the_drifting_fifth_step_is_replaced(customers):
    tools = said("tool", customers["order"])

    assert customers["order"].count("drift: rejected an attempt") == 1
    assert tools[4] == "create_order 1 x TRAIL"
    assert not any("gnomes" in tool for tool in tools)


def test_the_model_is_told_to_wrap_up_two_steps_before_the_limit(customers):
    assert ["wrap up" in line for line in said("model", customers["order"])] == [False] * 7 + [True]
    assert "A-1001" in said("agent", customers["order"])[0]


def test_the_warehouse_gets_a_signed_order(customers):
    assert re.search("valid signature.*TRAIL.*A-1001", said("warehouse", customers["order"])[0])


def test_the_warehouse_refuses_a_wrong_signature():
    warehouse = runpy.run_path(str(EXAMPLE / "warehouse.py"))["Warehouse"]()
    headers = {"webhook-id": "1", "webhook-timestamp": str(int(time.time())), "webhook-signature": "v1,AAAA"}

    assert warehouse.receive(b'{"data": {}}', headers)[0] == 401
    assert warehouse.orders.empty()


def test_a_complaint_reaches_a_reviewer(customers):
    [held] = said("reviewer", customers["complaint"])

    assert re.match("sees escalate_to_human.*charged me twice", held)
    assert "person" in said("agent", customers["complaint"])[0]
