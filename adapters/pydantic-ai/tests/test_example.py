"""The refund example, as its README runs it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

from launcher import BINARY, REPOSITORY


def test_the_example_refunds_once_and_ends_with_a_valid_bundle(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
    demo = subprocess.run(
        [sys.executable, REPOSITORY / "examples/refund-pydantic-ai/demo.py", tmp_path],
        env=environment | {"WARDKEY_BIN": str(BINARY)},
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert demo.returncode == 0, demo.stdout + demo.stderr
    with closing(sqlite3.connect(tmp_path / "bank.sqlite")) as bank:
        assert bank.execute("SELECT order_id, amount FROM refunds").fetchall() == [("A-1001", "80")]
    verify = [BINARY, "verify", tmp_path / "evidence.zip", "--key", tmp_path / "public-key.pem"]
    assert subprocess.run(verify, capture_output=True).returncode == 0
