"""`wardkey verify` on Core's bundles and on this door's, beside `loopgrid-verify`."""

import io
import subprocess
import zipfile

import pytest

from core_bundle import STORY, CoreBundle, write
from door import ALLOWED, loopgrid_verify
from launcher import BINARY

FORMS = [CoreBundle.attested, CoreBundle.legacy]


@pytest.fixture
def verify(tmp_path):
    def verify(files, *flags, both=False):
        write(tmp_path / "bundle.zip", files)
        ours = subprocess.run(
            [BINARY, "verify", "bundle.zip", *flags], cwd=tmp_path, capture_output=True, text=True
        )
        assert not both or loopgrid_verify(tmp_path, "bundle.zip", *flags).returncode == ours.returncode
        assert (ours.returncode == 0) == ours.stdout.startswith("VALID"), ours.stderr
        return ours.stdout

    return verify


@pytest.mark.parametrize("form", FORMS)
def test_both_verifiers_take_the_same_flags(tmp_path, verify, form):
    bundle, other = CoreBundle(), CoreBundle()
    (tmp_path / "own.pem").write_bytes(bundle.pem)
    (tmp_path / "other.pem").write_bytes(other.pem)
    expected = {
        (): "VALID UNDER ITS OWN KEY",
        ("--trusted-public-key", "own.pem"): "VALID:",
        ("--expected-key-id", bundle.key_id): "VALID:",
        ("--trusted-public-key", "other.pem"): "INVALID",
        ("--expected-key-id", other.key_id): "INVALID",
    }
    for flags, headline in expected.items():
        assert verify(form(bundle), *flags, both=True).startswith(headline)


@pytest.mark.parametrize("form", FORMS)
def test_a_changed_bundle_fails(verify, form):
    files = form(CoreBundle())
    first, _, last = files["events.jsonl"].splitlines(keepends=True)
    changes = [
        {"events.jsonl": files["events.jsonl"].replace(b"15.0", b"15")},
        {"events.jsonl": first + last},
        {"lifecycle.json": b'{"state": "blocked"}'},
        {"public-key.pem": CoreBundle().pem},
    ]
    for change in changes:
        assert verify(files | change).startswith("INVALID"), change


def test_what_core_should_have_refused_is_told(verify):
    bundle = CoreBundle([STORY[0], ("policy_evaluated", {"decision": "blocked"}), STORY[2]])
    assert "Core accepted what Wardkey refuses" in verify(bundle.attested())


def test_no_file_of_this_doors_bundle_can_be_changed_or_left_out(shop, verify):
    with zipfile.ZipFile(io.BytesIO(shop.agent.export_evidence(shop.judged(ALLOWED)))) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert verify(files).startswith("VALID")
    added = verify(files | {"extra.txt": b"approved"})
    assert added.startswith("NOT CHECKED")
    assert "not signed: extra.txt" in added
    for name in files:
        assert verify(files | {name: files[name] + b"0"}).startswith("INVALID"), name
        assert verify({own: files[own] for own in files if own != name}).startswith("INVALID"), name


def test_a_timestamp_is_checked_against_the_given_authority(tmp_path, verify):
    def openssl(words):
        return subprocess.run(
            ["openssl", *words.split()], cwd=tmp_path, capture_output=True, check=True
        ).stdout

    def stamped(bundle, digest):
        openssl(f"ts -query -sha256 -digest {digest.hex()} -cert -out query")
        reply = "ts -reply -config tsa.cnf -section tsa -queryfile query -signer tsa.pem -inkey tsa.key"
        bundle.files["timestamp.tsr"] = openssl(reply)
        return bundle.attested()

    (tmp_path / "tsa.cnf").write_text(
        "[tsa]\nserial=serial\nsigner_digest=sha256\ndefault_policy=1.2.3\ndigests=sha256"
    )
    for name in ("tsa", "other"):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        openssl(
            f"req -x509 {key} -out {name}.pem -subj /CN={name} -addext extendedKeyUsage=critical,timeStamping"
        )
    bundle = CoreBundle()
    files = stamped(bundle, bundle.head)

    assert "Give --tsa-ca-file" in verify(files)
    assert "authority that you trust stamped" in verify(files, "--tsa-ca-file", "tsa.pem")
    assert verify(files, "--tsa-ca-file", "other.pem").startswith("INVALID")
    assert verify(stamped(bundle, bytes(32)), "--tsa-ca-file", "tsa.pem").startswith("INVALID")
