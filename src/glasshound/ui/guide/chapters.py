"""The guide's chapters, and the code that each one shows. Their text is in `locales/guide.toml`."""

from dataclasses import dataclass

from glasshound.ui.web.loop_tab import LoopStage


@dataclass(frozen=True)
class Chapter:
    key: str
    stage: LoopStage | None  # highlighted in the diagram
    code: tuple[str, ...]  # references, as `excerpt` takes them


CHAPTERS = (
    Chapter("agent", None, ("engine/loop.py:run while complete( tools.run no_tool_call",)),
    Chapter(
        "prompt",
        "context",
        (
            "models/local/families/smollm2/format.py:render yield",
            "tools/base.py:Tool.spec",
            "engine/system_prompt.py:assemble",
        ),
    ),
    Chapter("reading", "model", ("models/local/backends/decoding.py:InProcess.generate self.prefill",)),
    Chapter(
        "writing",
        "model",
        (
            "models/local/backends/decoding.py:decode sampler.choose request.stops model.feed",
            "models/local/sampling.py:Sampler",
        ),
    ),
    Chapter(
        "parsing",
        "harness",
        ("models/local/families/json_calls.py:JsonCallParser.result json_call", "models/local/grammar.py:Grammar.take"),
    ),
    Chapter(
        "gate",
        "harness",
        (
            "engine/tool_calls.py:ToolExecutor._start hooks.before authorize",
            "tools/base.py:Tool.validate",
            "engine/approval_policy.py:ApprovalPolicy.requirement",
            "engine/approval.py:authorize",
        ),
    ),
    Chapter(
        "tool",
        "environment",
        ("tools/files/read.py:read_file @tool open_regular_file", "engine/tool_calls.py:ToolExecutor._run"),
    ),
    Chapter(
        "round",
        "context",
        ("journal/conversation.py:Conversation._add_result", "models/local/backends/prefill.py:passes keep_start_of"),
    ),
    Chapter("answer", "stop", ("engine/turn.py:Turn.run publish",)),
    Chapter(
        "journal",
        None,
        (
            "journal/recorder.py:Recorder._publish store( listener(",
            "journal/recorder.py:Recorder._store_now journal.append self._apply",
            "journal/conversation.py:Conversation.apply",
            "ui/web/loop_tab.py:LoopView.draw",
        ),
    ),
    Chapter(
        "hosted",
        None,
        ("models/hosted/openai_chat/request.py:ChatRequestBuilder.body", "engine/model_call.py:generate"),
    ),
)
