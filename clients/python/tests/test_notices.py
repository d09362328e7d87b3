"""Notices, signed by the reference library of Standard Webhooks."""

import json
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from wardkey_client import InvalidNoticeError, verify_notice

SECRET, OTHER_SECRET = (f"whsec_{b64encode(byte * 32).decode()}" for byte in (b"a", b"b"))
BODY = json.dumps({"type": "action.approved", "data": {"id": "act_1"}})


def signed(body=BODY, secret=SECRET, age=0):
    sent = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "Webhook-Id": "msg_1",
        "Webhook-Timestamp": str(int(sent.timestamp())),
        "Webhook-Signature": "v1,b2xk " + Webhook(secret).sign("msg_1", sent, body),
    }


@pytest.mark.parametrize("body", [BODY, BODY.encode()])
def test_a_signed_notice_names_its_action(body):
    notice = verify_notice(body, signed(), SECRET)

    assert (notice.id, notice.type, notice.action_id) == ("msg_1", "action.approved", "act_1")


@pytest.mark.parametrize(
    ("body", "signing", "cause"),
    [
        (BODY.replace("act_1", "act_2"), {}, "signature"),
        (BODY, {"secret": OTHER_SECRET}, "signature"),
        (BODY, {"age": 600}, "clocks"),
        (BODY, {"age": -600}, "clocks"),
        ("[]", {"body": "[]"}, "no notice"),
    ],
)
def test_any_other_webhook_is_refused(body, signing, cause):
    with pytest.raises(InvalidNoticeError, match=cause):
        verify_notice(body, signed(**signing), SECRET)


def test_an_unsigned_webhook_and_an_empty_secret_are_refused():
    with pytest.raises(InvalidNoticeError):
        verify_notice(BODY, {}, SECRET)
    with pytest.raises(ValueError, match="secret"):
        verify_notice(BODY, signed(), "whsec_")
