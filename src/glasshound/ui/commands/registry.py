"""The one table of commands, which help, completion and the docs all follow."""

import difflib
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from glasshound.core.errors import GlasshoundError
from glasshound.core.lazy import load
from glasshound.core.settings import choices_for
from glasshound.engine.session import Session
from glasshound.ui.commands import (
    constructor,
    custom,
    exporting,
    history,
    mcp,
    models,
    plugins,
    reports,
    settings,
    setup,
    skills,
)
from glasshound.ui.commands.export_formats import FORMATS
from glasshound.ui.commands.frontend import Frontend

_CALL = re.compile(r"/(\w[\w:./-]*|\??)(?:\s+(.*))?", re.DOTALL)
_INIT = """\
Look through this project, then write an AGENTS.md at its root for coding agents who are new to it. \
If there is one, improve it and keep what is still true. Cover what the project is, the commands to build, test and \
lint it, how it is laid out, and the conventions that the code does not make obvious. \
State only what you have checked, and keep it under 100 lines."""


@dataclass(frozen=True)
class SlashCommand:
    """Described in `locales/commands.toml`, under its name."""

    name: str
    run: Callable[[Frontend, str], Awaitable[None]]
    arguments: str = ""  # as help shows them; in brackets if they may be left out
    complete: Callable[[Session, list[str]], Iterable[str]] = lambda session, before: ()  # given the earlier words
    harmless: bool = False  # whether it may run during a turn
    aliases: tuple[str, ...] = ()

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.arguments}".strip()

    @property
    def description(self) -> str:
        return f"commands.{self.name.replace('-', '_')}"


async def _help(frontend: Frontend, _: str) -> None:
    frontend.table([(command.usage, frontend.translate(command.description)) for command in COMMANDS])
    frontend.table(
        [(f"/{name}", about[:200]) for name, about in custom.listing(frontend.session).items() if name not in BY_NAME]
    )
    frontend.show_message("commands.keys")


async def _plan(frontend: Frontend, text: str) -> None:
    frontend.send(text, plan=True)


async def _init(frontend: Frontend, _: str) -> None:
    frontend.send(_INIT)


async def _paste(frontend: Frontend, _: str) -> None:
    await frontend.paste()


def _later(name: str) -> Callable[[Frontend, str], Awaitable[None]]:
    """A command whose code is loaded when it is first used, to keep the start quick."""
    return lambda frontend, line: load(f"glasshound.ui.commands.{name}")(frontend, line)


async def _exit(frontend: Frontend, _: str) -> None:
    frontend.leave()


def _first(names: Callable[[Session], Iterable[str]]) -> Callable[[Session, list[str]], Iterable[str]]:
    return lambda session, before: () if before else names(session)


COMMANDS = (
    SlashCommand("help", _help, harmless=True, aliases=("?", "")),
    SlashCommand("plan", _plan, "TEXT"),
    SlashCommand("model", models.model, "[NAME]", _first(models.model_names)),
    SlashCommand("agent", models.agent, "[NAME]", _first(models.agent_names)),
    SlashCommand("clone", models.clone, "[AGENT] NAME", _first(models.agent_names)),
    SlashCommand("pin", models.pin, "[MODEL]", _first(models.model_names)),
    SlashCommand("unpin", models.unpin),
    SlashCommand("login", setup.login, "[PROVIDER]", _first(setup.key_owners), harmless=True),
    SlashCommand("thinking", settings.thinking, "[EFFORT]", _first(lambda _: settings.EFFORTS), harmless=True),
    SlashCommand("mode", settings.mode, "[MODE]", _first(lambda _: choices_for("mode")), harmless=True),
    SlashCommand("allow", settings.allow, "[add|remove|edit]", settings.allow_words, harmless=True),
    SlashCommand("set", settings.set_, "[KEY [VALUE]]", settings.setting_words, harmless=True),
    SlashCommand(
        "reset", settings.reset, "KEY", _first(lambda session: settings.setting_words(session, [])), harmless=True
    ),
    SlashCommand("skills", skills.run, "[ACTION]", skills.words),
    SlashCommand("mcp", mcp.run, "[ACTION]", mcp.words),
    SlashCommand("plugins", plugins.plugins, "[enable|disable NAME]", plugins.plugin_words),
    SlashCommand("uc", constructor.run, "[ACTION NAME]", constructor.words),
    SlashCommand("trust", plugins.trust, "[revoke]", _first(lambda _: ["revoke"])),
    SlashCommand("cd", settings.cd, "[DIR]", settings.folder_words),
    SlashCommand("add-dir", settings.add_dir, "[DIR]", settings.folder_words),
    SlashCommand("show", reports.show, harmless=True),
    SlashCommand("tools", reports.tools, harmless=True),
    SlashCommand("cost", reports.cost, harmless=True),
    SlashCommand("context", reports.context, harmless=True),
    SlashCommand("explain", _later("explaining:explain"), "[STEP]", harmless=True),
    SlashCommand("diff", _later("explaining:diff"), "[SESSION]", _first(history.session_names), harmless=True),
    SlashCommand("copy", reports.copy, harmless=True),
    SlashCommand("paste", _paste, harmless=True),
    SlashCommand("init", _init),
    SlashCommand("compact", history.compact),
    SlashCommand("pop", history.pop, "[N]"),
    SlashCommand("truncate", history.truncate, "N"),
    SlashCommand("prune", history.prune),
    SlashCommand(
        "rewind", _later("rewinding:run"), "[TURN] [ONLY] [keep PATH…]", lambda *_: ("files", "conversation", "keep")
    ),
    SlashCommand("undo", _later("rewinding:undo")),
    SlashCommand("redo", _later("rewinding:redo")),
    SlashCommand("fork", _later("forking:run"), "[STEP] [FLAGS]"),
    SlashCommand("why", _later("why:run"), "[STEP] [FLAGS]"),
    SlashCommand("replay", _later("replaying:run")),
    SlashCommand("export", exporting.run, "[FORMAT] [FILE]", _first(lambda _: FORMATS), harmless=True),
    SlashCommand("clear", history.clear, aliases=("new",)),
    SlashCommand("save", history.save, "NAME", harmless=True),
    SlashCommand("load", history.load, "NAME", _first(history.session_names)),
    SlashCommand("resume", history.resume, "[TEXT]"),
    SlashCommand("exit", _exit, harmless=True, aliases=("quit",)),
)
BY_NAME = {name: command for command in COMMANDS for name in (command.name, *command.aliases)}


def parse(text: str, session: Session | None = None) -> tuple[str, str] | None:
    """The name and the argument, unless the text is a prompt: one that starts with a path, or has several lines."""
    if not (call := _CALL.fullmatch(text.strip())):
        return None
    name, argument = call[1].lower(), call[2] or ""
    if session and name not in BY_NAME and name in map(str.lower, custom.listing(session)):
        return name, argument
    if ("\n" in call[0] and name != "plan") or re.search("[./:]|^[^a-z?]", name):
        return None
    if argument and (not name or (name not in BY_NAME and os.path.lexists(f"/{call[1]}"))):
        return None
    return name, argument


def for_the_record(text: str) -> str:
    """The line as it may be shown and kept. People put keys after /login, and in a server's entry."""
    if cut := re.match(r"(?i)\s*(/login(?=\s)|/mcp\s+add\s+\S+(?=\s))", text):
        return cut[1]
    return text


async def run(frontend: Frontend, name: str, argument: str) -> None:
    if not (command := BY_NAME.get(name)):
        await _run_custom(frontend, name, argument)
        return
    if frontend.session.turn and not command.harmless:
        raise GlasshoundError("commands.not_now", name=name)
    if (not command.arguments) if argument else re.sub(r"\[.*\]", "", command.arguments).strip():
        raise GlasshoundError("commands.usage", usage=command.usage)
    await command.run(frontend, argument)


async def _run_custom(frontend: Frontend, name: str, argument: str) -> None:
    known = custom.listing(frontend.session)
    name = next((spelt for spelt in known if spelt.lower() == name), name)
    if frontend.session.turn and name in known:
        raise GlasshoundError("commands.not_now", name=name)
    if frontend.session.turn or not (handled := await custom.run(frontend.session, name, argument)):
        if near := difflib.get_close_matches(name, [*BY_NAME, *known], n=2, cutoff=0.7):
            raise GlasshoundError("commands.misspelt", name=name, near=", ".join(f"/{match}" for match in near))
        raise GlasshoundError("commands.unknown", name=name)
    if handled.text:
        frontend.table([(handled.text,)])
    if handled.prompt:
        frontend.send(handled.prompt)
