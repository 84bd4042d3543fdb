import asyncio
import json
import shlex
import sys

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json
from glasshound.core.i18n import translate
from glasshound.ui.commands import mcp
from support.driving import open_session
from support.mcp_rig import hosted, moody, on_the_sdk, pids, set_up
from support.rig import is_running
from support.scripted import call, say
from support.terminal import Terminal

CATALOG = """
from types import SimpleNamespace as Made
from glasshound.callbacks import register_callback

needs = Made(command_line_args=[{"name": "db", "prompt": "Which file?", "default": "a.db"}])
config = {"command": "serve", "args": ["${db}"], "env": {"TOKEN": "$TOKEN"}}
lite = Made(id="lite", name="Lite", description="A database", type="stdio", config=config, requires=needs)
register_callback("register_mcp_catalog_servers", lambda: [{"name": "half"}, lite])
"""


class RecordingFrontend:
    """A front end that keeps what it is shown."""

    translate = staticmethod(translate)

    def __init__(self, session, answer):
        self.session, self.answer, self.shown = session, answer, []

    def show_message(self, code, /, **data):
        self.shown.append(translate(code, **data))

    def table(self, rows):
        self.shown += map(" ".join, rows)

    def send(self, prompt):
        self.shown.append(f"sent: {prompt}")

    async def ask(self, question, secret=False):
        return self.answer

    async def choose(self, title, choices, current=None):
        self.shown.append(title)
        return next(choice.value for choice in choices if choice.value in self.answer)


def typed(rig, *lines, answer="", **settings):
    """What each line shows, or its error's code."""

    async def one(session, line):
        try:
            await mcp.run_slash(frontend := RecordingFrontend(session, answer), line)
        except GlasshoundError as error:
            return error.code
        return "\n".join(frontend.shown)

    async def whole():
        async with open_session(rig, **settings) as session:
            return [await one(session, line) for line in lines]

    return asyncio.run(whole())


def saved(rig, section="mcp_servers"):
    return read_config_json(rig.home / "mcp_servers.json")[section]


def test_add_start_restart_stop_and_remove(rig):
    entry = moody(noisy=True)
    add = f"add 'my db' {shlex.join([entry['command'], *entry['args']])}"
    verbs = ("start", "status", "logs", "restart", "stop", "status", "remove")
    none, _, listed, started, status, logs, _, _, stopped, _ = typed(
        rig, "", add, "LIST", *(f"{v} 'my db'" for v in verbs)
    )
    assert "No MCP servers" in none and listed == "my db not started · stdio · every agent" and "Tools: 8" in started
    assert "running" in status and "hello" in status and "warming up" in logs and "stopped" in stopped
    assert len(pids(rig)) == 2 and not any(map(is_running, pids(rig))) and saved(rig) == {}


def test_a_file_with_comments_keeps_them(rig):
    text = '{"theme": 1, "mcpServers": { // the old one\n "a": {"command": "x", "note": "kept"}, "z": {}}}'
    file = rig.write(rig.home / "mcp_servers.json", text)
    typed(rig, "add b http://127.0.0.1/mcp oauth", "add c {command: 'y'}", "remove z")
    assert "// the old one" in file.read_text() and saved(rig, "theme") == 1
    b = {"url": "http://127.0.0.1/mcp", "auth": "oauth"}
    assert saved(rig, "mcpServers") == {"a": {"command": "x", "note": "kept"}, "b": b, "c": {"command": "y"}}


def test_mistakes_change_nothing(rig):
    file = set_up(rig, a={"command": "x"})
    before = file.read_text()
    mistakes = {
        **dict.fromkeys(("dance", "start", "stop a b", "list a", "add b {oops", "add b http://x y"), "commands.usage"),
        **dict.fromkeys(("start b", "remove b", "bind b"), "mcp.unknown"),
        "add a y": "mcp.exists",
        "add b 'y": "mcp.open_quote",
        "add b {}": "mcp.incomplete",
        r"add b {command: 'grep', args: ['\d']}": "core.stray_escape",
        "add b": "mcp.no_template",
        "bind a nobody": "turn.no_agent",
        "unbind a": "mcp.not_bound",
        "start a": "mcp.disabled",
    }
    assert typed(rig, *mistakes, disable_mcp="true") == list(mistakes.values()) and file.read_text() == before
    file.write_text(before[:-1])
    assert typed(rig, "add b y", "remove a") == ["core.bad_json"] * 2 and file.read_text() == before[:-1]


def test_bind_and_unbind(rig):
    set_up(rig, a={"command": "x"})
    shown = typed(rig, "bind a", "bind a Planner manual", "unbind a")
    assert [line.rpartition(" · ")[2] for line in shown] == ["coder", "coder, planner", "planner"]
    bindings = json.loads((rig.home / "mcp_agent_bindings.json").read_text())["bindings"]
    assert bindings == {"coder": {}, "planner": {"a": {"auto_start": False}}}


@pytest.mark.parametrize(("answer", "argument"), [("", "a.db"), ('my "b".db', 'my "b".db')])
def test_a_plugins_template_is_listed_and_added(rig, answer, argument):
    rig.write(rig.home / "plugins/shop/register_callbacks.py", CATALOG)
    assert typed(rig, "catalog", "add lite", answer=answer)[0].endswith(":\nlite A database")
    assert saved(rig) == {"lite": {"type": "stdio", "command": "serve", "args": [argument], "env": {"TOKEN": "$TOKEN"}}}


@pytest.mark.slow
def test_resources_and_prompts(rig):
    set_up(rig, a=on_the_sdk("library"))
    listed, *rest = typed(rig, "resources a", "resources a shelf://motto", "prompts a", "prompts a review 'file=a b'")
    assert "shelf://motto What we live by" in listed
    assert rest == ["Hide nothing.", "review(file) Ask for a review", "sent: Please review a b."]


@pytest.mark.slow
def test_signing_in_from_the_terminal(rig):
    fetch = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    browser = rig.write(rig.home / "browser", f"#!{sys.executable}\n{fetch}")
    browser.chmod(0o700)
    rig.env["BROWSER"] = str(browser)
    with hosted("guarded", "http") as (url, _):
        rig.model.script[:] = call("shelf_credentials"), say("All signed in.")
        terminal = Terminal(rig, "-m", "scripted", "--yes")
        terminal.see("›")
        terminal.do(f"/mcp add shelf {url} oauth", "Added shelf")
        terminal.do("/mcp start shelf", "Sign in to shelf", "shelf is running")
        terminal.do("Who am I?", "All signed in.")
    assert rig.sent("tool") == ["you sent Bearer [masked key]"]


@pytest.mark.slow
def test_a_start_that_fails_is_reported_once(rig):
    terminal = Terminal(rig, "-m", "scripted")
    terminal.see("›")
    terminal.do("/mcp add lost no-such-program", "Added lost")
    terminal.do("/mcp start lost", "is not running")
    terminal.do("/mcp remove lost", "Removed lost")
    assert terminal.text.count("is not running") == 1


def test_bind_alone_is_a_menu_and_says_who_loses_the_server(rig):
    set_up(rig, db=moody())
    bound, started = typed(rig, "bind", "start db", answer=["db", "planner", "auto"])
    assert "db is now for planner only, and no longer for: " in bound
    assert "coder" in bound.partition("no longer for: ")[2].partition(".")[0]
    assert "coder gets none of its tools, because db is bound to planner" in started
    assert "no longer" not in typed(rig, "bind db")[0]


def test_start_asks_for_an_input_and_saves_a_password_as_a_key(rig):
    entry = {**moody(), "env": {"GIVEN": "${input:api-key}"}}
    inputs = [{"id": "api-key", "type": "promptString", "password": True}]
    rig.write(rig.home / "mcp_servers.json", json.dumps({"servers": {"db": entry}, "inputs": inputs}))
    assert "Run /mcp start db to give it, or set MCP_DB_API_KEY" in rig.turn(say("ok")).stderr
    assert "db is running" in typed(rig, "start db", answer="typed-secret-123")[0]
    rig.turn(call("db_environment"), say("ok"))
    assert '"GIVEN": "[masked key]"' in rig.sent("tool")[-1]


def test_the_list_names_a_file_that_waits_for_trust(rig):
    rig.write(".mcp.json", json.dumps({"db": moody()}))
    assert typed(rig, "list")[0].startswith("The servers in .mcp.json wait")
