"""The pi harness: pi runs the loop, and its records become our events."""

import math
import re
import time
from contextlib import AsyncExitStack
from itertools import takewhile

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import StopReason
from glasshound.core.messages import Json, PromptSection, ToolSpec, UserMessage
from glasshound.engine import loop
from glasshound.engine.model_call import with_runnable_calls
from glasshound.engine.orientation import orient
from glasshound.engine.pi import messages
from glasshound.engine.pi.process import PiProcess, start_pi
from glasshound.engine.pi.providers import Provider, provider_for
from glasshound.engine.pi.tools import PiToolExecutor
from glasshound.engine.system_prompt import record_if_changed
from glasshound.engine.turn import Turn
from glasshound.models.hosted.limits import Watchdog
from glasshound.models.hosted.model import HostedModel
from glasshound.tools.dialects.table import DIALECTS

_CHANNELS: dict[str, events.Channel] = {
    "text_delta": "reply",
    "thinking_delta": "thinking",
    "toolcall_delta": "tool_call",
}
_SOURCE = "harness:pi"
# pi joins up to two summaries and adds lists of files, so a summary that the model left empty is not blank.
_EMPTY_SUMMARY = re.compile(
    r"(\A|\*\*Turn Context[^*\n]*\*\*)\s*(---\s*\*\*Turn Context|<(read|modified)-files>|\Z)",
)
PI_MODEL_TIMEOUT = 600  # seconds without progress, for a model in pi's catalog, which has no entry to set it


async def run(turn: Turn) -> StopReason:
    if turn.settings.sandbox:
        raise GlasshoundError("pi.no_sandbox")
    if not (turn.steps or turn.fork):
        await orient(turn)
    loop.ask_for_plan(turn)
    recorder, load = turn.recorder, turn.recorder.journal.blob
    if not isinstance(recorder.conversation.messages[-1], UserMessage):  # a plugin has asked for a retry
        loop.remind(turn, "plugins.go_on")
    *earlier, prompt = recorder.conversation.messages
    assert isinstance(prompt, UserMessage)
    async with AsyncExitStack() as closing:
        provider = await provider_for(turn, closing)
        flags = ["--model", provider.name, *_tool_flags(turn)]
        flags += ["--thinking", turn.settings.thinking] if turn.settings.thinking else []
        if appended := turn.constraints.system_prompt:  # the newline keeps pi from taking it for a file's name
            flags += ["--append-system-prompt", f"\n{appended}"]
        session = messages.session_file(earlier, turn.folder, recorder.session, load)
        starting = start_pi(turn.tool_context, flags, provider.registration, session)
        pi, model = await closing.enter_async_context(starting)
        if unused := provider.confirm_model(model):
            recorder.publish(events.Notice("pi.unused_settings", {"names": ", ".join(unused)}))
        await pi.send(messages.prompt_for(prompt, load))
        return await _RecordReader(turn, pi, provider).run()


def _tool_flags(turn: Turn) -> list[str]:
    """With `--tools`, pi gets those of its own tools that do the same."""
    if turn.settings.use_tools and turn.constraints.tools is None:
        return []
    ours = {tool.name for tool in turn.extensions.toolbox(turn.agent, turn.skills, turn.settings).offered}
    names = [tool.name for tool in DIALECTS["pi"] if tool.ours in ours]
    return ["--tools", ",".join(names)] if names and turn.settings.use_tools else ["--no-tools"]


class _RecordReader:
    def __init__(self, turn: Turn, pi: PiProcess, provider: Provider) -> None:
        self._turn, self._pi, self._provider = turn, pi, provider
        self._publish, self._calls = turn.recorder.publish, PiToolExecutor(turn, pi)
        self._sent, self._first_output = 0.0, 0.0
        self._reply_so_far: list[str] = []
        self._fault: str | None = None  # why the step's last request failed
        self._called, self._unreadable = False, loop.UnreadableOutputs(turn)

    async def run(self) -> StopReason:
        try:
            while not (reason := await self._handle(await self._pi.next())):
                pass
        finally:
            if "".join(self._reply_so_far).strip():  # the user read this and may refer to it
                self._publish(events.Parsed("", "".join(self._reply_so_far), ()))
        return reason

    async def _handle(self, record: Json) -> StopReason | None:
        match record:
            case {"type": "request"}:
                return await self._on_request(record)
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                return await self._on_output(message)
            case {"type": "step_end"}:
                await self._pi.answer(record, {"news": [] if self._fault else await self._new_messages()})
            case {"type": "auto_retry_start", "attempt": attempt} if attempt <= self._turn.settings.max_retries:
                about = {"cause": self._fault}
                self._publish(events.Retry("pi.failed", about, attempt=attempt, seconds=record["delayMs"] / 1000))
            case {"type": "compaction_start"}:
                await self._on_compaction(record["reason"])
            case {"type": "auto_retry_start" | "agent_settled"} if self._fault:
                raise GlasshoundError("pi.failed", cause=self._fault)
            case {"type": "agent_settled"} | {"type": "response", "data": {"disposition": "handled"}}:
                return "no_tool_call"
        return None

    async def _on_request(self, record: Json) -> StopReason | None:
        turn = self._turn
        if self._fault is None:  # else it is the same step, tried again
            if reason := loop.limit_reached(turn):
                return reason
            turn.steps += 1
            tools = [ToolSpec(one["name"], one["description"], one["parameters"], _SOURCE) for one in record["tools"]]
            self._calls.offer(tools)
            record_if_changed(turn.recorder, [PromptSection(_SOURCE, record["system"])], tuple(tools))
            self._publish(events.StepStart())
        await self._allow_request(record)
        return await self._handle(await self._read_answer())

    async def _read_answer(self) -> Json:
        """Record the answer as it streams, and return the record that ends it."""
        provider, model = self._provider, self._provider.model
        if isinstance(model, HostedModel):
            watchdog = model.watchdog(provider.sampling)
        else:
            watchdog = Watchdog(provider.name, math.inf if provider.local else PI_MODEL_TIMEOUT, model.window)
        with watchdog:
            while not _ends_answer(record := await self._pi.next()):
                watchdog.count(self._on_delta(record.get("assistantMessageEvent", {})))
        return record

    async def _allow_request(self, record: Json) -> None:
        if not self._provider.local:  # the endpoint records what reaches it
            self._publish(events.Request({**record["payload"], **self._provider.extra_fields}))
        self._sent, self._first_output = time.perf_counter(), 0.0
        await self._pi.answer(record, self._provider.extra_fields)

    def _on_delta(self, update: Json) -> str:
        kind = update.get("type", "")
        channel = _CHANNELS.get(kind)
        text: str = update.get("delta", "") if channel else ""
        if kind == "toolcall_start":
            channel, text = "tool_call", f"{update.get('toolName', '')} "
        self._reply_so_far += [text] if channel == "reply" else []
        if channel and text and not self._provider.local:
            self._first_output = self._first_output or time.perf_counter() - self._sent
            self._publish(events.Delta(text, channel))
        return text

    async def _on_output(self, message: Json) -> StopReason | None:
        self._reply_so_far.clear()
        if message["stopReason"] in ("error", "aborted"):
            self._fault = str(message.get("errorMessage") or message["stopReason"])[:2000]
            return None
        self._fault, local = None, self._provider.local
        finish: events.Finish = "length" if message["stopReason"] == "length" else "stop"
        await self._end_request(finish, message["usage"])
        parsed = local.parsed if local else messages.parsed_of(message)
        parsed = self._publish(with_runnable_calls(parsed, finish, self._turn.recorder))
        self._turn.reply, self._called = parsed.reply, bool(parsed.calls)
        if finish == "length":
            return "max_new_tokens"
        for call in parsed.calls:
            await self._calls.run(call)
        return "format_errors" if self._unreadable.record(parsed) == loop.MAX_UNREADABLE else None

    async def _end_request(self, finish: events.Finish, counts: Json) -> None:
        if not self._provider.local:
            seconds, usage = time.perf_counter() - self._sent, messages.usage_of(counts)
            cost = await self._provider.cost(usage, counts)
            self._publish(events.ModelEnd(finish, seconds, self._first_output or None, usage, cost))

    async def _new_messages(self) -> list[str]:
        """Return the messages that the model reads next, besides its calls' results."""
        turn, exchanges = self._turn, self._turn.recorder.conversation.exchanges
        known = exchanges[-1]
        if self._called:
            loop.warn_if_stuck(turn)
        if not (self._unreadable.ask_again() or turn.inbox.has_steering() or self._called) and turn.planning:
            await loop.review_plan(turn)
        turn.drain_inbox()
        new = [*takewhile(lambda exchange: exchange is not known, reversed(exchanges))][::-1]
        return [message.text for exchange in new for message in exchange.messages if isinstance(message, UserMessage)]

    async def _on_compaction(self, reason: str) -> None:
        """pi chooses what to summarise, and the same exchanges are hidden in our conversation."""
        recorder, local, kept = self._turn.recorder, self._provider.local, 0
        with recorder.between_steps():
            tokens = recorder.conversation.tokens
            self._publish(events.CompactionStart("window_full" if reason == "overflow" else "threshold", tokens))
            self._sent, self._first_output = time.perf_counter(), 0.0
            if local:
                local.aside = True
            while (record := await self._pi.next())["type"] != "compaction_end":
                if record["type"] == "request":
                    await self._allow_request(record)
                elif record["type"] == "kept":
                    kept = record["exchanges"]
            if local:
                local.aside = False
            if not (result := record.get("result")):
                self._publish(events.Notice("pi.not_compacted", {"cause": record.get("errorMessage") or "-"}))
                return
            await self._end_request("stop", result.get("usage") or {})
            if _EMPTY_SUMMARY.search(result["summary"]):
                raise GlasshoundError("turn.no_summary")
            hidden = recorder.conversation.exchanges[: -kept or None]
            summary = self._turn.translate("turn.summary", summary=result["summary"])
            self._publish(events.Compaction("summarization", tuple(exchange.seq for exchange in hidden), summary))


def _ends_answer(record: Json) -> bool:
    if record["type"] == "message_end":
        return bool(record["message"]["role"] == "assistant")
    return record["type"] in ("request", "agent_settled")
