"""Fetch a URL as text, a page at a time."""

import asyncio
import re
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from glasshound.core.encoding import decode
from glasshound.core.errors import GlasshoundError
from glasshound.core.import_path import with_absolute_pythonpath
from glasshound.tools.base import Observation
from glasshound.tools.context import ToolContext
from glasshound.tools.files import pdf
from glasshound.tools.output import clean_text
from glasshound.tools.web.download import MAX_BYTES, Download, download, media_type, parse_url

PAGE_CHARACTERS = 20_000
ERROR_CHARACTERS = 1000
CONVERSION_SECONDS = 30
_ACCEPT = "text/markdown, text/html;q=0.9, */*;q=0.8"
_STARTS_AS_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)
_latest: dict[tuple[bytes, str], str] = {}  # the last conversion, so that the next page does not repeat it


async def read(ctx: ToolContext, url: str, start: int) -> Observation:
    result = await download(ctx, parse_url(url), _ACCEPT)
    response, text = result.response, await _text(ctx, result)
    if not response.is_success:
        status = ctx.translate("lookup.status", url=response.url, status=response.status_code)
        return Observation(f"{status}\n{clean_text(ctx.secrets, text or '')[:ERROR_CHARACTERS]}".strip(), ok=False)
    if text is None:
        raise GlasshoundError("lookup.not_text", url=str(response.url), kind=media_type(response)[:100] or "?")
    if not text.strip():
        return Observation(ctx.translate("lookup.empty", url=response.url))
    notes = [ctx.translate("lookup.cut", limit=MAX_BYTES)] if result.cut else []
    notes += [ctx.translate("lookup.odd_bytes")] if "\ufffd" in text[:-1] else []  # a cut may halve the last character
    return Observation("\n\n".join([str(response.url), paginate(ctx, text, start, PAGE_CHARACTERS), *notes]))


def paginate(ctx: ToolContext, text: str, start: int, length: int) -> str:
    """Mask secrets first, since half of one would not be recognised."""
    text = clean_text(ctx.secrets, text)
    if start and start >= len(text):
        raise GlasshoundError("lookup.past_the_end", total=len(text))
    if (end := start + length) >= len(text):
        return text[start:]
    end = text.rfind("\n", end - length // 10, end) + 1 or end
    return f"{text[start:end]}\n{ctx.translate('lookup.more', end=end, total=len(text))}"


async def _text(ctx: ToolContext, result: Download) -> str | None:
    if result.body is None:
        return None
    body, url, kind = result.body, str(result.response.url), media_type(result.response)
    if (converted := _latest.get((body, url))) is not None:
        return converted
    if pdf.is_pdf(body):
        if result.cut:  # a PDF's index is at its end
            raise GlasshoundError("lookup.big_pdf", url=url, limit=MAX_BYTES)
        converted = await asyncio.to_thread(pdf.pdf_text, ctx, body, url)
    else:
        is_html = kind in ("text/html", "application/xhtml+xml") or (not kind and bool(_STARTS_AS_HTML.match(body)))
        text = await asyncio.to_thread(decode, body, result.response.charset_encoding)
        if text is None or not is_html:
            return text
        converted = await _convert(ctx, text, url)
    _latest.clear()
    _latest[body, url] = converted
    return converted


async def _convert(ctx: ToolContext, html: str, url: str) -> str:
    program = (sys.executable, "-P", Path(__file__).with_name("to_markdown.py"), url, str(CONVERSION_SECONDS))
    environment = with_absolute_pythonpath(ctx.secrets.safe_environment())
    child = await asyncio.create_subprocess_exec(
        *program, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment, start_new_session=True
    )
    try:
        markdown, stderr = await child.communicate(html.encode(errors="replace"))
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if child.returncode and child.returncode < 0:
        raise GlasshoundError("lookup.tangled", url=url, seconds=CONVERSION_SECONDS)
    if child.returncode:
        cause = stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise GlasshoundError("lookup.not_converted", url=url, cause=cause)
    return markdown.decode()
