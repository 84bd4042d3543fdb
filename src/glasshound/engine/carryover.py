"""Restates the open to-dos, the changed files and the active skills after a summary, which might have lost them."""

from collections.abc import Sequence

from glasshound.core.i18n import Lang, translate
from glasshound.engine.listings import listed, quoted, size_of
from glasshound.journal.carryover import combined
from glasshound.journal.conversation import Exchange

MAX_TODO = 300  # characters
_OPEN, _CLOSE = "\n\n<carried_over>\n", "\n</carried_over>"


def restate(hidden: Sequence[Exchange], kept: Sequence[Exchange], tokens: int, lang: Lang) -> str:
    """Return what follows the summary, in about this many tokens. What the kept exchanges still show is left out."""
    gone, shown = (combined(exchange.carryover for exchange in part) for part in (hidden, kept))
    todos = [f"- {' '.join(todo.split())[:MAX_TODO]}" for todo in gone.todos or () if shown.todos is None]
    room = 4 * tokens  # in bytes
    lines = listed("context.todos", todos, room // 2, lang)
    lines += listed("context.changed", [quoted(path) for path in reversed(gone.changed)], room // 4, lang)
    too_large = []
    for name in reversed([name for name in gone.skills if name not in shown.skills]):
        skill = [translate("context.skill", lang, name=name), gone.skills[name]]
        if size_of([*lines, *skill]) <= room:
            lines += skill
        else:
            too_large.append(name)
    if too_large:
        lines.append(translate("context.skills_dropped", lang, names=", ".join(too_large[:20])))
    return _OPEN + "\n".join(lines) + _CLOSE if lines else ""


def without_restated(summary: str) -> str:
    """The next summary is written without it, or the notes would keep to-dos that have since been done."""
    return summary.partition(_OPEN)[0]
