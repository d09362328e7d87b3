"""Writes bundles in Core's format, under a key of its own."""

import base64
import hashlib
import json
import zipfile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

SUBJECT = {"decision_id": "dec_" + "1" * 24, "workspace_id": "ws_" + "2" * 16}
SCHEMA = {"bundle_schema": "loopgrid/evidence-bundle/2"}
ATTESTED = {"attestation_schema": "loopgrid/bundle-attestation/1", "hash_algorithm": "SHA-256"}
STORY = [
    ("decision_created", {"decision_type": "refund", "proposed_action": {"amount": 15.0}}),
    ("policy_evaluated", {"policy_id": "refunds", "version": "1", "decision": "auto_allowed"}),
    ("tool_executed", {"tool": "refund"}),
]


def digest(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).digest()


class CoreBundle:
    def __init__(self, story=STORY):
        self.key = Ed25519PrivateKey.generate()
        public = self.key.public_key()
        self.key_id = "ed25519:" + hashlib.sha256(public.public_bytes_raw()).hexdigest()[:16]
        self.pem = public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        self.head, events = bytes(32), []
        for number, (kind, payload) in enumerate(story):
            body = SUBJECT | {
                "event_id": f"evt_{number:024}",
                "event_type": kind,
                "occurred_at": f"2026-01-02T03:04:0{number}+00:00",
                "actor": {"type": "agent", "id": "support"},
                "privacy_mode": "redacted",
                "payload_commitment": digest(payload).hex(),
                "payload": payload,
            }
            previous, self.head = self.head, hashlib.sha256(self.head + digest(body)).digest()
            proof = {"content_hash": digest(body).hex(), "previous_chain_hash": previous.hex()}
            # Core's counter is shared by all workspaces, so it has gaps.
            events.append(body | {"proof": proof | self.signed_head(), "seq": 10 + 3 * number})
        lifecycle = {"state": "awaiting_outcome"}
        self.manifest = (
            SUBJECT
            | SCHEMA
            | {
                "event_count": len(events),
                "lifecycle": lifecycle,
                "signer": {"algorithm": "Ed25519", "key_id": self.key_id},
                "checkpoint": self.signed_head() | {"ledger_seq": events[-1]["seq"]},
            }
        )
        self.files = {
            "events.jsonl": "".join(json.dumps(event) + "\n" for event in events).encode(),
            "chain-witness.jsonl": b"",
            "lifecycle.json": json.dumps(lifecycle).encode(),
            "public-key.pem": self.pem,
        }

    def sign(self, message):
        return base64.b64encode(self.key.sign(message)).decode()

    def signed_head(self):
        signer = {"key_id": self.key_id, "signature_algorithm": "Ed25519"}
        return signer | {"chain_hash": self.head.hex(), "signature": self.sign(self.head)}

    def legacy(self):
        return self.files | {"manifest.json": json.dumps(self.manifest).encode()}

    def attested(self):
        integrity = ATTESTED | {
            "mode": "signed_file_attestation",
            "attestation_file": "bundle-attestation.json",
        }
        files = self.files | {
            "manifest.json": json.dumps(self.manifest | {"bundle_integrity": integrity}).encode()
        }
        attestation = (
            SUBJECT
            | SCHEMA
            | ATTESTED
            | {
                "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
                "signer": self.manifest["signer"],
            }
        )
        seal = {"attestation_digest": digest(attestation).hex(), "signature": self.sign(digest(attestation))}
        return files | {"bundle-attestation.json": json.dumps(attestation | seal).encode()}


def write(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
