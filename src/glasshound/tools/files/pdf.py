"""A PDF's text. PDFium runs in a process of its own, because a damaged file can hang or crash it."""

import signal
import subprocess
import sys

from glasshound.core.errors import GlasshoundError
from glasshound.core.import_path import with_absolute_pythonpath
from glasshound.tools.context import ToolContext

MAX_BYTES = 100_000_000
MAX_CHARACTERS = 5_000_000
SECONDS = 30
_PAGE_END = "\f"


def is_pdf(start: bytes) -> bool:
    return start.startswith(b"%PDF-")


def pdf_text(ctx: ToolContext, content: bytes, name: str) -> str:
    """Each page starts with a line that gives its number."""
    if len(content) > MAX_BYTES:
        raise GlasshoundError("pdf.too_big", path=name, limit=MAX_BYTES)
    environment = with_absolute_pythonpath(ctx.secrets.safe_environment())
    done = subprocess.run(
        [sys.executable, "-Pm", __name__], input=content, capture_output=True, env=environment, check=False
    )
    if done.returncode == -signal.SIGALRM:
        raise GlasshoundError("pdf.slow", path=name, seconds=SECONDS)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise GlasshoundError("pdf.unreadable", path=name, cause=cause or done.returncode)
    *pages, unread = done.stdout.decode().split(_PAGE_END)
    if not any(pages):
        raise GlasshoundError("pdf.no_text", path=name)
    total = len(pages) + int(unread)
    parts = [f"{ctx.translate('pdf.page', page=number, total=total)}\n{text}\n" for number, text in enumerate(pages, 1)]
    return "".join(parts) + (ctx.translate("pdf.cut", limit=MAX_CHARACTERS) + "\n" if int(unread) else "")


def _extract(content: bytes) -> str:
    """Return each page's text and a form feed, and then how many pages were left unread."""
    import pypdfium2

    try:
        document, pages, size = pypdfium2.PdfDocument(content), list[str](), 0
        for page in document:
            # PDFium ends lines with CRLF, and marks a word that it joined across lines with a control character.
            text = page.get_textpage().get_text_bounded().replace("\x02", "-\n")
            pages.append("\n".join(text.splitlines()).strip() + _PAGE_END)
            if (size := size + len(text)) > MAX_CHARACTERS:
                break
    except pypdfium2.PdfiumError as error:
        sys.exit(str(error))
    return "".join(pages) + str(len(document) - len(pages))


if __name__ == "__main__":
    signal.alarm(SECONDS)  # ends it even if Glasshound is gone
    sys.stdout.buffer.write(_extract(sys.stdin.buffer.read()).encode(errors="replace"))
