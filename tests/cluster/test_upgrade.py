"""What an earlier format stored goes on where it stood, also if the upgrade is killed halfway."""

import itertools
import json
import shutil
import time

import pytest

from dials import DIE_AT, SECONDS_AHEAD, Dials, drop_unsynced_writes
from launcher import REPOSITORY, eventually, read_admin_key, run_wardkey
from nodes import IS_LONG, refund, token
from postgres import Proxy

FORMATS = REPOSITORY / "crates/wardkey/tests/formats"
FORMAT_1 = FORMATS / "1/open"
KEYS = ["admin.key", "secrets.json"]


class Stored:
    """A stored ledger with a returned action, and one each that is pending, approved and claimed."""

    def __init__(self, cluster, dials, fixture, database=None):
        self.fixture, self.then = fixture, json.loads((fixture / "then.json").read_text())
        self.ledger = cluster(database, (fixture / "wardkey.toml").read_text())
        self.data = self.ledger.folder / "wardkey-data"
        shutil.copy(fixture / "checkpoint.txt", self.ledger.folder)
        # No deadline has passed on this clock.
        dials.values[SECONDS_AHEAD] = self.then["unix_time"] + 60 - int(time.time())

    def copy(self, names, folder):
        folder.mkdir(mode=0o700)
        for name in names:
            shutil.copy(self.fixture / name, folder)

    def check(self):
        ledger, then = self.ledger, self.then
        node, agent = ledger.live(), then["agent"]
        ledger.admin = read_admin_key(ledger.folder)
        node.send("POST", "/v1/halts/lift", {}, ledger.admin)
        states = {"returned": "returned", "pending": "pending", "approved": "allowed", "claimed": "claimed"}

        def post(name, step, body, key=agent):
            return node.send("POST", f"/v1/actions/{then[name]['id']}/{step}", body, key)

        def claim(name, claim_token):
            arguments = then[name]["proposal"]["arguments"]
            return post(name, "claim", {"claim": claim_token, "arguments": arguments})[1].get("granted")

        for name, state in states.items():
            path = f"/v1/actions/{then[name]['id']}"
            assert node.ask(agent, path)["state"] == state
            assert node.ask(agent, f"{path}/verification")["valid"]
            found = node.ask(ledger.admin, f"/v1/actions?session={name}")["actions"]
            assert [action["id"] for action in found] == [then[name]["id"]]
        for name in ["returned", "claimed"]:
            assert node.ask(agent, "/v1/actions", refund(5, name))["verdict"]["cause"] == "once_spent"

        assert not claim("claimed", token())
        result = {"claim": then["claimed"]["proposal"]["claim"], "status": "returned"}
        assert post("claimed", "result", result)[1]["state"] == "returned"
        approval = {"decision": "approve", "digest": then["pending"]["digest"]}
        assert post("pending", "review", approval, then["reviewer"])[0] == 200
        for name in ["pending", "approved"]:
            assert claim(name, then[name]["proposal"]["claim"])
            assert not claim(name, token())
        ledger.run("audit --checkpoint checkpoint.txt")


def test_a_journal_that_a_crash_left_is_read(cluster, tmp_path):
    dials = Dials(tmp_path)
    stored = Stored(cluster, dials, FORMATS / "7")
    stored.copy([*KEYS, "ledger.sqlite"], stored.data)
    stored.ledger.node(environment=dials.environment).start()
    stored.check()


def test_a_data_folder_survives_a_loss_of_power_at_each_write_of_its_upgrade(cluster, tmp_path):
    """The upgrade migrates the schema at the start, and then builds the index again."""
    dials = Dials(tmp_path)
    for point in itertools.count(1, 1 if IS_LONG else 13):
        stored = Stored(cluster, dials, FORMAT_1)
        stored.copy([*KEYS, "ledger.sqlite"], stored.data)
        node = stored.ledger.node(environment=dials.environment | {"POWER_CAN_FAIL": "1"})
        with dials.turned(DIE_AT, point):
            is_spared = upgrade(node, stored)
            node.kill()
        drop_unsynced_writes(stored.data, itertools.cycle([True, False]).__next__)
        node.start()
        stored.check()
        node.kill()
        if is_spared:
            break
    assert point > 20


def upgrade(node, stored):
    """Starts the server and waits for its index. Says whether it lived that long."""
    try:
        node.start()
        key = read_admin_key(stored.ledger.folder)
        return node.send("GET", "/v1/actions?session=claimed", key=key)[0] == 200
    except (AssertionError, OSError):
        assert node.process.wait() == -9, node.log()
        return False


def test_a_backup_is_restored_after_a_kill_at_each_write_and_is_not_changed(cluster, tmp_path):
    dials = Dials(tmp_path)
    for point in itertools.count(1, 1 if IS_LONG else 23):
        stored = Stored(cluster, dials, FORMAT_1)
        folder = stored.ledger.folder
        stored.copy([*KEYS, "backup.sqlite"], folder / "copy")
        with dials.turned(DIE_AT, point):
            first = run_wardkey(folder, "restore", "copy", environment=dials.environment)
        if first.returncode != 0:
            again = run_wardkey(folder, "restore", "copy", environment=dials.environment)
            assert again.returncode == 0 or "already" in again.stderr, again.stderr
        stored.ledger.node(environment=dials.environment).start()
        stored.check()
        stored.ledger.stop()
        assert (folder / "copy/backup.sqlite").read_bytes() == (FORMAT_1 / "backup.sqlite").read_bytes()
        if first.returncode == 0:
            break
    assert point > 20


@pytest.mark.parametrize("point", Proxy.POINTS)
def test_a_postgres_database_survives_a_kill_at_each_point_of_its_upgrade(cluster, own_postgres, point):
    dials = Dials(own_postgres.folder)
    own_postgres.environment = dials.environment
    proxy = Proxy(own_postgres.start())
    stored = Stored(cluster, dials, FORMAT_1, proxy.url.partition("?")[0])
    dump = shutil.copy(FORMAT_1 / "postgres.sql", own_postgres.folder)
    own_postgres.script("tool", "psql", own_postgres.url, "-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump)
    stored.copy(KEYS, stored.data)
    node = stored.ledger.node()

    struck = proxy.arm(b'"announced"', point, node.kill)
    node.spawn()
    eventually(struck.is_set)
    node.start()
    stored.check()
