"""The command line's grammar. `handler` names the function that runs each command, which is loaded only then."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn, cast

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, lang_of, translate
from glasshound.core.lazy import load
from glasshound.core.settings import Settings, choices_for

_Commands = Any  # argparse keeps the type of a set of subcommands private


class _Grammar:
    """Help is looked up in `locales/help.toml`, under the name that each argument is stored by."""

    def __init__(self, parser: argparse.ArgumentParser, lang: Lang) -> None:
        self.parser, self.lang = parser, lang
        self._commands: _Commands = None

    def add(self, *flags: str, **how: Any) -> None:
        action = self.parser.add_argument(*flags, **how)
        action.help = translate(f"help.{action.dest}", self.lang)

    def setting(self, flag: str, key: str, metavar: str | None = None, dest: str = "set") -> None:
        """A flag that sets one setting for this run."""
        metavar = metavar or "|".join(choices_for(key))
        text = translate(f"settings.{key}", self.lang)
        self.parser.add_argument(
            flag, dest=dest, action="append", type=lambda value: _setting(f"{key}={value}"), metavar=metavar, help=text
        )

    def switch(self, flag: str, key: str, dest: str = "set") -> None:
        """A flag that turns one setting on for this run."""
        text = translate(f"settings.{key}", self.lang)
        self.parser.add_argument(flag, dest=dest, action="append_const", const=(key, "true"), help=text)

    def one_of(self) -> "_Grammar":
        return _Grammar(
            cast(argparse.ArgumentParser, self.parser.add_mutually_exclusive_group(required=True)), self.lang
        )

    def has_command(self, name: str) -> bool:
        return name in self._commands.choices

    def command(self, name: str, handler: str) -> "_Grammar":
        self._commands = self._commands or self.parser.add_subparsers(metavar="COMMAND")
        text = translate(f"help.{name}_command", self.lang)
        parser = self._commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        parser.set_defaults(handler=f"glasshound.ui.{handler}")
        return _Grammar(parser, self.lang)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        is_prompt = self.prog == "glasshound" and message.startswith("argument COMMAND")
        super().error(f"{message}\n{self.epilog}" if is_prompt else message)


def _lang_asked(argv: Sequence[str]) -> Lang | None:
    """The help is worded before the flags are read."""
    words = (part for one in argv for part in one.split("=", 1))
    return next((lang_of(value) for flag, value in pairwise(words) if flag == "--lang"), None)


def build_parser(lang: Lang, argv: Sequence[str] = ()) -> argparse.ArgumentParser:
    """Plugins add their flags only where `argv` names no command."""
    parser = _Parser("glasshound", description=translate("help.glasshound", lang), allow_abbrev=False)
    parser.epilog = translate("help.prompt_needs_p", lang)
    parser.set_defaults(handler="glasshound.ui.cli.turn:talk")
    top = _Grammar(parser, lang)
    _turn_flags(top)
    _commands(top)
    if not (argv and top.has_command(argv[0])):
        load("glasshound.ui.cli.turn:add_plugin_flags")(parser)
    return parser


def parse(argv: Sequence[str], lang: Lang) -> argparse.Namespace:
    lang = _lang_asked(argv) or lang
    parser = build_parser(lang, argv)
    args = parser.parse_args(argv)
    if mode := getattr(args, "mode", None):
        args.set.append(("mode", mode))
    args.set += getattr(args, "set_later", None) or []
    if args.latest and args.resume is not None:
        parser.error(translate("help.continue_or_resume", lang))
    return args


def _turn_flags(top: _Grammar) -> None:
    top.add("-p", "--prompt", metavar="TEXT")
    top.add("-m", "--model")
    top.add("-a", "--agent")
    top.add("-c", "--continue", dest="latest", action="store_true")
    top.add("-r", "--resume", metavar="SESSION")
    top.add("--json", action="store_true")
    top.add("--yes", action="store_true")
    top.add("--plan", action="store_true")
    top.add("--attach", action="append", type=Path, default=[], metavar="FILE")
    top.add("--add-dir", action="append", type=Path, default=[], metavar="DIR")
    top.add("--harness", type=str.lower, choices=["native", "pi"])
    top.add("--set", action="append", type=_setting, default=[], metavar="KEY=VALUE")
    top.setting("--mode", "mode")
    top.switch("--sandbox", "sandbox")
    top.setting("--lang", "language")
    top.setting("--thinking", "thinking")
    top.setting("--max-steps", "max_steps", "N")
    top.setting("--budget-tokens", "budget_tokens", "N")
    top.setting("--budget-usd", "budget_usd", "DOLLARS")
    top.setting("--temperature", "temperature", "T")
    top.setting("--top-p", "top_p", "P")
    top.setting("--top-k", "top_k", "K")
    top.setting("--seed", "seed", "N")
    top.add("--version", dest="handler", action="store_const", const="glasshound.ui.cli.setup:version")


def parse_fork(words: Sequence[str], lang: Lang) -> argparse.Namespace:
    parser = _slash_parser("fork.bad_flags")
    _fork_flags(_Grammar(parser, lang))
    return parser.parse_args(words, argparse.Namespace(model=None, agent=None))


def parse_why(words: Sequence[str]) -> argparse.Namespace:
    parser = _slash_parser("why.bad_flags")
    _why_flags(_Grammar(parser, "en"))
    return parser.parse_args(words)


def _slash_parser(code: str) -> argparse.ArgumentParser:
    """For a slash command, where a fault must not end the program."""

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise GlasshoundError(code, cause=message)

    return Parser(add_help=False, allow_abbrev=False)


def _why_flags(why: _Grammar) -> None:
    why.add("--step", type=int, required=True, metavar="N")
    why.add("--sources", type=int, metavar="N")
    why.add("--samples", type=int, metavar="N")


def _fork_flags(fork: _Grammar) -> None:
    fork.add("--step", type=int, required=True, metavar="N")
    fork.add("--token", type=int, metavar="K")
    fork.add("--text", metavar="T")
    fork.add("-m", "--model", default=argparse.SUPPRESS)
    fork.add("-a", "--agent", default=argparse.SUPPRESS)
    fork.add("-p", "--prompt", dest="new_prompt", metavar="TEXT")
    fork.add("--result", metavar="TEXT")
    fork.add("--call", metavar="ID")
    fork.add("--reload", action="store_true")
    fork.add("--worktree", type=Path, metavar="NAME")
    fork.add("--set", dest="set_later", action="append", type=_setting, metavar="KEY=VALUE")
    for flag, metavar in (("thinking", None), ("temperature", "T"), ("seed", "N"), ("max-steps", "N")):
        fork.setting(f"--{flag}", flag.replace("-", "_"), metavar, dest="set_later")


def _commands(top: _Grammar) -> None:
    web = top.command("web", "cli.editors:web")
    web.add("--port", type=_port, default=None, metavar="N")
    web.add("--no-open", action="store_true")
    web.add("--yes", action="store_true", default=argparse.SUPPRESS)
    web.add("--mode", choices=choices_for("mode"))
    web.add("--set", dest="set_later", action="append", type=_setting, metavar="KEY=VALUE")
    web.switch("--sandbox", "sandbox", dest="set_later")  # a command's own `set` would replace the one before it

    sessions = top.command("sessions", "cli.sessions:show")
    sessions.add("--json", action="store_true", default=argparse.SUPPRESS)
    sessions.add("--search", default="", metavar="TEXT")
    sessions.add("--here", action="store_true")
    rename = sessions.command("rename", "cli.sessions:rename")
    rename.add("session", metavar="SESSION")
    rename.add("name", metavar="NAME")
    sessions.command("delete", "cli.sessions:delete").add("session", nargs="+", metavar="SESSION")
    prune = sessions.command("prune", "cli.sessions:prune")
    prune.add("--older-than", type=_days, required=True, metavar="DAYS")
    prune.add("--dry-run", action="store_true")

    top.command("events", "cli.sessions:events").add("session", metavar="SESSION")
    explain = top.command("explain", "cli.explaining:explain")
    explain.add("session", metavar="SESSION")
    explain.add("--step", dest="one_step", type=int, metavar="N")
    diff = top.command("diff", "cli.explaining:diff")
    diff.add("session", metavar="A")
    diff.add("other_session", metavar="B")
    for command in (explain, diff):
        command.add("--json", action="store_true", default=argparse.SUPPRESS)
        command.setting("--lang", "language", dest="set_later")
    rewind = top.command("rewind", "cli.rewinding:run")
    rewind.add("session", metavar="SESSION")
    where_to = rewind.one_of()
    where_to.add("--turn", type=int, metavar="N")
    where_to.add("--redo", action="store_true")
    rewind.add("--only", type=str.lower, choices=["files", "conversation"])
    rewind.add("--keep", dest="kept_paths", action="append", default=[], metavar="PATH")
    rewind.add("--dry-run", action="store_true")
    rewind.add("--json", action="store_true", default=argparse.SUPPRESS)
    rewind.setting("--lang", "language", dest="set_later")
    fork = top.command("fork", "cli.forking:run")
    fork.add("session", metavar="SESSION")
    _fork_flags(fork)
    fork.add("--folder", type=Path, metavar="DIR")
    fork.add("--yes", action="store_true", default=argparse.SUPPRESS)
    fork.add("--json", action="store_true", default=argparse.SUPPRESS)
    fork.setting("--mode", "mode", dest="set_later")
    fork.setting("--lang", "language", dest="set_later")
    fork.switch("--sandbox", "sandbox", dest="set_later")
    replay = top.command("replay", "cli.replaying:run")
    replay.add("session", metavar="SESSION")
    replay.add("--folder", type=Path, metavar="DIR")
    replay.add("--json", action="store_true", default=argparse.SUPPRESS)
    why = top.command("why", "cli.why:run")
    why.add("session", metavar="SESSION")
    _why_flags(why)
    why.add("--yes", dest="pay", action="store_true")
    why.add("--json", action="store_true", default=argparse.SUPPRESS)
    why.add("--set", dest="set_later", action="append", type=_setting, metavar="KEY=VALUE")
    why.setting("--lang", "language", dest="set_later")
    top.command("stop", "cli.sessions:stop").add("session", metavar="SESSION")
    top.command("guide", "cli.editors:guide").add("guide_folder", metavar="DIR")
    models = top.command("models", "cli.store:show")
    models.command("list", "cli.store:show")
    models.command("pull", "cli.store:pull").add("checkpoint", metavar="MODEL")
    removing = models.command("remove", "cli.store:remove")
    removing.add("checkpoint", metavar="MODEL")
    removing.add("--yes", dest="remove_unasked", action="store_true")
    parsing = models.command("parse", "cli.parsing:run")
    parsing.add("--family", required=True)
    parsing.add("--tools", dest="tools_file", type=Path, required=True, metavar="TOOLS.json")
    parsing.add("output_file", type=Path, metavar="OUTPUT.txt")
    serve = top.command("serve", "cli.serving:serve")
    serve.add("--port", type=_port, default=None, metavar="N")
    for command in (web, serve, top.command("doctor", "cli.setup:doctor")):
        # Left out, these keep what was given before the command's name.
        command.add("-m", "--model", default=argparse.SUPPRESS)
        command.add("-a", "--agent", default=argparse.SUPPRESS)
    watch = top.command("watch", "cli.watching:run")
    watch.add("-m", "--model", default=argparse.SUPPRESS)
    watch.add("watched", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    acp = top.command("acp", "cli.editors:run")
    acp.add("-m", "--model", default=argparse.SUPPRESS)
    acp.add("-a", "--agent", default=argparse.SUPPRESS)
    acp.add("--mode", choices=choices_for("mode"))
    acp.switch("--sandbox", "sandbox", dest="set_later")
    _fleet_commands(top)
    trust = top.command("trust", "cli.trusting:run")
    trust.add("--revoke", action="store_true")
    trust.add("--dry-run", action="store_true")
    export = top.command("export", "cli.exporting:export")
    export.add("session", metavar="SESSION")
    export.add("--format", type=str.lower, choices=["html", "jsonl", "atif", "otel"], default="html")
    export.setting("--lang", "language", dest="set_later")
    importing = top.command("import", "cli.exporting:import_")
    importing.add("source", metavar="code-puppy|FILE.jsonl")
    importing.add("--dry-run", action="store_true")


def _fleet_commands(top: _Grammar) -> None:
    batch = top.command("batch", "cli.batch:run")
    batch.add("tasks_file", type=Path, metavar="TASKS.jsonl")
    batch.add("-m", "--model", dest="models", action="append", metavar="MODEL")
    batch.add("-a", "--agent", dest="agents", action="append", metavar="AGENT")
    batch.add("--out", type=Path, metavar="DIR")
    batch.add("--again", action="store_true")
    batch.add("--rate", type=_positive, metavar="N")
    batch.add("--budget-usd", dest="whole_budget_usd", type=_positive, metavar="DOLLARS")
    batch.add("--budget-tokens", dest="whole_budget_tokens", type=_whole, metavar="N")
    batch.add("--jobs", type=_whole, default=4, metavar="N")
    batch.add("--concurrency", type=_whole, metavar="N")
    batch.add("--yes", action="store_true", default=argparse.SUPPRESS)
    batch.add("--json", action="store_true", default=argparse.SUPPRESS)
    batch.add("--harness", type=str.lower, choices=["native", "pi"], default=argparse.SUPPRESS)
    batch.add("--set", dest="set_later", action="append", type=_setting, metavar="KEY=VALUE")
    batch.switch("--sandbox", "sandbox", dest="set_later")
    for flag, key, metavar in (
        ("--mode", "mode", None),
        ("--lang", "language", None),
        ("--max-steps", "max_steps", "N"),
    ):
        batch.setting(flag, key, metavar, dest="set_later")
    batch.add("--no-worker", action="store_true")
    worker = top.command("worker", "cli.batch:work")
    for command in (batch, worker):
        command.add("--database", metavar="URL")


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1e12:
            return float(text)
    raise argparse.ArgumentTypeError(translate("help.not_positive", value=text))


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(translate("help.not_positive", value=text))
    return int(_positive(text))


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    try:
        Settings().changed(key, value)
    except GlasshoundError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    if not equals:
        raise argparse.ArgumentTypeError(f"{key}=VALUE")
    return key, value


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(translate("help.bad_port", value=text))
    return int(text)


def _days(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(translate("help.bad_days", value=text))
    return int(text)
