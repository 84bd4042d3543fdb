"""The real turn that the guide walks through, and the figures that its prose quotes."""

from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path
from typing import TypeVar, cast

import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.insight.explain.token_shares import group_of
from glasshound.journal.request_delta import DeltaCodec
from glasshound.ui.web.templating import duration, number, percent

RECORDING = Path(__file__).with_name("turn.jsonl")
E = TypeVar("E", bound=events.Event)

# The events that the guide's text describes, without the streamed ones.
EXPECTED_EVENTS = """
    run_start instructions
    step_start model_info context prefill model_end parsed
    tool_call approval_request approval tool_start tool_result
    step_start context prefill model_end parsed
    run_end
"""


class RecordedTurn:
    """One event a line, as `glasshound events` prints them."""

    def __init__(self, lines: bytes) -> None:
        self.events = [
            msgspec.convert(fields, events.TYPES[fields["type"]])
            for fields in msgspec.json.Decoder().decode_lines(lines)
        ]
        types = [event.type for event in self.events if not isinstance(event, events.STREAMED)]
        if types != EXPECTED_EVENTS.split():
            raise GlasshoundError("guide.other_turn", events=" ".join(types))
        (self.start,), (self.end,) = self.all(events.RunStart), self.all(events.RunEnd)
        (self.model,), self.parsed = self.all(events.ModelInfo), self.all(events.Parsed)[0]
        self.call = [token for token in self.all(events.Token) if token.step == self.parsed.step]

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def stored_events(
        self, session: str, after: int = 0, skip: Collection[type[events.Event]] = ()
    ) -> Iterator[events.AnyEvent]:
        packer = DeltaCodec()
        for event in self.events:
            packed = packer.pack(event)
            packer.unpack(packed)
            if event.seq > after and type(event) not in skip:
                yield cast(events.AnyEvent, packed)

    @property
    def runs(self) -> list[list[events.Event]]:
        return [list(run) for _, run in groupby(self.events, type)]

    @property
    def figures(self) -> dict[str, str]:
        (first, second), (cold, warm) = self.all(events.Context), self.all(events.Prefill)
        (instructions,), (result,) = self.all(events.Instructions), self.all(events.ToolResult)
        counts = {
            "steps": len(self.all(events.StepStart)),
            "events": len(self.events),
            "tools": len(instructions.tools),
            "vocabulary": self.model.architecture["vocabulary"],
            "parameters": self.model.architecture["parameters"],
            "layers": self.model.architecture["layers"],
            "first_tokens": first.tokens,
            "user_tokens": sum(share.tokens for share in first.shares if group_of(share.source) == "user"),
            "tool_tokens": sum(share.tokens for share in first.shares if group_of(share.source) == "tool"),
            "call_tokens": len(self.call),
            "reply_tokens": sum(token.step == second.step for token in self.all(events.Token)),
            "second_tokens": second.tokens,
            "cached_tokens": warm.cached,
            "new_tokens": warm.tokens,
        }
        times = {"first_prefill": cold.seconds, "second_prefill": warm.seconds, "tool_time": result.seconds or 0}
        return {
            **{name: number(count) for name, count in counts.items()},
            **{name: duration(seconds) for name, seconds in times.items()},
            "call_probability": percent(self.call[0].probability or 0),
            "model": self.start.model,
            "device": self.model.architecture["device"].upper(),
            "mode": self.start.mode,
            "tool": result.name,
            "word": result.observation.strip(),
            "stop_reason": self.end.stop_reason,
        }
