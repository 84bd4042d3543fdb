"""A small language server, run as `toy_language_server.py FOLDER [HABIT...]`.

Each `bad:WORD` in a file is an error, unless some file of the project has `ok:WORD`. Each `meh` is a warning. A name
is defined where `def NAME` is. It logs its start and its notifications in FOLDER, and answers nothing about errors
while FOLDER/hold exists.
"""

import json
import os
import re
import sys
import time
from pathlib import Path
from urllib.parse import unquote

folder, habits = Path(sys.argv[1]), set(sys.argv[2:])
opened: dict[str, str] = {}


def log(**entry):
    with (folder / "log").open("a") as file:
        print(json.dumps(entry), file=file)


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    sys.stdout.buffer.flush()


def texts():
    return {file.as_uri(): file.read_text("utf-8-sig") for file in sorted(Path.cwd().rglob("*.toy"))} | opened


def at(line):
    return {"start": {"line": line, "character": 0}, "end": {"line": line, "character": 1}}


def diagnostics(uri):
    while (folder / "hold").exists():
        time.sleep(0.01)
    if "crash" in habits or ("crash_once" in habits and not (folder / "crashed").exists()):
        (folder / "crashed").touch()
        sys.exit("The toy broke.")
    if "nonsense" in habits:
        return [{"range": "everywhere", "message": 5}]
    if "garbage" in habits:
        os.write(1, b"Content-Length: 5\r\n\r\n\xff{]..")
    if "flood" in habits:
        os.write(1, b"x" * 3_000_000)
    everything, found = "\n".join(texts().values()), []
    for number, line in enumerate(opened[uri].split("\n")):
        words = [word for word in re.findall(r"bad:(\S+)", line) if f"ok:{word}" not in everything]
        found += [{"range": at(number), "severity": 1, "message": f"{word} is bad"} for word in words]
        found += [{"range": at(number), "severity": 2, "message": "meh"}] * ("meh" in line)
    return found


def push(uri, version):
    if "stale" in habits:
        outdated = [{"range": at(0), "severity": 1, "message": "outdated"}]
        send(method="textDocument/publishDiagnostics", params={"uri": uri, "version": 0, "diagnostics": outdated})
        time.sleep(0.2)
    about = {} if "unversioned" in habits else {"version": version}
    if "in_parts" in habits:
        send(method="textDocument/publishDiagnostics", params={"uri": uri, **about, "diagnostics": []})
        time.sleep(0.5)
    send(method="textDocument/publishDiagnostics", params={"uri": uri, **about, "diagnostics": diagnostics(uri)})


def places(params, declared):
    line = opened[params["textDocument"]["uri"]].split("\n")[params["position"]["line"]]
    rest = line.encode("utf-16-le")[2 * params["position"]["character"] :].decode("utf-16-le")
    if not (word := re.match(r"\w+", rest)):
        return None
    pattern = rf"def {word[0]}\b" if declared else rf"\b{word[0]}\b"
    lines = [(uri, number, one) for uri, text in texts().items() for number, one in enumerate(text.split("\n"))]
    found = [{"uri": uri, "range": at(number)} for uri, number, one in lines if re.search(pattern, one)]
    return found + [{"uri": habit, "range": at(0)} for habit in habits if ":" in habit]


def answer(method, params):
    match method:
        case "initialize":
            return {"capabilities": {} if "push" in habits else {"diagnosticProvider": {}}}
        case "textDocument/diagnostic":
            return {"kind": "full", "items": diagnostics(params["textDocument"]["uri"])}
        case "textDocument/definition" | "textDocument/references":
            return places(params, method.endswith("definition"))
        case "textDocument/didOpen" | "textDocument/didChange":
            document = params["textDocument"]
            opened[document["uri"]] = params.get("contentChanges", [document])[0]["text"]
            if "push" in habits:
                push(document["uri"], document["version"])
        case "textDocument/didClose":
            del opened[params["textDocument"]["uri"]]
        case "workspace/didChangeWatchedFiles":
            log(watched={unquote(one["uri"]).rpartition("/")[2]: one["type"] for one in params["changes"]})
    return None


log(pid=os.getpid(), environment=dict(os.environ))
print("A banner, which is no part of the protocol.", flush=True)
while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    request = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    result = answer(request["method"], request["params"])
    if "id" in request:
        send(id=request["id"], result=result)
time.sleep(600 * ("stubborn" in habits))
