"""Every command, one row each. `--help`, `/help`, completion, the front ends and the manual all read this table.

The commands that start a front end are in `ui/cli/front_ends.py`.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from glasshound.core.settings import choices_for

if TYPE_CHECKING:
    from glasshound.engine.session import Session
    from glasshound.ui.commands.flags import CliDefinition
    from glasshound.ui.commands.frontend import Frontend


class WebButton(Struct, frozen=True):
    """A button in the web UI's title bar, which runs the slash command with no argument."""

    icon: str  # one of those in ui/web/templates/shared.html
    label: str  # a message code, as is the tooltip
    tooltip: str


class Command(Struct, frozen=True):
    name: str
    slash: Callable[["Frontend", str], Awaitable[None]] | None = None  # runs `/NAME`, given the text after the name
    arguments: str = ""  # of the slash command, as /help shows them; optional ones are in brackets
    cli: "CliDefinition | None" = None  # declares `glasshound NAME`
    choices: Callable[["Session"], Iterable[str]] | None = None  # completes the first argument
    complete: Callable[["Session", list[str]], Iterable[str]] | None = None  # completes the next argument
    during_turn: bool = False  # it may run while a turn does
    in_editor: bool = False  # editors offer it, so it may only show text and ask for a choice
    button: WebButton | None = None
    replaceable: bool = False  # a custom command of the same name runs in its place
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
            return self.complete(session, before)
        return self.choices(session) if self.choices and not before else ()


class Lazy:
    """`lazy.MODULE.FUNCTION` stands for that function, and imports it when called. Only functions can be named."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __call__(self, *args: object) -> Any:
        return self.resolve()(*args)

    def resolve(self) -> Any:
        module, function = self._path
        return getattr(import_module(f"{__package__}.{module}"), function)

    if TYPE_CHECKING:  # to mypy and import-linter, these are ordinary imports
        # isort: off
        from glasshound.ui.commands import allow, basic, batch, custom, custom_tools, diff, doctor, explain, export
        from glasshound.ui.commands import fork, history, import_, local_models, login, mcp, models, plugins, replay
        from glasshound.ui.commands import resume, rewind, serve, sessions, settings, skills, status, trust, watch, why
        from glasshound.ui.commands import expand, jobs, retry, review, setup
        # isort: on
    else:

        def __getattr__(self, name: str) -> "Lazy":
            return Lazy(*self._path, name)


lazy = Lazy()


async def _show_setup(frontend: "Frontend", text: str) -> None:
    await lazy.setup.run_slash(frontend, text, is_reserved)


async def _show_help(frontend: "Frontend", _: str) -> None:
    custom = lazy.custom.listing(frontend.session)
    frontend.table([(command.usage, frontend.translate(command.description)) for command in slash_commands(custom)])
    frontend.table([(f"/{name} {hint}".strip(), about) for name, hint, about in custom_commands(custom)])
    frontend.show_message("commands.keys")


COMMANDS = (
    Command("help", _show_help, during_turn=True, aliases=("?", "")),
    Command("plan", lazy.basic.plan, "TEXT", in_editor=True),
    Command("model", lazy.models.model, "[NAME]", choices=lazy.models.model_names),
    Command("agent", lazy.models.agent, "[NAME]", choices=lambda session: session.agents()),
    Command("clone", lazy.models.clone, "[AGENT] NAME", choices=lambda session: session.agents()),
    Command("pin", lazy.models.pin, "[MODEL]", choices=lazy.models.model_names),
    Command("unpin", lazy.models.unpin),
    Command("login", lazy.login.login, "[NAME]", choices=lazy.login.key_names, during_turn=True),
    Command("thinking", lazy.settings.thinking, "[EFFORT]", choices=lazy.settings.efforts, during_turn=True),
    Command("mode", lazy.settings.mode, "[MODE]", choices=lambda _: choices_for("mode"), during_turn=True),
    Command("allow", lazy.allow.run_slash, "[add|remove|edit]", complete=lazy.allow.complete, during_turn=True),
    Command("set", lazy.settings.set_, "[KEY [VALUE]]", complete=lazy.settings.complete, during_turn=True),
    Command("reset", lazy.settings.reset, "KEY", choices=lazy.settings.keys, during_turn=True),
    Command("skills", lazy.skills.run_slash, "[ACTION]", complete=lazy.skills.complete),
    Command("mcp", lazy.mcp.run_slash, "[ACTION]", complete=lazy.mcp.complete, in_editor=True),
    Command("plugins", lazy.plugins.run_slash, "[enable|disable NAME]", complete=lazy.plugins.complete),
    Command("uc", lazy.custom_tools.run_slash, "[ACTION NAME]", complete=lazy.custom_tools.complete),
    Command(
        "trust",
        lazy.trust.run_slash,
        "[revoke]",
        cli=lazy.trust.define_cli,
        choices=lambda _: ["revoke"],
        in_editor=True,
    ),
    Command(
        "doctor",
        _show_setup,
        "[all]",
        cli=lambda flags: lazy.doctor.define_cli(flags, is_reserved),
        choices=lambda _: ["all"],
        in_editor=True,
        replaceable=True,
    ),
    Command("cd", lazy.settings.cd, "[DIR]", choices=lazy.settings.folder_names),
    Command("add-dir", lazy.settings.add_dir, "[DIR]", choices=lazy.settings.folder_names),
    Command("show", lazy.status.show, during_turn=True, in_editor=True),
    Command("tools", lazy.status.tools, during_turn=True, in_editor=True),
    Command("cost", lazy.status.cost, during_turn=True, in_editor=True),
    Command("context", lazy.status.context, during_turn=True, in_editor=True),
    Command("explain", lazy.explain.run_slash, "[STEP]", cli=lazy.explain.define_cli, during_turn=True, in_editor=True),
    Command(
        "diff",
        lazy.diff.run_slash,
        "[SESSION]",
        cli=lazy.diff.define_cli,
        choices=lazy.resume.session_names,
        during_turn=True,
        in_editor=True,
    ),
    Command(
        "jobs",
        lazy.jobs.run_slash,
        "[N|stop N|stop all]",
        complete=lazy.jobs.complete,
        during_turn=True,
        in_editor=True,
        summary="jobs.summary",
    ),
    Command("expand", lazy.expand.run_slash, "[N]", summary="expand.summary", during_turn=True),
    Command("copy", lazy.basic.copy, during_turn=True),
    Command("paste", lazy.basic.paste, during_turn=True),
    Command("init", lazy.basic.init, in_editor=True),
    Command("compact", lazy.history.compact, "[FOCUS]", in_editor=True),
    Command(
        "review",
        lazy.review.run_slash,
        "[REF] [FOCUS]",
        choices=lazy.review.branch_names,
        in_editor=True,
        replaceable=True,
        summary="review.summary",
    ),
    Command("pop", lazy.history.pop, "[N]"),
    Command("truncate", lazy.history.truncate, "N"),
    Command("prune", lazy.history.prune),
    Command(
        "rewind",
        lazy.rewind.run_slash,
        "[TURN] [ONLY] [keep PATH…]",
        cli=lazy.rewind.define_cli,
        complete=lazy.rewind.complete,
        in_editor=True,
    ),
    Command(
        "retry",
        lazy.retry.run_slash,
        "[continue]",
        choices=lambda _: ["continue"],
        summary="retry.summary",
        in_editor=True,
    ),
    Command("undo", lazy.rewind.undo, in_editor=True),
    Command("revert", lazy.rewind.revert, "PATH [TURN]", summary="changes.revert_summary", in_editor=True),
    Command("redo", lazy.rewind.redo, "[PATH]", in_editor=True),
    Command("fork", lazy.fork.run_slash, "[STEP] [FLAGS]", cli=lazy.fork.define_cli),
    Command("why", lazy.why.run_slash, "[STEP] [FLAGS]", cli=lazy.why.define_cli, in_editor=True),
    Command(
        "replay",
        lazy.replay.run_slash,
        cli=lazy.replay.define_cli,
        in_editor=True,
        button=WebButton("replay", "travel.replay", "travel.replay_does"),
    ),
    Command(
        "export",
        lazy.export.run_slash,
        "[FORMAT] [FILE]",
        cli=lazy.export.define_cli,
        choices=lazy.export.format_names,
        during_turn=True,
        in_editor=True,
    ),
    Command("clear", lazy.resume.clear, aliases=("new",)),
    Command("rename", lazy.resume.rename, "NAME", during_turn=True, in_editor=True, replaceable=True),
    Command("save", lazy.resume.save, "NAME", in_editor=True),
    Command("load", lazy.resume.load, "NAME", choices=lazy.resume.session_names),
    Command("resume", lazy.resume.resume, "[TEXT]"),
    Command("exit", lazy.basic.exit_, during_turn=True, aliases=("quit",)),
    Command("sessions", cli=lazy.sessions.define_cli),
    Command("events", cli=lazy.sessions.define_events),
    Command("stop", cli=lazy.sessions.define_stop),
    Command("models", cli=lazy.local_models.define_cli),
    Command("serve", cli=lazy.serve.define_cli),
    Command("watch", cli=lazy.watch.define_cli),
    Command("batch", cli=lazy.batch.define_cli),
    Command("worker", cli=lazy.batch.define_worker),
    Command("import", cli=lazy.import_.define_cli),
)
SLASH_COMMANDS = tuple(command for command in COMMANDS if command.slash)
BY_SLASH_NAME = {name: command for command in SLASH_COMMANDS for name in (command.name, *command.aliases)}


def slash_commands(custom: Iterable[str]) -> list[Command]:
    """Return the built-in ones that no custom command of these names replaces."""
    replaced = {name.lower() for name in custom if not is_reserved(name.lower())}
    return [command for command in SLASH_COMMANDS if command.name not in replaced]


def custom_commands(custom: Mapping[str, tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """Return the name that reaches each custom command, the hint of its arguments, and its description."""
    return [
        (f"{kind}:{name}" if is_reserved(name.lower()) else name, hint[:80], about[:200])
        for name, (about, hint, kind) in custom.items()
    ]


def is_reserved(name: str) -> bool:
    return name in BY_SLASH_NAME and not BY_SLASH_NAME[name].replaceable
