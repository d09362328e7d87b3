"""The stated limits of the files that commands read, under a cap on memory."""

import json
import struct
import subprocess
import sys
import zipfile
from pathlib import Path
from runpy import run_path

import pytest

from nodes import BINARY, refund
from test_limits import KIB, MIB, SMALL_ARENAS, array, cases, shared_server  # noqa: F401

CoreBundle = run_path(Path(__file__).parents[1] / "loopgrid/core_bundle.py")["CoreBundle"]
COMMAND_CAP = 512 * MIB
# A child's peak starts from its parent's, so the parent must be small.
MEASURE = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
print("", os.waitstatus_to_exitcode(status), usage.ru_maxrss)
"""
LITTLE = 64 * MIB
UNPACKS = "unpacks to more than"


@pytest.fixture(name="run")
def capped_command(tmp_path, record_property):
    def run(words, status, saying="", cap=COMMAND_CAP):
        command = [sys.executable, "-Sc", MEASURE, str(cap), BINARY, *words.split()]
        printed = subprocess.check_output(
            command, cwd=tmp_path, env=SMALL_ARENAS, stderr=subprocess.STDOUT, text=True
        )
        said, exited, peak = printed.rsplit(" ", 2)
        record_property("peak_mib", int(peak) // KIB)
        if int(exited) != status or saying not in said:
            pytest.fail(f"`{words}` exited {exited} at {int(peak) // KIB} MiB: {said[:500]}")
        return int(peak) * KIB

    return run


def pack(folder, files, stated=None):
    """`stated` has the sizes that the directory gives in place of the true ones."""
    with zipfile.ZipFile(folder / "bundle.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content, None if content else zipfile.ZIP_STORED)
        for name, size in (stated or {}).items():
            archive.getinfo(name).file_size = size


def bundle(form, files):
    core = CoreBundle()
    core.files |= files
    return getattr(core, form)()


forms = pytest.mark.parametrize("form", ["legacy", "attested"])


def test_the_cap_bites(run, tmp_path):
    pack(tmp_path, bundle("legacy", {"decision.json": array("[]", 10**6).encode()}))
    run("verify bundle.zip", -6, "memory allocation", cap=16 * MIB)


@cases({name: name for name in ["public-key.pem", "bundle-attestation.json", "succession.json"]})
def test_what_is_read_before_the_signature_may_have_64_kib(run, tmp_path, case):
    core = CoreBundle()
    core.files["succession.json"] = b"[]"
    for size, *outcome in [(64 * KIB, 0, "VALID"), (64 * KIB + 1, 2, "INVALID")]:
        if case in core.files:
            core.files[case] = core.files[case].ljust(size, b"\n")
        files = core.attested()
        pack(tmp_path, files | {case: files[case].ljust(size, b"\n")})
        run("verify bundle.zip", *outcome)


def test_the_refusal_of_a_long_key_names_its_limit(run, tmp_path):
    core = CoreBundle()
    pack(tmp_path, core.legacy() | {"public-key.pem": core.pem.ljust(64 * KIB + 1)})
    run("verify bundle.zip", 2, "64 KiB")


@forms
@cases(
    {"small": (MIB, 0, "VALID")},
    {"within": (256 * MIB - 16 * KIB, 0, "VALID"), "past": (256 * MIB, 2, UNPACKS)},
)
def test_a_bundle_may_unpack_to_256_mib(run, tmp_path, form, case):
    size, *outcome = case
    pack(
        tmp_path,
        bundle(form, {"signer.json": b"{}".ljust(size // 2), "decision.json": b"{}".ljust(size // 2)}),
    )
    run("verify bundle.zip", *outcome)


@forms
@cases({"1 MiB": MIB}, {"255 MiB": 255 * MIB})
def test_one_file_may_take_nearly_all_the_room(run, tmp_path, form, case):
    pack(tmp_path, bundle(form, {"decision.json": b"{}".ljust(case)}))
    run("verify bundle.zip", 0, "VALID")


@forms
@cases(
    {
        "understated": (LITTLE, 2, "was changed"),
        "overstated": (2, 250 * MIB, "was changed"),
        "past the limit": (2, 256 * MIB + 1, UNPACKS),
        "largest": (2, 2**64 - 1, UNPACKS),
    },
    {"understated bomb": (600 * MIB, 2, "was changed")},
)
def test_a_false_size_is_not_believed(run, tmp_path, form, case):
    size, stated, saying = case
    pack(tmp_path, bundle(form, {"decision.json": b"{}".ljust(size)}), {"decision.json": stated})
    assert run("verify bundle.zip", 2, saying) < LITTLE


@forms
@cases({"64 MiB": LITTLE}, {"255 MiB": 255 * MIB})
def test_a_strangers_bomb_is_not_unpacked(run, tmp_path, form, case):
    (tmp_path / "key.pem").write_bytes(CoreBundle().pem)
    pack(tmp_path, bundle(form, {"decision.json": bytes(case)}))
    assert run("verify bundle.zip --key key.pem", 2, "not signed") < LITTLE


@cases({"2,000": 2000}, {"500,000": 500_000})
def test_very_many_members_are_borne(run, tmp_path, case):
    (tmp_path / "key.pem").write_bytes(CoreBundle().pem)
    members = dict.fromkeys(map(str, range(case)), b"")
    pack(tmp_path, CoreBundle().attested() | members)
    run("verify bundle.zip --key key.pem", 2, "not signed")
    run("verify bundle.zip", 2, "not signed")
    pack(tmp_path, CoreBundle().legacy() | members)
    run("verify bundle.zip", 0, "VALID")


@cases({"a million": 10**6, "a trillion": 10**12})
def test_a_false_count_of_members_is_not_believed(run, tmp_path, case):
    pack(tmp_path, CoreBundle().legacy())
    body = (tmp_path / "bundle.zip").read_bytes()
    body, (size, start) = body[:-22], struct.unpack("<II", body[-10:-2])
    end64 = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, case, case, size, start)
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, len(body), 1)
    (tmp_path / "bundle.zip").write_bytes(
        body + end64 + locator + b"PK\5\6" + bytes(4) + b"\xff" * 12 + bytes(2)
    )
    assert run("verify bundle.zip", 2, "not a readable ZIP") < LITTLE


def tiny(name, size):
    return lambda: {name: array("0", size // 2).encode()}


def documents():
    names = ["decision.json", "lifecycle.json", "policy/policy.json", "signer.json", "verification.json"]
    chains = array('{"":' * 60 + "0" + "}" * 60, 20_000)
    return dict.fromkeys(names, f'{{"a":{chains}}}'.encode()) | {"events.jsonl": b"?"}


def events():
    line = CoreBundle().files["events.jsonl"].splitlines(keepends=True)[0]
    return {"events.jsonl": line * (200 * MIB // len(line))}


@forms
@cases(
    {"deep": lambda: {"events.jsonl": b"[" * MIB}},
    {
        "tiny values": tiny("decision.json", 200 * MIB),
        "tiny values as an event": tiny("events.jsonl", 200 * MIB),
        "tiny values as a link": tiny("chain-witness.jsonl", 200 * MIB),
        "one string": lambda: {"decision.json": b'"' + b"x" * 200 * MIB + b'"'},
        "one string as an event": lambda: {"events.jsonl": b'{"payload":"' + b"x" * 200 * MIB + b'"}'},
        "one string as a link": lambda: {"chain-witness.jsonl": b'{"seq":"' + b"x" * 200 * MIB + b'"}'},
        "full documents": documents,
        "repeated events": events,
    },
)
def test_a_bomb_of_json_is_refused(run, tmp_path, form, case):
    pack(tmp_path, bundle(form, case()))
    run("verify bundle.zip", 2, "INVALID")


@pytest.fixture
def export(shared, tmp_path):
    shared.propose(refund())
    (tmp_path / "kept").write_bytes(shared.live().ask(shared.admin, "/v1/checkpoint"))
    return shared.live().ask(shared.admin, "/v1/export").splitlines()


def audit(run, folder, lines, *outcome):
    (folder / "export").write_bytes(b"\n".join([*lines, b""]))
    run("audit export --checkpoint kept", *outcome)


@cases({"small": (KIB, 0)}, {"within": (64 * MIB - 2, 0), "past": (64 * MIB + 1, 2, "longer than any event")})
def test_an_exports_line_may_have_64_mib(run, tmp_path, export, case):
    size, *outcome = case
    audit(run, tmp_path, [*export[:-1], export[-1].ljust(size)], *outcome)


@cases(
    {"deep": lambda _: b"[" * MIB},
    {
        "tiny values": lambda _: array("0", 31 * MIB).encode(),
        "one string": lambda line: line[:-1] + b',"disclosure":"' + b"x" * 63 * MIB + b'"}',
    },
)
def test_a_hostile_line_of_an_export_is_refused(run, tmp_path, export, case):
    audit(run, tmp_path, [*export[:-1], case(json.dumps(json.loads(export[-1])).encode())], 2, "event")


def test_a_checkpoint_may_have_64_kib(run, tmp_path, export):
    kept = (tmp_path / "kept").read_bytes()
    for size, *outcome in [(64 * KIB, 0), (64 * KIB + 1, 2, "the kept checkpoint")]:
        (tmp_path / "kept").write_bytes(kept.ljust(size, b"\n"))
        audit(run, tmp_path, export, *outcome)


@cases(
    {
        "export": ("audit /dev/zero --checkpoint kept", 2, "longer than any event"),
        "checkpoint": ("audit export --checkpoint /dev/zero", 2, "the kept checkpoint"),
        "key": ("audit export --checkpoint kept --key /dev/zero", 2, "/dev/zero"),
        "config": ("check /dev/zero", 2, "over 4 MiB"),
    }
)
def test_an_endless_file_is_refused(run, tmp_path, export, case):
    audit(run, tmp_path, export, 0)
    run(*case)
