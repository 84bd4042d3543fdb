"""The guide's chapters (their text is in `locales/guide.toml`), and the code that each one quotes.

The code is parsed and never imported, so no extra has to be installed.
"""

import ast
from dataclasses import dataclass
from importlib.resources import files
from textwrap import dedent

from markupsafe import Markup

from glasshound.core.errors import GlasshoundError
from glasshound.ui.web.loop_tab import LoopStage
from glasshound.ui.web.templating import highlighted

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Chapter:
    key: str
    stage: LoopStage | None  # highlighted in the diagram
    code: tuple[str, ...]  # references, as `excerpt` takes them


CHAPTERS = (
    Chapter("agent", None, ("engine/loop.py:run while complete( tools.run no_tool_call",)),
    Chapter("prompt", "context", (
        "models/local/families/smollm2/format.py:render yield",
        "tools/base.py:Tool.spec",
        "engine/system_prompt.py:assemble",
    )),
    Chapter("reading", "model", ("models/local/backends/decoding.py:InProcess.generate self.prefill",)),
    Chapter("writing", "model", (
        "models/local/backends/decoding.py:decode sampler.choose request.stops model.feed",
        "models/local/sampling.py:Sampler",
    )),
    Chapter("parsing", "harness", (
        "models/local/families/json_calls.py:JsonCallParser.result json_call",
        "models/local/grammar.py:Grammar.take",
    )),
    Chapter("gate", "harness", (
        "engine/tool_calls.py:ToolExecutor._start hooks.before authorize",
        "tools/base.py:Tool.validate",
        "engine/approval_policy.py:ApprovalPolicy.requirement",
        "engine/approval.py:authorize",
    )),
    Chapter("tool", "environment", (
        "tools/files/read.py:read_file",
        "engine/tool_calls.py:ToolExecutor._run",
    )),
    Chapter("round", "context", (
        "journal/conversation.py:Conversation._add_result",
        "models/local/backends/prefill.py:passes keep_start_of",
    )),
    Chapter("answer", "stop", ("engine/turn.py:Turn.run publish",)),
    Chapter("journal", None, (
        "journal/recorder.py:Recorder._publish store( listener(",
        "journal/recorder.py:Recorder._store_now journal.append self._apply",
        "journal/conversation.py:Conversation.apply",
        "ui/web/loop_tab.py:LoopView.draw",
    )),
    Chapter("hosted", None, (
        "models/hosted/openai_chat/request.py:ChatRequestBuilder.body",
        "engine/model_call.py:generate",
    )),
)  # fmt: skip


@dataclass(frozen=True)
class CodeExcerpt:
    file: str  # within the package
    symbol: str
    first: int
    last: int
    lines: list[tuple[int, Markup]]  # each one's number and HTML
    marked: frozenset[int]  # the numbers of the highlighted lines


def excerpt(reference: str) -> CodeExcerpt:
    """Find a definition such as `engine/turn.py:Turn.send`. Any further words highlight the lines that hold them."""
    place, *marks = reference.split()
    file, _, symbol = place.partition(":")
    try:
        source = files("glasshound").joinpath(file).read_text("utf-8")
    except FileNotFoundError as error:
        raise GlasshoundError("guide.no_file", file=file, symbol=symbol) from error
    body = ast.parse(source).body
    for name in symbol.split("."):
        # Of two with one name, the last is the one that runs.
        found = next((node for node in reversed(body) if isinstance(node, Definition) and node.name == name), None)
        if found is None:
            raise GlasshoundError("guide.no_symbol", file=file, symbol=symbol)
        body = found.body
    assert found and found.end_lineno
    first, last = min(node.lineno for node in (found, *found.decorator_list)), found.end_lineno
    lines = source.split("\n")[first - 1 : last]
    code = dedent("\n".join(lines))
    if missing := next((mark for mark in marks if mark not in code), None):
        raise GlasshoundError("guide.no_line", file=file, symbol=symbol, mark=missing)
    marked = frozenset(number for number, line in enumerate(lines, first) if any(mark in line for mark in marks))
    html = (highlighted(code, "python") or Markup.escape(code)).removesuffix("\n")
    return CodeExcerpt(file, symbol, first, last, [*enumerate(map(Markup, html.split("\n")), first)], marked)
