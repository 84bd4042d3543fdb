"""English and Traditional Chinese. A message code such as `tools.no_file` names an entry in `locales/tools.toml`."""

import tomllib
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

Lang = Literal["en", "zh-TW"]
LOCALES = Path(__file__).with_name("locales")
# True while the web UI answers a request. A message whose advice is for the terminal then gives its `web` wording.
in_web_ui = ContextVar("in_web_ui", default=False)


@cache
def _area(name: str) -> dict[str, dict[str, Any]]:
    file = LOCALES / f"{name}.toml"
    return tomllib.loads(file.read_text("utf-8")) if file.exists() else {}


def translate(code: str, lang: Lang = "en", /, *, where: str = "", **data: Any) -> str:
    """Return the message for a code. `where`, such as a file and line, is put in front of it.

    If the data has `crash_log`, a sentence with that path follows the message.
    """
    area, _, key = code.partition(".")
    if entry := _area(area).get(key):
        wording: dict[str, str] = entry.get("web", entry) if in_web_ui.get() else entry
        message = (f"{where}: " if where else "") + wording[lang[:2]].format_map(data)
        log = data.get("crash_log")
        return translate("core.crash_logged", lang, message=message, path=log) if log else message
    return f"{code} {data}"  # a journal may hold codes from another release


def lang_of(tag: str) -> Lang:
    """The language for a locale or a browser's tag: any `zh` is Chinese."""
    return "zh-TW" if tag.strip().lower().startswith("zh") else "en"


class LocalizedMessage(Struct, frozen=True, omit_defaults=True):
    """A message code with its data, to be translated when it is shown."""

    code: str
    data: dict[str, Any] = {}

    def worded(self, lang: Lang) -> str:
        return translate(self.code, lang, **self.data)


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone ones, which odd file names and cut JSON leave and UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
