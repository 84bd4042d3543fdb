from typing import Any

from glasshound.core.i18n import translate
from glasshound.plugins import language


def say(code: str, /, **data: Any) -> str:
    return translate(code, language(), **data)
