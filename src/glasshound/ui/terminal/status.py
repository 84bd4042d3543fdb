"""The status line under the prompt."""

from rich.text import Text

from glasshound.core.i18n import translate
from glasshound.engine.session import Session
from glasshound.ui.commands.status import cost_of
from glasshound.ui.terminal.blocks import line

_MODE_STYLES = {"ask": "dim", "ask_all": "cyan", "read_only": "cyan", "accept_edits": "yellow", "yes": "bold red"}


def status_rows(session: Session, window: int | None, assumed: bool, notes: list[str], width: int) -> list[Text]:
    """Use as many rows as it takes to keep each part whole."""
    model, settings = session.in_force
    tokens = session.recorder.conversation.tokens if session.recorder.conversation.turn else 0
    jobs = len(session.jobs.running)
    usage = f"~{_short(tokens)}/{_short(window)} ({tokens / window:.0%})" if window else f"~{_short(tokens)}"
    parts = [
        (session.agent.display_name or session.agent.name, "dim"),
        (model or translate("terminal.no_model", settings.lang), "dim"),
        (settings.mode, _MODE_STYLES[settings.mode]),
        *([("sandbox", "yellow")] if settings.sandbox else []),  # commands there need no approval
        (
            translate("terminal.window_assumed", settings.lang, usage=usage) if window and assumed else usage,
            "yellow" if window and tokens > 0.75 * window else "dim",
        ),
        *([(translate("jobs.count", settings.lang, count=jobs), "cyan")] if jobs else []),
        (cost_of(session.recorder.spend, settings.lang), "dim"),
        *((note[:60], "dim") for note in notes if note),
    ]
    rows = [line(parts[0])]
    for part in map(line, parts[1:]):
        if rows[-1].cell_len + 3 + part.cell_len > width:
            rows.append(part)
        else:
            rows[-1].append(" · ", "dim").append_text(part)
    return rows


def _short(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count / 1e3:.3g}k" if count < 999_500 else f"{count / 1e6:.3g}M"
