"""Reads a request of any protocol. It is another program's JSON, so any field may be missing or mistyped."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from glasshound.core.messages import Json, Message, ModelMessage, PromptSection, ToolMessage, ToolSpec, UserMessage
from glasshound.models.hosted.openai_responses.response import is_result, output_text
from glasshound.models.hosted.protocol import as_object, as_objects, as_text

_SYSTEM = ("system", "developer")


@dataclass
class ClientRequest:
    body: Json
    system: list[PromptSection] = field(default_factory=list)
    tools: list[ToolSpec] = field(default_factory=list)
    last_reply: str | None = None  # the model's, where the request holds one
    new: list[UserMessage | ToolMessage] = field(default_factory=list)  # the messages after that reply
    last_prompt: str = ""
    cited: list[str] = field(default_factory=list)  # ids of items that the provider stores, and the request only names

    @property
    def model(self) -> str:
        return as_text(self.body.get("model"))[:200]

    @property
    def conversation(self) -> str:
        """The id of a conversation that the provider stores."""
        given = self.body.get("conversation")
        return as_text(as_object(given).get("id") or given)

    @property
    def key(self) -> list[str | None]:
        """Equal for a request that is sent again, whether or not it is streamed this time."""
        return [self.last_reply, *(message.text for message in self.new)]


def read_request(protocol: str, body: Json) -> ClientRequest:
    request = ClientRequest(body, tools=[*_tools(body.get("tools") or body.get("functions"))])
    request.cited += filter(None, [as_text(body.get("previous_response_id"))])
    if text := _text(body.get("instructions") or body.get("system")):
        request.system.append(PromptSection("client:system", text))
    given = body.get("input" if protocol == "responses" else "messages")
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else as_objects(given):
        if item.get("type") == "additional_tools":
            request.tools += _tools(item.get("tools"))
            continue
        if item.get("type") == "item_reference" or item.keys() == {"id"}:
            request.cited.append(as_text(item.get("id")))
        if item.get("role") in _SYSTEM and request.last_reply is None:
            request.system.append(PromptSection(f"client:{item['role']}", _text(item.get("content"))))
            continue
        for message in _messages(item):
            if isinstance(message, ModelMessage):  # in Responses, one answer is several items
                request.last_reply = ("" if request.new else request.last_reply or "") + message.reply
                request.new.clear()
            else:
                request.new.append(message)
                request.last_prompt = message.text if isinstance(message, UserMessage) else request.last_prompt
    return request


def _messages(item: Json) -> Iterator[Message]:
    role, content = item.get("role"), item.get("content")
    if is_result(item):
        output = item.get("output") or item.get("result") or item.get("tools")
        text = _text([output] if isinstance(output, dict) else output)
        yield ToolMessage(as_text(item.get("call_id") or item.get("id")), "", text, item.get("status") != "failed")
    elif role in ("tool", "function"):
        yield ToolMessage(as_text(item.get("tool_call_id") or item.get("name")), "", _text(content))
    elif role in ("user", *_SYSTEM):
        results = [block for block in as_objects(content) if block.get("type") == "tool_result"]
        for block in results:
            text = _text(block.get("content"))
            yield ToolMessage(as_text(block.get("tool_use_id")), "", text, not block.get("is_error"))
        if (text := _text(content)) or not results:
            yield UserMessage(text)
    else:
        yield ModelMessage(output_text(content or item.get("refusal")) if role else "")


def _text(content: object) -> str:
    """Media stays in the request's body, and is only named here."""
    parts = (part for part in as_objects(content) if part.get("type") != "tool_result")
    return content if isinstance(content, str) else "\n".join(map(_part, parts))


def _part(part: Json) -> str:
    if "text" in part:
        return as_text(part["text"])
    return f"[{part['type']}]" if "type" in part else json.dumps(part, ensure_ascii=False)  # a shell's has no type


def _tools(given: object) -> Iterator[ToolSpec]:
    for tool in as_objects(given):
        if tool.get("type") == "namespace":
            yield from _tools(tool.get("tools"))
            continue
        tool = as_object(tool.get("function") or tool.get("custom")) or tool
        parameters = as_object(tool.get("parameters") or tool.get("input_schema"))
        name = as_text(tool.get("name") or tool.get("type"))
        yield ToolSpec(name, as_text(tool.get("description")), parameters, "client")
