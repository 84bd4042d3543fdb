"""Masking PEM private keys, which are recognised by their first line in any file or output."""

import re

from glasshound.core.secrets import MASK

_MARKER = "PRIVATE KEY"
_BEGIN = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
# Output may be cut before the last line, so that is optional.
_BLOCK = rf"({_BEGIN})((?:(?!-----(?:BEGIN|END) ).){{0,20000}}(?:-----END )?)"
_LONG_LINE = r"[A-Za-z\d/][A-Za-z\d+/]{39,}=*"
_LAST_LINE = r"[A-Za-z\d/][A-Za-z\d+/]*=*(?=(?:\\[nr]|[\r\n])+[\W\d]{0,40}-----END )"
_ONLY_BASE64 = r"[A-Za-z\d+/=\s\\]+-----END "
_UNFINISHED = rf"{_BEGIN}\s?(?:[A-Za-z\d+/=]{{1,100}}[\r\n]){{0,200}}[A-Za-z\d+/=]{{0,100}}(?:-{{1,5}}(?:E|EN|END)?)?\Z"


def without_private_keys(text: str) -> str:
    """Mask each line of a key separately, so that line numbers, quotes and margins stay as they were."""
    return re.sub(_BLOCK, _masked_block, text, flags=re.DOTALL) if _MARKER in text else text


def before_unfinished_key(text: str) -> int:
    """Return how much of a stream's text can be masked now. The rest is the start of a private key."""
    found = re.search(_UNFINISHED, text) if _MARKER in text else None
    return found.start() if found else len(text)


def _masked_block(block: re.Match[str]) -> str:
    begin, body = block.groups()
    if not re.search(_LONG_LINE, body[:300]) and not re.fullmatch(_ONLY_BASE64, body):
        return block[0]  # code that only names the first line
    return begin + re.sub(rf"(\\[nr])|{_LONG_LINE}|{_LAST_LINE}", lambda found: found[1] or MASK, body)
