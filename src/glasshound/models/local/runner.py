"""One step of an open checkpoint: from a request to what its backend is asked."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, ModelInfo, Share
from glasshound.core.messages import Media, Message, ModelMessage, ModelRequest, Sampling, ToolMessage
from glasshound.core.settings import Settings
from glasshound.models.base import ContextOverflowError
from glasshound.models.local.backends.base import LEAST_ROOM, Backend, GenerateRequest, MediaFile, Scored
from glasshound.models.local.families.base import Family
from glasshound.models.local.forced_prefix import ForcedCall, choices_of, continued
from glasshound.models.local.grammar import Grammar
from glasshound.models.local.media import context_of, spans_in, without_strays
from glasshound.models.local.prompt import Control, MediaSlot, PromptPart, Text
from glasshound.models.local.to_events import Reading
from glasshound.models.local.tokenizer import Vocabulary, encode
from glasshound.models.local.worker import InferenceJob

MOST_SPECIAL_TOKENS = 100  # some vocabularies reserve thousands
MAX_NEW_TOKENS = 1024


@dataclass(frozen=True)
class Runner:
    family: Family
    vocabulary: Vocabulary
    backend: Backend

    def step(self, request: ModelRequest, author: str, settings: Settings, job: InferenceJob) -> Iterator[Event]:
        sampling, parts, slots = self._rendered(request, author)
        limit = sampling.max_new_tokens or MAX_NEW_TOKENS
        prompt, shares = self._encoded(parts, room=min(limit, LEAST_ROOM))
        if request.forced_prefix or not (request.messages and isinstance(request.messages[-1], ToolMessage)):
            yield self._info(sampling, settings, job)

        in_thought = self._ends_in_thought(parts)
        parser = partial(self.family.start_parser, request.tools, in_thought)
        stops = frozenset(self.vocabulary.controls[name] for name in self.family.stops)
        grammar = None
        if (settings.grammar or request.must_call) and request.tools and self.family.grammar:
            rules = partial(self.family.grammar, request.tools, self.vocabulary.controls)
            grammar = Grammar(rules, parser(), self.vocabulary, stops)
            if request.must_call:
                after = self.family.thinking_tags[1] if in_thought else None
                grammar = ForcedCall(rules, parser(), self.vocabulary, stops, self.family.call_tag, after)
        clips = [_clip(slot.media, request) for slot in slots]
        ask = GenerateRequest(
            prompt, sampling, min(limit, self.backend.window - len(prompt)), stops, settings, clips, grammar
        )
        context = partial(context_of, prompt, spans_in(prompt, slots, self.vocabulary), shares, self.vocabulary)
        answer = partial(self.backend.generate, job=job)
        if begun := request.forced_prefix and choices_of(request.forced_prefix, self.vocabulary, stops):
            answer = partial(continued, begun, answer=answer)
        yield from Reading(self.vocabulary, parser(), ask, context, author).events(answer(ask))

    def score(
        self, request: ModelRequest, ids: Sequence[int], author: str, settings: Settings, job: InferenceJob
    ) -> Scored:
        if max(ids) >= self.vocabulary.size:
            raise GlasshoundError("why.other_vocabulary")
        sampling, parts, slots = self._rendered(request, author)
        prompt, _ = self._encoded(parts, room=len(ids))
        clips = [_clip(slot.media, request) for slot in slots]
        return self.backend.score(GenerateRequest(prompt, sampling, len(ids), frozenset(), settings, clips), ids, job)

    def _rendered(self, request: ModelRequest, author: str) -> tuple[Sampling, list[PromptPart], list[MediaSlot]]:
        chosen = {name: value for name, value in asdict(request.sampling).items() if value is not None}
        chosen.setdefault("max_new_tokens", MAX_NEW_TOKENS)
        sampling = replace(self.family.sampling, **chosen)
        messages = [_as_seen_by(author, message) for message in request.messages]
        parts = list(self.family.render(replace(request, messages=messages, sampling=sampling)))
        if slots := [part for part in parts if isinstance(part, MediaSlot)]:
            parts = without_strays(parts, self._placeholders())
        return sampling, parts, slots

    def _placeholders(self) -> set[int]:
        names = {sense.placeholder for sense in self.family.modalities.values()}
        return {id for name, id in self.vocabulary.controls.items() if name in names}

    def _info(self, sampling: Sampling, settings: Settings, job: InferenceJob) -> ModelInfo:
        architecture, files = self.backend.describe(settings, job)
        decoding = asdict(sampling) | {"grammar": settings.grammar, "speculation": settings.speculation}
        return ModelInfo(
            backend=self.backend.name,
            family=self.family.key,
            window=self.backend.window,
            architecture={"vocabulary": self.vocabulary.size} | architecture,
            decoding={name: value for name, value in decoding.items() if value is not None},
            special_tokens=dict(islice(self.vocabulary.controls.items(), MOST_SPECIAL_TOKENS)),
            files=files,
        )

    def _ends_in_thought(self, parts: list[PromptPart]) -> bool:
        return next(part.name for part in reversed(parts) if isinstance(part, Control)) in self.family.thinking_tags[:1]

    def _encoded(self, parts: list[PromptPart], room: int) -> tuple[list[int], tuple[Share, ...]]:
        most = self.backend.window - room
        # Text that cannot fit even in the longest tokens is refused without being tokenised.
        if sum(len(part.text) for part in parts if isinstance(part, Text)) <= most * self.vocabulary.longest:
            ids, shares = encode(parts, self.vocabulary)
            if len(ids) <= most:
                return ids, shares
        raise ContextOverflowError("local.window_full", window=self.backend.window)


def _clip(media: Media, request: ModelRequest) -> MediaFile:
    assert request.load_media, "a request with media must say how to load them"
    return MediaFile(media.kind, media.media_type, media.digest, request.load_media(media.digest))


def _as_seen_by(author: str, message: Message) -> Message:
    if isinstance(message, ModelMessage) and message.author != author:
        return replace(message, thinking="", echo={})
    return message
