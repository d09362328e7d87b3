"""Asks through the client for a refund, for the same one again, and for one that is too large."""

from importlib.resources import files
from pathlib import Path

from wardkey_client import DeniedError, SyncClient, guard


@guard
def refund(order: str, amount: int) -> str:
    with Path("payments.txt").open("a") as payments:
        print(order, amount, file=payments)
    return "paid"


def ask(chat: str, order: str, amount: int) -> str:
    try:
        with SyncClient().session(chat):
            return refund(order, amount)
    except DeniedError:
        return "denied"


assert files("wardkey_client").joinpath("py.typed").is_file()
assert ask("chat-1", "A-1", 15) == "paid"
assert ask("chat-2", "A-1", 15) == "denied"
assert ask("chat-3", "A-2", 500) == "denied"
