"""Reads the log-probabilities that a server reports, and matches their tokens to the text that it streams.

The two often differ. A server holds text back while it looks for a tag, drops the tags, and rewrites a call as JSON.
So a token goes on a delta only where its text is there, and text that no token accounts for goes on one without any.
"""

import codecs
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from glasshound.core.events import Alternative, Delta, ReportedToken
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json
from glasshound.models.hosted.protocol import as_objects, as_text

MAX_ALTERNATIVES = 20  # the most that a watched client may ask OpenAI for
_LOST = "\ufffd"  # stands for the bytes of an incomplete character


class TokenMatcher:
    """Follows one response."""

    def __init__(self) -> None:
        self.waiting: list[ReportedToken] = []  # those whose text has not come yet
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def match(self, deltas: Sequence[Delta], reported: object = None) -> Iterator[Delta]:
        """Yield the deltas of one chunk, split where their tokens begin and end. `reported` is the chunk's list."""
        deltas = [delta for delta in deltas if delta.text]
        tokens = [token for entry in as_objects(reported) if (token := self._read(entry))]
        self.waiting += _with_lost_characters(tokens, "".join(delta.text for delta in deltas))
        for index, delta in enumerate(deltas):
            if delta.channel == "tool_call" and _spell_calls(self.waiting, deltas[index:]):
                # The call is shown as the model wrote it, like a local model's.
                yield Delta(_text_of(self.waiting), "tool_call", tuple(self.waiting))
                self.waiting = []
                return
            yield from self._split(delta, is_last=index == len(deltas) - 1)

    def _read(self, entry: Json) -> ReportedToken | None:
        data, others = _bytes_of(entry), as_objects(entry.get("top_logprobs"))
        text = self._decoder.decode(data)
        probability = _probability_of(entry)
        # llama-server, which alone sends ids, fills in certainty for a token that a drafter guessed.
        if probability is None or (probability == 1 and "id" in entry and not others):
            return None
        top = [
            Alternative(_bytes_of(other).decode(errors="replace"), chance)
            for other in others[:MAX_ALTERNATIVES]
            if (chance := _probability_of(other)) is not None
        ]
        return ReportedToken(text, probability, tuple(sorted(top, key=lambda other: -other.probability)))

    def _split(self, delta: Delta, is_last: bool) -> Iterator[Delta]:
        tokens, text = self.waiting, delta.text
        written = _text_of(tokens)
        shown = text.rstrip(" ") if delta.channel == "tool_call" and text not in written else text  # after a name
        start = -1 if is_last and written.endswith(shown) else written.find(shown)
        # Count back from where the tokens end, as an offset into `text`. Those past its end belong to later text.
        end, last = len(written) - start if start >= 0 else len(shown), len(tokens)
        while last and (end > len(shown) or not tokens[last - 1].text):
            last -= 1
            end -= len(tokens[last].text)
        begin, first = end, last
        while first and begin >= 0 and text.endswith(tokens[first - 1].text, 0, begin):
            first -= 1
            begin -= len(tokens[first].text)
        self.waiting = tokens[last:]
        if first == last:
            yield delta
            return
        for piece, scored in ((text[:begin], []), (text[begin:end], tokens[first:last]), (text[end:], [])):
            if piece:
                yield Delta(piece, delta.channel, tuple(scored))


def _text_of(tokens: Sequence[ReportedToken]) -> str:
    return "".join([token.text for token in tokens])


def _bytes_of(entry: Json) -> bytes:
    """Prefer `bytes`, since `token` cannot hold part of a character."""
    if isinstance(numbers := entry.get("bytes"), list) and numbers:
        with suppress(TypeError, ValueError):
            return bytes(numbers)
    return well_formed(as_text(entry.get("token"))).encode()


def _probability_of(entry: Json) -> float | None:
    logprob = entry.get("logprob")
    if isinstance(logprob, bool) or not isinstance(logprob, int | float) or not logprob < 0.001:  # also NaN
        return None
    # Servers compute in single precision, so further digits would only fill the journal.
    return float(f"{math.exp(min(max(logprob, -9999), 0)):.7g}")


def _with_lost_characters(tokens: list[ReportedToken], text: str) -> list[ReportedToken]:
    """Ollama loses the bytes of a token that is part of a character. The chunk's text has the character whole."""
    lost = [index for index, token in enumerate(tokens) if _LOST in token.text]
    if not lost or _LOST in text or lost[-1] - lost[0] >= len(lost):
        return tokens
    before, parts, after = tokens[: lost[0]], tokens[lost[0] : lost[-1] + 1], tokens[lost[-1] + 1 :]
    head, tail = _text_of(before), _text_of(after)
    whole = text[len(head) : len(text) - len(tail)]
    if whole.isascii() or head + whole + tail != text:
        return tokens
    return [*before, *(replace(part, text="") for part in parts[:-1]), replace(parts[-1], text=whole), *after]


def _spell_calls(tokens: Sequence[ReportedToken], deltas: Sequence[Delta]) -> bool:
    """Whether each delta is a whole call, whose name and strings the tokens hold with nothing missing.

    With a token missing, a secret in the arguments would not be recognised, and so not masked.
    """
    if len(tokens) < 2:
        return False
    written = _text_of(tokens)
    for delta in deltas:
        name, _, arguments = delta.text.partition(" ")
        try:
            strings = [name, *_strings_in(json.loads(arguments))]
        except (ValueError, RecursionError):
            return False
        if not all(text in written or json.dumps(text, ensure_ascii=False)[1:-1] in written for text in strings):
            return False
    return True


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)
    elif isinstance(value, str) or type(value) is int:
        yield str(value)
