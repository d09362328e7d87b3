"""An MCP server that a test steers through files in its folder, on stdio or, given `http`, on a port.

NAME.json says what it offers and is read for each request. NAME.log gets every message, NAME.pids the
id of each process. A call's argument `do` says how it is answered.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NAME = sys.argv[1]
LOCK = threading.Lock()


def note(kind, line):
    with LOCK, Path(f"{NAME}.{kind}").open("a") as file:
        file.write(f"{line}\n")


def offer():
    return json.loads(Path(f"{NAME}.json").read_text())


def call(params, send, headers):
    arguments = params.get("arguments", {})
    match arguments.get("do"):
        case "wait":
            while not Path(f"{NAME}.go").exists():
                time.sleep(0.01)
        case "die":
            os._exit(3)
        case "announce":
            send({"method": "notifications/tools/list_changed"})
        case "progress":
            token = params["_meta"]["progressToken"]
            said = {"progressToken": token, "progress": 1, "message": os.environ.get("TOKEN")}
            send({"method": "notifications/progress", "params": said})
        case "leak":
            print("my token is", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
            arguments = {"env": dict(os.environ), "authorization": headers.get("authorization")}
        case "cut":
            return {"content": [{"type": "text", "text": "Ask ada@example.com \ud83d"}]}
        case "read":
            arguments = {"text": Path(arguments["path"]).read_text()}
    said = {"content": [{"type": "text", "text": json.dumps(arguments)}], "structuredContent": arguments}
    if arguments.get("do") == "decline":
        return said | {"isError": True, "_meta": {"wardkey/effect": "none"}}
    return said | {"x-own": 1, "isError": arguments.get("do") == "fail"}


def result(method, params, send, headers):
    match method:
        case "initialize":
            capabilities = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}
            return {"protocolVersion": "2025-11-25", "capabilities": capabilities} | offer()["greeting"]
        case "tools/list":
            page, tools = int(params.get("cursor", 0)), offer()["tools"]
            more = {"nextCursor": str(page + 2)} if page + 2 < len(tools) else {}
            return {"tools": tools[page : page + 2]} | more
        case "tools/call":
            return call(params, send, headers)
        case "resources/list":
            return {"resources": [{"uri": f"{NAME}://readme", "name": "readme"}]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": f"from {NAME}"}]}
        case "prompts/list":
            return {"prompts": [{"name": "greet"}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": params["name"]}}]}
    raise LookupError(method)


def answer(line, write, headers):
    def send(message):
        with LOCK, contextlib.suppress(OSError):
            write(json.dumps({"jsonrpc": "2.0"} | message))

    message = json.loads(line)
    if "id" in message:
        try:
            reply = {"result": result(message["method"], message.get("params", {}), send, headers)}
        except (LookupError, OSError) as error:
            reply = {"error": {"code": -32601, "message": repr(error)}}
        send({"id": message["id"]} | reply)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        line = self.rfile.read(int(self.headers["content-length"])).decode()
        session = offer().get("session", "first")
        if self.headers.get("mcp-session-id", session) != session:
            return self.send_error(404)
        note("log", line)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("mcp-session-id", session)
        self.end_headers()
        return answer(line, lambda text: self.wfile.write(f"data: {text}\n\n".encode()), self.headers)

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


if sys.argv[2:] == ["http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()

note("pids", os.getpid())
note("pids", subprocess.Popen(["sleep", "600"]).pid)
print("a banner that is no message", flush=True)
for line in sys.stdin:
    note("log", line.strip())
    if not offer().get("hangs"):
        arguments = (line, lambda text: print(text, flush=True), {})
        threading.Thread(target=answer, args=arguments, daemon=True).start()
time.sleep(600)
