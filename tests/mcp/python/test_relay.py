import base64
import json
import secrets

import anyio
import pytest
from mcp.types import PromptReference, ResourceTemplateReference
from pydantic_ai import ModelRetry

from gateway import SECRET
from launcher import eventually_async
from scripted import run

DOCUMENT = "demo://resource/static/document/features.md"
TEMPLATE = "demo://resource/dynamic/text/{resourceId}"


async def first_update(toolset, uri, *announcements):
    """Subscribes, calls the tools that make the server announce a change, and gives the first."""
    with anyio.fail_after(20):
        async with toolset.client.listen(resource_subscriptions=[uri]) as subscription:
            for tool in announcements:
                await toolset.direct_call_tool(tool, {})
            return await anext(subscription)


async def cancel_midway(gateway, toolset, call, progress, reports):
    """Cancels an agent's run once its call has reported progress that often."""

    async def has_reported():
        return len(progress) >= reports

    async def is_unknown():
        return gateway.states() == ["unknown"]

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, toolset, call)
        await eventually_async(has_reported)
        tasks.cancel_scope.cancel()
    await eventually_async(is_unknown)


async def test_only_granted_tools_are_known(gateway, toolset, agent):
    names = {tool.name for tool in await toolset.list_tools()}
    assert {name for name in names if name.startswith(("piped_", "remote_"))} == {
        f"{agent}_echo",
        f"{agent}_get-env",
        f"{agent}_get-structured-content",
        f"{agent}_toggle-subscriber-updates",
        f"{agent}_trigger-long-running-operation",
    }
    with pytest.raises(ModelRetry, match="there is no tool"):
        await toolset.direct_call_tool(f"{agent}_get-sum", {"a": 1, "b": 2})
    assert gateway.actions() == []


async def test_a_model_reads_text_and_structured_results(gateway, toolset, agent):
    heard = await run(
        toolset,
        (f"{agent}_echo", {"message": "héllo"}),
        (f"{agent}_get-structured-content", {"location": "New York"}),
    )
    assert heard == ["Echo: héllo", {"temperature": 33, "conditions": "Cloudy", "humidity": 82}]
    assert gateway.states() == ["returned", "returned"]


async def test_a_secret_that_a_server_repeats_is_removed(toolset, agent):
    [environment] = await run(toolset, (f"{agent}_get-env", {}))
    assert environment["API_TOKEN"] == "[secret removed]"
    assert SECRET not in json.dumps(environment)


async def test_resources_and_templates_are_listed_and_read_as_actions(gateway, toolset, agent):
    assert DOCUMENT in [resource.uri for resource in await toolset.list_resources()]
    assert TEMPLATE in [template.uri_template for template in await toolset.list_resource_templates()]

    assert (await toolset.read_resource(DOCUMENT)).startswith("# Everything Server")
    assert (await toolset.read_resource("demo://resource/dynamic/text/7")).startswith("Resource 7:")
    assert [action["tool"] for action in gateway.actions()] == [f"{agent}_resources:read"] * 2


async def test_a_subscriber_hears_of_a_change_from_either_revision(toolset, agent):
    # Switching the updates on sends one at once.
    toggle = f"{agent}_toggle-subscriber-updates"
    assert (await first_update(toolset, DOCUMENT, toggle, toggle)).uri == DOCUMENT
    assert (await first_update(toolset, "shop://shelf", f"{agent}-shop_restock")).uri == "shop://shelf"


async def test_prompts_are_listed_with_a_prefix_and_got_as_actions(gateway, toolset, agent):
    assert f"{agent}_args-prompt" in [prompt.name for prompt in await toolset.list_prompts()]

    prompt = await toolset.get_prompt(f"{agent}_args-prompt", {"city": "Oslo"})
    assert "Oslo" in prompt.messages[0].content.content
    assert [action["tool"] for action in gateway.actions()] == [f"{agent}_prompts:get"]


async def test_arguments_of_prompts_and_templates_are_completed(toolset, agent):
    async def complete(reference, name, value):
        return (await toolset.client.complete(reference, {"name": name, "value": value})).values

    prompt = PromptReference(name=f"{agent}_completable-prompt")
    assert await complete(prompt, "department", "Eng") == ["Engineering"]
    assert await complete(ResourceTemplateReference(uri=TEMPLATE), "resourceId", "3") == ["3"]


async def test_a_write_reports_progress_and_is_held_as_a_retry_once_cancelled(
    gateway, toolset, agent, progress
):
    call = (f"{agent}_trigger-long-running-operation", {"duration": 60, "steps": 1200})
    await cancel_midway(gateway, toolset, call, progress, reports=3)
    assert progress[:3] == [(1, 1200), (2, 1200), (3, 1200)]

    [refusal] = await run(toolset, call)
    first, retry = gateway.actions()
    assert refusal.startswith("Wardkey:")
    assert (first["state"], retry["state"]) == ("unknown", "pending")
    assert (retry["verdict"]["cause"], retry["earlier"]["id"]) == ("retry", first["id"])


async def test_one_approval_settles_a_failed_write_and_runs_its_retry(gateway, toolset, agent):
    charge = (f"{agent}-shop_charge", {"order": secrets.token_hex(8), "failure": "timeout"})
    [failure] = await run(toolset, charge)
    [held] = await run(toolset, charge)

    first, retry = gateway.actions()
    assert "The charge failed: timeout" in failure
    assert held.startswith("Wardkey:")
    assert (retry["verdict"]["cause"], retry["earlier"]["id"]) == ("retry", first["id"])

    gateway.review_pending("approve")
    assert await run(toolset, charge) == ["Charged at attempt 2."]
    assert gateway.states() == ["reconciled", "returned"]


async def test_a_write_that_failed_and_changed_nothing_runs_again_at_once(gateway, toolset, agent):
    charge = (f"{agent}-shop_charge", {"order": secrets.token_hex(8), "failure": "declined"})
    failure, success = await run(toolset, charge, charge)

    assert "The charge failed: declined" in failure
    assert (success, gateway.states()) == ("Charged at attempt 2.", ["failed", "returned"])


async def test_a_2026_server_gets_its_marked_argument_as_a_header(toolset, agent):
    headers = {"north": "north", "Zürich": f"=?base64?{base64.b64encode('Zürich'.encode()).decode()}?="}
    heard = await run(toolset, *((f"{agent}-shop_stock", {"region": region}) for region in headers))
    assert heard == [
        {"era": "modern", "region": region, "header": header if agent == "remote" else None}
        for region, header in headers.items()
    ]


async def test_a_2026_server_hears_of_a_cancellation(gateway, toolset, agent, progress):
    order = secrets.token_hex(8)
    await cancel_midway(gateway, toolset, (f"{agent}-shop_deliver", {"order": order}), progress, reports=1)

    async def has_stopped():
        result = await toolset.client.call_tool(f"{agent}-shop_abandoned", {})
        return order in result.structured_content["orders"]

    assert await eventually_async(has_stopped)
