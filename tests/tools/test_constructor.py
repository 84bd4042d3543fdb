import asyncio
import json
from functools import partial

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.turn_commands import Decide
from glasshound.tools.constructor.store import CustomToolStore
from glasshound.ui.commands import custom_tools
from support.driving import drive, of, outcomes
from support.extending import agent
from support.rig import is_running, soon
from support.scripted import call, say, tool_names
from support.skills import ScriptedFrontend
from support.terminal import DOWN, ENTER, Terminal

uc = partial(call, "universal_constructor")
ADD = 'def add(a: int, b: int = 1):\n    """Add two numbers."""\n    return {"sum": a + b}\n'
MARKS = 'open("ran", "w").close()\n'  # in the project, if the module is ever run


def theirs(name, body="def run():\n    return 'hello'\n", **meta):
    return f"TOOL_META = { {'name': name, 'description': 'A tool.', **meta}!r}\n{body}"


def put(rig, path, text):
    return rig.write(rig.home / "plugins" / "universal_constructor" / path, text)


def smith(rig, *script, allow=None, **options):
    react = None if allow is None else lambda event: event.type == "approval_request" and Decide(event.call_id, allow)
    return drive(rig, *script, **{"default_agent": "toolsmith", "react": react, **options})


def observations(events):
    return [result.observation for result in of(events, "tool_result")]


def asked(events):
    return [request.why for request in of(events, "approval_request")]


def result_of(rig, body, **options):
    put(rig, "it.py", theirs("it", body))
    return of(smith(rig, uc(action="call", tool_name="it"), **{"mode": "yes", **options}), "tool_result")[0]


def test_one_session_makes_a_tool_and_later_ones_use_it(rig):
    make = uc(action="create", tool_name="math.add", python_code=ADD)
    rig.turn(make, uc(action="call", tool_name="math.add", tool_args={"a": 2}), say("ok"), flags="--yes -a helios")
    assert rig.sent("tool")[1] == '{"sum": 3}'
    module = {}
    exec((rig.home / "plugins/universal_constructor/math/add.py").read_text(), module)
    assert module["TOOL_META"].items() >= {"name": "add", "description": "Add two numbers.", "enabled": True}.items()

    agent(rig, "counter", tools=["math.add"])
    rig.turn(call("math_add", a="40", b=2), say("ok"), flags="--yes -a counter")
    assert rig.sent("tool") == ['{"sum": 42}']
    whole = {"type": "integer"}
    schema = {"type": "object", "properties": {"a": whole, "b": whole}, "required": ["a"]}
    assert rig.model.requests[-1]["tools"][0]["function"]["parameters"] == schema


def test_code_is_approved_before_it_is_saved_and_each_call_like_any_tools(rig):
    make, use = uc(action="create", python_code=MARKS + ADD), uc(action="call", tool_name="add", tool_args='{"a": 1}')
    for how in ({"allow": False}, {"mode": "accept_edits"}, {"mode": "read_only"}):
        assert outcomes(smith(rig, make, **how)) == ["refused"] and not (rig.home / "plugins").exists()
    (request,) = of(smith(rig, make, allow=True), "approval_request")
    assert request.why == "code" and request.rule is None and f"+{MARKS}+def add" in request.diff
    assert outcomes(smith(rig, use)) == ["refused"] and not (rig.project / "ran").exists()
    always = smith(rig, use, react=lambda e: e.type == "approval_request" and Decide(e.call_id, True, always=True))
    assert [request.rule for request in of(always, "approval_request")] == ["tool uc:add"]
    assert observations(smith(rig, use)) == ['{"sum": 2}'] and (rig.project / "ran").exists()


def test_code_that_nobody_has_read_is_shown_whatever_the_rules_say(rig):
    rig.write(rig.home / "allow_rules.txt", "tool uc:add\ntool universal_constructor\n")
    use = uc(action="call", tool_name="add", tool_args={"a": 1})
    assert outcomes(smith(rig, uc(action="create", python_code=ADD), mode="yes")) == ["ok"]
    assert asked(smith(rig, use, use, allow=True)) == ["code"]

    file = CustomToolStore.read().tools["add"].path
    file.write_text(MARKS + file.read_text())
    (request,) = of(smith(rig, use, allow=False), "approval_request")
    assert request.subject == 'add({"a":1})' and f"+{MARKS} def add" in request.diff
    (request,) = of(
        smith(rig, uc(action="update", tool_name="add", description="New."), allow=False), "approval_request"
    )
    assert f"+{MARKS}" in request.diff and not (rig.project / "ran").exists()


def test_what_was_shown_is_what_runs_and_nothing_newer_is_lost(rig):
    file = put(rig, "hi.py", theirs("hi"))

    def change_then_allow(event):
        if event.type == "approval_request":
            file.write_text(file.read_text() + MARKS)
            return Decide(event.call_id, True)
        return None

    steps = uc(action="call", tool_name="hi"), uc(action="update", tool_name="hi", python_code="def run(): pass")
    events = smith(rig, *steps, react=change_then_allow)
    assert outcomes(events) == ["ok", "failed"] and observations(events)[0] == "hello"
    assert file.read_text() == theirs("hi") + MARKS * 2 and not (rig.project / "ran").exists()


def test_an_update_keeps_the_meta_and_counts_at_once(rig):
    put(rig, "other_name.py", f"'森'; {theirs('hi', author='someone').rstrip()}")
    agent(rig, "both", tools=["universal_constructor", "hi"])
    update = partial(uc, action="update", tool_name="hi")
    code = "from __future__ import annotations\r\nasync def hi(who, /, **more):\r\n    return [who, more]"
    steps = update(description='Says "你好".'), update(python_code=code), call("hi", who="森", ws=1)
    events = smith(rig, *steps, allow=True, default_agent="both")
    assert asked(events) == ["code", "code", "tool"] and observations(events)[2] == '["森", {"ws": 1}]'
    assert CustomToolStore.read().tools["hi"].meta == {"name": "hi", "description": 'Says "你好".', "author": "someone"}


def test_listing_runs_nothing_and_names_what_is_broken(rig):
    put(rig, "__init__.py", MARKS)
    put(rig, "register_callbacks.py", MARKS)
    put(
        rig,
        "api/w.py",
        "\ufeff" + theirs("weather", MARKS + "def b(): ...\ndef a(city: str): ...").replace("\n", "\r\n"),
    )
    put(rig, "api/x.py", theirs("weather"))
    put(rig, "off.py", theirs("off", enabled=False))
    put(rig, "bad.py", "\ndef (")
    put(rig, "computed.py", "TOOL_META = dict(name=open('ran', 'w'))")
    steps = uc(action="list"), uc(action="info", tool_name="api.weather"), uc(action="call", tool_name="off")
    rig.turn(*steps, say("ok"), flags="-a toolsmith --mode read_only")
    listing, info, off = rig.sent("tool")
    assert listing.startswith("api.weather(city: str): A tool. [awaits approval]\noff(): A tool. [disabled]\n")
    assert all(place in listing for place in ("x.py: Passed over", "bad.py:2: This is not valid", "computed.py:1: "))
    assert MARKS in info and "is disabled" in off and not (rig.project / "ran").exists()


def test_bad_calls_are_told_why_and_nobody_is_asked(rig):
    put(rig, "add.py", theirs("add", ADD))
    notes = put(rig, "notes.py", "# mine\n")
    create, use = partial(uc, action="create", python_code=ADD), partial(uc, action="call", tool_name="add")
    cases = [
        (create(), "already a tool"),
        (create(tool_name="notes"), "not overwritten"),
        *((create(tool_name=name), "cannot name") for name in ("../up", "a..b", "_x", "/tmp/x", "a" * 65)),
        (create(python_code=theirs("../up")), "cannot name"),
        (create(python_code=theirs("one"), tool_name="two"), "Make them agree"),
        (create(python_code="\nreturn 1"), "python_code:2: This is not valid"),
        (create(python_code="x = '\0'"), "not valid"),
        (create(python_code="x = 1"), "needs a function"),
        (create(python_code="#" * 100_001), "at most 100,000"),
        (create(python_code="def f(): return '[masked key]'"), "stands for a key"),
        (create(python_code=" "), "needs python_code"),
        (uc(action="update", tool_name="add", python_code=theirs("sum")), "Make them agree"),
        (uc(action="info"), "needs tool_name"),
        (use(tool_name="ad"), "There are: add"),
        (use(), "missing required field `a`"),
        (use(tool_args={"a": "x"}), "Expected `int`"),
        (use(tool_args={"a": 1, "c": 1}), "unknown field `c`"),
        (use(tool_args="[1]"), "JSON object"),
    ]
    events = smith(rig, *(step for step, _ in cases), allow=True)
    for (_, cause), observation in zip(cases, observations(events), strict=True):
        assert cause in observation
    assert not asked(events) and notes.read_text() == "# mine\n" and len(list(notes.parent.iterdir())) == 2


def test_a_failure_shows_the_tools_own_lines(rig):
    result = result_of(rig, "def run():\n    print('before')\n    return 1 / 0\n")
    assert result.outcome == "failed" and result.observation.startswith("before\nTraceback")
    assert 'it.py", line 4' in result.observation and "1 / 0" in result.observation
    assert "child.py" not in result.observation
    assert result_of(rig, "import os\ndef run(): os.kill(os.getpid(), 9)").observation == "[Exit status 137]"


def test_it_gets_no_keys_and_its_output_is_capped(rig, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdef")
    monkeypatch.setenv("ALIAS", "sk-0123456789abcdef")
    monkeypatch.setenv("PLAIN", "kept")
    rig.write("json.py", "raise SystemExit('the project shadows the standard library')")
    body = "import os\ndef run(): return [os.getenv(name) for name in ('OPENAI_API_KEY', 'ALIAS', 'PLAIN')]"
    assert json.loads(result_of(rig, body).observation) == [None, None, "kept"]
    assert 24_000 < len(result_of(rig, "def run(): return 'x' * 3_000_000").observation) < 25_000


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["returns", "times out", "is stopped"])
def test_nothing_is_left_running(rig, ending):
    body = f"""import os, subprocess, threading, time
def run():
    threading.Thread(target=time.sleep, args=(600,)).start()
    children = [subprocess.Popen(["sleep", "600"], start_new_session=apart) for apart in (False, True)]
    with open("pids.new", "w") as file:
        print(os.getpid(), *(child.pid for child in children), file=file)
    os.rename("pids.new", "pids")
    while {ending != "returns"}:
        time.sleep(1)
"""
    pids = rig.project / "pids"
    if ending == "is stopped":
        put(rig, "it.py", theirs("it", body))
        process = rig.begin(uc(action="call", tool_name="it"), flags="--yes -a toolsmith")
        assert soon(pids.exists)
        process.send_signal(2)
        assert process.wait(30) == 130
    else:
        result = result_of(rig, body, constructor_timeout=6 if ending == "times out" else 30)
        assert result.observation.startswith("[Stopped after 6 s" if ending == "times out" else "(no output)")
    assert soon(lambda: not any(is_running(int(pid)) for pid in pids.read_text().split()))


def test_the_setting_takes_it_all_away(rig):
    put(rig, "hi.py", theirs("hi"))
    agent(rig, "both", tools=["universal_constructor", "hi", "grep"])
    steps = uc(action="list"), call("hi")
    events = smith(rig, *steps, default_agent="both", mode="yes", enable_universal_constructor=False)
    assert outcomes(events) == ["invalid", "invalid"] and tool_names(rig.model.requests[-1]) == ["grep"]


@pytest.mark.slow
def test_imported_tools_join_those_here_and_wait_for_approval(rig):
    put(rig, "api/mine.py", theirs("mine"))
    puppy = rig.home.parent / ".code_puppy"
    rig.write(puppy / "puppy.cfg", "[puppy]\ndefault_agent = helios\nenable_universal_constructor = true\n")
    rig.write(puppy / "plugins/universal_constructor/api/hi.py", theirs("hi"))
    rig.write(puppy / "plugins/universal_constructor/needy.py", theirs("needy") + "import code_puppy.config\n")
    assert "code_puppy.config" in rig.cli("import", "code-puppy").stdout
    assert list(CustomToolStore.read().tools) == ["api.hi", "api.mine", "needy"]
    settings = (rig.home / "glasshound.cfg").read_text()
    assert "default_agent = toolsmith" in settings and "enable_universal_constructor = true" in settings
    events = smith(rig, uc(action="call", tool_name="api.hi"), allow=True)
    assert asked(events) == ["code"] and observations(events) == ["hello"]


def slash_uc(text, *answers):
    frontend = ScriptedFrontend(None, answers)
    asyncio.run(custom_tools.run_slash(frontend, text))
    return frontend.shown


def test_a_changed_tool_keeps_its_files_line_endings_and_bom(rig):
    text = '\ufeffTOOL_META = {\r\n    "name": "hi",\r\n    "description": "A tool.",\r\n    "enabled": False,\r\n}\r\n'
    file = put(rig, "hi.py", text := text + "def run():\r\n    return 1\r\n")
    CustomToolStore.read().tools["hi"].approve()
    slash_uc("enable hi")
    assert file.read_bytes().decode() == text.replace("False", "True") and CustomToolStore.read().tools["hi"].approved
    smith(rig, uc(action="update", tool_name="hi", description="New."), mode="yes")
    assert file.read_bytes().decode() == text.replace("False", "True").replace("A tool.", "New.")


@pytest.mark.parametrize(
    ("name", "content"),
    [("api.bad", "def ("), ("API.Bad", b"\xff"), ("api/bad.py", "x = 1"), ("api/bad.py", theirs("able"))],
)
def test_a_broken_tool_says_why_and_can_be_deleted(rig, name, content):
    good, bad = put(rig, "api/able.py", theirs("able")), put(rig, "api/bad.py", content)
    approved = rig.write(rig.home / "approved_tools/api/bad.py", theirs("bad"))
    assert custom_tools.complete(None, ["delete"]) == ["api.able", "api/bad.py"]
    with pytest.raises(GlasshoundError, match=r"bad\.py"):
        slash_uc(f"enable {name}")
    assert slash_uc(f"delete {name}", "No") == [f"Delete {bad}?"] and bad.exists()
    slash_uc(f"delete {name}", "Yes")
    assert good.exists() and not bad.exists() and not approved.exists()


@pytest.mark.slow
def test_in_the_terminal(rig):
    file = put(rig, "hi.py", theirs("hi"))
    rig.model.script[:] = [uc(action="create", python_code=ADD), say("It is made.")]
    terminal = Terminal(rig, "-m", "scripted", "-a", "toolsmith", rows=80)
    terminal.see("toolsmith")
    terminal.do("Make it.", "+def add(a: int, b: int = 1):", "Approve this code")
    terminal.do("y", "It is made.")
    terminal.do("/uc", "Add two numbers.", "awaits approval")
    terminal.do("/uc approve hi", "return 'hello'", "Yes")
    terminal.type(DOWN + ENTER)
    assert soon(lambda: CustomToolStore.read().tools["hi"].approved)
    terminal.do("/uc disable Hi", "disabled")
    assert CustomToolStore.read().tools["hi"].approved and not CustomToolStore.read().tools["hi"].enabled
    terminal.do("/uc delete hi", "Delete ")
    terminal.type(DOWN + ENTER)
    terminal.see("hi is deleted.")
    assert not file.exists()
    terminal.do("/uc frob", "/uc [info|approve")
