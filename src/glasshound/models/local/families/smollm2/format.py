"""SmolLM2: ChatML turns, tools listed in the system turn, and calls as JSON. It has no role for results."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from glasshound.core.messages import Message, ModelMessage, Sampling, ToolMessage, ToolSpec, UserMessage
from glasshound.models.base import ModelRequest
from glasshound.models.local.families.base import Family, text_parts
from glasshound.models.local.families.json_calls import CLOSE, OPEN, JsonCallParser
from glasshound.models.local.families.schema_to_lark import SPACE, Rules, either, spaced
from glasshound.models.local.prompt import Control, Generated, PromptPart, Text

START, END = "<|im_start|>", "<|im_end|>"

# Small changes to these words change what the model does. Try them on the 1.7B weights.
BEFORE_TOOLS = "You have these tools:\n<tools>"
AFTER_TOOLS = """</tools>

You cannot see or work out anything without a tool. To call one, write:
<tool_call>[{"name": "func_name", "arguments": {"argument1": "value1"}}]</tool_call>
For anything else, such as a greeting, just reply."""
RETURNED = "The tool returned: "
FAILED = "The tool failed: "
ANSWER = "\nAnswer in plain words."
ANSWER_IF_DONE = "\nAnswer in plain words, unless I asked for a change that is not made yet."
GO_ON = (
    "\nI asked: {}\nIf that is done, say so in plain words. "
    "If a file still has to be changed, call the tool that changes it."
)
ASKS_FOR_CHANGE = re.compile(
    r"\b(add|change|correct|create|edit|fix|implement|make|remove|rename|replace|set|update|write)\b", re.IGNORECASE
)
EDIT_TOOL = re.compile(r"create|edit|patch|replace|write", re.IGNORECASE)
MAX_QUOTED = 300  # characters of the request


def render(request: ModelRequest) -> Iterator[PromptPart]:
    system: list[list[PromptPart]] = [[Text(section.text, section.source)] for section in request.system]
    if request.tools:
        system.append(_tools(request.tools))
    if system:
        yield from _turn("system", _joined(system, "\n\n"))
    seen: list[Message] = []
    for by_model, run in groupby(request.messages, lambda message: isinstance(message, ModelMessage)):
        seen += (messages := list(run))
        if by_model:
            for message in messages:
                yield from _turn("assistant", _content(message))
        else:
            closing = [Text(_after_results(seen))] if isinstance(messages[-1], ToolMessage) else []
            yield from _turn("user", [*_joined(map(_content, messages), "\n\n"), *closing])
    yield from (Control(START), Text("assistant\n"))


def _after_results(messages: Sequence[Message]) -> str:
    """Ask for an answer, or leave room for another call.

    So small a model can hardly tell which is due. Told to answer, it stops. Told that it may change a file, it changes
    one even after a question, and makes a finished edit again. So the words follow from the request and the last call.
    """
    steps = (message.calls for message in reversed(messages) if isinstance(message, ModelMessage))
    last, before = ([(call.name, call.arguments) for call in next(steps, ())] for _ in range(2))
    text = next((message.text for message in reversed(messages) if isinstance(message, UserMessage)), "")
    asked = text.strip().rpartition("\n\n")[2][-MAX_QUOTED:]  # an agent may put facts of its own before the request
    if last == before or asked.endswith("?") or not ASKS_FOR_CHANGE.search(asked):
        return ANSWER
    return ANSWER_IF_DONE if any(EDIT_TOOL.search(name) for name, _ in last) else GO_ON.format(asked)


def _turn(role: str, body: Iterable[PromptPart]) -> list[PromptPart]:
    return [Control(START), Text(f"{role}\n"), *body, Control(END), Text("\n")]


def _joined(groups: Iterable[Sequence[PromptPart]], separator: str) -> list[PromptPart]:
    return [part for group in groups for part in (Text(separator), *group)][1:]


def _tools(tools: Sequence[ToolSpec]) -> list[PromptPart]:
    schemas = [Text(json.dumps(tool.function, ensure_ascii=False), f"tool:{tool.name}") for tool in tools]
    return [Text(BEFORE_TOOLS + "["), *_joined(([schema] for schema in schemas), ", "), Text("]" + AFTER_TOOLS)]


def _content(message: Message) -> list[PromptPart]:
    match message:
        case ModelMessage(echo={"ids": ids}):
            return [Generated(ids)]
        case ModelMessage(reply=reply, calls=calls):
            listed = json.dumps([{"name": c.name, "arguments": c.arguments} for c in calls], ensure_ascii=False)
            return [Text(reply + (OPEN + listed + CLOSE if calls else ""), "model")]
        case ToolMessage():
            return [Text(RETURNED if message.ok else FAILED), *text_parts(message)]
        case _:
            return text_parts(message)


def grammar(tools: Sequence[ToolSpec], controls: Mapping[str, int]) -> str:
    """Like the parser, it allows the outer tags to be missing."""
    rules = Rules()

    def call(tool: ToolSpec) -> str:
        arguments = rules.typed("object", tool.parameters, tool.parameters)
        return f"{rules.constant(tool.name)} {spaced(',')} {rules.key('arguments')} {spaced(':')} {arguments}"

    head = f"{spaced('{')} {rules.key('name')} {spaced(':')}"
    one = rules.named("call", lambda: f"{head} {either(map(call, tools))} {spaced('}')}")
    calls = either([one, f"{spaced('[')} {one} ({spaced(',')} {one})* {spaced(']')}"])
    # The token that begins the tag may also end the sentence before it.
    return rules.lark(rf"/[^<\[{{\s]*{SPACE}<tool_call>/? {calls} /{SPACE}<\/tool_call>/?")


SMOLLM2 = Family(
    key="smollm2",
    name="SmolLM2",
    model_type="llama",
    control_tokens=frozenset({START, END, "<|endoftext|>", "<jupyter_script>", "<empty_output>"}),
    stops=(END, START, "<|endoftext|>"),
    sampling=Sampling(temperature=0),  # with any randomness, so small a model garbles its calls
    render=render,
    parser=JsonCallParser,
    grammar=grammar,
)
