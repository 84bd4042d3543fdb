"""An argparse parser that speaks the user's language, and names an unknown flag before any mistake that it caused."""

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate

# argparse offers only finished English sentences. One that is not here is shown as it is.
_MESSAGES = {
    r"argument (?P<name>\S+): expected (one|at least one) argument": "usage.needs_value",
    r"argument (?P<name>\S+): ignored explicit argument .*": "usage.takes_no_value",
    r"argument (?P<name>\S+): not allowed with argument (?P<other>.*)": "usage.not_together",
    r"argument (?P<name>\S+): invalid int value: (?P<value>.*)": "usage.not_integer",
    r"argument (?P<name>\S+): invalid \S+ value: (?P<value>.*)": "usage.bad_value",
    r"argument (?P<name>\S+): (?P<cause>.*)": "usage.argument",
    r"the following arguments are required: (?P<names>.*)": "usage.required",
    r"one of the arguments (?P<names>.*) is required": "usage.one_required",
    r"unrecognized arguments: (?P<words>.*)": "usage.unexpected",
}
# Other agents' flags. The nearest spelling would mislead: --allowedTools is not --tools.
_OUR_FLAGS = {
    **dict.fromkeys(("allowedtools", "allowed-tools"), "allow"),
    **dict.fromkeys(("disallowedtools", "disallowed-tools"), "deny"),
    **dict.fromkeys(("permission-mode", "ask-for-approval", "approval-mode"), "mode"),
    **dict.fromkeys(("dangerously-skip-permissions", "yolo", "y"), "yes"),
    "print": "prompt",
    "output-format": "json",
    "max-turns": "max-steps",
    "w": "worktree",
    "image": "attach",
}


class UsageError(GlasshoundError):
    """A mistake on the command line. It carries the language, since `--lang` was not parsed."""

    def __init__(self, command: str, cause: str, lang: Lang) -> None:
        super().__init__("usage.error", command=command, cause=cause)
        self.lang = lang


class FlagParser(argparse.ArgumentParser):
    """A mistake is raised as UsageError, where argparse would end the program."""

    def __init__(self, prog: str, lang: Lang, add_help: bool = True, **options: Any) -> None:
        super().__init__(prog, **{**options, "allow_abbrev": False, "add_help": False})
        self.lang = lang
        self.commands: dict[str, FlagParser] = {}
        self._words: Sequence[str] = ()
        self._positionals.title = translate("usage.arguments", lang)
        self._optionals.title = translate("usage.flags", lang)
        if add_help:
            self.add_argument("-h", "--help", action="help", help=translate("usage.help", lang))

    def format_help(self) -> str:
        return super().format_help().replace("usage: ", translate("usage.usage", self.lang), 1)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A subcommand reports its own leftovers, since only it knows which flags were meant."""
        self._words = args or ()
        parsed, extra = super().parse_known_args(args, namespace)
        if extra and " " in self.prog:
            self.error(f"unrecognized arguments: {' '.join(extra)}")
        return parsed, extra

    def error(self, message: str) -> NoReturn:
        for pattern, code in _MESSAGES.items():
            if found := re.fullmatch(pattern, message, re.DOTALL):
                self.fail(code, **found.groupdict())
        self.fail("usage.other", cause=message)

    def fail(self, code: str, **data: str) -> NoReturn:
        if flag := self.unknown_flag():
            code, data = "usage.unknown_flag", {"flag": flag, "hint": self.suggest(flag, self._option_string_actions)}
        raise UsageError(self.prog, translate(code, self.lang, **data).strip(), self.lang)

    def suggest(self, word: str, known: Iterable[str]) -> str:
        import difflib

        names, typed = {name.lstrip("-"): name for name in known}, word.lstrip("-").lower()[:100]
        anagrams = [name for name in names if sorted(name) == sorted(typed)]
        longer = [name for name in names if len(typed) > 2 and name.startswith(typed)]
        foreign = [name for name in names if name == _OUR_FLAGS.get(typed)]
        near = foreign or anagrams or longer or difflib.get_close_matches(typed, names, n=1, cutoff=0.55)
        return translate("usage.did_you_mean", self.lang, near=names[near[0]]) if near else ""

    def unknown_flag(self) -> str | None:
        known = self._option_string_actions
        for word in self._words:
            if word == "--" or word in self.commands:
                break
            flag = word.partition("=")[0]
            if re.fullmatch(r"--?[^\W\d][\w-]*", flag) and flag not in known and flag[:2] not in known:
                return flag
        return None

    def _get_value(self, action: argparse.Action, arg_string: str) -> Any:
        """An argument's `type` may raise GlasshoundError."""
        try:
            return super()._get_value(action, arg_string)
        except GlasshoundError as error:
            raise argparse.ArgumentError(action, error.worded(self.lang)) from error

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            name, choices = "/".join(action.option_strings) or str(action.metavar), map(str, action.choices)
            self.fail("usage.bad_choice", name=name, value=str(value), choices=", ".join(choices))
