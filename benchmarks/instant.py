"""A model on loopback that answers at once. It does not parse requests, so a step's time is the client's own."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def chunk(delta, finish=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "instant", "choices": [choice]}
    return f"data: {json.dumps(body | more)}\n\n".encode()


def ending(finish, request):
    usage = {"prompt_tokens": len(request) // 4, "completion_tokens": 8, "total_tokens": len(request) // 4 + 8}
    return chunk({}, finish, usage=usage) + b"data: [DONE]\n\n"


def saying(text, request):
    return chunk({"role": "assistant", "content": text}) + ending("stop", request)


def calling(name, arguments, request):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{time.monotonic_ns():x}", "type": "function", "function": function}
    return chunk({"role": "assistant", "tool_calls": [call]}) + ending("tool_calls", request)


def _events(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def _message(block, delta, reason, request):
    usage = {"input_tokens": len(request) // 4, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "instant", "content": [], "usage": usage}
    return _events(
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 8}},
        {"type": "message_stop"},
    )


def _messages_saying(text, request):
    return _message({"type": "text", "text": ""}, {"type": "text_delta", "text": text}, "end_turn", request)


def _messages_calling(name, arguments, request):
    block = {"type": "tool_use", "id": f"toolu_{time.monotonic_ns():x}", "name": name, "input": {}}
    return _message(block, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use", request)


def _response(item, delta, done, request):
    usage = {"input_tokens": len(request) // 4, "output_tokens": 8, "total_tokens": len(request) // 4 + 8}
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "instant"}
    finished = response | {"status": "completed", "output": [item | done], "usage": usage}
    return _events(
        {"type": "response.created", "response": response | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"item_id": item["id"], "output_index": 0, **delta},
        {"type": "response.output_item.done", "output_index": 0, "item": item | done},
        {"type": "response.completed", "response": finished},
    )


def _responses_saying(text, request):
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
    delta = {"type": "response.output_text.delta", "content_index": 0, "delta": text}
    return _response(item, delta, {"content": [{"type": "output_text", "text": text, "annotations": []}]}, request)


def _responses_calling(name, arguments, request):
    number, text = f"{time.monotonic_ns():x}", json.dumps(arguments)
    item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "name": name, "arguments": ""}
    delta = {"type": "response.function_call_arguments.delta", "delta": text}
    return _response(item, delta, {"arguments": text}, request)


def _candidate(part, request):
    read = len(request) // 4
    usage = {"promptTokenCount": read, "candidatesTokenCount": 8, "totalTokenCount": read + 8}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n".encode()


SAYING = {
    "chat": saying,
    "anthropic": _messages_saying,
    "responses": _responses_saying,
    "gemini": lambda text, request: _candidate({"text": text}, request),
}
CALLING = {
    "chat": calling,
    "anthropic": _messages_calling,
    "responses": _responses_calling,
    "gemini": lambda name, arguments, request: _candidate({"functionCall": {"name": name, "args": arguments}}, request),
}


class InstantModel(ThreadingHTTPServer):
    """`answer(number, request)` gives the pieces of each answer. A request without tools gets a fixed one."""

    daemon_threads = True
    block_on_close = False

    def __init__(self, answer, protocol="chat"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.protocol = protocol
        self.answer, self.times, self.first, self.last = answer, [], b"", b""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed once they have been measured."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        request, model = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if request.rfind(b'"tools"') < 0:
            pieces = [SAYING[model.protocol]("A title.", request)]
        else:
            model.times.append(time.monotonic())
            model.first, model.last = model.first or request, request
            pieces = model.answer(len(model.times) - 1, request)
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        for piece in pieces:
            self.wfile.write(b"%s%x\r\n%s\r\n" % (head, len(piece), piece))
            head = b""
        self.wfile.write(b"0\r\n\r\n")
