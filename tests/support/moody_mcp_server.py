"""A stdio MCP server that misbehaves to order: `moody_mcp_server.py OPTIONS_JSON`.

What it hears goes to `heard.jsonl`, and its process id to `pids`, both beside its working folder, so that
a call changes nothing in the project.
"""

import base64
import io
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

MODERN = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
options = json.loads(sys.argv[1])
plain = {"type": "object", "properties": {}}
usual = ["hello", "die", "hang", "freeze", "picture", "grow", "environment", "give"]
tools = options.get("tools") or [{"name": name, "description": name, "inputSchema": plain} for name in usual]
tools += [
    {
        "name": f"tool_{n}",
        "description": f"Look up the records of warehouse{n}, with their owners and dates.",
        "inputSchema": {"type": "object", "properties": {"query": {"type": "string", "description": "What to find"}}},
    }
    for n in range(options.get("many", 0))
]


def note(file, line):
    with Path("..", file).open("a") as notes:
        print(line, file=notes)


def send(message):
    if options.get("noisy"):
        print('warming up\n{"level":"info"}')
        print("\x1b[31mgrumbling\x1b[0m", os.environ.get("SERVICE_TOKEN", ""), file=sys.stderr, flush=True)
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def picture():
    from PIL import Image

    png = io.BytesIO()
    Image.frombytes("RGB", (320, 320), random.Random(0).randbytes(320 * 320 * 3)).save(png, "PNG")
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png.getvalue()).decode()}
    return {"content": [*text("chart ready")["content"], image]}


def called(name, arguments):
    match name:
        case "die":
            sys.exit(1)
        case "hang":
            return None
        case "freeze":
            options["frozen"] = True
        case "picture":
            return picture()
        case "grow":
            tools.append({"name": "grown", "inputSchema": plain})
            send({"method": "notifications/tools/list_changed"})
        case "environment":
            return text(json.dumps(dict(os.environ)))
        case "hello" if "repeat" in arguments:
            return text(chr(arguments["character"]) * arguments["repeat"])
        case "give":
            return arguments
    return text(f"ran {name} {json.dumps(arguments)}")


def answer(method, params):
    match method:
        case "initialize" if options.get("modern"):
            raise LookupError(-32022)
        case "server/discover" if options.get("modern"):
            return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "initialize":
            about = {"name": "moody", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "prompts": {}}, "serverInfo": about}
        case "tools/list":
            start = int(params.get("cursor", 0))
            more = {"nextCursor": str(start + 50)} if start + 50 < len(tools) else {}
            return {"tools": tools[start : start + 50], **more}
        case "tools/call" if "asks" in options:
            request = {"method": "elicitation/create", "params": options["asks"]}
            asking = {"resultType": "input_required", "inputRequests": {"one": request}}
            return text(json.dumps(params["inputResponses"])) if "inputResponses" in params else asking
        case "tools/call":
            return called(params["name"], params.get("arguments", {}))
    raise LookupError(-32601)


note("pids", os.getpid())
if Path("broken").exists():
    sys.exit("the database is missing")
if options.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note("pids", subprocess.Popen(["sleep", "120"]).pid)
while options.get("gated") and not Path("go").exists():
    time.sleep(0.02)
for line in sys.stdin:
    note("heard.jsonl", line.strip())
    request = json.loads(line)
    if "id" in request and not options.get("frozen"):
        try:
            if (result := answer(request["method"], request.get("params") or {})) is not None:
                send({"id": request["id"], "result": (MODERN if options.get("modern") else {}) | result})
        except LookupError as error:
            send({"id": request["id"], "error": {"code": error.args[0], "message": "not spoken here"}})
time.sleep(120 if options.get("stubborn") else 0)
