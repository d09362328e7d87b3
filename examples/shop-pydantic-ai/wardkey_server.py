"""Runs a Wardkey server for the length of the demo."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

START_SECONDS = 30


@contextmanager
def wardkey_server(config: str, environment: dict[str, str]) -> Iterator[httpx2.Client]:
    """Serve `config` from a temporary folder, and yield an HTTP client that holds the admin key."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [find_binary(), "serve", "--config", "wardkey.toml", "--data", "data", "--listen", address]
    with tempfile.TemporaryDirectory(prefix="wardkey-shop-") as folder:
        Path(folder, "wardkey.toml").write_text(config)
        log = Path(folder, "server.log")
        with (
            log.open("w") as output,
            subprocess.Popen(
                command, cwd=folder, env=os.environ | environment, stdout=output, stderr=output
            ) as process,
            httpx2.Client(base_url=f"http://{address}", trust_env=False) as admin,
        ):
            try:
                deadline = time.monotonic() + START_SECONDS
                while not is_ready(admin):
                    if process.poll() is not None or time.monotonic() > deadline:
                        sys.exit(f"The server did not start:\n{log.read_text()}")
                    time.sleep(0.05)
                admin.headers["Authorization"] = (
                    f"Bearer {Path(folder, 'data/admin.key').read_text().strip()}"
                )
                yield admin
            finally:
                process.terminate()


def find_binary() -> str:
    target = Path(__file__).resolve().parents[2] / "target"
    named = os.environ.get("WARDKEY_BIN")
    built = [str(target / profile / "wardkey") for profile in ("release", "debug")]
    for candidate in [named] if named else [*built, "wardkey"]:
        if found := shutil.which(candidate):
            return str(Path(found).resolve())
    sys.exit("No wardkey binary was found. Run `cargo build --release`, or set WARDKEY_BIN.")


def is_ready(http: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return http.get("/healthz").is_success
    return False
