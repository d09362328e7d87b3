"""Replays a recording of LoopGrid Core against this server, and checks Core's bundles. See the README."""

import json
import re
import sys
import tempfile
import zipfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

from core_bundle import write
from door import Door, Sdk

ID = re.compile(r"(dec|evt|pld|key|cp|ws)_[0-9a-f]{16,24}")
TIME = re.compile(r"\d{4}-\d\d-\d\dT.*")
# Only the type of these is compared: they follow from ids, times and keys, or are prose.
FREE = {
    *("content_hash", "previous_chain_hash", "chain_hash", "signature", "key_id", "api_key", "prefix"),
    *("seq", "ledger_seq", "audit_id", "uptime_seconds"),
    *(
        "detail",
        "message",
        "msg",
        "error",
        "note",
        "warning",
        "explanation",
        "trust_note",
        "production_recommendation",
    ),
}
ADDED = {"key", "vouched_by", "idempotent_replay"}
# The exchanges that docs/loopgrid.md says must differ.
LISTED = {
    "the server's version and make": [1, 2, 3],
    "a hidden verdict still blocks, so there is an event less": [58, 60, 88, 102, 114, 115],
    "a negative or boolean amount": [68, 69],
    "malformed JSON": [78, 100],
    "no live replay": [82],
    "the replay's workspace has another name": [105],
}


class Replay:
    def __init__(self, door, recorded):
        self.door, self.recorded, self.ids, self.keys = door, recorded, {}, {"unknown key": "lg_live_wrong"}

    def unrecorded_before(self, number):
        """The requests that the recording leaves out."""
        recorded = self.recorded

        def append(created, request):
            path = f"/api/v1/decisions/{recorded[created]['response']['decision_id']}/events"
            return {"method": "POST", "path": path, "key": "ingest,read", "request": request}

        if number == 7:
            # Digests cover the workspace's id, so the rest runs in a workspace of the recorded one.
            workspace = recorded[6]["response"]["workspace_id"]
            del self.ids[workspace]
            yield {
                "method": "POST",
                "path": "/api/v1/ingest/otel",
                "request": {"workspace_id": workspace, "spans": []},
            }
            yield {
                "method": "PATCH",
                "path": f"/api/v1/workspaces/{workspace}",
                "request": recorded[6]["request"],
            }
        elif number == 47:
            yield append(46, recorded[24]["request"] | {"payload": recorded[50]["response"][0]["policy"]})
        elif number == 66:
            yield from (append(62, recorded[like]["request"]) for like in (43, 44))

    def send(self, exchange):
        def translated(text):
            return ID.sub(lambda found: self.ids.get(found[0], found[0]), text)

        body = exchange.get("request_text") or json.dumps(exchange["request"]).removeprefix("null")
        body = (
            " " * int(exchange["request_note"].split()[0]) if "request_note" in exchange else translated(body)
        )
        client = Sdk(self.door.url, self.keys.get(exchange.get("key")))
        return client.send(exchange["method"], translated(exchange["path"]), content=body)

    def differences(self, then, now, path=()):
        if type(then) is not type(now):
            yield path
        elif isinstance(then, dict):
            yield from (
                (*path, name) for name in (then.keys() - now.keys()) | (now.keys() - then.keys() - ADDED)
            )
            for name in then.keys() & now.keys():
                yield from self.differences(then[name], now[name], (*path, name))
        elif isinstance(then, list) and len(then) == len(now):
            for at, pair in enumerate(zip(then, now, strict=True)):
                yield from self.differences(*pair, (*path, at))
        elif isinstance(then, str) and ID.fullmatch(then):
            if self.ids.setdefault(then, now) != now:
                yield path
        elif then != now and path[-1] not in FREE and not (TIME.match(str(then)) and TIME.match(str(now))):
            yield path

    def replay(self, exchange):
        for request in self.unrecorded_before(exchange["n"]):
            self.send(request).raise_for_status()
        answer = self.send(exchange)
        if answer.status_code != exchange["status"]:
            return [f"status {answer.status_code}"]
        if "content_type" in exchange:
            if exchange["content_type"] == "application/zip":
                self.door.report(answer.content)
            return [] if answer.headers["content-type"] == exchange["content_type"] else ["content-type"]
        if "api_key" in (made := answer.json()):
            self.keys.setdefault(",".join(made["scopes"]), made["api_key"])
        return sorted(".".join(map(str, path)) for path in self.differences(exchange["response"], made))


def unnoticed_changes(door, bundle):
    """The files of a valid bundle in which a change goes unnoticed."""

    def is_valid(files):
        write(door.folder / "core.zip", files)
        return door.run("verify", "core.zip", "--key", bundle.with_name("public-key.pem")).returncode == 0

    with zipfile.ZipFile(bundle) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert is_valid(files), bundle
    changes = {
        name: content.translate(bytes.maketrans(b"1uA", b"2vB")) or b"0" for name, content in files.items()
    }
    return [name for name in files if is_valid(files | {name: changes[name]})]


def main(folder):
    recorded = {own["n"]: own for own in map(json.loads, (folder / "exchanges.jsonl").open(encoding="utf-8"))}
    reasons = {number: reason for reason, numbers in LISTED.items() for number in numbers}
    with tempfile.TemporaryDirectory() as directory, Door(Path(directory), "open = true") as door:
        replay = Replay(door, recorded)
        differing = {number: found for number, own in recorded.items() if (found := replay.replay(own))}
        for number, found in differing.items():
            print(f"{number} ({reasons.get(number, 'NOT LISTED')}): {', '.join(found)}")
        print(f"{len(recorded) - len(differing)} of {len(recorded)} exchanges are the same.")
        for bundle in sorted(folder.glob("bundles/*.zip")):
            print(f"{bundle.name} is valid. Changes go unnoticed in: {unnoticed_changes(door, bundle)}")
    return differing.keys() != reasons.keys()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
