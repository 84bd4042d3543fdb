"""Runs one step on a loaded checkpoint: renders the prompt, calls the backend and yields the events."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, ModelInfo, Share
from glasshound.core.messages import Message, ModelMessage, Sampling, ToolMessage
from glasshound.core.settings import Settings
from glasshound.models.base import ContextOverflowError, ModelRequest, media_bytes
from glasshound.models.local.backends.base import MIN_ROOM, Backend, GenerateRequest, Scored
from glasshound.models.local.families.base import Family
from glasshound.models.local.forced_prefix import ForcedCall, generate_after, samples_of
from glasshound.models.local.grammar import Grammar
from glasshound.models.local.prompt import Control, Generated, MediaInput, MediaSlot, PromptPart, Text
from glasshound.models.local.to_events import EventBuilder, context_of
from glasshound.models.local.tokenizer import Vocabulary, encode
from glasshound.models.local.worker import InferenceJob

MAX_SPECIAL_TOKENS = 200  # some vocabularies reserve thousands
MAX_NEW_TOKENS = 1024


@dataclass(frozen=True)
class Runner:
    family: Family
    vocabulary: Vocabulary
    backend: Backend

    def step(self, request: ModelRequest, author: str, settings: Settings, job: InferenceJob) -> Iterator[Event]:
        sampling, parts, slots = self._render(request, author)
        limit = sampling.max_new_tokens or MAX_NEW_TOKENS
        prompt, shares = self._encode(parts, room=min(limit, MIN_ROOM))
        if request.forced_prefix or not (request.messages and isinstance(request.messages[-1], ToolMessage)):
            yield self._info(sampling, settings, job)

        last_control = next(part.name for part in reversed(parts) if isinstance(part, Control))
        in_thought = last_control in self.family.thinking_tags[:1]
        stops = frozenset(self.vocabulary.controls[name] for name in self.family.stops)
        grammar = None
        if (settings.grammar or request.must_call) and request.tools and self.family.grammar:
            kind = ForcedCall if request.must_call else Grammar
            grammar = kind(self.family, request.tools, self.vocabulary, in_thought)
        asked = GenerateRequest(
            ids=prompt,
            sampling=sampling,
            limit=min(limit, self.backend.window - len(prompt)),
            stops=stops,
            settings=settings,
            media=_inputs(slots, request),
            grammar=grammar,
        )
        context = partial(context_of, prompt, slots, shares, self.vocabulary)
        generate = partial(self.backend.generate, job=job)
        prefix = request.forced_prefix and samples_of(request.forced_prefix, self.vocabulary, stops)
        outputs = generate_after(prefix, asked, generate) if prefix else generate(asked)
        parser = self.family.start_parser(request.tools, in_thought)
        yield from EventBuilder(self.vocabulary, parser).build(outputs, context, stops, author)

    def score(
        self, request: ModelRequest, ids: Sequence[int], author: str, settings: Settings, job: InferenceJob
    ) -> Scored:
        if max(ids) >= self.vocabulary.size:
            raise GlasshoundError("why.other_vocabulary")
        sampling, parts, slots = self._render(request, author)
        prompt, _ = self._encode(parts, room=len(ids))
        asked = GenerateRequest(prompt, sampling, len(ids), frozenset(), settings, media=_inputs(slots, request))
        return self.backend.score(asked, ids, job)

    def _render(self, request: ModelRequest, author: str) -> tuple[Sampling, list[PromptPart], list[MediaSlot]]:
        chosen = {name: value for name, value in asdict(request.sampling).items() if value is not None}
        chosen.setdefault("max_new_tokens", MAX_NEW_TOKENS)
        sampling = replace(self.family.sampling, **chosen)
        messages = [_as_seen_by(author, message) for message in request.messages]
        parts = list(self.family.render(replace(request, messages=messages, sampling=sampling)))
        if slots := [part for part in parts if isinstance(part, MediaSlot)]:
            # A placeholder that the model wrote itself would be taken for a file's.
            placeholders = {self.vocabulary.controls.get(one.placeholder) for one in self.family.modalities.values()}
            for index, part in enumerate(parts):
                if isinstance(part, Generated):
                    parts[index] = Generated([id for id in part.ids if id not in placeholders])
        return sampling, parts, slots

    def _info(self, sampling: Sampling, settings: Settings, job: InferenceJob) -> ModelInfo:
        architecture, files = self.backend.describe(settings, job)
        decoding = asdict(sampling) | {"grammar": settings.grammar, "speculation": settings.speculation}
        counts = {"vocabulary": self.vocabulary.size, "special_tokens": len(self.vocabulary.controls)}
        return ModelInfo(
            backend=self.backend.name,
            family=self.family.key,
            window=self.backend.window,
            architecture=counts | architecture,
            decoding={name: value for name, value in decoding.items() if value is not None},
            special_tokens=self._special_tokens(),
            files=files,
        )

    def _special_tokens(self) -> dict[str, int]:
        """Keep first those that the family uses, and last the numbered ones, which are mostly reserved."""
        controls, used = self.vocabulary.controls, {*self.family.control_tokens, *self.family.stops}
        ranked = sorted(controls, key=lambda name: (name not in used, any(map(str.isdigit, name)), controls[name]))
        return {name: controls[name] for name in sorted(ranked[:MAX_SPECIAL_TOKENS], key=controls.__getitem__)}

    def _encode(self, parts: list[PromptPart], room: int) -> tuple[list[int], tuple[Share, ...]]:
        available = self.backend.window - room
        # Text that cannot fit even in the longest tokens is refused without being tokenised.
        if sum(len(part.text) for part in parts if isinstance(part, Text)) <= available * self.vocabulary.longest:
            ids, shares = encode(parts, self.vocabulary)
            if len(ids) <= available:
                return ids, shares
        raise ContextOverflowError("local.window_full", window=self.backend.window)


def _inputs(slots: Sequence[MediaSlot], request: ModelRequest) -> list[MediaInput]:
    files = (slot.media for slot in slots)
    return [MediaInput(file.kind, file.media_type, file.digest, media_bytes(request, file)) for file in files]


def _as_seen_by(author: str, message: Message) -> Message:
    """Drop another model's thinking and token ids."""
    if isinstance(message, ModelMessage) and message.author != author:
        return replace(message, thinking="", echo={})
    return message
