"""Credentials for Wardkey's MCP gateway, which claims each call itself."""

from collections.abc import Generator

import httpx2

from ._current import current_session
from ._errors import WardkeyError
from ._http import Http, id_headers


class McpAuth(httpx2.Auth):
    """The MCP SDK sends each request in its caller's context, so several sessions can share a connection."""

    def __init__(self, http: Http) -> None:
        self._http = http

    def __eq__(self, other: object) -> bool:
        return isinstance(other, McpAuth) and other._http.identity == self._http.identity

    def __hash__(self) -> int:
        return hash(self._http.identity)

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        url, key = self._http.identity
        if request.url != f"{url}/mcp":
            raise WardkeyError(f"`mcp_auth()` sends its key only to {url}/mcp. Connect to that address.")
        session = current_session()
        ours = {b"authorization": f"Bearer {key}".encode(), **id_headers(session.names() if session else {})}
        others = [(name, value) for name, value in request.headers.raw if name.lower() not in ours]
        request.headers = httpx2.Headers([*others, *ours.items()])
        yield request
