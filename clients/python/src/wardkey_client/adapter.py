"""The parts that only a framework's adapter needs."""

from ._attempt import checked_wait, log_waiting
from ._blocking import call_host, run_blocking
from ._current import claimed_session
from ._http import id_headers, refusal, server_url
from ._json import exact_json
from ._mcp import McpAuth
from ._readings import ATTACHMENT, Reading, Readings, digest, key_digest
from ._schema import fault_in
from ._session import MAX_OPTIONAL_SECONDS

__all__ = [
    "ATTACHMENT",
    "MAX_OPTIONAL_SECONDS",
    "McpAuth",
    "Reading",
    "Readings",
    "call_host",
    "checked_wait",
    "claimed_session",
    "digest",
    "exact_json",
    "fault_in",
    "id_headers",
    "key_digest",
    "log_waiting",
    "refusal",
    "run_blocking",
    "server_url",
]
