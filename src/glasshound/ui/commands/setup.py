"""What became of the set-up made for other agents, as /doctor, `glasshound doctor` and a first run tell it."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_json, update_config_text
from glasshound.core.i18n import Lang, LocalizedMessage, translate
from glasshound.core.other_agents import ItemKind, ItemState, SetupItem, claude_home
from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.ui.commands.frontend import Frontend

if TYPE_CHECKING:
    from glasshound.engine.session import Session
    from glasshound.extensions.extensions import Extensions

MAX_NAMES, MAX_NAME_LENGTH, MAX_REASONS = 4, 48, 4  # in a row, of a name, and for each kind
# A first run looks for a set-up only if one of these exists.
_IN_PROJECT = (
    *(".claude", ".agents", ".codex", ".cursor", ".opencode", ".pi", ".gemini", ".code_puppy", ".mcp.json"),
    *(".vscode/mcp.json", "opencode.json", "opencode.jsonc", "CLAUDE.md", "CLAUDE.local.md"),
)
_IN_HOME = (".claude.json", ".agents", ".codex", ".cursor", ".config/opencode", ".pi", ".code_puppy")


IsReserved = Callable[[str], bool]  # whether a built-in command has a name; it changes only a reason


def find_items(
    extensions: "Extensions", settings: Settings, is_reserved: IsReserved = lambda _: False
) -> list[SetupItem]:
    from glasshound.extensions import agents_md
    from glasshound.extensions.agents import loader
    from glasshound.extensions.code_puppy.folders import find_unimported
    from glasshound.extensions.mcp import sources
    from glasshound.extensions.other_settings import settings_items
    from glasshound.extensions.skills import report

    folder = extensions.trust.folder
    return [
        *(
            item._replace(name=short_path(item.file, folder)) if item.name == str(item.file) else item
            for item in agents_md.setup_items(folder, settings)
        ),
        *report.setup_items(folder, settings, is_reserved),
        *loader.setup_items(extensions.trust, extensions.agents()),
        *sources.setup_items(folder, settings),
        *settings_items(folder, settings),
        *find_unimported(folder, settings),
    ]


def summary_rows(items: Iterable[SetupItem], lang: Lang) -> list[tuple[str, str, str]]:
    """One row for the items that share a state, a kind and a reason."""
    groups = defaultdict[tuple[ItemState, ItemKind, str], list[str]](list)
    for item in _in_order(items):
        name, message = _in_brief(item)
        groups[item.state, item.kind, message.worded(lang) if message else ""].append(name)
    rows, reasons = [], Counter[tuple[ItemState, ItemKind]]()
    totals = Counter((state, kind) for state, kind, _ in groups)
    for (state, kind, reason), names in groups.items():
        reasons[state, kind] += 1
        if reasons[state, kind] <= MAX_REASONS:
            text = " — ".join(filter(None, [_first_of(names), reason]))
        elif reasons[state, kind] == totals[state, kind]:
            text = translate("switching.more_reasons", lang, count=totals[state, kind] - MAX_REASONS)
        else:
            continue
        rows.append((translate(f"switching.state_{state}", lang), translate(f"switching.kind_{kind}", lang), text))
    return rows


def _in_brief(item: SetupItem) -> tuple[str, LocalizedMessage | None]:
    """Return its name and reason without the details that would give it a row of its own, or crowd one."""
    name = item.name.partition(": ")[0] if item.kind == "hook" else item.name
    if item.state == "untrusted":
        return name, LocalizedMessage("switching.works_now") if item.kind in ("skill", "command") else None
    if item.reason and item.reason.code == "mcp.unset":
        return f"{name} ({item.reason.data['variable']})", LocalizedMessage("switching.unset")
    return name, item.reason


def full_rows(items: Iterable[SetupItem], folder: Path, lang: Lang) -> list[tuple[str, str, str]]:
    return [
        (
            translate(f"switching.state_{item.state}", lang),
            translate(f"switching.kind_{item.kind}", lang),
            f"{item.name} ({short_path(item.file, folder)})"
            + (f" — {item.reason.worded(lang)}" if item.reason else ""),
        )
        for item in _in_order(items)
    ]


def short_path(file: Path, folder: Path) -> str:
    if file.is_relative_to(Trust(folder).top):
        return os.path.relpath(file, folder)
    return f"~/{file.relative_to(Path.home())}" if file.is_relative_to(Path.home()) else str(file)


async def run_slash(frontend: Frontend, text: str, is_reserved: IsReserved) -> None:
    if text not in ("", "all"):
        raise GlasshoundError("commands.usage", usage="/doctor [all]")
    session = frontend.session
    if not session.settings.other_agents:
        frontend.show_message("switching.off")
    if not (items := find_items(session.extensions, session.settings, is_reserved)):
        frontend.show_message("switching.nothing")
    elif text:
        frontend.table(full_rows(items, session.folder, session.settings.lang))
    else:
        _show_summary(frontend, items)
    if any(item.state == "untrusted" for item in items):
        frontend.show_message("switching.to_trust", command="/trust")


def is_new(session: "Session", shown_as: Literal["list", "line"] = "list") -> bool:
    """Whether this project may have a set-up that the user has not been told of. A line does not replace the list."""
    top, user = session.extensions.trust.top, Path.home()
    places = [
        str(claude_home()),
        *(f"{folder}/{name}" for folder in {session.folder, top} for name in _IN_PROJECT),
        *(f"{user}/{name}" for name in _IN_HOME),
    ]
    if session.settings.other_agents and any(os.access(place, os.F_OK) for place in places):
        with suppress(GlasshoundError):  # without a record, it would be shown at every start
            return read_config_json(_shown_file()).get(str(top)) not in (shown_as, "list")
    return False


def show_if_new(frontend: Frontend, is_reserved: IsReserved) -> bool:
    if items := _take_new(frontend.session, "list", is_reserved):
        _show_summary(frontend, items)
    return bool(items)


def line_if_new(session: "Session") -> LocalizedMessage | None:
    if not (items := _take_new(session, "line")):
        return None
    counts = Counter(item.state for item in items)
    return LocalizedMessage("switching.line", {state: counts[state] for state in get_args(ItemState)})


def _take_new(
    session: "Session", shown_as: Literal["list", "line"], is_reserved: IsReserved = lambda _: False
) -> list[SetupItem]:
    top = str(session.extensions.trust.top)

    def record(_: str) -> str:
        return json.dumps({**read_config_json(_shown_file()), top: shown_as}, indent=2) + "\n"

    if is_new(session, shown_as):
        with suppress(GlasshoundError):  # a turn reports a broken file
            update_config_text(_shown_file(), record)
            return find_items(session.extensions, session.settings, is_reserved)
    return []


def _shown_file() -> Path:
    return home() / "setups_shown.json"


def _show_summary(frontend: Frontend, items: Sequence[SetupItem]) -> None:
    frontend.show_message("switching.found", command="/doctor all")
    frontend.table(summary_rows(items, frontend.session.settings.lang))


def _in_order(items: Iterable[SetupItem]) -> list[SetupItem]:
    states, kinds = get_args(ItemState), get_args(ItemKind)
    return sorted(items, key=lambda item: (states.index(item.state), kinds.index(item.kind), bool(item.reason)))


def _first_of(names: Sequence[str]) -> str:
    lines = [" ".join(name.split()) for name in dict.fromkeys(names)]
    shown = [line if len(line) <= MAX_NAME_LENGTH else f"{line[: MAX_NAME_LENGTH - 1]}…" for line in lines[:MAX_NAMES]]
    return ", ".join(shown) + (f" … +{len(lines) - MAX_NAMES}" if len(lines) > MAX_NAMES else "")
