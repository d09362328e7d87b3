"""Backups, restores, the move to PostgreSQL, and a database that comes back older."""

import json
import shutil

from history import History
from launcher import eventually
from nodes import refund


def halts(ledger):
    return ledger.live().ask(ledger.admin, "/v1/halts")["halts"]


def test_a_ledger_moves_to_postgres_with_every_proof_and_claim(cluster, postgres):
    ledger, spent = cluster(None).start(), refund()
    action = ledger.propose(spent)
    other = ledger.live().ask(ledger.admin, "/v1/workspaces", {"name": "other"})["key"]
    with History(ledger) as history:
        history.progress(400)
    exports = [ledger.live().ask(key, "/v1/export?payloads=true") for key in (ledger.admin, other)]
    ledger.database = postgres.new_database()
    ledger.run("migrate", 1, "another Wardkey is using")
    ledger.stop()
    ledger.run("serve --listen 127.0.0.1:0", 2, "wardkey migrate")

    ledger.run("migrate", saying="Moved")
    ledger.run("migrate", 1, "has a ledger already")
    assert ledger.nodes.pop().spawn().process.wait(60) == 2, "it must not serve from SQLite again"
    node = ledger.node().start()
    assert [node.ask(key, "/v1/export?payloads=true") for key in (ledger.admin, other)] == exports
    assert node.ask(ledger.admin, f"/v1/actions/{action['id']}/verification")["replayed"]
    assert ledger.propose(refund(order=spent["arguments"]["order"]))["verdict"]["cause"] == "once_spent"
    assert ledger.propose(refund())["granted"]
    history.check()


def test_a_backup_under_load_is_whole_and_is_restored_halted(cluster, new_database):
    ledger = cluster(new_database()).start(2)
    with History(ledger) as history:
        history.progress(100)
        ledger.save("before", "checkpoint")
        ledger.run("backup copy")
    ledger.save("after", "checkpoint")
    ledger.run("backup copy", 1, "has a ledger already")
    ledger.run("restore copy", 1)

    restored, folder = cluster(new_database()), ledger.folder
    restored.run(f"serve --data {folder}/copy --listen 127.0.0.1:0", 2, "wardkey restore")
    said = restored.run(
        f"restore {folder}/copy --checkpoint {folder}/after", saying="older than a kept checkpoint"
    )
    assert "wardkey halt --lift" in said
    restored.node().start()
    restored.admin, restored.agent = ledger.admin, ledger.agent
    assert restored.propose(refund())["verdict"]["cause"] == "halted"
    restored.run(f"audit --checkpoint {folder}/before", saying="What was lost in 1 rollbacks")
    restored.run(f"audit --checkpoint {folder}/after", 2, "docs/recovery.md")
    restored.run("halt --lift")
    assert restored.propose(refund())["granted"]


def test_a_copied_folder_is_halted_by_a_checkpoint_that_was_kept_elsewhere(cluster):
    ledger = cluster(None).start()
    node, data = ledger.live(), ledger.folder / "wardkey-data"
    node.kill()
    shutil.copytree(data, ledger.folder / "old")
    node.start()
    spent = refund()
    assert ledger.propose(spent)["granted"]
    ledger.save("kept", "checkpoint")
    node.kill()

    node = ledger.node("--data", "old", "--checkpoint", "kept").start()
    assert not ledger.propose(spent | {"claim": "another attempt's token"})["granted"]
    ledger.run("halt --list", saying="lost its latest events")
    ledger.run("halt --lift")
    node.kill()
    node.start()
    assert halts(ledger) == [], "one rollback halts once"
    cluster(None).run(f"serve --listen 127.0.0.1:0 --checkpoint {ledger.folder}/kept", 2, "not this ledger's")


def test_a_failover_to_a_standby_that_is_behind_halts_before_it_grants(cluster, own_postgres):
    primary = own_postgres.start()
    ledger = cluster(primary.url).start()
    with primary.copy() as behind, primary.copy() as also_behind:
        node, spent, kept = ledger.live(), refund(), ledger.folder / "wardkey-data/checkpoints.json"
        assert ledger.propose(spent)["granted"]
        newest = ledger.run("checkpoint")
        eventually(lambda: json.loads(kept.read_text())["checkpoints"]["default"] == newest)

        for standby, restarts in ((behind, False), (also_behind, True)):
            primary.crash()
            if restarts:
                node.kill()
            shutil.copy(primary.folder / "port", standby.folder)
            primary = standby.start()
            node.address or node.start()
            assert (
                ledger.propose(spent | {"claim": "another attempt's token"})["verdict"]["cause"] == "halted"
            )
            assert [halt["rollback"] for halt in halts(ledger)] == [True]
            assert ledger.metric(node, "wardkey_rollbacks_total") >= 1


def test_a_workspace_that_was_lost_whole_is_halted_when_it_is_made_again(cluster, new_database):
    ledger = cluster(new_database()).start()
    ledger.run("backup copy")
    key = ledger.live().ask(ledger.admin, "/v1/workspaces", {"name": "late"})["key"]
    (ledger.folder / "kept").write_bytes(ledger.live().ask(key, "/v1/checkpoint"))

    restored = cluster(new_database())
    restored.run(f"restore {ledger.folder}/copy --checkpoint {ledger.folder}/kept", saying="`late` had")
    node = restored.node().start()
    restored.admin = node.ask(ledger.admin, "/v1/workspaces", {"name": "late"})["key"]
    assert [halt["rollback"] for halt in halts(restored)] == [True]
    restored.save("new", "checkpoint")
    restored.run("audit --checkpoint new", saying="What was lost in 1 rollbacks")


def test_a_restore_needs_every_key_of_its_backup(cluster):
    ledger = cluster(None).start()
    data = ledger.folder / "wardkey-data"
    ledger.run("rotate payload --prepare")
    ledger.run("backup copy")
    ledger.run("rotate payload")
    shutil.copy(ledger.folder / "copy/secrets.json", data)
    ledger.run("rotate payload --prepare", 1, "middle of an earlier rotation")
    ledger.run("rotate payload", saying="made no new key")

    (ledger.folder / "new").mkdir()
    shutil.copy(data / "secrets.json", ledger.folder / "new")
    ledger.run("restore copy --data new", 1, "move that file away")
    (ledger.folder / "new/secrets.json").unlink()
    ledger.run("restore copy --data new", saying="Restored")


def test_a_node_that_runs_through_a_restore_grants_nothing_again(cluster, postgres):
    ledger, spent = cluster(postgres.new_database()).start(), refund()
    node = ledger.live()
    ledger.run("backup copy")
    assert ledger.propose(spent)["granted"]
    postgres.sql("DELETE FROM wardkey_ledger", ledger.database)
    assert node.send("POST", "/v1/actions", refund(), ledger.agent)[0] == 503

    ledger.run("restore copy", saying="Restored")
    assert ledger.propose(spent | {"claim": "another attempt's token"})["verdict"]["cause"] == "halted"


def test_a_misplaced_url_is_quoted_without_its_password(cluster):
    cluster(None).run("migrate postgres://wardkey:hunter2@db/wardkey", 2, "wardkey:[redacted]@db")
