"""Renders the guide's three pages and writes them to a folder."""

import secrets
import sys
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from markupsafe import Markup

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import back_up, expand_user
from glasshound.core.i18n import Lang, translate
from glasshound.ui.guide.chapters import CHAPTERS, excerpt
from glasshound.ui.guide.recording import RECORDING, RecordedTurn
from glasshound.ui.render.events import printable
from glasshound.ui.web.static_page import StaticPage, static_templates
from glasshound.ui.web.templating import markdown

_PACKAGE = Path(__file__).parent
FOLDERS: dict[Lang, str] = {"en": "en", "zh-TW": "zh"}
SIGNATURE = "<!-- Written by glasshound guide. -->\n"


def pages() -> dict[str, str]:
    turn = RecordedTurn(RECORDING.read_bytes())
    index = static_templates("en", _PACKAGE).get_template("index.html").render(folders=FOLDERS, translate=translate)
    return {"index.html": index} | {f"{folder}/index.html": _guide(turn, lang) for lang, folder in FOLDERS.items()}


def _guide(turn: RecordedTurn, lang: Lang) -> str:
    figures = turn.figures

    def prose(code: str) -> Markup:
        """The figures go in last, so that none is taken for Markdown."""
        return markdown(translate(code, lang, **{name: f"{{{name}}}" for name in figures})).format_map(figures)

    template = static_templates(lang, _PACKAGE).get_template("guide.html")
    values = {"chapters": CHAPTERS, "excerpt": excerpt, "folders": FOLDERS, "version": version("glasshound")}
    return template.render(values, turn=turn, page=StaticPage(turn, turn.start.session, lang), prose=prose)


def write_guide(target: str, lang: Lang) -> None:
    if not target.strip():  # such as an unset shell variable
        raise GlasshoundError("guide.no_folder")
    folder = expand_user(target)
    files = {folder / name: text + SIGNATURE for name, text in pages().items()}
    try:
        _check(list(files))
        for file, copy in _write(files).items():
            print(printable(translate("guide.backed_up", lang, path=file, copy=copy)), file=sys.stderr)
    except OSError as error:
        raise GlasshoundError("guide.unwritable", path=folder, cause=error.strerror) from error
    print(printable(str(folder / "index.html")))


def _check(files: list[Path]) -> None:
    for file in files:
        if file.is_dir():
            raise GlasshoundError("core.not_a_file", path=file)
        if blocked := next((path for path in file.parents if path.exists() and not path.is_dir()), None):
            raise GlasshoundError("guide.not_a_folder", path=blocked)


def _write(files: dict[Path, str]) -> dict[Path, Path]:
    """Replace no page until all are written. Return the backup of each replaced file that was not a guide page.

    A symlink in a page's place is replaced, and its target left alone.
    """
    drafts = {file: file.with_name(f".{secrets.token_hex(8)}.html") for file in files}
    with ExitStack() as cleanup:
        for file, draft in drafts.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            cleanup.callback(draft.unlink, missing_ok=True)
            draft.write_text(files[file], "utf-8")
        existing = [file for file in files if file.is_file() and not file.is_symlink()]
        backups = {file: back_up(file) for file in existing if not file.read_bytes().endswith(SIGNATURE.encode())}
        for file, draft in drafts.items():
            draft.replace(file)
    return backups
