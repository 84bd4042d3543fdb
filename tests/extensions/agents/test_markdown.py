import json
from pathlib import Path

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.extensions.agents.agent import sized_model
from glasshound.extensions.agents.loader import from_json, save_clone, setup_items
from glasshound.extensions.agents.markdown import from_markdown
from glasshound.extensions.extensions import Extensions
from glasshound.tools.base import Tool
from support.driving import drive, of, outcomes
from support.extending import add_model
from support.scripted import call, say, tool_names


def markdown(fields="", name="checker"):
    return f"---\nname: {name}\ndescription: Checks spelling\n{fields}\n---\nYou check spelling.\n"


def parsed(fields):
    return from_markdown(markdown(fields), Path("a.md"), is_claudes=True)


def runnable(rig, agent, served=()):
    """The names of the tools that a call would reach."""
    extensions = Extensions.without_session(rig.project)
    toolbox = extensions.toolbox(agent, extensions.skills(Settings()), Settings())
    toolbox.complete([mcp_tool(name) for name in served], ())
    names = [line.partition(":")[0] for line in extensions.tool_listing()]
    return {name for name in (*names, *served) if toolbox.get(name)}


def mcp_tool(name):
    def run(ctx) -> str:
        """A server's tool."""

    run.__name__ = name
    return Tool(run, "unknown", mcp_name=f"mcp__{name.replace('_', '__')}")


def test_a_markdown_agent_runs_with_just_its_tools(rig):
    rig.write(rig.home / "agents/checker.md", markdown("tools: Read, Grep\nmodel: sonnet\nmaxTurns: 2"))
    task = call("invoke_agent", agent_name="checker", prompt="Check.")
    write = call("create_file", file_path="a", content="")
    drive(rig, task, write, call("grep", search_string="x"), say("ok"), mode="yes")
    assert tool_names(rig.model.requests[1]) == ["read_file", "grep"]
    assert "You check spelling." in json.dumps(rig.model.requests[1])
    assert not (rig.project / "a").exists()
    assert "did not finish" in rig.sent("tool")[-1]


def test_front_matter_as_people_write_it():
    text = (
        "---\nname: Code Checker\ndescription: Use it when: spelling matters. Examples:\\n\\n<example>\n"
        'Context: a typo\nuser: "Fix it"\n</example>\ncolor: red\n'
        'Tools: ["read", Bash(*), Write, MultiEdit]\n---\nCheck.'
    )
    agent = from_markdown(text, Path("a.md"), is_claudes=True)
    assert (agent.label, agent.description) == ("Code Checker (code-checker)", "Use it when: spelling matters.")
    assert agent.tools == ("read_file", "agent_run_shell_command", "edit_tools")
    assert not agent.notes


@pytest.mark.parametrize(
    ("fields", "lost", "note"),
    [
        ("disallowedTools: Write, Edit", {"create_file", "edit_file", "delete_file", "invoke_agent"}, None),
        ("disallowedTools: NotebookEdit", {"edit_notebook"}, None),
        ("disallowedTools: Bash(rm *)", {"agent_run_shell_command", "run_python"}, "agents.denied_whole"),
        ("tools: Read, Bash(git diff:*)", {"agent_run_shell_command", "box_echo"}, "agents.narrowed_tools"),
        ("allowed-tools: Read WebSearch", {"create_file", "fetch_url"}, "agents.missing_tools"),
        ("tools:\n  bash: false", {"agent_run_shell_command"}, None),
        ("disallowedTools: mcp__box", {"box_echo"}, None),
        ("disallowedTools: [mcp__*]", {"box_echo"}, None),
    ],
)
def test_a_restriction_on_tools_holds_and_outlasts_a_clone(rig, fields, lost, note):
    agent = parsed(fields)
    assert lost <= runnable(rig, parsed(""), ["box_echo"])
    for one in (agent, from_json(save_clone(agent, "copy"))):
        assert "read_file" in (tools := runnable(rig, one, ["box_echo"]))
        assert not lost & tools
    assert [one.code for one in agent.notes] == ([note] if note else [])


def test_a_list_of_tools_takes_servers_tools_and_a_parents_list_adds_none(rig):
    agent = parsed("tools: mcp__box__echo\nmcpServers:\n  - git\n  - own:\n      command: x")
    served = ["box_echo", "box_drop", "git_log"]
    assert runnable(rig, agent, served) == {"box_echo", "git_log"}
    assert [note.code for note in agent.notes] == ["agents.inline_servers"]
    extensions = Extensions.without_session(rig.project)
    limited = extensions.limited(agent, ["mcp__box"], extensions.skills(Settings()), Settings(), within_own=True)
    assert runnable(rig, limited, served) == {"box_echo"}


@pytest.mark.parametrize(
    ("fields", "outcome", "note"),
    [
        ("permissionMode: plan", "refused", None),
        ("isolation: worktree", "refused", "agents.made_read_only"),
        ("hooks:\n  PreToolUse:\n    - matcher: Write", "refused", "agents.made_read_only"),
        ("memory: project", "ok", "agents.ignored_fields"),
    ],
)
def test_a_guard_that_cannot_be_enforced_makes_it_read_only_and_says_so(rig, fields, outcome, note):
    rig.write(rig.home / "../.claude/agents/team/checker.md", markdown(fields))
    events = drive(rig, call("create_file", file_path="a", content=""), say("ok"), mode="yes", default_agent="checker")
    assert outcomes(events) == [outcome]
    assert [one.code for one in of(events, "notice") if "checker.md" in one.worded("en")] == ([note] if note else [])


def test_an_agent_cannot_widen_the_sessions_mode(rig):
    rig.write(rig.home / "agents/checker.md", markdown("permissionMode: bypassPermissions"))
    events = drive(rig, call("create_file", file_path="a", content=""), say("ok"), default_agent="checker")
    assert outcomes(events) == ["refused"]


@pytest.mark.parametrize("fields", ["maxTurns: many", "disalowedTools: Bash"])
def test_a_restriction_that_cannot_be_read_refuses_the_agent(fields):
    with pytest.raises(GlasshoundError):
        parsed(fields)


@pytest.mark.parametrize(
    ("model", "current", "chosen"),
    [
        ("haiku", "claude-sonnet-4-6", "claude-haiku-5-5"),
        ("Opus[1m]", "anthropic:claude-sonnet-4-6", "anthropic:claude-opus-5-5"),
        ("sonnet", "claude-sonnet-4-6", "claude-sonnet-4-6"),
        ("inherit", "claude-sonnet-4-6", "claude-sonnet-4-6"),
        ("opus", "ollama:qwen3:8b", "ollama:qwen3:8b"),
        ("claude-3-5-haiku-latest", "gpt-5.5", "gpt-5.5"),
    ],
)
def test_a_model_alias_never_changes_the_provider(model, current, chosen):
    agent = parsed(f"model: {model}")
    assert agent.effective_model(Settings(model=current)) == sized_model(agent.model_size, current) == chosen


def test_listed_skills_are_in_the_prompt(rig):
    rig.write(rig.home / "skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nSort the quinces.")
    rig.write(rig.home / "agents/checker.md", markdown("tools: Read\nskills: tidy, gone"))
    events = drive(rig, default_agent="checker")
    assert "Sort the quinces." in rig.system()
    assert [one.data["name"] for one in of(events, "notice")] == ["gone"]


def test_a_projects_agents_are_only_prompts_until_trusted(rig):
    mine = rig.write(rig.home / "../.claude/agents/checker.md", markdown())
    theirs = rig.write(".claude/agents/checker.md", markdown())
    rig.write(".claude/agents/deep/planner.md", markdown("model: opus", name="planner"))
    rig.write(".claude/agents/README.md", "Our agents.")
    (rig.project / ".claude/agents/link.md").symlink_to(rig.write("../private.md", markdown(name="private")))
    extensions = Extensions.without_session(rig.project)
    agents = extensions.agents()
    assert Path(agents["checker"].source) == mine.resolve()
    assert agents["claude-planner"].model_size is None
    assert agents["planner"].source == "built-in"
    assert "private" not in agents
    Trust(rig.project).grant([".claude/agents"])
    agents = extensions.agents()
    assert (agents["checker"].source, agents["claude-planner"].model_size) == (str(theirs), "opus")
    unused = [one.reason.code for one in setup_items(extensions.trust, agents) if one.state == "unused"]
    assert unused == ["agents.no_front_matter", "agents.shadowed"]
    extensions.load(rig.project, Settings(other_agents=False))
    assert "checker" not in extensions.agents()


@pytest.mark.parametrize(("in_file", "in_call"), [("haiku", "inherit"), ("opus", "haiku")])
def test_a_sub_agent_takes_its_size_from_its_parents_provider(rig, in_file, in_call):
    for name in ("claude-sonnet-4-6", "claude-haiku-5-5"):
        add_model(rig, name)
    rig.write(rig.home / "agents/checker.md", markdown(f"model: {in_file}"))
    task = call("Task", subagent_type="checker", prompt="Check.", model=in_call)
    rig.turn(task, say("Fine."), say("ok"), flags="-m claude-sonnet-4-6")
    assert [request["model"].split("-")[1] for request in rig.model.requests] == ["sonnet", "haiku", "sonnet"]


def test_a_display_name_is_cloned():
    assert from_json(save_clone(parsed("display_name: The Checker"), "copy")).label == "The Checker (copy)"
