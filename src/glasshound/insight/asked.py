"""What a step asked its model, and what the model wrote."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import takewhile

from glasshound.core import events
from glasshound.core.messages import Sampling
from glasshound.core.words import GlasshoundError
from glasshound.insight.moment import before, tokens_of
from glasshound.insight.sifting import events_of
from glasshound.journal.conversation import Conversation
from glasshound.journal.store import Journal


@dataclass
class Asked:
    session: str
    step: int
    start: events.RunStart
    conversation: Conversation  # as the request held it
    tokens: Sequence[events.Token]  # a local model's
    parsed: events.Parsed
    end: events.ModelEnd | None = None
    sampling: Sampling | None = None  # a local model records its own
    altered_by: str | None = None  # a plugin that changed the messages on their way


def asked_in(journal: Journal, session: str, step: int) -> Asked:
    moment = before(journal, session, step)
    if moment.start.harness != "native":
        raise GlasshoundError("why.other_harness", step=step, harness=moment.start.harness)
    tokens = tokens_of(journal, session, moment)
    asked = Asked(session, step, moment.start, moment.conversation, tokens, events.Parsed("", "", ()))
    answered = False
    later = journal.packed_events(session, moment.seq + 1, skip=(*events.STREAMED, events.Request, events.Context))
    for event in takewhile(lambda event: not isinstance(event, events.StepStart | events.RunEnd), later):
        match event:
            case events.Parsed():
                asked.parsed, answered = event, True
            case events.ModelEnd() if not answered:
                asked.end = event
            case events.Compaction() if not answered:  # the first attempt did not fit
                asked.conversation.apply(event)
            case events.MediaDropped():  # recorded only once the request has worked without the file
                asked.conversation.apply(event)
            case events.PluginAction(action="changed_messages"):
                asked.altered_by = event.plugin
    if not (tokens or asked.parsed.calls or asked.parsed.reply.strip()):
        raise GlasshoundError("why.no_output", step=step)
    if tokens:
        asked.sampling = _local_sampling(journal, session, step, moment.start)
    return asked


def _local_sampling(journal: Journal, session: str, step: int, start: events.RunStart) -> Sampling | None:
    """The settings may have changed since, and thinking shapes the prompt."""
    found = events_of(journal, session, events.ModelInfo, after=start.seq)
    infos = [info for info in found if info.step and info.step <= step]
    return Sampling(**{part.name: infos[-1].decoding.get(part.name) for part in fields(Sampling)}) if infos else None
