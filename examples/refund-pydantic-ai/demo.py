"""Takes one refund through approval, a restart and a resume, and verifies its evidence.

Usage: demo.py [DIRECTORY]. The files stay in DIRECTORY, which is a new temporary one by default.
"""

import asyncio
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx2

from wardkey_pydantic_ai import Client

HERE = Path(__file__).resolve().parent
START_SECONDS = 30


def main() -> None:
    wardkey = find_binary()
    directory = Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="wardkey-refund-"))
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        sys.exit(f"{directory} is not empty. Name a new directory.")
    os.chdir(directory)

    step("The agent asks for a refund above what the policy allows by itself")
    with server(wardkey) as admin:
        agent_key = new_key(admin, "support", "agent")
        reviewer_key = new_key(admin, "help-desk", "reviewer")
        observer_key = new_key(admin, "bank-webhook", "observer")
        run_agent("start", str(admin.base_url), agent_key)
        action_id = held_action()

        step("A reviewer approves exactly that call")
        reviewer = Client(str(admin.base_url), reviewer_key)
        action = asyncio.run(reviewer.action(action_id))
        print(f"Approving {action.tool} {action.arguments}")
        asyncio.run(reviewer.review(action_id, "approve", digest=action.digest, reviewer="shift-lead"))

    step("The server was killed. It restarts, and a new agent process resumes")
    with server(wardkey) as admin:
        run_agent("resume", str(admin.base_url), agent_key)

        step("The same saved conversation is resumed a second time")
        run_agent("resume", str(admin.base_url), agent_key)
        with closing(sqlite3.connect("bank.sqlite")) as bank:
            (refunds,) = bank.execute("SELECT count(*) FROM refunds").fetchone()
        print(f"Refunds at the bank: {refunds}")
        if refunds != 1:
            sys.exit("Expected exactly one refund.")

        bundle = asyncio.run(complete_evidence(Client(str(admin.base_url), observer_key), action_id))
        Path("evidence.zip").write_bytes(bundle)
        Path("public-key.pem").write_bytes(admin.get("/v1/public-key.pem").raise_for_status().content)

    step(f"With no server running, {Path.cwd() / 'evidence.zip'} is verified")
    sys.exit(subprocess.run([wardkey, "verify", "evidence.zip", "--key", "public-key.pem"]).returncode)


def step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def find_binary() -> Path:
    target = HERE.parents[1] / "target"
    named = os.environ.get("WARDKEY_BIN")
    built = [str(target / profile / "wardkey") for profile in ("release", "debug")]
    for candidate in [named] if named else [*built, "wardkey"]:
        if found := shutil.which(candidate):
            return Path(found).resolve()
    sys.exit("No wardkey binary was found. Run `cargo build --release`, or set WARDKEY_BIN.")


@contextmanager
def server(wardkey: Path) -> Iterator[httpx2.Client]:
    """Run the server, and yield an HTTP client that holds its admin key."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    config = str(HERE / "wardkey.toml")
    command = [str(wardkey), "serve", "--config", config, "--data", "data", "--listen", address]
    with (
        Path("server.log").open("a") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
        httpx2.Client(base_url=f"http://{address}", trust_env=False) as admin,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(admin):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The server did not start. See {Path.cwd() / 'server.log'}.")
                time.sleep(0.05)
            admin.headers["Authorization"] = f"Bearer {Path('data/admin.key').read_text().strip()}"
            yield admin
        finally:
            process.kill()


def is_ready(http: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return http.get("/healthz").is_success
    return False


def new_key(admin: httpx2.Client, name: str, role: str) -> str:
    return str(admin.post("/v1/keys", json={"name": name, "role": role}).raise_for_status().json()["key"])


def run_agent(command: str, url: str, key: str) -> None:
    quiet = {"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
    environment = os.environ | quiet | {"WARDKEY_URL": url, "WARDKEY_KEY": key}
    subprocess.run([sys.executable, HERE / "agent.py", command], env=environment, check=True)


def held_action() -> str:
    held = Path("held-action.txt")
    if not held.exists():
        sys.exit("The model asked for no refund that needs a reviewer. Run the demo again.")
    return held.read_text()


async def complete_evidence(observer: Client, action_id: str) -> bytes:
    """Do what the bank's webhook would: confirm the refund under a key that the agent does not hold."""
    action = await observer.action(action_id)
    await observer.record_receipt(action_id, provider="bank", reference=action.result["reference"])
    await observer.record_outcome(action_id, "succeeded")
    return await observer.evidence(action_id, payloads=True)


if __name__ == "__main__":
    main()
