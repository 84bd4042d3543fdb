"""A session in the Agent Trajectory Interchange Format, which Harbor reads."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from math import log
from typing import assert_never

import msgspec

from glasshound.core import events
from glasshound.core.messages import Json, Media, ModelMessage, ToolMessage, UserMessage
from glasshound.insight.export.bundle import BOOKKEEPING, Bundle
from glasshound.journal.conversation import Conversation, as_attached
from glasshound.journal.masking import MASKED_ID
from glasshound.journal.store import Journal
from glasshound.journal.usage import UsageTotals

SCHEMA = "ATIF-v1.8"
_TOTALS = {f"total_{name}": name for name in ("prompt_tokens", "completion_tokens", "cached_tokens")}
_PASSED_OVER = (
    *events.STREAMED, *BOOKKEEPING, events.Request, events.ModelInfo, events.Context, events.ToolCall,
    events.CompactionStart, events.SubAgentStart, events.SubAgentChanges, events.Error, events.RunEnd,
)  # fmt: skip


def lines(journal: Journal, session: str) -> Iterator[bytes]:
    trajectory = _Trajectory(Bundle(journal, session), session).build()
    yield msgspec.json.format(msgspec.json.encode(trajectory)) + b"\n"


class _Trajectory:
    def __init__(self, bundle: Bundle, session: str) -> None:
        self._bundle, self._session = bundle, session
        self._steps: list[Json] = []
        self._agent: Json = {}
        self._tools: dict[str, Json] = {}
        self._conversation, self._usage = Conversation(), UsageTotals()
        self._prompt: Json = {}  # the step that holds the turn's prompt
        self._answer: Json = {}  # the model's latest step
        self._tokens: list[events.Token | events.ReportedToken] = []
        self._summaries: list[Json] = []
        self._results: dict[str, Json] = {}  # by call
        self._embedded: set[str] = set()  # the calls that skills made
        self._children: dict[str, str] = {}  # each sub-agent's session, by the call that started it
        for event in bundle.histories[session]:
            if isinstance(event, events.Token):
                self._tokens.append(event)
            elif isinstance(event, events.Delta):
                self._tokens += event.tokens
            elif not isinstance(event, events.STREAMED):
                self._conversation.apply_without_estimates(event)
                self._apply(event)

    def build(self) -> Json:
        for step in self._steps:
            if step["extra"].get("turn") in self._conversation.rewound:
                step["extra"]["rewound"] = True
        children = dict.fromkeys(self._children.values())
        return _present(
            schema_version=SCHEMA,
            session_id=self._bundle.session,
            trajectory_id=self._session,
            agent=_present(**self._author(), **self._agent, tool_definitions=[*self._tools.values()] or None),
            steps=self._steps,
            final_metrics=self._totals(),
            subagent_trajectories=[_Trajectory(self._bundle, one).build() for one in children] or None,
        )

    def _author(self) -> Json:
        about = self._agent.get("extra", {})
        if about.get("harness") == "watch":  # credit the watched program
            return {"name": about["agent"], "version": "unknown"}
        return {"name": "glasshound", "version": version("glasshound")}

    def _totals(self) -> Json:
        metrics = [step["metrics"] for step in self._steps if "metrics" in step]
        counts = {total: [one[name] for one in metrics if name in one] for total, name in _TOTALS.items()}
        # ATIF's token totals cover only the steps. Like its cost, `extra` includes sub-agents and summaries.
        usage = self._usage
        tokens = {"prompt": usage.input_tokens, "completion": usage.output_tokens, "cached": usage.cache_read_tokens}
        everything = {f"all_{name}_tokens": count for name, count in tokens.items()}
        return _present(
            **{total: sum(each) for total, each in counts.items() if each},
            total_cost_usd=usage.cost if usage.requests and not usage.unpriced else None,
            total_steps=len(self._steps),
            extra=everything if usage.requests > usage.unmeasured else None,
        )

    def _add(self, event: events.Event, source: str, message: str, **extra: object) -> Json:
        step = _present(
            step_id=len(self._steps) + 1,
            timestamp=datetime.fromtimestamp(event.time, UTC).isoformat(),
            source=source,
            message=message,
            is_copied_context=event.session != self._session or None,
            extra=_present(event=event.type, turn=event.turn, **extra),
        )
        self._steps.append(step)
        return step

    def _apply(self, event: events.AnyEvent) -> None:
        match event:
            case events.RunStart():
                self._agent = {"model_name": event.model, "extra": {"agent": event.agent, "harness": event.harness}}
                self._prompt = self._add(event, "user", "", media=_media(event.media))
                self._set_prompt(event.prompt)
            case events.PromptChanged():
                self._set_prompt(event.prompt)
            case events.Fork():
                self._fork(event)
            case events.Instructions():
                self._add_system(event)
            case events.StepStart() | events.Retry():
                self._tokens = []
                self._answer = {} if isinstance(event, events.StepStart) else self._answer
            case events.ModelEnd() | events.SubAgentUsage():
                self._count(event)
            case events.Parsed():
                self._answer_of(event).update(_output(event))
            case events.SubAgentStart() if self._bundle.histories[event.child]:
                self._children[event.call_id] = event.child
            case events.ToolCall(embedded_in=str()):
                self._embedded.add(event.call_id)
            case events.ToolResult():
                self._add_result(event)
            case events.Steering():
                self._add(event, "user", event.text)
            case events.Reminder() | events.FolderRules() | events.MediaDropped():
                self._add(event, "system", event.observation)
            case events.Orientation():  # the model reads it in the prompt's message
                self._prompt.get("extra", {})["orientation"] = event.observation
            case events.Compaction():
                self._compact(event)
            case events.ResultsCleared():
                self._add(event, "system", "", results_cleared=event.notes)
            case events.Rewind():
                self._add(event, "system", event.observation, rewound_turns=event.rewound, undid_files=event.files)
            case events.HistoryEdit():
                self._add(event, "system", "", action=event.action, exchanges_hidden=len(event.hidden))
            case events.Error() if self._prompt:
                self._prompt["extra"]["error"] = event.code
            case events.RunEnd() if self._prompt:
                self._prompt["extra"]["stop_reason"] = event.stop_reason
            case _ if not isinstance(event, _PASSED_OVER):
                assert_never(event)

    def _set_prompt(self, prompt: str) -> None:
        if start := self._conversation.running:
            self._prompt["message"] = prompt + "".join(map(as_attached, start.attached))

    def _fork(self, fork: events.Fork) -> None:
        """Rewrite the inherited steps to what this session's model read."""
        self._agent = {"model_name": fork.model, "extra": {**self._agent.get("extra", {}), "agent": fork.agent}}
        self._agent["extra"]["forked_from"] = {"session": fork.ancestor, "step": fork.at}
        if fork.prompt is not None:
            self._set_prompt(fork.prompt)
        if fork.media is not None and self._prompt:
            self._prompt["extra"].pop("media", None)
            self._prompt["extra"] |= {"media": _media(fork.media)} if fork.media else {}
        for call_id in fork.results.keys() & self._results.keys():
            self._results[call_id]["content"] = fork.results[call_id]

    def _add_system(self, event: events.Instructions) -> None:
        for tool in event.tools:
            self._tools[tool.name] = {"type": "function", "function": tool.function}
        step = self._add(event, "system", "\n\n".join(part.text for part in event.system))
        step["extra"].pop("turn", None)  # they outlast a rewind
        if self._steps == [self._prompt, step]:  # they are recorded after the prompt, and read before it
            self._steps.reverse()
            step["step_id"], step["timestamp"], self._prompt["step_id"] = 1, self._prompt["timestamp"], 2

    def _answer_of(self, event: events.Event) -> Json:
        if not self._answer:
            self._answer = self._add(event, "agent", "", step=event.step)
            self._answer["model_name"] = self._agent.get("model_name")
        return self._answer

    def _count(self, end: events.ModelEnd | events.SubAgentUsage) -> None:
        """Inherited requests were paid for by the ancestor."""
        if end.session != self._session:
            return
        self._usage.add(end)
        if isinstance(end, events.ModelEnd) and end.step is None:
            self._summaries.append(_metrics(end, ()))
        elif isinstance(end, events.ModelEnd):
            self._answer_of(end).update(metrics=_metrics(end, self._tokens), llm_call_count=1)

    def _add_result(self, event: events.ToolResult) -> None:
        if event.call_id in self._embedded:  # its output is in the skill's text, and no step of the model made it
            return
        child = self._children.get(event.call_id)
        result = self._results[event.call_id] = _present(
            source_call_id=event.call_id,
            content=event.observation,
            subagent_trajectory_ref=child and [{"trajectory_id": child, "session_id": self._bundle.session}],
            extra=_present(outcome=event.outcome, seconds=event.seconds, media=_media(event.shown)),
        )
        caller = next(step for step in reversed(self._steps) if "tool_calls" in step)
        caller.setdefault("observation", {"results": []})["results"].append(result)

    def _compact(self, event: events.Compaction) -> None:
        """ATIF's boundary replaces all that came before, so what the model still reads follows it as copies."""
        boundary = {"type": "compaction", "boundary": "replace"}
        step = self._add(event, "system", "", context_management=boundary, requests=self._summaries or None)
        step["observation"], self._summaries = {"results": [{"content": event.observation}]}, []
        for message in (m for kept in self._conversation.exchanges if kept.seq != event.seq for m in kept.messages):
            match message:
                case UserMessage(text, source=source):
                    step = self._add(event, "user" if source == "user" else "system", text)
                case ModelMessage():
                    step = self._add(event, "agent", "")
                    step.update(_output(message))
                case ToolMessage(call_id, text=text):
                    results = step.setdefault("observation", {"results": []})["results"]
                    results.append({"source_call_id": call_id, "content": text})
            step["is_copied_context"] = True


def _output(output: ModelMessage | events.Parsed) -> Json:
    calls = [{"tool_call_id": c.id, "function_name": c.name, "arguments": c.arguments} for c in output.calls]
    return _present(message=output.reply, reasoning_content=output.thinking or None, tool_calls=calls or None)


def _metrics(end: events.ModelEnd, tokens: Sequence[events.Token | events.ReportedToken]) -> Json:
    usage, ids = end.usage, [token.id for token in tokens if isinstance(token, events.Token)]
    count = len(ids) or (usage and usage.output_tokens)  # a server may not report every token
    logprobs = [log(token.probability) for token in tokens if token.probability and token.probability > 0]
    return _present(
        prompt_tokens=usage and usage.input_tokens,
        completion_tokens=usage and usage.output_tokens,
        cached_tokens=usage and usage.cache_read_tokens,
        cost_usd=end.cost,
        completion_token_ids=ids if ids and MASKED_ID not in ids else None,
        logprobs=logprobs if count and len(logprobs) == count else None,
        extra=_present(
            seconds=end.seconds,
            finish=end.finish,
            cache_creation_input_tokens=usage and usage.cache_write_tokens,
            reasoning_tokens=usage and usage.thinking_tokens,
        ),
    )


def _media(files: Sequence[Media]) -> list[Json] | None:
    """Only name the files: ATIF links to files beside the export, and this export is one file."""
    return [{"name": media.name, "media_type": media.media_type} for media in files] or None


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
