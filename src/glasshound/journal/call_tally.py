"""What a turn's calls came to: the files that they changed, and those that were refused."""

from dataclasses import dataclass, field
from typing import NamedTuple

from glasshound.core.events import ApprovalRequest, Event, ToolCall, ToolResult


class RefusedCall(NamedTuple):
    call: ToolCall
    request: ApprovalRequest | None  # None if nobody was to be asked
    result: ToolResult


@dataclass
class CallTally:
    changed: set[str] = field(default_factory=set)
    refused: list[RefusedCall] = field(default_factory=list)
    _calls: dict[str, ToolCall] = field(default_factory=dict)  # those with no result yet
    _requests: dict[str, ApprovalRequest] = field(default_factory=dict)

    def apply(self, event: Event) -> None:
        match event:
            case ToolCall():
                self._calls[event.call_id] = event
            case ApprovalRequest(agent=None):
                self._requests[event.call_id] = event
            case ToolResult():
                call, request = self._calls.pop(event.call_id, None), self._requests.pop(event.call_id, None)
                self.changed.update(event.changed)
                if event.outcome == "refused":
                    self.refused.append(RefusedCall(call or ToolCall(event.call_id, event.name, {}), request, event))

    def include(self, sub_agent: "CallTally") -> None:
        self.changed |= sub_agent.changed
        self.refused += sub_agent.refused
