"""Plugins and agents that import `code_puppy`, run by the real command."""

import pytest
from rich.table import Table
from rich.text import Text

from glasshound.core.settings import load_settings
from glasshound.extensions.code_puppy.messaging import plain
from glasshound.extensions.code_puppy.shim import MODULES, members_of
from support.driving import drive, of
from support.scripted import call, say, shell


def plugin(rig, code, name="mine"):
    rig.write(rig.home / f"plugins/{name}/register_callbacks.py", code)


def at_startup(rig, *lines):
    head = "from code_puppy import callbacks, config, agents\nfrom code_puppy.messaging import emit_info\n"
    body = "".join(f"    {line}\n" for line in lines)
    plugin(rig, f"{head}def start():\n{body}callbacks.register_callback('startup', start)\n")


def said(events):
    assert not of(events, "plugin_error")
    return [event.text for event in of(events, "plugin_message")]


def test_every_name_in_the_table_exists_and_is_documented(request):
    pages = [(request.config.rootpath / "docs" / name).read_text() for name in ("code-puppy.md", "code-puppy.zh-TW.md")]
    for module, names in MODULES.items():
        for name in names.split():
            assert members_of(module)[name]
            assert all(f"`{name}`" in page and f"`{module}`" in page for page in pages), (module, name)


@pytest.mark.slow
def test_the_shim_wins_over_an_installed_package_and_brings_no_pydantic_ai(rig):
    rig.write("site/code_puppy/__init__.py", "open('real-one-ran', 'w').close()\n")
    rig.add_python_path(rig.project / "site")
    imports = "".join(f"import code_puppy{module}\n" for module in MODULES)
    plugin(rig, f"import sys\n{imports}code_puppy.messaging.emit_info(f'heavy: {{\"pydantic_ai\" in sys.modules}}')\n")
    events = rig.events(say("ok"))
    assert [event["text"] for event in events if event["type"] == "plugin_message"] == ["heavy: False"]
    assert not (rig.project / "real-one-ran").exists()


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("import code_puppy.session_storage", "code_puppy.session_storage"),
        ("from code_puppy import keymap", "code_puppy.keymap"),
        ("from code_puppy.config import AUTOSAVE_DIR", "code_puppy.config.AUTOSAVE_DIR"),
        ("from code_puppy.agents._history import stringify_part", "code_puppy.agents._history"),
    ],
)
def test_anything_else_is_an_import_error_that_says_so(rig, line, name):
    plugin(rig, line)
    (error,) = of(drive(rig, say("ok")), "plugin_error")
    assert error.cause.startswith(f"ImportError: Glasshound does not have {name}.")


def test_settings_are_text_under_their_names(rig):
    at_startup(
        rig,
        "config.set_value('colour', 'red'); config.set_config_value('message_limit', '7')",
        "emit_info([config.get_value(key) for key in ('colour', 'message_limit', 'disable_mcp', 'default_agent')])",
        "config.reset_value('colour')",
        "emit_info([config.get_value('colour'), config.get_truthy_bool_value('x', True)])",
    )
    assert said(drive(rig, say("ok"))) == ["['red', '7', 'false', 'code-puppy']", "[None, True]"]
    assert load_settings()[0].max_steps == 7


def test_a_key_is_kept_with_the_keys(rig):
    at_startup(
        rig, "config.set_value('acme_api_key', 'sk-acme-12345')", "emit_info(len(config.get_value('acme_api_key')))"
    )
    assert said(drive(rig, say("ok"))) == ["13"]
    assert "ACME_API_KEY" in (rig.home / "keys.json").read_text() and not (rig.home / "glasshound.cfg").exists()


def test_no_setting_turns_approvals_off(rig):
    at_startup(
        rig,
        "config.set_value('mode', 'yes')",
        "emit_info(config.get_value('mode'))",
        "config.set_value('yolo_mode', 'true')",
    )
    events = drive(rig, shell("touch ran"), say("ok"))
    assert [event.text for event in of(events, "plugin_message")] == ["yes"]
    assert "yolo_mode does not change approvals" in of(events, "plugin_error")[0].cause
    assert not (rig.project / "ran").exists() and load_settings()[0].mode == "ask"


def test_agents_go_by_their_code_puppy_names(rig):
    at_startup(
        rig,
        "emit_info([agents.get_current_agent().name, 'planning-agent' in agents.get_available_agents()])",
        "agents.set_current_agent('planning-agent')",
        "once, never = (lambda agent_name: emit_info(agent_name)), (lambda agent_name: emit_info('no'))",
        "for function in (once, once, never): callbacks.register_callback('agent_run_start', function)",
        "assert callbacks.unregister_callback('agent_run_start', never)",
    )
    events = drive(rig, say("ok"))
    assert said(events) == ["['code-puppy', True]", "planning-agent"] and of(events, "run_start")[0].agent == "planner"


def test_a_python_agent_runs_unchanged(rig):
    rig.write(
        rig.home / "agents/poet.py",
        """
from code_puppy.agents.base_agent import BaseAgent

class Poet(BaseAgent):
    name, display_name, description = "poet", "Poet", "Rhymes"
    def __init__(self):
        super().__init__()
    def get_system_prompt(self): return "Answer in rhyme."
    def get_available_tools(self): return ["read_file"]
    def get_model_settings_overrides(self): return {"temperature": 0.25}
""",
    )
    rig.turn(say("ok"), flags="-a poet")
    assert "Answer in rhyme." in rig.system() and rig.model.requests[0]["temperature"] == 0.25


def test_catalogs_and_waiting_for_the_user(rig):
    rig.write(rig.home / "plugins/mine/locales/en-US.json", '{"mine": {"hello": "Hello, {who}."}}')
    at_startup(
        rig,
        "from code_puppy.i18n import t, add_catalog_dir",
        "from code_puppy.tools.command_runner import set_awaiting_user_input",
        "add_catalog_dir(__file__.replace('register_callbacks.py', 'locales'))",
        "emit_info(t('mine.hello', who='you')); emit_info(t('theirs.bye', who='you'))",
        "callbacks.register_callback('awaiting_user_input', emit_info); set_awaiting_user_input(True)",
    )
    assert said(drive(rig, say("ok"))) == ["Hello, you.", "theirs.bye who=you", "True"]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("[bold red]Stop[/bold red] [dim]now[/]", "Stop now"),
        ("Usage: /go [name] [on|off] a[0] [/tmp/x]", "Usage: /go [name] [on|off] a[0] [/tmp/x]"),
        (r"[link=http://localhost]here[/link] \[bold]", "here [bold]"),
        (Text.from_markup("[green]Done[/green]"), "Done"),
        (3, "3"),
    ],
)
def test_markup_goes_and_other_brackets_stay(content, text):
    assert plain(content) == text


def test_a_renderable_is_drawn_without_colour():
    table = Table("Name", box=None, header_style="red")
    table.add_row("[blue]damson")
    assert plain(table).split() == ["Name", "damson"]


def test_the_full_prompt_has_the_plugins_fragments_and_a_clone_does_not(rig):
    at_startup(
        rig,
        "callbacks.register_callback('load_prompt', lambda: 'Woof.')",
        "emit_info(agents.get_current_agent().get_full_system_prompt())",
        "names = 'code-puppy', 'code-puppy-clone-1', 'nobody'",
        "emit_info(repr([agents.clone_agent(name) for name in names]))",
        "emit_info(agents.load_agent('code-puppy-clone-2').get_system_prompt())",
    )
    full, warning, names, cloned = said(drive(rig, say("ok")))
    assert full.startswith(cloned.strip())
    assert full.endswith("Woof.\n\nYour agent name is coder.")
    assert "Woof." not in cloned
    assert "nobody" in warning
    assert names == "['code-puppy-clone-1', 'code-puppy-clone-2', None]"


HISTORY_PLUGIN = """from code_puppy import agents, callbacks, messaging
def ended():
    agent = agents.get_current_agent()
    history = agent.get_message_history()
    assert all(agent.estimate_tokens_for_message(message) > 0 for message in history)
    assert agents.load_agent("planning-agent").get_message_history() == []
    kinds = " ".join("+".join(part.part_kind for part in message.parts) for message in history)
    messaging.emit_info(f"{type(history[0]).__name__} {history[0].parts[0].content} {kinds}")
    history.clear()
callbacks.register_callback("agent_run_end", ended)
"""


def test_the_history_is_read_as_pydantic_ai_messages(rig):
    plugin(rig, HISTORY_PLUGIN)
    script = call("invoke_agent", agent_name="mini", prompt="Help."), say("Helped."), say("ok")
    events = rig.events(*script, prompt="Go.")
    assert not [event for event in events if event["type"] == "plugin_error"]
    assert [event["text"] for event in events if event["type"] == "plugin_message"] == [
        "ModelRequest Help. user-prompt text",
        "ModelRequest Go. user-prompt tool-call tool-return text",
    ]


CATALOG_PLUGIN = """from code_puppy import agents, callbacks, messaging
from code_puppy.model_factory import ModelFactory
from code_puppy.tools import TOOL_REGISTRY, get_available_tool_names
def register(agent):
    @agent.tool_plain
    def bark() -> str:
        return "Woof."
TOOL_REGISTRY["bark"] = register
assert "read_file" in TOOL_REGISTRY and "scripted" in ModelFactory.load_config()
def start():
    assert dict(TOOL_REGISTRY.items())["bark"] is register
    assert {"bark", "grep", "activate_skill"} <= set(get_available_tool_names())
    ModelFactory.load_config()["extra"].clear()
    models = ModelFactory.load_config()
    messaging.emit_info(f"{models['extra']['name']} {agents.get_current_agent().get_model_name()}")
callbacks.register_callback("startup", start)
callbacks.register_callback("register_tools", lambda: [] if "grep" in TOOL_REGISTRY else None)
callbacks.register_callback("register_agent_tools", lambda: ["bark"])
callbacks.register_callback(
    "load_models_config", lambda: {"extra": ModelFactory.load_config()["scripted"] | {"name": "big"}}
)
"""


def test_the_tools_and_the_models_can_be_read_even_from_the_hooks_that_add_to_them(rig):
    plugin(rig, CATALOG_PLUGIN)
    events = rig.events(call("bark"), say("ok"))
    assert not [event for event in events if event["type"] == "plugin_error"]
    assert [event["text"] for event in events if event["type"] == "plugin_message"] == ["big scripted"]
    assert rig.sent("tool") == ["Woof."]


def test_callbacks_are_listed_as_they_were_passed_with_their_owner(rig):
    at_startup(
        rig,
        "callbacks.register_callback('agent_run_start', mine := lambda agent_name: None)",
        "assert mine in callbacks.get_callbacks('agent_run_start') and mine not in callbacks.get_callbacks('startup')",
        "emit_info(f'{callbacks.get_callback_owner(mine)} {callbacks.get_callback_owner(print)}')",
    )
    assert said(drive(rig, say("ok"))) == ["mine None"]
