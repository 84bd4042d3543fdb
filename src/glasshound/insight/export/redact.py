"""Masks secrets in exports. A mask is as long as what it hides, so offsets and deltas stay valid."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from glasshound.core import events, secrets
from glasshound.core.secrets import Secrets, Span, is_ordinary, is_secret_name, merge_spans, spellings
from glasshound.journal.masking import Streamed, masked_fields, stream_of, with_text, without_secret_alternatives
from glasshound.models.catalog import Catalog

BATCH = 50  # events that are searched together
LOOK_BACK = 8000  # characters: a secret may begin this far before the part of a context that is new
SHORT_KEY = 8  # a key that is shorter than this counts only as a whole word

# Each begins with a literal, which `re` finds far faster than it does one of several.
_SHAPES = [re.compile(re.escape(start) + rest, re.ASCII) for start, rest in secrets.TOKEN_SHAPES.items()]
# Only the group is masked, not the text that introduces it.
_PREFIXED = [
    re.compile(shape, re.ASCII)
    for shape in (
        *secrets.URL_CREDENTIALS,
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----((?:[\w\s+/=:,\\]|-(?!-)){20,})",
        r"hooks\.slack\.com/services/(\w+/\w+/\w{20,})",
        r"Bearer +(?=[\w.~+/-]{0,80}\d)([\w.~+/-]{16,}=*)",
        r"mysql\w* (?:[^\n\\]{0,200} )?-p'?(?!\$)([^\s\"'\\]{3,})",
        r"curl (?:[^\n\\]{0,200} )?(?:-u|--user) [^\s:]{0,100}:(?!\$)([^\s\"'\\]{3,})",
    )
]
# The rest of a name, and its value. These search text in lower case, with `?` for what is not ASCII.
_QUOTE, _GAP = r"""\\{0,7}["']""", r"(?:[ \t]|\\t){0,9}"
_IS = rf"(?:{_QUOTE})?(?:\](?= ?=))?{_GAP}(?:=>|:=|: ?\w{{3,9}} ?=|[:=]){_GAP}"
_IN_QUOTES, _BARE = r"""(?:[^\n"'\\?]|\?(?!\?)){3,500}""", r"(?:base64:)?[\w.~+/!@#$%^&*=-]{3,5000}"
_VALUE = rf"(?:{_QUOTE}(?![$<{{ ])(?P<quoted>{_IN_QUOTES})|(?![$=-])(?P<bare>{_BARE}))"
_NAMED = [re.compile(rf"{stem}[\w-]{{0,40}}+(?P<sign>{_IS}| ){_VALUE}".encode()) for stem in secrets.NAME_STEMS]
_AUTHORIZATION = re.compile(
    rf"authorization{_IS}(?:{_QUOTE})?(?:basic +|(?:bearer|token) +)([\w.~+/-]{{8,}}=*)".encode()
)
_NAME_AT_END = re.compile(r"(?:\\[nrt])?([\w-]*)\Z", re.ASCII)
_PASSWORD_NAME = re.compile(r"(?i)(pass(word|wd|phrase)?|pwd|secret)\Z")
_CODE = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+|[A-Z]+(_[A-Z]+)+")
_ESCAPE = re.compile(r"\\[nrt]")
_GIVEN = re.compile(rf"(?:{_IS}| )(?:{_QUOTE})?")


class NamedValue(NamedTuple):
    """A value that is masked only where it follows its name."""

    name: str
    value: str


Key = str | NamedValue


def known_keys() -> list[str]:
    known = Secrets()
    known.add(Catalog().keys())
    return known.values


def mask(text: str, keys: Sequence[Key]) -> str:
    """Also mask anything shaped like a common secret."""
    return _covered(text, merge_spans(_candidates(text, keys)))


def masked_events(packed: Sequence[events.AnyEvent], keys: Sequence[Key]) -> list[events.AnyEvent]:
    """Secrets that are split between deltas, tokens or contexts are masked too."""

    def mask_field(text: str, name: str) -> str:
        lead = f'{name}="' if name else ""  # a field's name may be what marks its value as a secret
        return mask(lead + text, keys)[len(lead) :]

    result, keys = list(packed), _with_escapes(keys)
    _mask_contexts(result, keys)
    _mask_alternatives(result, keys)
    _mask_streams(result, keys)
    escaped = _with_escapes(keys)
    whole = [index for index, event in enumerate(result) if not isinstance(event, Streamed)]
    for start in range(0, len(whole), BATCH):
        batch = whole[start : start + BATCH]
        for place in _suspects([result[index] for index in batch], escaped):
            result[batch[place]] = masked_fields(result[batch[place]], mask_field)
    return result


def _with_escapes(keys: Sequence[Key]) -> list[Key]:
    return [*{form for key in keys for form in (spellings(key) if isinstance(key, str) else [key])}]


def _suspects(batch: Sequence[events.Event], keys: Sequence[Key]) -> set[int]:
    """Return the indexes of the events that may hold a secret, which spares the others a walk through their fields.

    Every pattern matches the JSON form too. Each event is one line of it, and no pattern runs on past a line's `}`.
    """
    lines = [msgspec.json.encode(event).decode() for event in batch]
    ends = list(accumulate(len(line) + 1 for line in lines))
    return {bisect(ends, start) for start, _ in _candidates("\n".join(lines), keys)}


def _candidates(text: str, keys: Sequence[Key]) -> Iterator[Span]:
    for key in keys:
        yield from _find(text, key) if isinstance(key, str) else _find_after_name(text, key)
    for shape in _SHAPES:
        yield from (found.span() for found in shape.finditer(text) if _starts_word(text, found.start()))
    for shape in _PREFIXED:
        yield from (found.span(1) for found in shape.finditer(text))
    lowered = text.encode("ascii", "replace").lower()  # one byte per character, so that offsets hold
    yield from (one.span(1) for one in _AUTHORIZATION.finditer(lowered))
    for named in _NAMED:
        index = 0
        while one := named.search(lowered, index):
            index = one.start("sign")  # the value may hold a name and a value of its own
            if _assigns_secret(text, one):
                yield one.span("quoted" if one["quoted"] else "bare")


def _find(text: str, key: str) -> Iterator[Span]:
    start = text.find(key)
    while start >= 0:
        end = start + len(key)
        if len(key) >= SHORT_KEY or (_starts_word(text, start) and not _is_letter(text[end : end + 1])):
            yield start, end
        start = text.find(key, end)


def _find_after_name(text: str, key: NamedValue) -> Iterator[Span]:
    for _, after in _find(text, key.name):
        if (sign := _GIVEN.match(text, after)) and text.startswith(key.value, sign.end()):
            end = sign.end() + len(key.value)
            if not _is_letter(text[end : end + 1]):
                yield sign.end(), end


def _starts_word(text: str, start: int) -> bool:
    before = text[max(0, start - 2) : start]
    return not _is_letter(before[-1:]) or bool(_ESCAPE.fullmatch(before))


def _is_letter(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _assigns_secret(text: str, found: re.Match[bytes]) -> bool:
    """Tells `DB_PASS=walrus` and `password: walrus` from code, such as `token = read_token()` and `key="name"`."""
    lead = text[max(0, found.start() - 60) : found.start("sign")]
    if found["sign"] == b" " and "--" not in lead:  # prose, which most matches are
        return False
    full_name = _NAME_AT_END.search(lead)
    name, is_quoted = full_name[1] if full_name else "", bool(found["quoted"])
    value = text[found.start("quoted" if is_quoted else "bare") : found.end()]
    following = text[found.end() : found.end() + 1]
    if (found["sign"] == b" " and not name.startswith("--")) or not is_secret_name(name) or is_ordinary(value):
        return False
    if "://" in value or text.startswith("://", found.end()) or name.lower().endswith("authorization"):
        return False  # these have patterns of their own
    is_password = bool(_PASSWORD_NAME.search(name)) and name.lower() not in ("pass", "pwd")
    if not is_quoted and following in ("(", "["):
        return False
    if name.isupper() and (is_quoted or found["sign"] == b"="):
        return is_password or not (value.isdigit() and len(value) < SHORT_KEY)
    if not is_quoted and (_CODE.fullmatch(value) or (value.isidentifier() and _is_variable(value, following))):
        return False
    if is_password or name.isupper():
        return True
    if " " in value or re.fullmatch(r"[\d.]+", value):
        return False
    has_digit, is_long = any(map(str.isdigit, value)), len(value) >= 2 * SHORT_KEY
    if name.lower() in ("key", "keys"):  # usually a dictionary's
        return has_digit and is_long
    return is_long or (has_digit and len(value) >= SHORT_KEY)


def _is_variable(identifier: str, following: str) -> bool:
    """As in `password=new_password`, or `connect(password=given)`."""
    has_words = "_" in identifier or not identifier.islower()
    is_argument = following in (",", ")")
    return not any(map(str.isdigit, identifier)) and (is_argument or (has_words and is_secret_name(identifier)))


def _covered(text: str, spans: Sequence[Span]) -> str:
    pieces, index = [], 0
    for start, end in spans:
        pieces += [text[index:start], "[masked".ljust(end - start - 1, ".")[: end - start - 1] + "]"]
        index = end
    return "".join(pieces) + text[index:]


def _mask_contexts(stored: list[events.AnyEvent], keys: Sequence[Key]) -> None:
    text = ""
    for index, event in enumerate(stored):
        if isinstance(event, events.Context):
            text, start = text[: event.kept] + event.text, max(0, event.kept - LOOK_BACK)
            stored[index] = replace(event, text=mask(text[start:], keys)[event.kept - start :])


def _mask_alternatives(stored: list[events.AnyEvent], keys: Sequence[Key]) -> None:
    scored = {index: event for index, event in enumerate(stored) if isinstance(event, events.Delta) and event.tokens}
    others = "\n".join({other.text for delta in scored.values() for token in delta.tokens for other in token.top})
    written = "".join(delta.text for delta in scored.values())
    found = [text[start:end] for text in (others, written) for start, end in _candidates(text, keys)]
    values = [*{*found, *(key if isinstance(key, str) else key.value for key in keys)}]
    for index, delta in scored.items():
        # Only `text` is searched, and the tokens of an imported delta may spell something else.
        is_spelled = "".join(token.text for token in delta.tokens) == delta.text
        stored[index] = without_secret_alternatives(delta, values) if is_spelled else with_text(delta, delta.text)


def _mask_streams(stored: list[events.AnyEvent], keys: Sequence[Key]) -> None:
    streams: defaultdict[tuple[int, str], list[tuple[int, Streamed]]] = defaultdict(list)
    answers = 0
    for index, event in enumerate(stored):
        if isinstance(event, events.Delta | events.Token):
            streams[answers, stream_of(event)].append((index, event))
        elif isinstance(event, events.ToolOutput):
            streams[-1, stream_of(event)].append((index, event))
        elif isinstance(event, events.StepStart | events.Retry | events.ModelEnd):
            answers += 1
    texts = ["".join([piece.text for _, piece in stream]) for stream in streams.values()]
    if next(_candidates("\n".join(texts), keys), None) is None:  # one search costs less than thousands of short ones
        return
    for stream, text in zip(streams.values(), texts, strict=True):
        if not (spans := merge_spans(_candidates(text, keys))):
            continue
        covered, hidden, start = _covered(text, spans), bytearray(len(text) + 1), 0
        for first, last in spans:
            hidden[first:last] = b"\1" * (last - first)
        for index, piece in stream:
            end = start + len(piece.text)
            if any(hidden[start : max(end, start + 1)]):
                stored[index] = with_text(piece, covered[start:end])
            start = end
