"""Converts between text and token ids."""

import codecs
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import assert_never

from tokenizers import AddedToken, Encoding, Tokenizer

from glasshound.core.events import Share
from glasshound.core.i18n import well_formed
from glasshound.models.local.prompt import Control, Generated, MediaSlot, PromptPart, Text

# A byte-level vocabulary spells a printable byte as itself, and the others with letters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTES = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + index): byte for index, byte in enumerate(_UNPRINTABLE)}
ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
TAG = re.compile(r"<.+>")


class Vocabulary(ABC):
    controls: dict[str, int]  # the control tokens' ids
    size: int
    longest: int  # the length of the longest token, in characters

    @abstractmethod
    def encode(self, text: str) -> list[tuple[int, int]]:
        """Return each token's id and character offset. Text that spells a control token stays text."""

    @abstractmethod
    def bytes_of(self, id: int) -> bytes: ...

    def decode(self, ids: Sequence[int]) -> str:
        """Bytes that make no whole character are shown as `\\xe6`."""
        return b"".join(map(self.bytes_of, ids)).decode(errors="backslashreplace")

    def agrees_with(self, other: "Vocabulary") -> bool:
        return self.size == other.size and all(self.bytes_of(id) == other.bytes_of(id) for id in range(self.size))


class JsonVocabulary(Vocabulary):
    """The vocabulary in a `tokenizer.json`."""

    def __init__(self, tokenizer_json: bytes) -> None:
        self._tokenizer = Tokenizer.from_buffer(tokenizer_json)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # Some control tokens, such as <tool_call>, are not flagged as special.
        added = self._tokenizer.get_added_tokens_decoder().values()
        tags = [token.content for token in added if not token.special and TAG.fullmatch(token.content)]
        self._tokenizer.add_special_tokens([AddedToken(tag, special=True, normalized=False) for tag in tags])
        self._tokenizer.encode_special_tokens = True  # text that spells a control token stays text
        self._added = self._tokenizer.get_added_tokens_decoder()
        self.controls = {token.content: id for id, token in self._added.items() if token.special}
        self._control_ids = frozenset(self.controls.values())
        self._byte_level = not getattr(self._tokenizer.model, "byte_fallback", False)
        self.size = self._tokenizer.get_vocab_size()
        self.longest = max(map(len, self._tokenizer.get_vocab()), default=0)

    def encode(self, text: str) -> list[tuple[int, int]]:
        encoding = self._encoding(text := well_formed(text))
        tokens = []
        for id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if id in self._control_ids:  # merges can also produce a control token
                tokens += [(part, start) for letter in text[start:end] for part in self._encoding(letter).ids]
            else:
                tokens.append((id, start))
        return tokens

    def _encoding(self, text: str) -> Encoding:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def bytes_of(self, id: int) -> bytes:
        if id in self._added:
            return str(self._added[id].content).encode()
        token: str = self._tokenizer.id_to_token(id) or ""
        if self._byte_level:
            return bytes(BYTES[letter] for letter in token)
        # A byte-fallback vocabulary has plain text with ▁ for a space, and single bytes for everything else.
        return bytes.fromhex(byte[1]) if (byte := ONE_BYTE.fullmatch(token)) else token.replace("▁", " ").encode()


class Detokenizer:
    """Decodes one token at a time. A character that spans tokens comes with the last of them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def add(self, id: int) -> str:
        return self._decoder.decode(self._vocabulary.bytes_of(id))


def encode(parts: Sequence[PromptPart], vocabulary: Vocabulary) -> tuple[list[int], tuple[Share, ...]]:
    """Return a prompt's ids, and how many of them each source takes."""
    tokens = list(_tokens(parts, vocabulary))
    shares = Counter(source for _, source in tokens)
    return [id for id, _ in tokens], tuple(Share(source, count) for source, count in shares.items())


def _tokens(parts: Sequence[PromptPart], vocabulary: Vocabulary) -> Iterator[tuple[int, str]]:
    for _, run in groupby(parts, type):
        texts = []
        for part in run:
            match part:
                case Control(name):
                    yield vocabulary.controls[name], "template"
                case Generated(ids):
                    yield from ((id, "model") for id in ids)
                case MediaSlot(media, controls=names):
                    yield from ((vocabulary.controls[name], f"media:{media.name}") for name in names)
                case Text():
                    texts.append(part)
                case _:
                    assert_never(part)
        # Neighbouring texts are tokenised as one, as they were in training.
        ends = list(accumulate(len(part.text) for part in texts))
        for id, start in vocabulary.encode("".join(part.text for part in texts)):
            yield id, texts[bisect_right(ends, start)].source
