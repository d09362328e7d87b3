"""ZIP bombs and oversized files, for `verify`, `audit`, `restore` and `witness`."""

import base64
import hashlib
import json
import os
import shutil
import struct
import zipfile
import zlib
from typing import NamedTuple

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from limits import CAP, KIB, MIB, capped_server, offline, peak, table
from nodes import POLICY, Node, refund

ATTESTATION, SMALL = "bundle-attestation.json", 96 * MIB


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has the honest evidence of one ledger."""
    folder = tmp_path_factory.mktemp("evidence")
    with capped_server(folder, POLICY + "loopgrid.enabled = true") as ledger:
        node = ledger.live()
        decision = node.ask(ledger.admin, "/api/v1/decisions", {"decision_type": "refund"})["decision_id"]
        (folder / "loopgrid.zip").write_bytes(
            node.ask(ledger.admin, f"/api/v1/decisions/{decision}/evidence")
        )
        ledger.run(f"export {ledger.propose(refund())['id']} --payloads --out wardkey.zip")
        for name, words in {
            "key.pem": "public-key",
            "logs": "public-key --log",
            "kept": "checkpoint",
        }.items():
            ledger.save(name, words)
        ledger.run("export --payloads")
        ledger.run("backup backup")
    return folder


class Entry(NamedTuple):
    deflated: bytes
    size: int
    crc: int = 0


def deflate(content, mode=zlib.Z_FINISH):
    packer = zlib.compressobj(wbits=-15)
    return packer.compress(content) + packer.flush(mode)


def entry(content):
    return Entry(deflate(content), len(content), zlib.crc32(content))


def spaces(mib):
    """It unpacks to this many MiB, and takes a thousandth of that."""
    return Entry(deflate(b" " * MIB, zlib.Z_FULL_FLUSH) * mib + deflate(b""), mib * MIB)


def archive(entries, count=None):
    """A ZIP64 of (name, entry) pairs. Equal entries overlap: their names point at the same bytes."""
    body, directory, offsets = bytearray(), bytearray(), {}
    for name, own in entries:
        shared = struct.pack("<5H3I2H", 20, 0, 8, 0, 33, own.crc, len(own.deflated), own.size, len(name), 0)
        if own not in offsets:
            offsets[own] = len(body)
            body += b"PK\3\4" + shared + name.encode() + own.deflated
        directory += b"PK\1\2\x14\0" + shared + struct.pack("<3H2I", 0, 0, 0, 0, offsets[own]) + name.encode()
    count = count or len(entries)
    end = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, len(directory), len(body))
    end += struct.pack("<4sIQI", b"PK\6\7", 0, len(body) + len(directory), 1)
    return body + directory + end + b"PK\5\6" + bytes(4) + b"\xff" * 12 + bytes(2)


class Bundle:
    def __init__(self, folder, kind):
        with zipfile.ZipFile(folder / f"{kind}.zip") as honest:
            self.folder, self.files = folder, {name: honest.read(name) for name in honest.namelist()}

    def entries(self, changes=()):
        return list(({name: entry(content) for name, content in self.files.items()} | dict(changes)).items())

    def sign(self, hashes):
        """Attests more files, as the holder of the ledger's key can."""
        seed = json.loads((self.folder / "wardkey-data/secrets.json").read_text())["signing"]
        attestation = json.loads(self.files[ATTESTATION])
        del attestation["attestation_digest"], attestation["signature"]
        attestation["files"] |= hashes
        digest = hashlib.sha256(json.dumps(attestation, sort_keys=True, separators=(",", ":")).encode())
        signature = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed)).sign(digest.digest())
        seal = {"attestation_digest": digest.hexdigest(), "signature": base64.b64encode(signature).decode()}
        self.files[ATTESTATION] = json.dumps(attestation | seal).encode()

    def verify(self, content, **limits):
        (self.folder / "tried.zip").write_bytes(content)
        return offline(self.folder, "verify tried.zip --key key.pem", **limits)


@pytest.fixture(params=["wardkey", "loopgrid"])
def bundle(folder, request):
    return Bundle(folder, request.param)


HUGE, TOO_LARGE = spaces(4000), "unpacks to more than 256 MiB"
LYING = HUGE._replace(size=KIB)
BOMBS = {
    "a huge entry": ({"events.jsonl": HUGE}, TOO_LARGE),
    "a huge key": ({"public-key.pem": spaces(200)}, "unpacks to more"),
    "a huge attestation": ({ATTESTATION: spaces(200)}, "unpacks to more"),
    "huge hand-overs": ({"succession.json": spaces(200)}, "unpacks to more"),
    "an entry that claims to be small": ({"events.jsonl": LYING}, "events.jsonl was changed"),
    "a key that claims to be small": ({"public-key.pem": LYING}, "public-key.pem was changed"),
    "an entry that claims to be large": ({"events.jsonl": Entry(deflate(b""), 250 * MIB)}, "was changed"),
    "many entries": ({f"{n}": entry(b"%d" % n) for n in range(70_000)}, "not signed"),
    "overlapping entries": (dict.fromkeys(map(str, range(1000)), spaces(200)), "not signed"),
}


@pytest.mark.parametrize(("changes", "saying"), table(BOMBS))
def test_a_zip_bomb_is_refused_without_being_unpacked(bundle, changes, saying):
    status, said = bundle.verify(archive(bundle.entries(changes)), within=SMALL)
    assert (status, saying in said) == (2, True), said


@pytest.mark.parametrize(
    ("bomb", "saying"), [(HUGE, TOO_LARGE), (LYING, "was changed")], ids=["true", "lying"]
)
def test_so_is_one_in_a_legacy_bundle_which_nobody_signs(folder, bomb, saying):
    bundle = Bundle(folder, "loopgrid")
    del bundle.files[ATTESTATION]
    status, said = bundle.verify(archive(bundle.entries({"events.jsonl": bomb})), within=SMALL)
    assert (status, saying in said) == (2, True), said


def test_a_directory_that_claims_billions_of_entries_is_refused(bundle):
    assert bundle.verify(archive(bundle.entries()), within=SMALL)[0] == 0
    status, said = bundle.verify(archive(bundle.entries(), count=1 << 32), within=SMALL)
    assert (status, "not a readable ZIP" in said) == (2, True), said


def filled(bundle, size):
    """Signed entries, which overlap, bring what it unpacks to up to this size."""
    rest = size - sum(len(content) for name, content in bundle.files.items() if name != ATTESTATION)
    block = b" " * MIB
    last, names = block[: rest % MIB], [f"z{n}" for n in range(rest // MIB)]
    bundle.sign(dict.fromkeys(names, hashlib.sha256(block).hexdigest()))
    bundle.sign({"zz": hashlib.sha256(last).hexdigest()})
    return archive(bundle.entries(dict.fromkeys(names, entry(block)) | {"zz": entry(last)}))


SIZES = {"at": (0, 0, "VALID"), "past": (1, 2, TOO_LARGE)}


@pytest.mark.parametrize(("more", "status", "saying"), table(SIZES, slow=["at"]))
def test_a_bundle_unpacks_to_256_mib_at_most(bundle, more, status, saying):
    found, said = bundle.verify(filled(bundle, 256 * MIB + more))
    assert (found, saying in said) == (status, True), said


def test_the_cap_bites(folder):
    bundle = Bundle(folder, "wardkey")
    assert bundle.verify(archive(bundle.entries()), cap=256 * MIB)[0] == 0
    assert bundle.verify(filled(bundle, 256 * MIB), cap=256 * MIB)[0] != 0


def sparse(path, start=b""):
    """A file four times as large as the cap, which takes no room on disk."""
    path.write_bytes(start)
    os.truncate(path, 4 * CAP)


LINES = {"under": (64 * MIB - 1, 0), "past": (64 * MIB + 1, 2)}


@pytest.mark.parametrize(("size", "status"), table(LINES, slow=["under"]))
def test_a_line_of_an_export_has_64_mib_at_most(folder, size, status):
    *lines, last = (folder / "ledger.jsonl").read_bytes().splitlines()
    (folder / "long.jsonl").write_bytes(b"\n".join([*lines, last.ljust(size - 1), b""]))
    found, said = offline(folder, "audit long.jsonl --checkpoint kept", within=256 * MIB)
    (folder / "long.jsonl").unlink()
    assert (found, "longer than any event" in said) == (status, bool(status)), said


COMMANDS = {
    "export": ("audit huge --checkpoint kept", 2, "longer than any event"),
    "checkpoint": ("audit ledger.jsonl --checkpoint huge", 2, "checkpoint"),
    "bundle": ("verify huge --key key.pem", 2, "not a readable ZIP"),
    "key": ("verify wardkey.zip --key huge", 2, "huge"),
    "reviewers": ("verify wardkey.zip --key key.pem --reviewers huge", 2, "huge"),
    "witnesses": ("verify wardkey.zip --key key.pem --witnesses huge", 2, "huge"),
    "policy": ("check huge", 2, "4 MiB"),
    "checkpoint of a restore": ("restore backup --data unused --checkpoint huge", 1, "huge"),
    "logs of a witness": ("witness --name w --logs huge --listen 127.0.0.1:0", 1, "1 MiB"),
}


@pytest.mark.parametrize(("words", "status", "saying"), table(COMMANDS))
def test_no_command_takes_in_a_huge_file(folder, words, status, saying):
    sparse(folder / "huge")
    found, said = offline(folder, words, within=256 * MIB)
    assert (found, saying in said) == (status, True), said[:500]


@pytest.mark.parametrize(
    ("name", "saying"), [("backup.sqlite", "not a database"), ("secrets.json", "secrets.json")]
)
def test_a_backup_with_a_huge_file_is_refused(folder, tmp_path, name, saying):
    assert offline(tmp_path, f"restore {folder}/backup --data good", within=SMALL)[0] == 0
    sparse(shutil.copytree(folder / "backup", tmp_path / "backup") / name)
    status, said = offline(tmp_path, "restore backup", within=SMALL)
    assert (status, saying in said) == (1, True), said[:500]


def test_a_witness_refuses_a_huge_checkpoint_and_goes_on(folder):
    witness = Node(folder, "witness", "--name", "w.example", "--logs", "logs", memory=CAP)
    try:
        witness.start()
        body = b"old 0\n\n" + (folder / "kept").read_bytes()
        status, said = witness.send("POST", "/add-checkpoint", body.ljust(68 * KIB + 1))
        assert (status, b"too large" in said) == (400, True)
        assert witness.send("POST", "/add-checkpoint", body)[0] == 200
        assert peak(witness) < SMALL
    finally:
        witness.kill()
