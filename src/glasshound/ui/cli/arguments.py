"""The command-line parser: the top-level flags, and a subcommand for each row of the registry that has one."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, lang_of, translate
from glasshound.ui.cli.front_ends import FRONT_END_COMMANDS, start_session
from glasshound.ui.commands.console import print_event
from glasshound.ui.commands.flags import RUN_FLAGS, SETTING_FLAGS, Flags
from glasshound.ui.commands.parser import FlagParser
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
        parser.fail("help.continue_or_resume")
    if args.prompt is not None and args.first_prompt is not None:
        parser.fail("usage.one_prompt", word=args.first_prompt)
    _gather_run_flags(parser, args)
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


class _TopParser(FlagParser):
    """Where a subcommand could stand, it also takes a first prompt."""

    def __init__(self, lang: Lang) -> None:
        super().__init__("glasshound", lang, description=translate("help.glasshound", lang))
        self.register("action", "parsers", _CommandOrPrompt)

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if not isinstance(action, _CommandOrPrompt):
            super()._check_value(action, value)


class _CommandOrPrompt(argparse._SubParsersAction):  # type: ignore[type-arg]
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        word, *rest = values[1:] if values[0] == "--" and values[1:] else values
        if flag := parser.unknown_flag():  # its value may have been taken for this word
            parser.fail("usage.unknown_flag", flag=flag)
        if namespace.first_prompt is not None:
            parser.fail("usage.one_prompt", word=word)
        if word in self.choices:
            namespace.command_name = word
            super().__call__(parser, namespace, [word, *rest], option_string)
        elif _is_prompt(word):
            namespace.first_prompt = word
            parser.parse_args(rest, namespace)
        else:
            parser.fail("usage.unknown_command", word=word, hint=parser.suggest(word, self.choices))


def _is_prompt(word: str) -> bool:
    """One word is more likely a mistyped command, except in a script that is written without spaces."""
    return bool(word.strip()) and any(letter.isspace() or letter >= "\u0e00" for letter in word)


def _gather_run_flags(parser: FlagParser, args: argparse.Namespace) -> None:
    """Join those given before and after a subcommand. One that it would ignore is a mistake: it may be a guard."""
    for flag, (dest, _) in RUN_FLAGS.items():
        if hasattr(args, f"{dest}_later"):
            if (later := getattr(args, f"{dest}_later")) is not None:
                setattr(args, dest, [*(getattr(args, dest) or ()), *later])
        elif args.command_name and getattr(args, dest) is not None:
            parser.fail("usage.not_together", name=flag, other=args.command_name)


def _build_parser(lang: Lang, words: Sequence[str], with_plugins: bool) -> FlagParser:
    """Only a subcommand named in `words` gets its flags, so that no other command's module is imported."""
    parser = _TopParser(lang)
    parser.epilog = translate("help.first_prompt", lang)
    flags = Flags(parser, lang, top_level=True)
    flags.add("-p", "--prompt", metavar="TEXT")
    flags.shared("--model", "--agent")
    flags.add("-c", "--continue", dest="latest", action="store_true")
    flags.add("-r", "--resume", metavar="SESSION")
    flags.shared("--json", "--yes")
    flags.add("--login", dest="login_only", action="store_true")
    flags.add("--plan", action="store_true")
    flags.add("--attach", action="append", type=Path, default=[], metavar="FILE")
    flags.add("--add-dir", action="append", type=Path, default=[], metavar="DIR")
    flags.shared("--harness", "--set", *SETTING_FLAGS)
    flags.add("--version", dest="handler", action="store_const", const=_print_version)
    parser.set_defaults(handler=start_session, model=None, agent=None, json=False, yes=False, harness=None, set=[])
    parser.set_defaults(first_prompt=None, command_name=None, **{dest: None for dest, _ in RUN_FLAGS.values()})
    for name in dict.fromkeys([*_LISTED_FIRST, *_SUBCOMMANDS]):
        command = _SUBCOMMANDS[name]
        child = flags.subcommand(name, help=command.summary)
        if command.cli and name in words:
            child.parser.set_defaults(handler=command.cli(child))
    if with_plugins:
        _add_plugin_flags(parser)
    for name in (*RUN_FLAGS, "--debug"):
        with suppress(argparse.ArgumentError):  # a plugin may have a flag of this name, and keeps it
            flags.shared(name)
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
