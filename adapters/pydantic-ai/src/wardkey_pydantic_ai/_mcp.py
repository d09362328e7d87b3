"""The tools of Wardkey's MCP gateway, which claims each call itself."""

import sys
from collections.abc import Generator, Mapping
from contextvars import ContextVar
from typing import Any

import httpx2
from pydantic_ai import AbstractToolset, UserError

from ._http import Http, id_headers

passing: ContextVar[Mapping[str, str]] = ContextVar("wardkey_passing")
"""The names of the turn whose call is being left to the gateway.

The MCP SDK sends each request in its caller's context, also on a connection that several runs share.
"""


class McpAuth(httpx2.Auth):
    def __init__(self, http: Http) -> None:
        self.http = http

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        url, key = self.http.identity
        if request.url != f"{url}/mcp":
            raise UserError(f"`mcp_auth()` sends its key only to {url}/mcp. Give the toolset that address.")
        ours = {b"authorization": f"Bearer {key}".encode(), **id_headers(passing.get({}))}
        others = [(name, value) for name, value in request.headers.raw if name.lower() not in ours]
        request.headers = httpx2.Headers([*others, *ours.items()])
        yield request


def is_served(toolset: AbstractToolset[Any], called: str, http: Http) -> bool:
    """Whether a toolset's calls go to the gateway. Refuses one that would take them to another session."""
    # Importing it needs an extra, and whoever has such a toolset has imported it.
    mcp = sys.modules.get("pydantic_ai.mcp")
    if mcp is None or not isinstance(toolset, mcp.MCPToolset):
        return False
    transport = toolset.client.transport
    auth = getattr(transport, "auth", None)
    if isinstance(auth, McpAuth) and auth.http.identity == http.identity:
        return True
    if isinstance(auth, McpAuth) or getattr(transport, "url", None) == f"{http.url}/mcp":
        raise UserError(
            f"`{called}` would not run in the guard's session, so it was not run. "
            "Give its toolset `auth=client.mcp_auth()`, with the guard's client."
        )
    return False
