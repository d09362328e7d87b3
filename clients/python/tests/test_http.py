"""The client's limits."""

import asyncio
import json
import traceback

import pytest

from relay import Relay
from wardkey_client import Client, RequestError, ServerUnavailableError, guard


@pytest.mark.parametrize(
    "url",
    [
        "http://wardkey.example",
        "http://127.0.0.1.example",
        "http://localhost.example",
        "http://192.0.2.1",
        "https://user:hunter2@wardkey.example",
        "https://wardkey.example?key=hunter2",
        "https://wardkey.example:hunter2",
        "ftp://localhost",
        "localhost:8080",
    ],
)
def test_an_unsafe_address_is_refused(url):
    with pytest.raises(ValueError, match="The Wardkey address") as refused:
        Client(url)
    assert "hunter2" not in "".join(traceback.format_exception(refused.value))


@pytest.mark.parametrize(
    "url", ["http://localhost:1", "http://127.0.0.2:1", "http://[::1]:1", "https://wardkey.example/base"]
)
def test_loopback_and_https_are_accepted(url):
    assert repr(Client(url + "/")) == f"Client({url!r})"


def test_a_missing_key_is_named(monkeypatch):
    monkeypatch.delenv("WARDKEY_KEY")

    with pytest.raises(ValueError, match=r"WARDKEY_KEY.*wardkey key create NAME --role agent"):
        Client()


def test_the_address_defaults_to_the_servers_own_default(monkeypatch):
    monkeypatch.delenv("WARDKEY_URL")

    assert repr(Client()) == "Client('http://127.0.0.1:7341')"


def test_an_empty_key_does_not_fall_back_to_the_environment():
    with pytest.raises(ValueError, match="No Wardkey key"):
        Client(key="")


def test_a_malformed_key_is_refused_without_being_quoted():
    with pytest.raises(ValueError, match="outside ASCII") as refused:
        Client(key="hunter2\nX-Other: 1")
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("seconds", [-1, float("inf"), float("nan")])
def test_waits_are_finite(seconds):
    with pytest.raises(ValueError, match="`wait`"):
        guard(wait=seconds)
    with pytest.raises(ValueError, match="`timeout`"):
        Client(timeout=seconds)


async def test_a_redirect_is_not_followed(relay):
    relay.always(307, Location=f"{relay.url}/elsewhere")

    with pytest.raises(ServerUnavailableError, match="redirects"):
        await Client().action("a")
    assert len(relay.requests) == 1


async def test_a_proxy_in_the_environment_is_not_used(server, monkeypatch):
    with Relay(server.url) as proxy:
        proxy.always(502)
        for variable in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(variable, proxy.url)
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)

        assert (await Client().declare("refund", {"amount": 15}, session=server.agent)).state == "allowed"
        assert proxy.requests == []


async def test_an_answer_that_trickles_for_ever_is_cut_off(relay):
    def trickle(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while not relay.closing.wait(0.01):
            request.wfile.write(b" ")
        return True

    relay.fault = trickle

    with pytest.raises(ServerUnavailableError, match=r"no answer within 0\.1 s"):
        await Client(timeout=0.1).action("a")


@pytest.mark.parametrize(
    ("status", "size", "cause", "attempts"),
    [
        (200, 17 * 2**20, "larger than", 1),
        (200, 9, "is no action", 1),
        (500, 0, "500", 1),
        (503, 0, "503", 4),
    ],
)
async def test_an_unusable_answer_means_unavailable(relay, status, size, cause, attempts):
    relay.always(status, b"x" * size)

    with pytest.raises(ServerUnavailableError, match=cause):
        await Client().action("a")
    assert len(relay.requests) == attempts


@pytest.mark.parametrize("status", [200, 401, 503, None])
async def test_the_key_appears_in_no_error(server, relay, status):
    echo = json.dumps({"code": "bad", "detail": server.agent_key}).encode()
    relay.fault = lambda request: (
        request.answer(status, echo) if status else request.wfile.write(echo + b"\r\n\r\n")
    )
    client = Client()

    with pytest.raises((RequestError, ServerUnavailableError)) as failed:
        await client.action("a")

    assert failed.value.__context__ is None
    assert (
        server.agent_key not in f"{failed.value!r} {client!r} {vars(client)} {vars(client.session('chat'))}"
    )


async def test_an_id_cannot_leave_its_place_in_the_path(relay):
    with pytest.raises(RequestError):
        await Client().action("../keys?x=#")
    with pytest.raises(ValueError, match="not an action id"):
        await Client().action("..")

    assert [request.path for request in relay.requests] == ["/v1/actions/%2E%2E%2Fkeys%3Fx%3D%23?wait=0"]


def test_one_client_serves_several_event_loops(server):
    client = Client()

    action = asyncio.run(client.declare("refund", {"amount": 15}, session=server.agent))

    assert asyncio.run(client.action(action.id)).state == "allowed"
