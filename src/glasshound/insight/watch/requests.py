"""What a request of each protocol says. It is a stranger's JSON, so any field may be missing or of another type."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from glasshound.core.messages import Json, Message, ModelMessage, PromptSection, ToolMessage, ToolSpec, UserMessage
from glasshound.models.hosted.protocol import as_object, as_objects, as_text

_SYSTEM = ("system", "developer")


@dataclass
class ClientRequest:
    body: Json
    system: list[PromptSection] = field(default_factory=list)
    tools: list[ToolSpec] = field(default_factory=list)
    last_reply: str | None = None  # the model's, where the request holds one
    news: list[UserMessage | ToolMessage] = field(default_factory=list)  # what follows that
    last_prompt: str = ""
    cited: list[str] = field(default_factory=list)  # the ids of what the provider keeps, and the request only names

    @property
    def model(self) -> str:
        return as_text(self.body.get("model"))[:200]

    @property
    def conversation(self) -> str:
        """The id of one that the provider keeps."""
        given = self.body.get("conversation")
        return as_text(as_object(given).get("id") or given)

    @property
    def gist(self) -> list[str | None]:
        """Equal for a request that is sent again, whether or not it is streamed this time."""
        return [self.last_reply, *(message.text for message in self.news)]


def read_request(protocol: str, body: Json) -> ClientRequest:
    asked = ClientRequest(body, tools=[*_tools(body.get("tools") or body.get("functions"))])
    asked.cited += filter(None, [as_text(body.get("previous_response_id"))])
    if text := _words(body.get("instructions") or body.get("system")):
        asked.system.append(PromptSection("client:system", text))
    given = body.get("input" if protocol == "responses" else "messages")
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else as_objects(given):
        if item.get("type") == "additional_tools":
            asked.tools += _tools(item.get("tools"))
            continue
        if item.get("type") == "item_reference" or item.keys() == {"id"}:
            asked.cited.append(as_text(item.get("id")))
        if item.get("role") in _SYSTEM and asked.last_reply is None:
            asked.system.append(PromptSection(f"client:{item['role']}", _words(item.get("content"))))
            continue
        for message in _messages(item):
            if isinstance(message, ModelMessage):  # in Responses, one answer is several items
                asked.last_reply = ("" if asked.news else asked.last_reply or "") + message.reply
                asked.news.clear()
            else:
                asked.news.append(message)
                asked.last_prompt = message.text if isinstance(message, UserMessage) else asked.last_prompt
    return asked


def is_result(item: Json) -> bool:
    return as_text(item.get("type")).endswith("_output")


def output_text(content: object) -> str:
    """By the model, whose refusals have a field of their own."""
    parts = (as_text(part.get("text") or part.get("refusal")) for part in as_objects(content))
    return content if isinstance(content, str) else "".join(parts)


def _messages(item: Json) -> Iterator[Message]:
    role, content = item.get("role"), item.get("content")
    if is_result(item):
        output = item.get("output") or item.get("result") or item.get("tools")
        text = _words([output] if isinstance(output, dict) else output)
        yield ToolMessage(as_text(item.get("call_id") or item.get("id")), "", text, item.get("status") != "failed")
    elif role in ("tool", "function"):
        yield ToolMessage(as_text(item.get("tool_call_id") or item.get("name")), "", _words(content))
    elif role in ("user", *_SYSTEM):
        results = [block for block in as_objects(content) if block.get("type") == "tool_result"]
        for block in results:
            yield ToolMessage(
                as_text(block.get("tool_use_id")), "", _words(block.get("content")), not block.get("is_error")
            )
        if (text := _words(content)) or not results:
            yield UserMessage(text)
    else:
        yield ModelMessage(output_text(content or item.get("refusal")) if role else "")


def _words(content: object) -> str:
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
