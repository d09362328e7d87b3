"""The parts that only a framework's adapter needs."""

from ._attempt import checked_wait, log_waiting
from ._blocking import call_host, run_blocking
from ._http import id_headers, refusal, server_url
from ._json import exact_json
from ._mcp import McpAuth
from ._readings import Reading, Readings, digest, key_digest

__all__ = [
    "McpAuth",
    "Reading",
    "Readings",
    "call_host",
    "checked_wait",
    "digest",
    "exact_json",
    "id_headers",
    "key_digest",
    "log_waiting",
    "refusal",
    "run_blocking",
    "server_url",
]
