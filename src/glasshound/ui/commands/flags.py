"""How a command declares its flags. Every start imports this module, so keep its imports light."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.core.settings import Settings, choices_for
from glasshound.ui.commands.parser import FlagParser, UsageError

CliHandler = Callable[[argparse.Namespace], int | None]  # returns the exit status, where None is 0
CliDefinition = Callable[["Flags"], CliHandler]  # adds a subcommand's flags, and returns its handler

# Flags that change one setting for the run: the setting's key, and the value's name in the help.
# With no name, the help shows the setting's choices.
SETTING_FLAGS = {
    "--mode": ("mode", ""),
    "--sandbox": ("sandbox", ""),
    "--lang": ("language", ""),
    "--thinking": ("thinking", ""),
    "--max-steps": ("max_steps", "N"),
    "--budget-tokens": ("budget_tokens", "N"),
    "--budget-usd": ("budget_usd", "DOLLARS"),
    "--temperature": ("temperature", "T"),
    "--top-p": ("top_p", "P"),
    "--top-k": ("top_k", "K"),
    "--seed": ("seed", "N"),
}


def split_names(text: str) -> list[str]:
    return re.findall(r"[^\s,，、]+", text)


# Flags that shape one run and are not settings: where each is stored, and its options.
RUN_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--tools": ("run_tools", {"action": "extend", "type": split_names, "metavar": "A,B"}),
    "--allow": ("run_allow", {"action": "append", "metavar": "RULE"}),
    "--deny": ("run_deny", {"action": "append", "metavar": "RULE"}),
    "--append-system-prompt": ("run_system_prompt", {"action": "append", "metavar": "TEXT"}),
    "--output-schema": ("run_schema", {"type": Path, "metavar": "FILE"}),
    "--worktree": ("run_worktree", {"metavar": "NAME"}),
}


class Flags:
    """Adds arguments to a parser, with their help in the user's language."""

    def __init__(self, parser: argparse.ArgumentParser, lang: Lang, top_level: bool = False) -> None:
        self.parser, self._lang, self._top_level = parser, lang, top_level
        # argparse would replace the top level's list with a subcommand's list of the same name.
        self._settings_dest = "set" if top_level else "set_later"
        self._subparsers: Any = None

    def add(self, *names: str, help: str = "", **options: Any) -> None:
        """As `add_argument`, but `help` is a message code. The default is `help.DEST`."""
        action = self.parser.add_argument(*names, **options)
        action.help = translate(help or f"help.{action.dest}", self._lang)

    def shared(self, *names: str) -> None:
        """Add flags that the top level has too. They have no default, which would hide a value given there."""
        for name in names:
            match name:
                case "--model" | "--agent":
                    self.add(name[1:3], name, default=argparse.SUPPRESS)
                case "--json" | "--yes" | "--debug":
                    self.add(name, action="store_true", default=argparse.SUPPRESS)
                case "--harness":
                    self.add(name, type=str.lower, choices=["native", "pi"], default=argparse.SUPPRESS)
                case "--set":
                    self.add(name, dest=self._settings_dest, action="append", type=_assignment, metavar="KEY=VALUE")
                case _ if name in RUN_FLAGS:
                    self._add_run_flag(name)
                case _:
                    self._add_setting(name, *SETTING_FLAGS[name])

    def one_of(self) -> "Flags":
        """Return a group of which exactly one flag must be given."""
        return Flags(cast(argparse.ArgumentParser, self.parser.add_mutually_exclusive_group(required=True)), self._lang)

    def subcommand(self, name: str, handler: CliHandler | None = None, help: str = "") -> "Flags":
        """`help` is a message code. The default is `help.NAME_command`."""
        self._subparsers = self._subparsers or self.parser.add_subparsers(
            metavar="COMMAND", parser_class=FlagParser, prog=self.parser.prog
        )
        text = translate(help or f"help.{name}_command", self._lang)
        parser = self._subparsers.add_parser(name, help=text, description=text, lang=self._lang)
        cast(FlagParser, self.parser).commands[name] = parser
        parser.set_defaults(handler=handler)
        flags = Flags(parser, self._lang)
        flags.shared("--debug")
        return flags

    def _add_run_flag(self, name: str) -> None:
        """A subcommand's value has a name of its own, or argparse would drop a `--deny` given before it."""
        dest, options = RUN_FLAGS[name]
        self.add(name, dest=dest if self._top_level else f"{dest}_later", help=f"help.{dest}", **options)

    def _add_setting(self, name: str, key: str, metavar: str) -> None:
        options: dict[str, Any] = {"dest": self._settings_dest, "help": f"settings.{key}"}
        if isinstance(getattr(Settings(), key), bool):
            self.add(name, action="append_const", const=(key, "true"), **options)
        else:
            metavar = metavar or "|".join(choices_for(key))
            self.add(name, action="append", type=lambda text: _assignment(f"{key}={text}"), metavar=metavar, **options)


def parse_step_flags(
    words: Sequence[str], add_flags: Callable[[Flags], None], latest_step: int, error_code: str, lang: Lang
) -> argparse.Namespace:
    """Parse a slash command's `[STEP] [FLAGS]`. A mistake is raised, where argparse would end the program."""
    parser = FlagParser("", lang, add_help=False)
    add_flags(Flags(parser, lang))
    if words and not words[0].startswith("-"):
        words = ["--step", *words]
    try:
        return parser.parse_args(["--step", str(latest_step), *words], argparse.Namespace(model=None, agent=None))
    except UsageError as error:
        raise GlasshoundError(error_code, cause=error.data["cause"]) from error


def port_number(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise GlasshoundError("help.bad_port", value=text)
    return int(text)


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    Settings().changed(key, value)
    if not equals:
        raise GlasshoundError("usage.not_assignment", key=key)
    return key, value
