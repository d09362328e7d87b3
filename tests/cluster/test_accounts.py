"""Two nodes share the accounts at an MCP server that takes OAuth, and keys that are locked."""

import asyncio
import html
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import pytest
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

from launcher import eventually, run_wardkey
from nodes import refund, token

CONFIG = """
mcp.notes = {{ url = "{url}/mcp", oauth.per_user = true }}
tools.notes_add = {{ effect = "write", output = "trusted" }}
rules = [{{ id = "notes", tools = ["notes_add"], then = "allow" }}]
"""
PUBLIC_URL = "https://wardkey.example"


class Notes:
    """The official SDK's MCP server and OAuth server. A refresh token works once."""

    def __init__(self, url):
        self.url, self.account = url, None
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}, {}
        self.runs, self.refreshes = [], 0
        self.may_refresh = threading.Event()
        self.may_refresh.set()

    def app(self, scopes):
        settings = AuthSettings(
            issuer_url=self.url,
            resource_server_url=f"{self.url}/mcp",
            validate_token_resource=True,
            required_scopes=scopes,
            client_registration_options=ClientRegistrationOptions(enabled=True),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("notes", auth_server_provider=self, auth=settings, log_level="WARNING")

        @server.tool()
        async def add(text: str) -> str:
            self.runs.append(text)
            return get_access_token().subject

        return server.streamable_http_app()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, asked = token(), params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(
            code=code, expires_at=2**32, client_id=client.client_id, subject=self.account, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, _, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, _, code):
        return self.issue(code)

    async def load_refresh_token(self, _, refresh_token):
        self.refreshes += 1
        return self.refresh_tokens.pop(refresh_token, None)

    async def exchange_refresh_token(self, _, refresh_token, _scopes):
        await asyncio.to_thread(self.may_refresh.wait)
        return self.issue(refresh_token)

    async def load_access_token(self, access_token):
        return self.access_tokens.get(access_token)

    async def revoke_token(self, _):
        """The access token stays good, so that only Wardkey keeps it from being used."""

    def issue(self, grant):
        shared = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        access, refresh = AccessToken(token=token(), **shared), RefreshToken(token=token(), **shared)
        self.access_tokens[access.token], self.refresh_tokens[refresh.token] = access, refresh
        return OAuthToken(access_token=access.token, refresh_token=refresh.token, expires_in=3600)

    def reject_access_tokens(self, account):
        self.access_tokens = {key: own for key, own in self.access_tokens.items() if own.subject != account}


@pytest.fixture
def notes(request):
    """Its parameter, if any, is the scopes that the server requires."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        notes = Notes(f"http://127.0.0.1:{listener.getsockname()[1]}")
        app = notes.app(getattr(request, "param", None))
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield notes
        notes.may_refresh.set()
        server.should_exit = True
        thread.join()


@pytest.fixture
def pair(cluster, postgres, notes):
    """Two nodes behind one URL. The server's own account and Alice's are connected."""
    ledger = cluster(postgres.new_database(), CONFIG.format(url=notes.url))
    ledger.start(2, "--public-url", PUBLIC_URL)
    connect(ledger, notes, ledger.run("connect notes").strip(), "company")
    connect(ledger, notes, ledger.run("connect notes --agent support --end-user alice").strip(), "alice")
    return ledger, *ledger.nodes


def connect(ledger, notes, link, account):
    """One node shows the link's page, and the other takes the answer."""

    def at(node, url):
        return urlsplit(url)._replace(scheme="http", netloc=node.address).geturl()

    notes.account = account
    with httpx2.Client(trust_env=False, headers={"host": urlsplit(PUBLIC_URL).netloc}) as browser:
        page = browser.get(at(ledger.nodes[0], link)).raise_for_status()
        authorization = html.unescape(re.search(r'href="([^"]+)">Continue to', page.text)[1])
        answer = httpx2.get(authorization, trust_env=False).headers["location"]
        cookie = page.headers["set-cookie"].partition(";")[0]
        browser.get(at(ledger.nodes[1], answer), headers={"cookie": cookie}).raise_for_status()


def add(ledger, node, text=None):
    """Alice's call, and the text of its result."""
    params = {"name": "notes_add", "arguments": {"text": text or token()}}
    call = {"jsonrpc": "2.0", "id": token(), "method": "tools/call", "params": params}
    _, answer = node.send("POST", "/mcp", call, ledger.agent, {"x-wardkey-end-user": "alice"})
    assert "result" in answer, answer
    return answer["result"]["content"][0]["text"]


def test_an_account_serves_every_node(pair, notes):
    ledger, one, other = pair
    assert [add(ledger, one), add(ledger, other)] == ["alice", "alice"]
    assert len(notes.clients) == 1


@pytest.mark.parametrize("notes", [["notes"]], indirect=True, ids=["one scope"])
def test_wardkey_registers_with_the_scopes_that_it_asks_for(pair, notes):
    ledger, one, _ = pair
    assert add(ledger, one) == "alice"
    assert [client.scope for client in notes.clients.values()] == ["notes"]


def test_a_token_is_refreshed_once_when_nodes_race(pair, notes):
    ledger, *nodes = pair
    assert [add(ledger, node) for node in nodes] == ["alice", "alice"]
    texts = [token() for _ in range(16)]
    notes.reject_access_tokens("alice")
    notes.may_refresh.clear()

    with ThreadPoolExecutor(len(texts)) as pool:
        answers = pool.map(lambda node, text: add(ledger, node, text), nodes * len(texts), texts)
        eventually(lambda: len(nodes[0].ask(ledger.admin, "/v1/actions")["actions"]) == 2 + len(texts))
        notes.may_refresh.set()
        assert list(answers) == ["alice"] * len(texts)

    assert notes.refreshes == 1
    assert sorted(notes.runs[2:]) == sorted(texts)


@pytest.mark.parametrize("words", ["connect notes --remove --end-user alice", "erase --end-user alice"])
def test_a_removal_on_one_node_holds_on_the_other(pair, notes, words):
    ledger, _, other = pair
    assert add(ledger, other) == "alice"

    ledger.run(words)

    link = re.search(r"https://\S+", add(ledger, other))[0]
    assert len(notes.runs) == 1
    connect(ledger, notes, link, "another")
    assert add(ledger, other) == "another"


def test_two_nodes_serve_with_locked_keys(cluster, postgres, tmp_path):
    ledger = cluster(postgres.new_database())
    (tmp_path / "secret").write_text(token() * 2)
    (tmp_path / "unlock").write_text(f"#!/bin/sh\n/bin/cat {tmp_path}/secret\n")
    (tmp_path / "unlock").chmod(0o700)
    unlock = f"--unlock-command {tmp_path}/unlock"
    one, other = [ledger.node(*unlock.split()).spawn() for _ in range(2)]
    for node in (one, other):
        node.wait_until_listening()
    ledger.admin = run_wardkey(ledger.folder, "admin-key", *unlock.split()).stdout.strip()
    ledger.agent = ledger.key("support", "agent")["key"]
    early = refund()
    made = ledger.propose(early, one)

    for key in ("signing", "payload"):
        ledger.run(f"rotate {key} --prepare {unlock}")
        ledger.run(f"rotate {key} {unlock}")

    assert ledger.propose(refund(), one)["granted"]
    assert ledger.propose(refund(), other)["granted"]
    assert early["arguments"]["order"] in str(other.ask(ledger.admin, f"/v1/actions/{made['id']}"))
    assert not any(
        ledger.admin.encode() in file.read_bytes() for file in (ledger.folder / "wardkey-data").iterdir()
    )
    ledger.run("serve --listen 127.0.0.1:0", 2, "--unlock-command")
    (tmp_path / "secret").write_text(token() * 2)
    ledger.run(f"serve --listen 127.0.0.1:0 {unlock}", 2, "does not open")
