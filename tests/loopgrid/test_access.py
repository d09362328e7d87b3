"""Keys, open mode, and the wall between this door and the gate."""

import subprocess

import httpx
import pytest

from door import ALLOWED, HELD, Door, Sdk, Shop, refused
from launcher import BINARY, eventually


def test_a_key_opens_one_workspace(door, shop):
    decision, other = shop.judged(HELD), Shop(door)
    with refused(403):
        other.admin.get_decision(decision)
    with refused(403):
        other.admin.review(decision, "approve", "ann")
    other.admin.workspace_id = shop.id
    for call in (other.admin.list_decisions, other.admin.checkpoint, other.admin.policies):
        with refused(403):
            call()
    assert other.admin.send("POST", f"{shop.path}/keys", json={}).status_code == 403
    with refused(401):
        Sdk(door.url, None, shop.id).list_decisions()


def test_a_rotated_or_revoked_key_is_dead(door, shop):
    old = shop.admin._request("POST", f"{shop.path}/keys", json={"name": "worker"})
    new = shop.admin._request("POST", f"{shop.path}/keys/{old['key_id']}/rotate")
    assert Sdk(door.url, new["api_key"], shop.id).list_decisions() == []
    shop.admin._request("DELETE", f"{shop.path}/keys/{new['new_key_id']}")
    for key in (old, new):
        with refused(401):
            Sdk(door.url, key["api_key"], shop.id).list_decisions()


def test_the_door_cannot_touch_an_action_of_the_gate(tmp_path):
    with Door(tmp_path) as door:
        shop, agent = Shop(door, "default"), {"Authorization": f"Bearer {door.agent_key}"}
        proposal = {"session": "s", "tool": "refund", "arguments": {"amount": HELD}}
        action = door.http.post("/v1/actions", json=proposal, headers=agent).json()
        with refused(404):
            shop.admin.review(action["id"], "approve", "ann")
        with refused(404):
            shop.admin.erase_payload(action["id"])
        decision = shop.judged(HELD, idempotency_key=action["id"], metadata={"action": action["id"]})
        shop.agent.add_event(decision, "human_approved", action | {"decision_id": action["id"]})

        theirs = {"Authorization": f"Bearer {shop.admin.api_key}"}
        review = {"decision": "approve", "digest": action["digest"]}
        assert (
            door.http.post(f"/v1/actions/{action['id']}/review", json=review, headers=theirs).status_code
            == 401
        )
        with refused(401):
            Sdk(door.url, door.agent_key).list_decisions()
        assert door.states() == ["pending"]
        (tmp_path / "checkpoint").write_text(door.run("checkpoint").stdout)
        assert door.run("audit", "--checkpoint", "checkpoint").stdout.startswith("VALID")
        assert shop.report(decision)["valid"]

        shop.agent.add_event(decision, "tool_requested", idempotency_key="k")
        assert door.run("halt", "--reason", "a drill").returncode == 0
        with refused(409, "halted"):
            shop.agent.add_event(decision, "tool_requested", idempotency_key="k")


def test_open_mode_serves_only_this_machines_programs(tmp_path):
    with Door(tmp_path, "open = true") as door:
        anybody, path = Sdk(door.url), f"{door.url}/api/v1/decisions"
        assert anybody.evaluate_policy("refund-policy", {"amount": ALLOWED})["version"] == "17.3"
        for header in ({"Origin": "null"}, {"Host": "shop.example"}, {"X-Forwarded-For": "192.0.2.1"}):
            assert Sdk.http.get(path, headers=header).status_code == 401
        with refused(401):
            Sdk(door.url, "lg_live_wrong").list_decisions()
        assert Sdk.http.get(f"{door.url}/v1/actions").status_code == httpx.codes.UNAUTHORIZED

        door.configure("enabled = true")
        eventually(lambda: Sdk.http.get(path).status_code == 401)
        door.configure("enabled = false")
        assert "enabled = true" in eventually(lambda: Sdk.http.get(f"{door.url}/health").json().get("detail"))


def test_open_mode_is_refused_behind_a_proxy(tmp_path):
    Door(tmp_path, "open = true")
    command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--public-url", "https://wardkey.example"]
    with pytest.raises(subprocess.CalledProcessError) as raised:
        subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=True)
    assert "must be loopback" in raised.value.stderr
