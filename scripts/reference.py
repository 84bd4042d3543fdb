"""Generate the manual's tables of flags, subcommands, settings and slash commands, in both languages.

Each table replaces what stands between `<!-- generated: NAME -->` and `<!-- end generated -->` in its page.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from glasshound.core.i18n import Lang, translate
from glasshound.core.settings import SETTING_TYPES, Settings, choices_for, to_config_text
from glasshound.ui.cli.arguments import all_parsers
from glasshound.ui.commands.registry import SLASH_COMMANDS

DOCS = Path(__file__).parents[1] / "docs"
SUFFIXES: dict[Lang, str] = {"en": ".md", "zh-TW": ".zh-TW.md"}
# The commands and flags that each page explains. One that is named like a page links to it without an entry here.
EXPLAINED_IN = {
    "agents": "agent clone pin unpin",
    "approvals": "add-dir allow mode plan yes",
    "batch": "worker",
    "code-puppy": "import",
    "constructor": "uc",
    "editors": "acp",
    "explain": "diff",
    "fork": "replay",
    "local-models": "parse",
    "media": "attach",
    "model-menu": "list pull remove",
    "models": "login model",
    "page": "web",
    "pi": "harness",
    "plugins": "trust",
    "rewind": "redo retry undo",
    "sessions": "compact continue delete load pop prune rename resume save truncate",
    "settings": "reset set",
}
PAGE_OF = {name: page for page, names in EXPLAINED_IN.items() for name in names.split()}

Rows = Iterator[tuple[str, ...]]


def code(*texts: str) -> str:
    return ", ".join(f"`{text}`" for text in texts if text)


def linked(text: str, name: str, lang: Lang) -> str:
    page = PAGE_OF.get(name, name) + SUFFIXES[lang]
    return f"[{text}]({page})" if (DOCS / page).exists() else text


def arguments_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [
        action
        for action in parser._actions
        if not isinstance(action, argparse._HelpAction | argparse._SubParsersAction)
    ]


def usage_of(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else action.metavar or "|".join(action.choices or ()) or action.dest.upper()
    return f"{', '.join(action.option_strings)} {value}{'…' if action.nargs == '+' else ''}".strip()


def flags(lang: Lang) -> Rows:
    yield ("Flag", "Meaning") if lang == "en" else ("旗標", "意義")
    top, *_ = all_parsers(lang)
    for action in arguments_of(top):
        yield linked(code(usage_of(action)), action.option_strings[-1].lstrip("-"), lang), action.help or ""


def subcommands(lang: Lang) -> Rows:
    yield ("Subcommand", "Effect", "Flags") if lang == "en" else ("子指令", "作用", "旗標")
    _, *parsers = all_parsers(lang)
    for parser in parsers:
        words, actions = parser.prog.split()[1:], arguments_of(parser)
        usage = " ".join(words + [usage_of(action) for action in actions if action.required])
        optional = [action.option_strings[0] for action in actions if not action.required]
        listed = " ".join(flag for flag in optional if flag != "--debug")  # all have it, which the page says once
        yield linked(code(usage), words[-1], lang), parser.description or "", code(listed)


def settings(lang: Lang) -> Rows:
    yield ("Key", "Default", "Meaning") if lang == "en" else ("鍵", "預設值", "意義")
    for name, kind in SETTING_TYPES.items():
        default, meaning = to_config_text(getattr(Settings(), name)), translate(f"settings.{name}", lang)
        if kind is bool:
            yield code(name), code(default.lower()), meaning
        else:
            yield code(name), code(default), f"{meaning} {code(*choices_for(name))}".strip()


def slash_commands(lang: Lang) -> Rows:
    yield ("Command", "Effect", "During a turn") if lang == "en" else ("指令", "作用", "回合中可用")
    for command in SLASH_COMMANDS:
        names = code(command.usage, *(f"/{alias}" for alias in command.aliases if alias))
        yield linked(names, command.name, lang), translate(command.description, lang), "✓" * command.during_turn


TABLES: dict[str, tuple[str, Callable[[Lang], Rows]]] = {
    "flags": ("command-line", flags),
    "subcommands": ("command-line", subcommands),
    "settings": ("settings", settings),
    "slash-commands": ("terminal", slash_commands),
}


def markdown_table(rows: Rows) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    header, *body = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([header, "|---" * len(cells[0]) + "|", *body])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and exit 1 if a table is stale")
    check = parser.parse_args().check
    stale = False
    for name, (page, rows) in TABLES.items():
        for lang, suffix in SUFFIXES.items():
            file = DOCS / (page + suffix)
            text = file.read_text(encoding="utf-8")
            old = re.search(rf"<!-- generated: {name} -->\n(.*?)<!-- end generated -->", text, re.DOTALL)
            if old is None:
                sys.exit(f"docs/{file.name} has no markers for the {name} table.")
            new = f"\n{markdown_table(rows(lang))}\n\n"
            if new == old[1]:
                continue
            stale = True
            if check:
                print(f"The {name} table in docs/{file.name} is stale. Run scripts/reference.py.", file=sys.stderr)
            else:
                file.write_text(text[: old.start(1)] + new + text[old.end(1) :], encoding="utf-8")
    return int(check and stale)


if __name__ == "__main__":
    sys.exit(main())
