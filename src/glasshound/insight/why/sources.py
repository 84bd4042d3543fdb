"""Splits a request into its sources, and rebuilds it without one of them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal

from msgspec import Struct

from glasshound.core.events import Fork, RunStart
from glasshound.core.messages import Media, Message, ModelMessage, PromptSection, ToolMessage, UserMessage
from glasshound.journal.conversation import (
    IMAGE_TOKENS,
    Conversation,
    as_attached,
    estimate_message,
    estimate_struct,
    estimate_tokens,
)
from glasshound.journal.queries import events_of
from glasshound.journal.store import Journal
from glasshound.models.base import ModelRequest

SourceKind = Literal["system", "tool", "tools", "prompt", "attachment", "note", "summary", "reply", "result", "rest"]
LEFT_OUT = "(left out)"  # providers refuse an empty message, and a call with no result
EXCERPT = 200  # characters
_KINDS: dict[str, SourceKind] = {"user": "prompt", "harness": "note", "summary": "summary"}


class Source(Struct, frozen=True, omit_defaults=True):
    kind: SourceKind
    tokens: int  # an estimate
    name: str = ""  # of a prompt section, a tool or a file
    excerpt: str = ""
    turn: int | None = None
    step: int | None = None
    call_id: str | None = None
    count: int | None = None  # of the tools or sources that it stands for


@dataclass(frozen=True)
class _Cut:
    """What to remove: prompt sections, tools, or a message's text range and media."""

    sections: Collection[str] = ()
    tools: Collection[str] = ()
    message: Message | None = None
    text: range = range(0)
    media: Collection[Media] = ()


@dataclass(frozen=True, eq=False)
class Part:
    source: Source
    cuts: Sequence[_Cut]


def instruction_parts(request: ModelRequest, called: Collection[str]) -> Iterator[Part]:
    """A tool that the step called is its own source, since its schema would hide the effect of the others."""
    for name in dict.fromkeys(section.source for section in request.system):
        text = "\n\n".join(section.text for section in request.system if section.source == name)
        yield Part(Source("system", estimate_tokens(text), name, text[:EXCERPT]), [_Cut(sections={name})])
    for tool in request.tools:
        if tool.name in called:
            yield Part(Source("tool", estimate_struct(tool), tool.name), [_Cut(tools={tool.name})])
    if others := {tool.name: estimate_struct(tool) for tool in request.tools if tool.name not in called}:
        source = Source("tools", sum(others.values()), excerpt=", ".join(others)[:EXCERPT], count=len(others))
        yield Part(source, [_Cut(tools=others)])


def message_parts(journal: Journal, session: str, conversation: Conversation, request: ModelRequest) -> Iterator[Part]:
    as_sent = dict(zip(conversation.messages, request.messages, strict=True))
    forked = {fork.turn: fork.attached for fork in events_of(journal, session, Fork) if fork.attached is not None}
    for exchange in conversation.exchanges:
        began = journal.event(session, exchange.seq)
        turn, step = exchange.turn, began.step if began else None
        for message in map(as_sent.__getitem__, exchange.messages):
            if isinstance(message, ToolMessage):
                size = estimate_message(message)
                source = Source("result", size, message.name, message.text[:EXCERPT], turn, step, message.call_id)
                yield Part(source, [_Cut(message=message, text=range(len(message.text)), media=message.media)])
            elif isinstance(message, UserMessage):
                attached = forked.get(turn, began.attached) if isinstance(began, RunStart) else ()
                yield from _user_parts(message, turn, attached)
            elif words := (message.reply.strip() or message.thinking.strip()):
                size = estimate_tokens(message.thinking + message.reply)
                yield Part(Source("reply", size, "", words[:EXCERPT], turn, step), [_Cut(message=message)])


def _user_parts(message: UserMessage, turn: int | None, attached: Sequence[PromptSection]) -> Iterator[Part]:
    blocks = [as_attached(file) for file in attached]
    index = message.text.rindex("".join(blocks))  # with no file, the end
    if preface := message.text[: message.preface]:
        source = Source("note", estimate_tokens(preface), excerpt=preface[:EXCERPT], turn=turn)
        yield Part(source, [_Cut(message=message, text=range(message.preface))])
    if (typed := message.text[message.preface : index]).strip():
        source = Source(_KINDS[message.source], estimate_tokens(typed), excerpt=typed[:EXCERPT], turn=turn)
        yield Part(source, [_Cut(message=message, text=range(message.preface, index))])
    for file, block in zip(attached, blocks, strict=True):
        source = Source("attachment", estimate_tokens(block), file.source, file.text[:EXCERPT], turn)
        yield Part(source, [_Cut(message=message, text=range(index, index := index + len(block)))])
    for media in message.media:
        source = Source("attachment", IMAGE_TOKENS, media.name, turn=turn)
        yield Part(source, [_Cut(message=message, media={media})])


def limit_parts(limit: int, instructions: Sequence[Part], messages: Sequence[Part]) -> list[Part]:
    """Keep the latest prompt, the newest messages and the largest instructions separate, and merge the rest."""
    parts = [*instructions, *messages]
    if len(parts) <= limit:
        return parts
    newest = list(reversed(messages))
    prompt = [part for part in newest if part.source.kind == "prompt"][:1]
    largest = sorted(instructions, key=lambda part: -part.source.tokens)
    alternating = (part for pair in zip_longest(newest, largest) for part in pair if part and part not in prompt)
    apart = set([*prompt, *alternating][: limit - 1])
    rest = [part for part in parts if part not in apart]
    source = Source("rest", sum(part.source.tokens for part in rest), count=len(rest))
    return [Part(source, [cut for part in rest for cut in part.cuts]), *(part for part in parts if part in apart)]


def without(request: ModelRequest, part: Part) -> ModelRequest:
    """Every message keeps its place, so that roles still alternate and each call still has its result."""
    sections = {name for cut in part.cuts for name in cut.sections}
    tools = {name for cut in part.cuts for name in cut.tools}
    cuts: dict[Message | None, list[_Cut]] = {}
    for cut in part.cuts:
        cuts.setdefault(cut.message, []).append(cut)
    return replace(
        request,
        system=[section for section in request.system if section.source not in sections],
        tools=[tool for tool in request.tools if tool.name not in tools],
        messages=[_cut(message, cuts[message]) if message in cuts else message for message in request.messages],
    )


def _cut(message: Message, cuts: Sequence[_Cut]) -> Message:
    if isinstance(message, ModelMessage):  # without `author` and `echo`, which would bring the text back
        return ModelMessage("" if message.calls else LEFT_OUT, calls=message.calls)
    text, gone = message.text, {media for cut in cuts for media in cut.media}
    for span in sorted((cut.text for cut in cuts), key=lambda span: -span.start):
        text = text[: span.start] + text[span.stop :]
    media = tuple(media for media in message.media if media not in gone)
    text = text if text.strip() else LEFT_OUT
    if isinstance(message, ToolMessage):
        return replace(message, text=text, media=media, rules=())
    return replace(message, text=text, media=media, preface=0)
