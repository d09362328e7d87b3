"""A Wardkey processor that keeps competitors out of a conversation. Usage: processor.py [PORT]"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

COMPETITOR = re.compile(r"\b(acme|globex)\b", re.IGNORECASE)


def process(request: dict[str, Any]) -> dict[str, Any]:
    """From what Wardkey posts to what it should do. An empty answer lets the phase pass."""
    found = [
        message for message in request["messages"] if message["new"] and COMPETITOR.search(message["text"])
    ]
    if not found:
        return {}
    if request["phase"] == "output_step":
        return {"retry": "Answer again without naming another shop."}
    return {
        "edit": [{"id": each["id"], "text": COMPETITOR.sub("another shop", each["text"])} for each in found],
        "events": [{"type": "competitor", "data": {"messages": len(found)}}],
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = json.dumps(process(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8080), Handler) as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
