"""The Python blocks of adapters.md in their settings. test_docs.py says how this file is filled in."""

import asyncio
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from wardkey_client import SyncClient

refunds, delivered, notices = [], [], []


def ran(block):
    with Path(os.environ["RAN"]).open("a") as file:
        print(block, file=file)


class payments:  # noqa: N801
    @staticmethod
    def refund(order, amount):
        refunds.append(amount)
        return "Refunded."


def deliver(*message):
    delivered.append(message)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        notices.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
        self.send_response(204)
        self.end_headers()


async def main(receiver):
    # <- adapters.md: @guard
    assert refunds == [15]

    # <- adapters.md: match outcome
    # <- adapters.md: verify_notice(
    session, arguments, call_id = client.session("chat-2"), {"order": "A-2", "amount": 80}, "call-1"
    assert "pending" in await call_refund(session, arguments, call_id)
    action = await session.propose("refund", arguments, call_id=call_id)
    SyncClient(key=os.environ["REVIEWER_KEY"]).review(action.id, "approve", digest=action.digest)
    receiver.handle_request()
    await on_notice(*notices[0])
    assert delivered == [("chat-2", "Refunded.")]

    for said_yes, call_id, amount in [(False, "call-2", 30), (True, "call-3", 40)]:
        arguments = {"order": "A-3", "amount": amount}
        action = await session.propose("refund", arguments, call_id=call_id)
        # <- adapters.md: session.confirm(
        assert (answer == "Refunded.") == said_yes
    assert refunds == [15, 80, 40]


with HTTPServer(("127.0.0.1", 7342), Receiver) as receiver:
    asyncio.run(main(receiver))
