"""Checks a notice's signature, as Standard Webhooks has it."""

import hmac
import json
import time
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._errors import InvalidNoticeError

MAX_AGE_SECONDS = 300


@dataclass(frozen=True)
class Notice:
    id: str
    """The same in each delivery of one notice."""
    type: str
    """Such as `action.approved`."""
    action_id: str
    data: dict[str, Any]


def verify_notice(body: bytes | str, headers: Mapping[str, str], secret: str) -> Notice:
    """Read a webhook, or raise `InvalidNoticeError`. `body` must be the request's, exactly as it came."""
    key = _key(secret)
    named = {name.lower(): value for name, value in headers.items()}
    notice_id, timestamp, signatures = (
        named.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
    )
    signed = f"{notice_id}.{timestamp}.".encode(errors="replace")
    signed += body.encode(errors="replace") if isinstance(body, str) else body
    expected = b"v1," + b64encode(hmac.digest(key, signed, "sha256"))
    if not any(hmac.compare_digest(expected, each) for each in signatures.encode(errors="replace").split()):
        raise InvalidNoticeError("The notice's signature is wrong. Check the secret, and pass the raw body.")
    try:
        is_fresh = abs(time.time() - int(timestamp)) <= MAX_AGE_SECONDS
        document = json.loads(body)
        notice = Notice(notice_id, document["type"], document["data"]["id"], document["data"])
    except (ValueError, LookupError, TypeError, OverflowError):
        raise InvalidNoticeError("The webhook is signed, but it is no notice of an action.") from None
    if not is_fresh:
        raise InvalidNoticeError(f"The notice's time is over {MAX_AGE_SECONDS} s off. Check both clocks.")
    return notice


def _key(secret: str) -> bytes:
    try:
        key = b64decode(secret.strip().removeprefix("whsec_").rstrip("=") + "==")
    except ValueError:
        key = b""
    if not key:
        raise ValueError("The notice's secret must be `whsec_` and base64, as the server has it.")
    return key
