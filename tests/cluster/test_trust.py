"""New keys, and witnesses."""

import io
import json
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from history import History
from launcher import eventually
from nodes import POLICY, Node, refund


def rotate(ledger, key):
    if ledger.database:
        ledger.run(f"rotate {key}", 1, "--prepare")
        ledger.run(f"rotate {key} --prepare")
    return ledger.run(f"rotate {key}")


def test_an_auditor_follows_the_signing_key_through_two_rotations(cluster, new_database):
    ledger = cluster(new_database(), POLICY + "loopgrid.enabled = true").start(2)
    node, old = ledger.live(), ledger.propose(refund())["id"]
    decision = node.ask(ledger.admin, "/api/v1/decisions", {"decision_type": "refund"})["decision_id"]
    ledger.save("first.pem", "public-key")
    ledger.run(f"export {old} --out early.zip")
    with History(ledger) as history:
        for _ in range(2):
            rotate(ledger, "signing")
            history.progress()
    ledger.save("last.pem", "public-key")
    node.kill()
    node.start()

    node.ask(ledger.admin, f"/api/v1/decisions/{decision}/events", {"event_type": "model_completed"})
    assert node.ask(ledger.admin, "/api/v1/integrity/verify")["valid"]
    (ledger.folder / "decision.zip").write_bytes(
        node.ask(ledger.admin, f"/api/v1/decisions/{decision}/evidence")
    )
    ledger.run(f"export {old} --payloads --chain --out late.zip")
    for bundle in ("late.zip", "decision.zip"):
        for key in ("first.pem", "last.pem"):
            assert ledger.run(f"verify {bundle} --key {key}").count("handed over") == 2
        theirs = [
            Path(sys.executable).with_name("loopgrid-verify"),
            bundle,
            "--trusted-public-key",
            "last.pem",
        ]
        subprocess.run(theirs, cwd=ledger.folder, check=True)
    ledger.run("verify early.zip --key first.pem")
    ledger.run("verify early.zip --key last.pem", 2, "older than that key")
    for key in ("first.pem", "last.pem"):
        ledger.run(f"audit --checkpoint first.checkpoint --key {key}", saying="handed over")


def test_a_stranger_cannot_borrow_a_hand_over(cluster):
    ours, theirs = cluster(None).start(), cluster(None).start()
    ours.save("first.pem", "public-key")
    bundles = []
    for ledger in (ours, theirs):
        rotate(ledger, "signing")
        path = f"/v1/actions/{ledger.propose(refund())['id']}/evidence"
        bundles.append(zipfile.ZipFile(io.BytesIO(ledger.live().ask(ledger.admin, path))))
    with zipfile.ZipFile(ours.folder / "forged.zip", "w") as forged:
        for name in bundles[1].namelist():
            forged.writestr(name, bundles[name != "succession.json"].read(name))
    ours.run("verify forged.zip --key first.pem", 2, "hand-overs")


def test_after_a_rotation_nothing_needs_the_old_payload_key(cluster, new_database, outside):
    config = f"""{POLICY}
    loopgrid = {{ enabled = true, strict = true }}
    totals.paid = {{ tools = ["refund"], sum = "args.amount" }}
    notices.team = {{ format = "slack", url = "{outside.url}", events = ["held"] }}"""
    ledger = cluster(new_database(), config).start(2)
    node, secrets = ledger.live(), ledger.folder / "wardkey-data/secrets.json"
    old, action = json.loads(secrets.read_text())["payload"], {"amount": 5}
    opening = {"decision_type": "refund", "proposed_action": action}
    decision = node.ask(ledger.admin, "/api/v1/decisions", opening)["decision_id"]
    invitation = ledger.run("invite ann --role reviewer").split("#")[1].split()[0]
    with History(ledger) as history:
        history.progress(200)
        assert "under the new key" in rotate(ledger, "payload")

    assert old not in secrets.read_text()
    assert old in next(secrets.parent.glob("secrets-retired-*")).read_text()
    ledger.stop()
    node.start()
    history.check()
    assert ledger.propose(refund())["granted"]
    question = {"policy_id": "refund-policy", "proposed_action": action}
    verdict = node.ask(ledger.admin, "/api/v1/workspaces/default/policies/evaluate", question)
    node.ask(
        ledger.admin,
        f"/api/v1/decisions/{decision}/events",
        {"event_type": "policy_evaluated", "payload": verdict},
    )
    origin = {
        "origin": f"http://localhost:{node.address.split(':')[1]}",
        "host": f"localhost:{node.address.split(':')[1]}",
    }
    assert node.send("POST", "/join/invitation", {"token": invitation}, headers=origin)[0] == 200


def test_a_node_that_lacks_the_new_key_signs_nothing_until_it_has_it(cluster, postgres):
    ledger = cluster(postgres.new_database()).start()
    shutil.copytree(ledger.folder / "wardkey-data", ledger.folder / "apart")
    apart = ledger.node("--data", "apart").start()
    rotate(ledger, "signing")

    assert apart.send("POST", "/v1/actions", refund(), ledger.agent)[0] == 503
    eventually(lambda: "wardkey rotate" in apart.log())
    shutil.copy(ledger.folder / "wardkey-data/secrets.json", ledger.folder / "apart")
    assert ledger.propose(refund(), apart)["granted"]


@pytest.fixture
def witnessed(cluster, new_database):
    """A cluster with two witnesses, whose keys are in the file `witnesses`."""
    ledger = cluster(new_database()).start(2)
    ledger.save("logs", "public-key --log")
    ledger.save("key.pem", "public-key")
    for name in ("w1.example", "w2.example"):
        ledger.others.append(
            Node(ledger.folder, "witness", "--name", name, "--data", name, "--logs", "logs").start()
        )
    keys = [witness.log().splitlines()[1] for witness in ledger.others]
    (ledger.folder / "witnesses").write_text("\ufeff# Ours\r\n" + "\r\n".join(keys))
    listed = [
        f"{{ url = 'http://{own.address}', key = '{key}' }}"
        for own, key in zip(ledger.others, keys, strict=True)
    ]
    ledger.configure(f"{POLICY}log = {{ publish = true, witnesses = [{', '.join(listed)}] }}")
    eventually(lambda: all(node.send("GET", "/log/default/checkpoint")[0] == 200 for node in ledger.nodes))
    return ledger


def verify_new(ledger, options="", status=0, saying=""):
    action = ledger.propose(refund())["id"]
    ledger.run(f"export {action}")
    return ledger.run(f"verify {action}.zip --key key.pem --witnesses witnesses {options}", status, saying)


def test_an_auditor_can_demand_cosignatures(witnessed):
    ledger = witnessed
    with History(ledger) as history:
        history.progress(100)
        assert verify_new(ledger).count("cosigned") == 2
        ledger.run("audit --checkpoint first.checkpoint --witnesses witnesses", saying="w2.example cosigned")
    assert ledger.live().ask(None, "/log/default/checkpoint").count(b".example ") == 2
    assert not any("did not cosign" in node.log() for node in ledger.nodes)

    lines = [line for line in rotate(ledger, "signing").splitlines() if line.startswith("wardkey/")]
    verify_new(ledger, "--cosignatures 1", 2, "0 of your witnesses")
    (ledger.folder / "logs").write_text(lines[0])
    ledger.others[1].process.send_signal(signal.SIGSTOP)
    verify_new(ledger, "--cosignatures 1")
    verify_new(ledger, "--cosignatures 3", 2, "NOT CHECKED")
    ledger.run("audit --checkpoint first.checkpoint --witnesses witnesses", 2, "1 of your witnesses")


def test_witnesses_refuse_a_log_that_was_rolled_back(witnessed, new_database):
    ledger = witnessed
    ledger.run("backup copy")
    for _ in range(3):
        verify_new(ledger)
    for node in ledger.nodes:
        node.kill()
    shutil.rmtree(ledger.folder / "wardkey-data")
    ledger.database = new_database()
    ledger.run("restore copy")
    node = ledger.node().start()
    ledger.run("halt --lift")

    # It is first shorter than what they have seen, and then longer.
    for _ in range(4):
        verify_new(ledger, "--cosignatures 1", 2, "0 of your witnesses")
    assert "rolled back or rewritten" in node.log()
    assert ledger.metric(node, 'wardkey_witness_answers_total.*"fork"') >= 8
    assert "cannot prove" in ledger.others[0].log()

    for stored in ledger.folder.glob("w?.example/*.checkpoint"):
        stored.unlink()
    verify_new(ledger)


def test_a_leader_that_lacks_the_key_leaves_the_chores_to_another(cluster, postgres):
    ledger = cluster(postgres.new_database(), f"deadlines.result_seconds = 1\n{POLICY}").start()
    shutil.copytree(ledger.folder / "wardkey-data", ledger.folder / "apart")
    ledger.run("rotate signing --prepare --data apart")
    ledger.run("rotate signing --data apart")
    other = ledger.node("--data", "apart").start()
    assert ledger.propose(refund(), other)["granted"]
    eventually(lambda: b"result_overdue" in other.ask(ledger.admin, "/v1/export"))


def test_the_witness_answers_as_the_protocol_says(cluster):
    ledger, stranger = cluster(None).start(), cluster(None).start()
    ledger.save("logs", "public-key --log")
    ledger.others.append(
        witness := Node(ledger.folder, "witness", "--name", "w.example", "--logs", "logs").start()
    )
    first = ledger.run("checkpoint")
    ledger.propose(refund())
    second, size = ledger.run("checkpoint"), first.splitlines()[1]

    def submit(old, note, proof=""):
        return witness.send("POST", "/add-checkpoint", f"old {old}\n{proof}\n{note}".encode())

    assert submit(0, first)[1].startswith("\N{EM DASH} w.example ".encode())
    witness.kill()
    witness.start()
    assert submit(0, second) == (409, f"{size}\n".encode())
    assert submit(size, first)[0] == 200
    assert submit(size, second, first.splitlines()[2] + "\n")[0] == 422
    signed, line = first.rstrip().rsplit("\n", 1)
    false = line[:-10] + ("B" if line[-10] == "A" else "A") + line[-9:]
    assert submit(size, f"{signed}\n{line}\n{false}\n")[0] == 403
    assert submit(99, second)[0] == submit("04", second)[0] == submit(size, "nonsense")[0] == 400
    assert submit(size, first.replace(f"\n{size}\n", "\n99\n"))[0] == 403
    assert submit(0, stranger.run("checkpoint"))[0] == 404
