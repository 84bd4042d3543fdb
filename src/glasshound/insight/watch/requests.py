"""What a request of each protocol says. It is a stranger's JSON, so any field may be missing or of another type."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from glasshound.core.messages import Json, Message, ModelMessage, PromptSection, ToolMessage, ToolSpec, UserMessage
from glasshound.models.hosted.protocol import object_in, objects_in, text_in

_SYSTEM = ("system", "developer")


@dataclass
class Asked:
    body: Json
    system: list[PromptSection] = field(default_factory=list)
    tools: list[ToolSpec] = field(default_factory=list)
    last_reply: str | None = None  # the model's, where the request holds one
    news: list[UserMessage | ToolMessage] = field(default_factory=list)  # what follows that
    last_prompt: str = ""
    cited: list[str] = field(default_factory=list)  # the ids of what the provider keeps, and the request only names

    @property
    def model(self) -> str:
        return text_in(self.body.get("model"))[:200]

    @property
    def conversation(self) -> str:
        """The id of one that the provider keeps."""
        given = self.body.get("conversation")
        return text_in(object_in(given).get("id") or given)

    @property
    def gist(self) -> list[str | None]:
        """Equal for a request that is sent again, whether or not it is streamed this time."""
        return [self.last_reply, *(message.text for message in self.news)]


def read_request(protocol: str, body: Json) -> Asked:
    asked = Asked(body, tools=[*_tools(body.get("tools") or body.get("functions"))])
    asked.cited += filter(None, [text_in(body.get("previous_response_id"))])
    if text := _words(body.get("instructions") or body.get("system")):
        asked.system.append(PromptSection("client:system", text))
    given = body.get("input" if protocol == "responses" else "messages")
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given):
        if item.get("type") == "additional_tools":
            asked.tools += _tools(item.get("tools"))
            continue
        if item.get("type") == "item_reference" or item.keys() == {"id"}:
            asked.cited.append(text_in(item.get("id")))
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
    return text_in(item.get("type")).endswith("_output")


def said_in(content: object) -> str:
    """By the model, whose refusals have a field of their own."""
    parts = (text_in(part.get("text") or part.get("refusal")) for part in objects_in(content))
    return content if isinstance(content, str) else "".join(parts)


def _messages(item: Json) -> Iterator[Message]:
    role, content = item.get("role"), item.get("content")
    if is_result(item):
        output = item.get("output") or item.get("result") or item.get("tools")
        text = _words([output] if isinstance(output, dict) else output)
        yield ToolMessage(text_in(item.get("call_id") or item.get("id")), "", text, item.get("status") != "failed")
    elif role in ("tool", "function"):
        yield ToolMessage(text_in(item.get("tool_call_id") or item.get("name")), "", _words(content))
    elif role in ("user", *_SYSTEM):
        results = [block for block in objects_in(content) if block.get("type") == "tool_result"]
        for block in results:
            yield ToolMessage(
                text_in(block.get("tool_use_id")), "", _words(block.get("content")), not block.get("is_error")
            )
        if (text := _words(content)) or not results:
            yield UserMessage(text)
    else:
        yield ModelMessage(said_in(content or item.get("refusal")) if role else "")


def _words(content: object) -> str:
    """Media stays in the request's body, and is only named here."""
    parts = (part for part in objects_in(content) if part.get("type") != "tool_result")
    return content if isinstance(content, str) else "\n".join(map(_part, parts))


def _part(part: Json) -> str:
    if "text" in part:
        return text_in(part["text"])
    return f"[{part['type']}]" if "type" in part else json.dumps(part, ensure_ascii=False)  # a shell's has no type


def _tools(given: object) -> Iterator[ToolSpec]:
    for tool in objects_in(given):
        if tool.get("type") == "namespace":
            yield from _tools(tool.get("tools"))
            continue
        tool = object_in(tool.get("function") or tool.get("custom")) or tool
        parameters = object_in(tool.get("parameters") or tool.get("input_schema"))
        name = text_in(tool.get("name") or tool.get("type"))
        yield ToolSpec(name, text_in(tool.get("description")), parameters, "client")
