"""The command-line parser: the top-level flags, and a subcommand for each row of the registry that has one."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, lang_of, translate
from glasshound.ui.cli.front_ends import FRONT_END_COMMANDS, start_session
from glasshound.ui.commands.console import print_event
from glasshound.ui.commands.flags import SETTING_FLAGS, Flags
from glasshound.ui.commands.registry import COMMANDS

# `--help` lists these first, and then the others in the registry's order.
_LISTED_FIRST = (
    *("web", "sessions", "events", "explain", "diff", "rewind", "fork", "replay", "why", "stop", "guide", "models"),
    *("serve", "doctor", "watch", "acp", "batch", "worker"),
)
_SUBCOMMANDS = {command.name: command for command in (*FRONT_END_COMMANDS, *COMMANDS) if command.cli}


def parse(argv: Sequence[str], lang: Lang) -> argparse.Namespace:
    """Parse the command line. `handler` in the result is the function that runs it."""
    lang = _requested_lang(argv) or lang
    subcommand_first = bool(argv) and argv[0] in _SUBCOMMANDS
    parser = _build_parser(lang, words=argv[:1] if subcommand_first else argv, with_plugins=not subcommand_first)
    args = parser.parse_args(argv)
    if mode := getattr(args, "mode", None):
        args.set.append(("mode", mode))
    args.set += getattr(args, "set_later", None) or []
    if args.latest and args.resume is not None:
        parser.error(translate("help.continue_or_resume", lang))
    return args


def all_parsers(lang: Lang) -> Iterator[argparse.ArgumentParser]:
    """Yield the top-level parser and then every subcommand's, without plugins' flags. This imports every command."""

    def walk(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
        yield parser
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for child in action.choices.values():
                    yield from walk(child)

    return walk(_build_parser(lang, words=list(_SUBCOMMANDS), with_plugins=False))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        looks_like_prompt = self.prog == "glasshound" and message.startswith("argument COMMAND")
        super().error(f"{message}\n{self.epilog}" if looks_like_prompt else message)


def _build_parser(lang: Lang, words: Sequence[str], with_plugins: bool) -> _Parser:
    """Only a subcommand named in `words` gets its flags, so that no other command's module is imported."""
    parser = _Parser("glasshound", description=translate("help.glasshound", lang), allow_abbrev=False)
    parser.epilog = translate("help.prompt_needs_p", lang)
    flags = Flags(parser, lang, top_level=True)
    flags.add("-p", "--prompt", metavar="TEXT")
    flags.shared("--model", "--agent")
    flags.add("-c", "--continue", dest="latest", action="store_true")
    flags.add("-r", "--resume", metavar="SESSION")
    flags.shared("--json", "--yes")
    flags.add("--plan", action="store_true")
    flags.add("--attach", action="append", type=Path, default=[], metavar="FILE")
    flags.add("--add-dir", action="append", type=Path, default=[], metavar="DIR")
    flags.shared("--harness", "--set", *SETTING_FLAGS)
    flags.add("--version", dest="handler", action="store_const", const=_print_version)
    parser.set_defaults(handler=start_session, model=None, agent=None, json=False, yes=False, harness=None, set=[])
    for name in dict.fromkeys([*_LISTED_FIRST, *_SUBCOMMANDS]):
        command = _SUBCOMMANDS[name]
        child = flags.subcommand(name, help=command.summary)
        if command.cli and name in words:
            child.parser.set_defaults(handler=command.cli(child))
    if with_plugins:
        _add_plugin_flags(parser)
    with suppress(argparse.ArgumentError):  # a plugin may have a flag of this name, and keeps it
        flags.shared("--debug")
    return parser


def _add_plugin_flags(parser: argparse.ArgumentParser) -> None:
    from glasshound.core.plugins.registry import PluginListener
    from glasshound.extensions.extensions import Extensions

    # The session runs into the same error, and reports it.
    with suppress(GlasshoundError, OSError), redirect_stdout(sys.stderr):
        hooks = Extensions.without_session(Path.cwd()).hooks
        hooks.host = PluginListener(lambda event: print_event(event, "en"))
        hooks.collect("register_cli_args", parser)
        parser.set_defaults(hooks=hooks)


def _requested_lang(argv: Sequence[str]) -> Lang | None:
    """Find `--lang` by hand, since the help is translated before the flags are parsed."""
    words = (part for word in argv for part in word.split("=", 1))
    return next((lang_of(value) for flag, value in pairwise(words) if flag == "--lang"), None)


def _print_version(args: argparse.Namespace) -> int:
    from importlib.metadata import version

    print("glasshound", version("glasshound"))
    return 0
