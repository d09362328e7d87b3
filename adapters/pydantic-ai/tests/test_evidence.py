"""Model records, reviews, receipts, outcomes and bundles."""

import asyncio
import io
import zipfile
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from pydantic_ai import ModelMessagesTypeAdapter, ModelResponse
from pydantic_core import to_json

from script import refund
from wardkey_pydantic_ai import Client, Guard, RefusedError, RequestError


async def with_run(agent):
    return await agent.run("confidential")


async def with_run_sync(agent):
    def in_thread():
        with asyncio.Runner():
            return agent.run_sync("confidential")

    with ThreadPoolExecutor() as thread:
        return await asyncio.wrap_future(thread.submit(in_thread))


async def with_run_stream(agent):
    async with agent.run_stream("confidential") as stream:
        await stream.get_output()
    return stream


async def with_run_stream_events(agent):
    async with agent.run_stream_events("confidential") as events:
        return [event async for event in events][-1].result


@pytest.mark.parametrize("drive", [with_run, with_run_sync, with_run_stream, with_run_stream_events])
async def test_each_response_is_recorded_as_a_hash(server, relay, shop, drive):
    result = await drive(shop.agent(Guard(), refund(15), "confidential"))

    responses = [message for message in result.all_messages() if isinstance(message, ModelResponse)]
    dumped = ModelMessagesTypeAdapter.dump_python(responses, mode="json")
    hashes = [sha256(to_json([{"parts": response["parts"]}])).hexdigest() for response in dumped]
    records, [action] = relay.bodies("/model-calls"), server.actions()
    assert [record["response_hash"] for record in records] == hashes
    assert [record["call_ids"] for record in records] == [[action["call_id"]], []]
    assert {(record["session"], record["run"]) for record in records} == {(action["session"], action["run"])}
    assert [body["texts"] for body in relay.bodies("/inputs")] == [["confidential"]]
    assert [b"confidential" in request.body for request in relay.requests].count(True) == 1
    assert len(shop.refunds) == 1


async def test_an_abandoned_stream_is_recorded_too(relay, shop):
    async with shop.agent(Guard(), refund(15), "a long answer").run_stream("go"):
        pass

    assert len(relay.bodies("/model-calls")) == 2


async def test_a_host_records_its_own_reviewers_verdict(server, shop):
    guard = Guard(on_pending=lambda _: server.decide_pending("approve", reviewer="u7"))
    await shop.agent(guard, refund(80)).run("go")

    action = await Client().action(server.actions()[0]["id"])
    assert (action.review.reviewer, action.review.vouched_by) == ("u7", "host")
    assert action.arguments["amount"] == 80
    assert "A-1" not in repr(action)


async def test_a_review_needs_a_reviewers_key_and_the_right_digest(server):
    one = await Client().declare("refund", {"amount": 80}, session=server.agent)
    other = await Client().declare("refund", {"amount": 81}, session=server.agent)

    with pytest.raises(RequestError, match="forbidden"):
        await Client().review(one.id, "approve", digest=one.digest, reviewer="u7")
    with pytest.raises(RequestError, match="call_mismatch"):
        await server.reviewer.review(one.id, "approve", digest=other.digest)
    assert server.states() == ["pending", "pending"]


async def test_a_host_can_cancel_an_action(server, shop):
    client = Client()
    guard = Guard(
        tell_model=False, on_pending=lambda action: client.cancel(action.id, reason="The customer left.")
    )

    with pytest.raises(RefusedError, match="cancelled"):
        await shop.agent(guard, refund(80)).run("go")
    assert (server.states(), shop.refunds) == (["cancelled"], [])


async def test_the_server_verifies_an_action(server, shop):
    await shop.agent(Guard(), refund(15)).run("go")

    verification = await Client().verify(server.actions()[0]["id"])

    assert (verification.valid, verification.failures) == (True, [])
    assert "refund" in " ".join(verification.story)


async def test_a_bundle_holds_the_response_receipt_and_outcome(server, relay, shop):
    await shop.agent(Guard(), refund(15)).run("go")
    action_id = server.actions()[0]["id"]

    action = await server.observer.record_receipt(
        action_id, provider="bank", reference="re_1", details={"a": 1}
    )
    assert action.evidence.missing == ["outcome"]
    action = await server.observer.record_outcome(action_id, "succeeded")
    assert action.evidence.missing == []

    for payloads in (False, True):
        bundle = await Client().evidence(action_id, payloads=payloads, chain=payloads)
        verified = server.verify(bundle)
        assert verified.returncode == 0, verified.stdout
        with zipfile.ZipFile(io.BytesIO(bundle)) as files:
            text = b"".join(map(files.read, files.namelist())).decode()
        assert ("currency" in text) == payloads
        assert (relay.bodies("/model-calls")[0]["response_hash"] in text) == payloads
