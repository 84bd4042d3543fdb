"""Every phase in the table fires, with the arguments that the table and the docs give it."""

import json
import sys

import pytest

from glasshound.core.plugins.hook_specs import HOOK_SPECS, UNSUPPORTED_HOOKS
from support import ROOT
from support.extending import plugin
from support.rig import lines
from support.scripted import Reply, call, edit, say, shell
from support.terminal import ESC, Terminal

LISTENER = """
import json
from glasshound.core.plugins.hook_specs import HOOK_SPECS

def listener(phase):
    def listen(*args, **kwargs):
        with (home_folder() / "fired").open("a") as log:
            print(json.dumps([phase, len(args), sorted(kwargs)]), file=log)
    return listen

for phase in HOOK_SPECS:
    register_callback(phase, listener(phase))
"""


def signature(phase):
    positional, _, keywords = HOOK_SPECS[phase].arguments.replace(",", " ").partition("*")
    return len(positional.split()), sorted(keywords.split())


def test_every_hook_fires_with_its_arguments(rig):
    plugin(rig, LISTENER)
    server = {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py"), "north", "find"]}
    rig.write(rig.home / "mcp_servers.json", json.dumps({"mcp_servers": {"north": server}}))
    rig.write(rig.home / "glasshound.cfg", "model = scripted")
    rig.turn(
        *(call("create_file", file_path="f", content="ab"), edit("f", "a", "c")),
        *(call("delete_snippet", file_path="f", snippet="b"), call("delete_file", file_path="f"), shell("true")),
        *(call("invoke_agent", agent_name="reviewer", prompt="Look."), say("Fine.")),
    )
    rig.begin(Reply(status=401, error={"message": "No."})).wait(40)
    rig.model.script[:] = [Reply([{"reasoning_content": "Hm."}, {"content": "Thought."}]), shell("touch f")]
    terminal = Terminal(rig)
    terminal.see("coder")
    terminal.do("Think.", "Thought.")
    terminal.enter("Run.")
    terminal.see("Run this command?")
    terminal.type(ESC)
    terminal.see("Stopped")
    terminal.do("/compact", "summary")
    terminal.do("/agent planner", "planner")
    terminal.do("/nothing", "There is no command")
    terminal.do("/mcp catalog")
    terminal.enter("/resume")
    terminal.see("Do the task.")
    terminal.process.terminate()
    terminal.exit_status()

    fired = lines((rig.home / "fired").read_text())
    assert {phase for phase, *_ in fired} == set(HOOK_SPECS) and len(HOOK_SPECS) >= 45
    assert all((count, keywords) == signature(phase) for phase, count, keywords in fired)


@pytest.mark.parametrize("page", ["plugins.md", "plugins.zh-TW.md"])
def test_the_docs_follow_the_table(page):
    text = (ROOT / "docs" / page).read_text()
    assert not [phase for phase, about in HOOK_SPECS.items() if f"`{phase}({about.arguments})`" not in text]
    assert not [phase for phase in UNSUPPORTED_HOOKS if f"`{phase}`" not in text]


@pytest.mark.slow
def test_a_hook_with_no_meaning_warns_once_and_an_unknown_one_is_an_error(rig):
    plugin(rig, 'register_callback("wrap_pydantic_agent", print); register_callback("wrap_pydantic_agent", repr)')
    plugin(rig, 'register_callback("load_promt", print)', "typo")
    warnings = rig.turn(call("list_files"), say("ok")).stderr
    assert warnings.count("mine registers wrap_pydantic_agent") == 1 and "Did you mean load_prompt?" in warnings
