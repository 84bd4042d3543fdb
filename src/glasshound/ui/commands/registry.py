"""Every command, one row each. `--help`, `/help`, completion, the front ends and the manual all read this table.

The commands that start a front end are in `ui/cli/front_ends.py`.
"""

from collections.abc import Awaitable, Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec import Struct

from glasshound.core.settings import choices_for

if TYPE_CHECKING:
    from glasshound.engine.session import Session
    from glasshound.ui.commands.flags import CliDefinition
    from glasshound.ui.commands.frontend import Frontend

SlashHandler = Callable[["Frontend", str], Awaitable[None]]  # gets the text after the command's name


class WebButton(Struct, frozen=True):
    """A button in the web UI's title bar, which runs the slash command with no argument."""

    icon: str  # one of those in ui/web/templates/shared.html
    label: str  # a message code, as is the tooltip
    tooltip: str


class Command(Struct, frozen=True):
    """Functions are named inside lambdas, so that a module is imported only when its command is used."""

    name: str
    slash: Callable[[], SlashHandler] | None = None  # runs `/NAME`
    arguments: str = ""  # of the slash command, as /help shows them; optional ones are in brackets
    cli: Callable[[], "CliDefinition"] | None = None  # declares `glasshound NAME`
    choices: Callable[["Session"], Iterable[str]] | None = None  # completes the first argument
    complete: Callable[[], Callable[["Session", list[str]], Iterable[str]]] | None = None  # or any, given those before
    during_turn: bool = False  # it may run while a turn does
    in_editor: bool = False  # editors offer it, so it may only show text and ask for a choice
    button: WebButton | None = None
    aliases: tuple[str, ...] = ()
    summary: str = ""  # a message code, in place of both `commands.NAME` and `help.NAME_command`

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.arguments}".strip()

    @property
    def description(self) -> str:
        """The code of the message that describes the slash command."""
        return self.summary or f"commands.{self.name.replace('-', '_')}"

    def completions(self, session: "Session", before: list[str]) -> Iterable[str]:
        if self.complete:
            return self.complete()(session, before)
        return self.choices(session) if self.choices and not before else ()


class _LazyModules:
    """`lazy.fork` imports `ui/commands/fork.py`. To mypy and import-linter, these are ordinary imports."""

    if TYPE_CHECKING:
        # isort: off
        from glasshound.ui.commands import allow, basic, batch, custom, custom_tools, diff, doctor, explain, export
        from glasshound.ui.commands import fork, history, import_, local_models, login, mcp, models, plugins, replay
        from glasshound.ui.commands import resume, rewind, serve, sessions, settings, skills, status, trust, watch, why
        # isort: on
    else:

        def __getattr__(self, name: str) -> object:
            return import_module(f"{__package__}.{name}")


lazy = _LazyModules()

COMMANDS = (
    Command("help", lambda: _show_help, during_turn=True, aliases=("?", "")),
    Command("plan", lambda: lazy.basic.plan, "TEXT", in_editor=True),
    Command("model", lambda: lazy.models.model, "[NAME]", choices=lambda s: lazy.models.model_names(s)),
    Command("agent", lambda: lazy.models.agent, "[NAME]", choices=lambda s: s.agents()),
    Command("clone", lambda: lazy.models.clone, "[AGENT] NAME", choices=lambda s: s.agents()),
    Command("pin", lambda: lazy.models.pin, "[MODEL]", choices=lambda s: lazy.models.model_names(s)),
    Command("unpin", lambda: lazy.models.unpin),
    Command(
        "login", lambda: lazy.login.login, "[PROVIDER]", choices=lambda s: lazy.login.key_names(s), during_turn=True
    ),
    Command(
        "thinking",
        lambda: lazy.settings.thinking,
        "[EFFORT]",
        choices=lambda _: lazy.settings.EFFORTS,
        during_turn=True,
    ),
    Command("mode", lambda: lazy.settings.mode, "[MODE]", choices=lambda _: choices_for("mode"), during_turn=True),
    Command(
        "allow",
        lambda: lazy.allow.run_slash,
        "[add|remove|edit]",
        complete=lambda: lazy.allow.complete,
        during_turn=True,
    ),
    Command(
        "set", lambda: lazy.settings.set_, "[KEY [VALUE]]", complete=lambda: lazy.settings.complete, during_turn=True
    ),
    Command("reset", lambda: lazy.settings.reset, "KEY", choices=lambda s: lazy.settings.keys(s), during_turn=True),
    Command("skills", lambda: lazy.skills.run_slash, "[ACTION]", complete=lambda: lazy.skills.complete),
    Command("mcp", lambda: lazy.mcp.run_slash, "[ACTION]", complete=lambda: lazy.mcp.complete),
    Command("plugins", lambda: lazy.plugins.run_slash, "[enable|disable NAME]", complete=lambda: lazy.plugins.complete),
    Command("uc", lambda: lazy.custom_tools.run_slash, "[ACTION NAME]", complete=lambda: lazy.custom_tools.complete),
    Command(
        "trust",
        lambda: lazy.trust.run_slash,
        "[revoke]",
        cli=lambda: lazy.trust.define_cli,
        choices=lambda _: ["revoke"],
        in_editor=True,
    ),
    Command("cd", lambda: lazy.settings.cd, "[DIR]", choices=lambda s: lazy.settings.folder_names(s)),
    Command("add-dir", lambda: lazy.settings.add_dir, "[DIR]", choices=lambda s: lazy.settings.folder_names(s)),
    Command("show", lambda: lazy.status.show, during_turn=True, in_editor=True),
    Command("tools", lambda: lazy.status.tools, during_turn=True, in_editor=True),
    Command("cost", lambda: lazy.status.cost, during_turn=True, in_editor=True),
    Command("context", lambda: lazy.status.context, during_turn=True, in_editor=True),
    Command(
        "explain",
        lambda: lazy.explain.run_slash,
        "[STEP]",
        cli=lambda: lazy.explain.define_cli,
        during_turn=True,
        in_editor=True,
    ),
    Command(
        "diff",
        lambda: lazy.diff.run_slash,
        "[SESSION]",
        cli=lambda: lazy.diff.define_cli,
        choices=lambda s: lazy.resume.session_names(s),
        during_turn=True,
        in_editor=True,
    ),
    Command("copy", lambda: lazy.basic.copy, during_turn=True),
    Command("paste", lambda: lazy.basic.paste, during_turn=True),
    Command("init", lambda: lazy.basic.init, in_editor=True),
    Command("compact", lambda: lazy.history.compact, in_editor=True),
    Command("pop", lambda: lazy.history.pop, "[N]"),
    Command("truncate", lambda: lazy.history.truncate, "N"),
    Command("prune", lambda: lazy.history.prune),
    Command(
        "rewind",
        lambda: lazy.rewind.run_slash,
        "[TURN] [ONLY] [keep PATH…]",
        cli=lambda: lazy.rewind.define_cli,
        complete=lambda: lazy.rewind.complete,
        in_editor=True,
    ),
    Command("undo", lambda: lazy.rewind.undo, in_editor=True),
    Command("redo", lambda: lazy.rewind.redo, in_editor=True),
    Command("fork", lambda: lazy.fork.run_slash, "[STEP] [FLAGS]", cli=lambda: lazy.fork.define_cli),
    Command("why", lambda: lazy.why.run_slash, "[STEP] [FLAGS]", cli=lambda: lazy.why.define_cli, in_editor=True),
    Command(
        "replay",
        lambda: lazy.replay.run_slash,
        cli=lambda: lazy.replay.define_cli,
        in_editor=True,
        button=WebButton("replay", "travel.replay", "travel.replay_does"),
    ),
    Command(
        "export",
        lambda: lazy.export.run_slash,
        "[FORMAT] [FILE]",
        cli=lambda: lazy.export.define_cli,
        choices=lambda _: lazy.export.FORMATS,
        during_turn=True,
        in_editor=True,
    ),
    Command("clear", lambda: lazy.resume.clear, aliases=("new",)),
    Command("save", lambda: lazy.resume.save, "NAME", during_turn=True, in_editor=True),
    Command("load", lambda: lazy.resume.load, "NAME", choices=lambda s: lazy.resume.session_names(s)),
    Command("resume", lambda: lazy.resume.resume, "[TEXT]"),
    Command("exit", lambda: lazy.basic.exit_, during_turn=True, aliases=("quit",)),
    Command("sessions", cli=lambda: lazy.sessions.define_cli),
    Command("events", cli=lambda: lazy.sessions.define_events),
    Command("stop", cli=lambda: lazy.sessions.define_stop),
    Command("models", cli=lambda: lazy.local_models.define_cli),
    Command("serve", cli=lambda: lazy.serve.define_cli),
    Command("doctor", cli=lambda: lazy.doctor.define_cli),
    Command("watch", cli=lambda: lazy.watch.define_cli),
    Command("batch", cli=lambda: lazy.batch.define_cli),
    Command("worker", cli=lambda: lazy.batch.define_worker),
    Command("import", cli=lambda: lazy.import_.define_cli),
)
SLASH_COMMANDS = tuple(command for command in COMMANDS if command.slash)
BY_SLASH_NAME = {name: command for command in SLASH_COMMANDS for name in (command.name, *command.aliases)}


async def _show_help(frontend: "Frontend", _: str) -> None:
    frontend.table([(command.usage, frontend.translate(command.description)) for command in SLASH_COMMANDS])
    custom = lazy.custom.listing(frontend.session)
    frontend.table([(f"/{name}", about[:200]) for name, about in custom.items() if name not in BY_SLASH_NAME])
    frontend.show_message("commands.keys")
