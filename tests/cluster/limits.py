"""Servers and commands under a cap on memory."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from launcher import BINARY
from nodes import IS_LONG, Cluster, capped, refund

KIB, MIB = 1 << 10, 1 << 20
CAP = 1024 * MIB
SLOW = pytest.mark.skipif(not IS_LONG, reason="needs WARDKEY_FAULTS=long")
# A child's peak starts at its parent's, so a small process stands between the command and pytest.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss, file=sys.stderr)
"""


def table(rows, slow=()):
    """Parameters from a dictionary of named rows."""
    return [pytest.param(*row, id=name, marks=[SLOW] * (name in slow)) for name, row in rows.items()]


def padded(body, size):
    return json.dumps(body).encode().ljust(size)


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 0


def peak(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.process.pid}/status").read_text())[1]) * KIB


@contextmanager
def capped_server(folder, config):
    ledger = Cluster(folder, None, config, memory=CAP)
    try:
        yield ledger.start()
    finally:
        ledger.stop()


def assert_healthy(ledger):
    assert ledger.live().send("GET", "/readyz")[0] == 200
    assert ledger.propose(refund())["granted"]
    assert "panicked" not in ledger.live().log()
    assert peak(ledger.live()) < CAP * 3 / 4


def offline(folder, words, within=CAP * 3 / 4, cap=CAP):
    """A command's exit status and all that it printed. At most `within` bytes may have been resident."""
    command = [sys.executable, "-ISc", MEASURE, *capped(cap), BINARY, *words.split()]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=600)
    errors, _, last = ran.stderr.rstrip().rpartition("\n")
    status, kib = map(int, last.split())
    assert kib * KIB < within, ran.stdout + errors
    return status, ran.stdout + errors
