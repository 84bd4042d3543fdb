"""Constrained decoding that keeps a tool call valid. The output is free until a call begins."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from glasshound.core.messages import ToolSpec
from glasshound.models.local.families.base import Family
from glasshound.models.local.families.schema_to_lark import LOOSE
from glasshound.models.local.tokenizer import Vocabulary


class Grammar:
    """Follows one step's tokens. The Lark grammar is not built until a call begins."""

    def __init__(self, family: Family, tools: Sequence[ToolSpec], vocabulary: Vocabulary, in_thought: bool) -> None:
        assert family.grammar
        self._rules = partial(family.grammar, tools, vocabulary.controls)
        self._parser, self._vocabulary = family.start_parser(tools, in_thought), vocabulary
        self._stops = frozenset(vocabulary.controls[name] for name in family.stops)
        self._special = frozenset(vocabulary.controls.values())
        self._waiting: list[int] = []  # tokens whose channel the parser does not know yet
        self._matcher: LLMatcher | None = None

    def take(self, id: int) -> bool:
        """Add the token to the output, unless it would break a call."""
        matcher = self._matcher or self._begin(id)
        if matcher is None or self._gave_up():
            return True
        if id in self._stops:
            return matcher.is_accepting()
        return (id < self._vocabulary.size and matcher.try_consume_tokens([id]) == 1) or self._gave_up()

    def allowed(self, size: int) -> NDArray[np.bool_]:
        """Return a mask of the tokens that `take` would accept. Call it only after a refusal."""
        assert self._matcher
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._gave_up():
            return np.ones(size, np.bool_)
        allowed = np.unpackbits(bits, count=size, bitorder="little").astype(np.bool_)
        allowed[list(self._stops)] = self._matcher.is_accepting()
        return allowed

    def _gave_up(self) -> bool:
        """Tell whether the rest is unconstrained: the schema is too large for llguidance, or the rules say so."""
        assert self._matcher
        return self._matcher.is_error() or self._matcher.get_capture(LOOSE) is not None

    def _begin(self, id: int) -> LLMatcher | None:
        """If this token shows that a call has begun, return a matcher that has read the call's earlier tokens."""
        self._waiting.append(id)
        channels = self._parser.feed(self._vocabulary.decode([id]), id in self._special)
        if "tool_call" in channels:
            self._match(self._waiting[channels.index("tool_call") : -1])
        del self._waiting[: len(channels)]
        return self._matcher

    def _match(self, begun: list[int]) -> None:
        self._matcher = LLMatcher(_tokenizer(self._vocabulary, min(self._stops)), self._rules(), log_level=0)
        self._matcher.consume_tokens(begun)


class _Tokens:
    """A vocabulary in the shape that llguidance asks for."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, stop: int) -> None:
        self._vocabulary = vocabulary
        self.eos_token_id = stop
        self.tokens = [vocabulary.bytes_of(id) for id in range(vocabulary.size)]
        self.special_token_ids = list(vocabulary.controls.values())

    def __call__(self, text: str) -> list[int]:
        return [id for id, _ in self._vocabulary.encode(text)]


@lru_cache(maxsize=1)
def _tokenizer(vocabulary: Vocabulary, stop: int) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Tokens(vocabulary, stop)))
