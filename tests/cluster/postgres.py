"""A throwaway PostgreSQL, and a proxy that cuts its connections in mid-commit."""

import os
import secrets
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/postgres"


class Postgres:
    def __init__(self):
        # The tests' own folders are closed to the user that it runs as.
        self.folder = Path(tempfile.mkdtemp(prefix="wardkey-postgres.", dir="/tmp"))
        self.environment = {}

    def script(self, *words):
        ran = subprocess.run(
            [SCRIPT, *words], env=os.environ | self.environment, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    def start(self, *options):
        self.url = self.script("start", self.folder, *options)
        self.port = int((self.folder / "port").read_text())
        return self

    def crash(self):
        subprocess.run([SCRIPT, "stop", self.folder], capture_output=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def sql(self, statements, url=None):
        return self.script("tool", "psql", url or self.url, "-XAtq", "-c", statements)

    def new_database(self):
        """The URL of an empty schema."""
        schema = f"test_{secrets.token_hex(8)}"
        self.sql(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def copy(self, *options):
        """Another, which is not started, with this one's data of this moment."""
        other = Postgres()
        shutil.chown(other.folder, self.folder.owner())
        self.script(
            "tool", "pg_basebackup", "-d", self.url, "-D", other.folder / "data", "-c", "fast", "-N", *options
        )
        return other


class Proxy:
    """It calls `strike` at a point of the next transaction that stores `marker`, and then cuts that."""

    POINTS = ("before the store", "before the commit", "before the answer")

    def __init__(self, postgres):
        self.listener, self.target = socket.create_server(("127.0.0.1", 0)), postgres.port
        self.url = postgres.new_database().replace(
            f":{postgres.port}/", f":{self.listener.getsockname()[1]}/"
        )
        self.plans = []
        threading.Thread(target=self.accept, daemon=True).start()

    def arm(self, marker, point, strike):
        struck = threading.Event()
        self.plans.append((marker, point, lambda: (strike(), struck.set())))
        return struck

    def accept(self):
        while True:
            node, _ = self.listener.accept()
            threading.Thread(target=self.relay, args=[node], daemon=True).start()

    def relay(self, node):
        with (
            suppress(OSError, struct.error),
            node,
            socket.create_connection(("127.0.0.1", self.target)) as server,
        ):
            for end in (node, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            muted, committed = threading.Event(), threading.Event()
            threading.Thread(target=self.answer, args=[server, node, muted, committed], daemon=True).start()
            try:
                self.forward(node.makefile("rb"), server, muted, committed)
            finally:
                for end in (node, server):
                    end.shutdown(socket.SHUT_RDWR)

    def forward(self, node, server, muted, committed):
        def message(tag_length=1):
            head = node.read(tag_length + 4)
            return head + node.read(struct.unpack("!I", head[tag_length:])[0] - 4)

        def statement():
            """Up to a Sync, or a simple query."""
            parts = [message()]
            while parts[-1][:1] not in b"SQ":
                parts.append(message())
            return b"".join(parts)

        server.sendall(message(tag_length=0))
        while True:
            sent = statement()
            if not any(marker in sent for marker, *_ in self.plans):
                server.sendall(sent)
                continue
            _, point, strike = self.plans.pop()
            muted.set()
            if point != "before the store":
                server.sendall(sent)
            if point == "before the answer":
                server.sendall(statement())
                assert committed.wait(60)
            strike()
            return

    @staticmethod
    def answer(server, node, muted, committed):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                if not muted.is_set():
                    node.sendall(data)
                elif b"COMMIT\0" in data:
                    committed.set()
