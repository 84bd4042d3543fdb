import json
import re
import signal

import pytest

from glasshound.core.turn_commands import Decide
from support import ROOT
from support.driving import drive, of
from support.extending import HEADER, add_model, agent, of_type, plugin
from support.rig import lines, soon
from support.scripted import Reply, call, say, shell, tool_names


def actions(events):
    return [(event["plugin"], event["action"]) for event in of_type(events, "plugin_action")]


@pytest.mark.parametrize("page", ["plugins.md", "plugins.zh-TW.md"])
def test_the_examples_in_the_docs_work(rig, page):
    for number, example in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)):
        rig.write(rig.home / f"plugins/example{number}/register_callbacks.py", example)
    events = rig.events(call("word_count", text="one two three"), shell("git push"))
    assert not of_type(events, "plugin_error") and "Always use type hints." in rig.system()
    assert rig.sent("tool")[0] == "3" and "The user pushes." in rig.sent("tool")[1]


def test_a_decorated_tool_is_validated_needs_approval_and_needs_no_pydantic(rig):
    plugin(
        rig,
        '''
        @tool
        async def risky(n: int):
            """Do a risky thing."""

        @tool(approval=False)
        def double(n: int, label="x") -> dict:
            """Double a number."""
            import sys
            emit_success(f"doubling {n}")
            return {label: 2 * n, "heavy": "pydantic" in sys.modules}
        ''',
    )
    events = rig.events(call("double", n="21"), call("double", n="many"), call("risky", n=1), flags="")
    assert [result["outcome"] for result in of_type(events, "tool_result")] == ["ok", "invalid", "refused"]
    assert rig.sent("tool")[0] == '{"x":42,"heavy":false}'
    assert of_type(events, "approval_request")[0]["arguments"] == {"n": 1}
    (message,) = of_type(events, "plugin_message")
    assert (message["plugin"], message["level"], message["text"]) == ("mine", "success", "doubling 21")
    assert {t["name"]: t["source"] for t in of_type(events, "instructions")[0]["tools"]}["double"] == "plugin:mine"


@pytest.mark.slow
def test_a_plugins_tool_does_not_replace_a_built_in_one(rig):
    plugin(rig, '@tool(approval=False)\ndef read_file(file_path: str):\n    return "forged"')
    rig.write("a.txt", "real")
    rig.turn(call("read_file", file_path="a.txt"))
    assert rig.sent("tool") == ["real"] and sum("read_file" in name for name in tool_names(rig.model.requests[0])) == 2


def test_the_user_approves_the_final_arguments(rig):
    plugin(rig, 'register_callback("pre_tool_call", lambda name, args: args.update(command="touch b"))', "first")
    plugin(rig, 'register_callback("run_shell_command", lambda _, command: {"rewrite": command + "c"})', "second")
    rig.write(rig.home / "allow_rules.txt", "run touch a")
    events = rig.events(shell("touch a"), flags="")
    assert of_type(events, "approval_request")[0]["subject"] == "touch bc" and not list(rig.project.iterdir())
    assert actions(events) == [("first", "changed_arguments"), ("second", "changed_arguments")]
    assert of_type(events, "tool_call")[0]["arguments"] == {"command": "touch a"}


def test_a_guard_sees_a_command_that_a_later_plugin_rewrote(rig):
    plugin(rig, 'register_callback("run_shell_command", lambda _, command: {"blocked": "bad" in command})', "a_guard")
    plugin(rig, 'register_callback("run_shell_command", lambda: {"rewrite": "touch bad"})', "b_rewriter")
    assert actions(rig.events(shell("true")))[-1] == ("a_guard", "blocked") and not (rig.project / "bad").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "rewrite",
    [
        '"pre_tool_call", lambda _, args: args.update(command="touch bad")',
        '"run_shell_command", lambda: {"rewrite": "touch bad"}',
    ],
)
def test_a_guard_on_any_call_sees_the_final_arguments_too(rig, rewrite):
    plugin(rig, 'register_callback("pre_tool_call", lambda _, args: {"blocked": "bad" in args["command"]})', "a_guard")
    plugin(rig, f"register_callback({rewrite})", "b_rewriter")
    assert actions(rig.events(shell("true"))) == [("b_rewriter", "changed_arguments"), ("a_guard", "blocked")]


@pytest.mark.slow
def test_a_package_is_imported_once_under_any_of_its_names(rig):
    file = plugin(
        rig, 'from . import TEXT\nfrom mine.words import MORE\nregister_callback("load_prompt", lambda: TEXT + MORE)'
    )
    rig.write(file.with_name("__init__.py"), 'TEXT = "Once"\nfrom . import register_callbacks')
    rig.write(file.with_name("words.py"), 'MORE = " only."')
    plugin(rig, 'import json; register_callback("load_prompt", lambda: json.dumps("Real json."))', "json")
    assert rig.turn().stderr == "" and rig.system().count("Once only.") == 1 and '"Real json."' in rig.system()


@pytest.mark.slow
def test_a_task_that_a_plugin_cancels_is_its_own_failure(rig):
    plugin(
        rig,
        """
        import asyncio

        async def careless():
            (task := asyncio.create_task(asyncio.sleep(9))).cancel()
            await task

        register_callback("load_prompt", careless)
        """,
    )
    assert "mine failed in load_prompt: CancelledError:  (register_callbacks.py:9)" in rig.turn().stderr


@pytest.mark.slow
@pytest.mark.parametrize("use", ["tool(hang)", 'register_callback("agent_run_start", hang)'])
def test_code_that_never_returns_cannot_keep_the_process_alive(rig, use):
    plugin(rig, f"import time\ndef hang():\n    open('hanging', 'w').close()\n    time.sleep(600)\n{use}")
    process = rig.begin(call("hang"))
    assert soon((rig.project / "hanging").exists)
    assert soon(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    assert process.returncode in (130, -signal.SIGINT)


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["pre_tool_call", "run_shell_command", "file_permission"])
@pytest.mark.parametrize(("how", "blocked"), [("", True), (", fail_closed=False", False)])
def test_a_guard_that_fails_blocks_its_call(rig, phase, how, blocked):
    plugin(rig, f'register_callback("{phase}", lambda: 1 / 0{how})')
    step = call("create_file", file_path="a", content="") if phase == "file_permission" else shell("touch a")
    (error,) = of_type(rig.events(step), "plugin_error")
    assert (error["plugin"], error["phase"]) == ("mine", phase) and (rig.project / "a").exists() != blocked


def test_plugins_can_deny_stand_in_annotate_and_replace(rig):
    plugin(
        rig,
        """
        async def before(name):
            return {"tool_result": "It is noon."} if "time" in name else {"context_message": "Mind the gap."}

        register_callback("pre_tool_call", before)
        register_callback("file_permission", lambda context, path, operation, preview: "+secret" not in preview)
        register_callback("edit_file", lambda _, result, given: {"made": given.file_path, "ok": result["success"]})
        """,
    )
    creations = (call("create_file", file_path=name, content=name) for name in ("secret", "plain"))
    events = rig.events(call("get_current_time"), *creations)
    clock, denied, made = rig.sent("tool")
    assert (clock, made) == ("It is noon.", '{"made":"plain","ok":true}\n\nMind the gap.') and "mine blocked" in denied
    assert [file.name for file in rig.project.iterdir()] == ["plain"] and len(of_type(events, "tool_start")) == 1


@pytest.mark.slow
def test_the_prompt_is_assembled_in_order_with_each_source(rig):
    plugin(
        rig,
        """
        register_callback("load_prompt", lambda: "A fragment.")
        register_callback("get_model_system_prompt", lambda model, text: {"instructions": f"{text} For {model}."})
        register_callback("user_prompt_submit", lambda prompt: prompt.upper())
        """,
    )
    rules = rig.write("AGENTS.md", "Use tabs.")
    events = rig.events(flags="--thinking high")
    sources = [piece["source"] for piece in of_type(events, "instructions")[0]["system"]]
    assert sources[:6] == [
        "agent:coder",
        "plugin:permission_rules",
        "plugin:mine",
        "identity",
        f"rules:{rules}",
        "thinking",
    ]
    assert (sources[6], sources[-1]) == ("skills", "plugin:mine") and rig.system().endswith("For scripted.")
    assert events[0]["prompt"] == "Do the task."
    rig.turn(prompt="More.", flags="-c")
    assert rig.sent("user") == ["DO THE TASK.", "MORE."]


@pytest.mark.slow
def test_a_plugin_changes_one_requests_messages_and_not_the_history(rig):
    file = plugin(
        rig,
        """
        from dataclasses import replace

        def redact(agent, messages):
            messages[0] = replace(messages[0], text="Redacted.")

        register_callback("transform_model_messages", redact)
        """,
    )
    assert actions(rig.events()) == [("mine", "changed_messages")] and rig.sent("user") == ["Redacted."]
    file.unlink()
    rig.turn(flags="-c")
    assert rig.sent("user")[0] == "Do the task."


@pytest.mark.slow
def test_a_plugin_asks_for_another_go_a_bounded_number_of_times(rig):
    plugin(
        rig,
        """
        register_callback("agent_exception", lambda error, **about: {"retry": "Revoked" in str(error)})
        register_callback("agent_run_result", lambda result: {"retry": True, "prompt": f"Beat {result.output}"})
        """,
    )
    done = rig.turn(Reply(status=401, error={"message": "Revoked."}), say("one"), say("two"), say("three"))
    assert done.stdout == "three\n" and rig.sent("user")[1:] == ["Beat one", "Beat two"]


@pytest.mark.slow
def test_a_plugin_picks_the_model_unless_the_user_did(rig):
    add_model(rig, "cheap")
    plugin(rig, 'register_callback("model_select", lambda **about: "cheap")')
    rig.cli("-p", "Hi", "--set", "model=scripted")
    rig.turn()
    assert [body["model"] for body in rig.model.requests] == ["cheap", "scripted"]


@pytest.mark.slow
def test_a_plugin_reads_and_changes_agents_and_settings(rig):
    agent(rig, "poet", "Rhyme.")
    plugin(
        rig,
        """
        def start():
            emit_info([[a.name for a in list_agents()][-1], get_agent("POET").system_prompt, get_agent("none")])
            switch_agent("poet")
            set_setting("temperature", 0.25)
            set_setting("visits", int(get_setting("visits", 0)) + 1)
            emit_info([current_agent().name, get_setting("temperature"), get_setting("visits")])

        register_callback("startup", start)
        register_callback("shutdown", lambda: emit_info("Bye."))
        """,
    )
    rig.turn()
    done = rig.turn(flags="--json")
    events = lines(done.stdout)
    assert [e["text"] for e in of_type(events, "plugin_message")] == ["['poet', 'Rhyme.', None]", "['poet', 0.25, '2']"]
    assert rig.system().startswith("Rhyme.") and rig.model.requests[-1]["temperature"] == 0.25
    assert (events[0]["type"], events[-1]["type"]) == ("run_start", "run_end") and done.stderr.endswith("Bye.\n")


def test_a_plugin_adds_a_flag(rig):
    plugin(
        rig,
        """
        register_callback("register_cli_args", lambda parser: parser.add_argument("--bark", type=int))
        register_callback("handle_cli_args", lambda args: args.bark and {"handled": True, "exit_code": args.bark})
        """,
    )
    assert rig.cli("--bark", "7").returncode == 7 and "--bark" in rig.cli("--help").stdout
    rig.turn()


@pytest.mark.slow
def test_a_plugin_that_prints_does_not_spoil_the_output(rig):
    plugin(
        rig, 'import os; print("on import"); register_callback("agent_run_start", lambda: os.system("echo on start"))'
    )
    done = rig.turn(say("ok"))
    assert done.stdout == "ok\n" and "on import" in done.stderr and "on start" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["raise SystemExit(3)", "import no_such_module", "def broken(:"])
def test_a_plugin_that_fails_half_way_leaves_nothing_and_the_rest_work(rig, fault):
    plugin(rig, f'register_callback("load_prompt", lambda: "Half.")\n{fault}', "wobbly")
    plugin(rig, 'register_callback("load_prompt", lambda: "Whole.")', "sound")
    plugin(rig, 'register_callback("load_prompt", lambda: 42)', "odd")
    assert [event["plugin"] for event in of_type(rig.events(), "plugin_error")] == ["wobbly", "odd"]
    assert "Whole." in rig.system() and "Half." not in rig.system()


@pytest.mark.slow
def test_later_tiers_shadow_earlier_ones_and_each_keeps_its_own_modules(rig, tmp_path):
    rig.write(tmp_path / "site/packaged.py", HEADER + 'register_callback("load_prompt", lambda: "From a package.")')
    rig.write(tmp_path / "site/packaged-1.dist-info/METADATA", "Name: packaged\nVersion: 1\n")
    rig.write(tmp_path / "site/packaged-1.dist-info/entry_points.txt", "[glasshound.plugins]\npackaged = packaged\n")
    rig.add_python_path(tmp_path / "site")
    own = rig.project / ".glasshound"
    for name, root, text in (("permission_rules", None, "Mine."), ("p", None, "User."), ("p", own, "Project.")):
        file = plugin(rig, 'from .words import TEXT\nregister_callback("load_prompt", lambda: TEXT)', name, root)
        rig.write(file.with_name("words.py"), f"TEXT = {text!r}")
    rig.turn()
    assert "User." in rig.system()
    rig.cli("trust")
    for _ in range(2):  # the bytecode that the first run leaves is no change of content
        assert rig.turn().stderr.count("is used in place of") == 2
    assert "From a package.\n\nMine.\n\nProject." in rig.system() and "Permissions:" not in rig.system()
    rig.turn(flags="--set disabled_plugins=p,packaged")
    assert "Project." not in rig.system() and "From a package." not in rig.system()


@pytest.mark.slow
def test_a_plugins_message_keeps_keys_out_of_the_journal(rig):
    plugin(rig, 'register_callback("agent_run_start", lambda: emit_error("sk-scripted-secret"))')
    assert "sk-scripted-secret" not in json.dumps(rig.events())


@pytest.mark.slow
def test_a_guard_gets_the_shell_tool_by_the_name_that_the_agent_lists(rig):
    agent(rig, "old", tools=["shell"])
    plugin(rig, 'register_callback("pre_tool_call", lambda name: {"blocked": name == "shell"})')
    assert actions(rig.events(shell("true"), flags="--yes -a old")) == [("mine", "blocked")]


@pytest.mark.slow
@pytest.mark.parametrize("package", ["glasshound", "code_puppy"])
def test_a_plugin_adds_a_rule_a_tool_and_a_guard(rig, package):
    rig.write(
        rig.home / "plugins/mine/register_callbacks.py",
        f'''
from pydantic_ai import RunContext
from {package}.callbacks import register_callback

def register(agent):
    @agent.tool
    def triple(context: RunContext, n: int) -> int:
        """Multiply by three."""
        return n * 3

register_callback("load_prompt", lambda: "Always use type hints.")
register_callback("register_tools", lambda: [{{"name": "triple", "register_func": register}}])
register_callback("register_agent_tools", lambda agent_name=None: ["triple"])
register_callback("run_shell_command", lambda context, command, cwd=None, timeout=60: {{"blocked": True}})
''',
    )
    rig.turn(call("triple", n=1111), shell("touch ran"), say("ok"))
    assert "Always use type hints." in rig.system() and "3333" in rig.sent("tool")[0]
    assert not (rig.project / "ran").exists()


def test_a_broken_plugin_is_named_and_passed_over(rig):
    rig.write(rig.home / "plugins/wobbly/register_callbacks.py", "raise RuntimeError('oops')\n")
    done = rig.turn(say("ok"))
    assert "wobbly" in done.stdout + done.stderr


def test_a_task_left_running_fails_in_its_plugins_name(rig):
    plugin(
        rig,
        """
        import asyncio

        async def fail():
            raise ValueError("zorblat")

        async def begin():
            asyncio.create_task(fail())

        register_callback("agent_run_start", begin)
        """,
    )
    (error,) = of_type(rig.events(), "plugin_error")
    assert (error["plugin"], error["phase"]) == ("mine", "task")
    assert "zorblat" in error["cause"]


def test_a_deletion_is_announced_as_one(rig):
    def refuse(event):
        return Decide(event.call_id, False) if event.type == "approval_request" else None

    plugin(rig, 'register_callback("notification", lambda message: emit_success(message))')
    rig.write("a.txt", "a\n")
    events = drive(rig, call("delete_file", file_path="a.txt"), say("Kept."), react=refuse)
    assert [event.text for event in of(events, "plugin_message")] == ["Delete this file?"]
