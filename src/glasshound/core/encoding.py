"""Turning bytes into text. Valid UTF-8 is always read as UTF-8, and chardet identifies the rest."""

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

_BOMS = {  # UTF-32's begins like UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# For each charset label, the codecs that such text really uses, most common first.
_VARIANTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("ascii", "iso8859-1"), ("cp1252", "latin-1")),
    **dict.fromkeys(("gb2312", "gbk", "gb18030"), ("gbk", "gb18030")),
    **dict.fromkeys(("big5", "big5hkscs"), ("cp950", "big5hkscs")),
    **dict.fromkeys(("shift_jis", "shift_jis_2004"), ("cp932", "shift_jis_2004")),
    "euc_jis_2004": ("euc_jp", "euc_jis_2004"),
    "euc_kr": ("cp949",),
}
_FAMILIAR_NAMES = {"cp950": "Big5", "cp932": "Shift-JIS", "cp949": "EUC-KR", "cp1252": "Windows-1252"}
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")
# These are compiled on first use, which most runs never reach.
_DECLARATION = rb"(?i)\A.*<\?xml.*|\A(?:.*\n)?#.*coding[:=].*|<meta\s[^<>]*charset[^<>]*>"
_NON_ASCII_STRETCH = rb"[\x80-\xff](?>(?:[^\n\x80-\xff]{0,20}[\x80-\xff])*)[^\n\x80-\xff]{0,20}"
_KANA = rb"[\x82\x83]."
_HEAD_BYTES, _SAMPLE_BYTES = 8192, 20_000
_RIVAL_SHARE = 0.2  # of the best guess's confidence
_NO_EVIDENCE = 0.03  # a confidence below this says nothing
# A word or two often fits several encodings. These are the ones that our users meet most.
_PRIORS = {"cp950": 3, "gbk": 2, "cp932": 2, "cp1252": 2}
_CLEARLY_UTF8 = 5  # good characters for each bad one


class Encoding(NamedTuple):
    codec: str
    rivals: tuple[str, ...] = ()  # codecs that are nearly as likely, and read the bytes differently

    @property
    def name(self) -> str:
        return _FAMILIAR_NAMES.get(self.codec, self.codec.upper())

    @property
    def rival_names(self) -> str:
        return ", ".join(Encoding(codec).name for codec in self.rivals[:3])

    def as_utf8(self, content: bytes) -> bytes:
        """Transcode to UTF-8. A BOM stays, and so do the invalid bytes of a UTF-8 file."""
        return content if self.codec == "utf-8" else content.decode(self.codec, "replace").encode()

    def decode(self, content: bytes) -> str:
        """Decode, without a BOM. Invalid bytes become U+FFFD."""
        return content.decode(self.codec, "replace").removeprefix("\ufeff")


UTF8 = Encoding("utf-8")


def encoding_of(content: bytes, declared: str | None = None) -> Encoding | None:
    """Detect the encoding, or return None for binary data. `declared` is the charset in an HTTP header."""
    if marked := next((codec for bom, codec in _BOMS.items() if content.startswith(bom)), None):
        return None if "\0" in content[:_HEAD_BYTES].decode(marked, "ignore") else Encoding(marked)
    if b"\0" in content[:_HEAD_BYTES]:
        return _wide_encoding(content[:_HEAD_BYTES], declared)
    if _fits(content, "utf-8"):
        return UTF8
    if codec := _codec_for(declared, content):
        return Encoding(codec)
    return _guessed(content)


def decode(content: bytes, declared: str | None = None) -> str | None:
    """None for binary data."""
    return encoding.decode(content) if (encoding := encoding_of(content, declared)) else None


def as_utf8(content: bytes) -> bytes | None:
    """None for binary data."""
    return encoding.as_utf8(content) if (encoding := encoding_of(content)) else None


def _wide_encoding(head: bytes, declared: str | None) -> Encoding | None:
    """Only UTF-16 and UTF-32 put zero bytes in text."""
    codec = _codec_for(declared, head) or next(iter(_confidences(head, head)), "")
    is_text = codec.startswith(("utf-16", "utf-32")) and "\0" not in head.decode(codec, "ignore")
    return Encoding(codec) if is_text else None


def _guessed(content: bytes) -> Encoding:
    # In a source file with one Chinese comment the ASCII would drown the evidence, so it is left out.
    sample = _sample(content)
    as_text = sample.decode(errors="replace")
    bad = as_text.count("\ufffd")
    good = len(as_text) - len(as_text.encode("ascii", "ignore")) - bad
    if good >= _CLEARLY_UTF8 * bad:  # chardet rules an encoding out for a single bad byte
        return UTF8
    declarations = re.findall(_DECLARATION, content[:_HEAD_BYTES])
    confidences = _confidences(b"\n".join([*declarations, sample]), content)
    best = max(confidences.values(), default=0)
    likely = [codec for codec, confidence in confidences.items() if confidence >= _RIVAL_SHARE * best]
    if best < _NO_EVIDENCE and len(re.findall(_KANA, sample)) > 2 and _fits(content, "cp932"):
        likely.insert(0, "cp932")  # chardet rules Shift-JIS out where the text is nearly all kana
    if good >= bad or not likely:
        likely.insert(0, "utf-8")
    text = sample.decode(likely[0], "replace")
    alike = [codec for codec in likely if sample.decode(codec, "replace") == text]
    return Encoding("cp1252" if "cp1252" in alike else likely[0], tuple(c for c in likely if c not in alike))


def _sample(content: bytes) -> bytes:
    sample = bytearray()
    for stretch in re.finditer(_NON_ASCII_STRETCH, content):
        sample += content[max(stretch.start() - 20, 0) : stretch.start()].rpartition(b"\n")[2] + stretch[0] + b"\n"
        if len(sample) > _SAMPLE_BYTES:
            break
    return bytes(sample)


def _confidences(sample: bytes, content: bytes) -> dict[str, float]:
    """Return chardet's confidence for each codec, highest first."""
    import chardet

    confidences: dict[str, float] = {}
    for guess in chardet.detect_all(sample, ignore_threshold=True, encoding_era=chardet.EncodingEra.MODERN_WEB):
        if codec := _codec_for(guess["encoding"], content[: _SAMPLE_BYTES * 50]):
            confidences.setdefault(codec, guess["confidence"] * _PRIORS.get(codec, 1))
    return dict(sorted(confidences.items(), key=lambda item: -item[1]))


def _codec_for(label: str | None, content: bytes) -> str | None:
    with suppress(LookupError, ValueError):
        if label and (name := codecs.lookup(label).name) not in _NOT_CHARSETS:
            b"text".decode(name, "replace")  # refuses codecs that are not for text, such as zlib
            variants = _VARIANTS.get(name, (name,))
            return next((codec for codec in variants if _fits(content, codec)), variants[0])
    return None


def _fits(content: bytes, codec: str) -> bool:
    try:
        content.decode(codec)
    except UnicodeError:
        return False
    return True
