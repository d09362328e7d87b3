"""What `verification.valid` covers, on a ledger that somebody has changed."""

import sqlite3
from contextlib import closing

import pytest

from door import ALLOWED, Door, Shop
from launcher import eventually

CHANGES = {
    "content_hash_mismatch": "UPDATE events SET body = replace(body, '\"support\"', '\"another\"')",
    "event_missing": "DELETE FROM events",
}


def change(shop, decision, statement):
    seq = shop.agent.get_decision(decision)["events"][0]["seq"]
    with closing(sqlite3.connect(shop.door.folder / "wardkey-data/ledger.sqlite")) as database, database:
        eventually(lambda: not database.execute("SELECT 1 FROM journal").fetchall())
        for (trigger,) in database.execute(
            "SELECT name FROM sqlite_schema WHERE type = 'trigger'"
        ).fetchall():
            database.execute(f"DROP TRIGGER {trigger}")
        assert database.execute(f"{statement} WHERE workspace = ? AND seq = ?", (shop.id, seq)).rowcount == 1
    return seq


@pytest.mark.parametrize("reason", CHANGES)
def test_a_changed_event_shows_at_once_in_its_decision_and_soon_in_all(tmp_path, reason):
    with Door(tmp_path) as door:
        shop, other = Shop(door), Shop(door)
        changed, intact = shop.judged(ALLOWED), shop.judged(ALLOWED)
        assert shop.agent.verify_workspace()["valid"]
        seq = change(shop, changed, CHANGES[reason])

        read = shop.agent.get_decision(changed)
        assert (read["verification"]["valid"], read["coverage"]["state"]) == (False, "integrity_alert")
        eventually(lambda: not shop.agent.get_decision(intact)["verification"]["valid"])

        door.kill()
        door.start()
        failure = shop.agent.verify_workspace()["failures"][0]
        assert (failure["seq"], failure["reasons"]) == (seq, [reason])
        assert other.agent.verify_workspace()["valid"]
