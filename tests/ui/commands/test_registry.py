"""Every row of the registry leads to its code, and only the command that runs is imported."""

import asyncio
import inspect
import subprocess
import sys

import pytest

from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.ui.cli.arguments import all_parsers
from glasshound.ui.cli.front_ends import FRONT_END_COMMANDS
from glasshound.ui.commands.registry import COMMANDS, SLASH_COMMANDS, Lazy

ROWS = (*COMMANDS, *FRONT_END_COMMANDS)
ALWAYS_IMPORTED = {"console", "flags", "parser", "registry"}


def test_each_name_has_one_row_with_a_handler():
    names = [name for command in ROWS for name in (command.name, *command.aliases)]
    assert len(names) == len(set(names))
    assert [command.name for command in ROWS if not (command.slash or command.cli)] == []


def test_every_slash_handler_resolves():
    for command in SLASH_COMMANDS:
        handler = command.slash.resolve() if isinstance(command.slash, Lazy) else command.slash
        assert inspect.iscoroutinefunction(handler), command.name


def test_every_subcommand_resolves_to_a_handler():
    handlers = {parser.prog: parser.get_default("handler") for parser in all_parsers("en")}
    assert {f"glasshound {command.name}" for command in ROWS if command.cli} < handlers.keys()
    assert [prog for prog, handler in handlers.items() if not callable(handler)] == []


def test_every_completer_resolves_and_gives_words(rig):
    async def offered():
        async with Session(SessionOptions(folder=rig.project)) as session:
            return {command.name: list(command.completions(session, [])) for command in SLASH_COMMANDS}

    words = asyncio.run(offered())
    assert words["export"] == ["html", "jsonl", "atif", "otel"]
    assert "enable" in words["plugins"]
    assert words["cost"] == []


@pytest.mark.parametrize(
    ("argv", "modules"),
    [
        (["sessions"], {"sessions"}),
        (["sessions", "--search", "fork"], {"sessions"}),
        (["events", "none"], {"sessions"}),
        (["trust"], {"trust", "setup", "frontend"}),
        (["explain", "none"], {"explain", "frontend"}),
        (["diff", "none", "none"], {"diff", "frontend"}),
        (["export", "none"], {"export", "frontend"}),
        (["import", "none"], {"import_"}),
    ],
)
def test_a_subcommand_that_runs_no_turn_imports_neither_other_commands_nor_the_engine(rig, argv, modules):
    script = (
        "import atexit, sys; from glasshound.ui.cli.main import main;"
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *argv], cwd=rig.project, capture_output=True, text=True)
    imported = done.stdout.split()
    commands = {name.rpartition(".")[2] for name in imported if name.startswith("glasshound.ui.commands.")}
    assert commands == ALWAYS_IMPORTED | modules
    assert "glasshound.engine.session" not in imported
