"""A request as parts that each name their source. The text is the request's own: the events only say whose it is."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from glasshound.core import events
from glasshound.core.messages import Json, PromptSection, UserMessage, sections_of
from glasshound.insight.explain.request_blocks import Block, blocks_of
from glasshound.insight.explain.token_shares import MAX_SCALE, group_of, scaled
from glasshound.insight.media import media_of
from glasshound.journal.conversation import IMAGE_TOKENS, Conversation, as_attached, estimate_tokens

Age = Literal["old", "own", "new"]  # `own` is what the model wrote in the step before
_LINE_START, _LINE_END = re.compile(r"(\A|\n)\s*\Z"), re.compile(r"\s*(\n|\Z)")


@dataclass
class RequestPart:
    block: Block  # with only this part's text
    source: str  # as in `token_shares`
    age: Age
    tokens: int  # an estimate

    @property
    def group(self) -> str:
        return group_of(self.source)

    @property
    def label(self) -> str:
        """What it is: its group, or something more exact."""
        if self.block.kind in ("thinking", "call"):
            return self.block.kind
        if self.source in ("orientation", "transcript"):
            return self.source
        return "rules" if self.block.role == "tool" and self.group == "system" else self.group

    @property
    def detail(self) -> str:
        """Which of its kind it is, such as the file or the tool."""
        if self.label == "system":
            return "" if self.source == "system" else self.source
        return self.source.partition(":")[2] or self.block.name


def parts_of(request: events.Request, before: Json, earlier: Iterable[events.Event]) -> list[RequestPart]:
    """`before` is the body to compare with, and `earlier` has the events that led to the request."""
    sources, old = _Sources(earlier), Counter(blocks_of(before))
    old_system = "\n".join(block.text for block in old if (block.role, block.kind) == ("system", "text"))
    names: dict[str, str] = {}  # of the tools, by call
    parts = []
    for block in blocks_of(request.body):
        old[block] -= 1
        age: Age = "old" if old[block] >= 0 else "own" if block.role == "assistant" and before else "new"
        if block.kind == "call":
            names[block.call_id] = block.name
        elif block.kind == "result":
            block = replace(block, name=block.name or names.get(block.call_id, ""))
        elif block.file:
            block = replace(block, name=sources.files.get(block.file.digest, block.file.media_type))
        for section in sources.split(block) if request.step else [_of_summary_request(block)]:
            is_kept = (block.role, block.kind) == ("system", "text") and section.text in old_system
            own = block if section.text == block.text else replace(block, text=section.text)
            parts.append(RequestPart(own, section.source, "old" if is_kept else age, _estimate(own)))
    return parts


def fit_to(parts: Sequence[RequestPart], reported: int) -> int:
    """Scale the estimates to the provider's count. Return how much of it the request cannot account for."""
    size = sum(part.tokens for part in parts)
    if reported > size * MAX_SCALE:  # the provider holds a history of its own
        return reported - size
    sizes = {str(place): part.tokens for place, part in enumerate(parts)}
    for part, tokens in zip(parts, scaled(sizes, reported / size).values(), strict=True):
        part.tokens = tokens
    return 0


def _estimate(block: Block) -> int:
    if block.kind == "tool":  # its schema is indented only to be read
        return estimate_tokens(block.name + " ".join(block.text.split()))
    return IMAGE_TOKENS if block.file else estimate_tokens(block.text)


def _of_summary_request(block: Block) -> PromptSection:
    return PromptSection("system" if block.role == "system" else "transcript", block.text)


class _Sources:
    """All the text that the events show was given to the model, each piece with its source."""

    def __init__(self, earlier: Iterable[events.Event]) -> None:
        conversation = Conversation()
        self.files: dict[str, str] = {}  # names, by digest
        self._in_results: dict[str, PromptSection] = {}  # what a result holds besides the tool's output
        self._in_prompts: list[PromptSection] = []  # what a prompt holds besides the user's words
        for event in earlier:
            conversation.apply_without_estimates(event)
            self.files |= {media.digest: media.name for media in media_of(event)}
            match event:
                case events.FolderRules():
                    self._in_results[event.observation] = PromptSection(f"rules:{event.path}", event.observation)
                case events.RunStart() | events.Fork():
                    self._in_prompts += [
                        PromptSection(f"user:{f.source}", as_attached(f)) for f in event.attached or ()
                    ]
                case events.MediaDropped():
                    note = self._in_results[event.observation] = PromptSection("reminder", event.observation)
                    self._in_prompts.append(note)
                case events.PromptChanged():
                    self._in_prompts.append(PromptSection(f"user:{event.plugin}", event.prompt))
        self._system = conversation.instructions.system
        self._messages = {one.text: one for one in conversation.messages if isinstance(one, UserMessage)}
        self._sections = [section for message in self._messages.values() for section in sections_of(message)]

    def split(self, block: Block) -> Iterable[PromptSection]:
        if block.kind in ("tool", "file"):
            return [PromptSection(f"{'media' if block.file else 'tool'}:{block.name}", block.text)]
        if block.role == "assistant":
            return [PromptSection("model", block.text)]
        if block.role == "tool":
            return _split(block.text, self._in_results.values(), f"result:{block.name}")
        if block.role == "system":
            return _split(block.text, self._system, "unknown")
        return self._of_user(block.text)

    def _of_user(self, text: str) -> Iterator[PromptSection]:
        message = self._messages.get(text)
        for section in sections_of(message) if message else _split(text, self._sections, "unknown"):
            if section.source == "user":
                yield from _split(section.text, self._in_prompts, "user")
            elif section.source == "unknown":
                yield PromptSection(self._reworded(section.text), section.text)
            else:
                yield section

    def _reworded(self, text: str) -> str:
        """Find the source of a text that differs from its record, or that the protocol needed."""
        for section in self._sections:
            if section.source == "user" and f"\n{text}\n" in f"\n{section.text}\n":  # `watch` joins a prompt's blocks
                return "user"
            if section.source == "summary":  # pi introduces it in its own words
                lines = section.text.splitlines()
                if sum(len(line) for line in lines[1:] if line in text) > sum(map(len, lines[1:])) / 2:
                    return "summary"
        is_caption = "\n" not in text and text.endswith(tuple(self.files.values()))
        return "template" if is_caption else "unknown"


def _split(text: str, known: Iterable[PromptSection], otherwise: str) -> list[PromptSection]:
    """Cut the text where whole lines of it are a known section. Only white space between sections is dropped."""
    found = sorted(
        (start, -len(core), section.source)
        for section in known
        if (core := section.text.strip()) and (start := _find_lines(text, core)) >= 0
    )
    sections, position = [], 0
    for start, negative_length, source in found:
        if start >= position:
            end = start - negative_length
            sections += [PromptSection(otherwise, text[position:start]), PromptSection(source, text[start:end])]
            position = end
    sections.append(PromptSection(otherwise, text[position:]))
    return [section for section in sections if section.text.strip()] or [PromptSection(otherwise, text)]


def _find_lines(text: str, lines: str) -> int:
    start = -1
    while (start := text.find(lines, start + 1)) >= 0:
        if _LINE_START.search(text[max(start - 80, 0) : start]) and _LINE_END.match(text, start + len(lines)):
            break
    return start
