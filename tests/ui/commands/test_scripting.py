"""What a script can ask of a headless turn, and learn from it."""

import json
import shlex

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.engine.output_schema import OutputSchema
from glasshound.permissions.given_rules import as_allow_rules
from support.mcp_rig import moody, set_up
from support.rig import lines
from support.scripted import call, say, shell, tool_names

MADE = call("create_file", file_path="a.txt", content="a")


def run(rig, flags, *script):
    rig.model.script[:] = script
    return rig.cli("-p", "Do the task.", "-m", "scripted", *shlex.split(flags))


def delegate(agent="coder"):
    return call("invoke_agent", agent_name=agent, prompt="Help.")


def test_run_end_sums_up_the_turn_with_its_sub_agents(rig):
    other = call("create_file", file_path="b.txt", content="b")
    script = [MADE, shell("touch c"), delegate(), other, shell("touch d"), say("Helped."), say("Done.")]
    done = run(rig, "--mode accept_edits --json", *script)
    events = lines(done.stdout)
    end = events[-1]
    assert (end["refused"], end["changed"]) == (2, ["a.txt", "b.txt"])
    spent = [event["usage"] for event in events if event["type"] in ("model_end", "sub_agent_usage")]
    assert end["usage"] == {"input_tokens": sum(one["input_tokens"] for one in spent), "output_tokens": 8 * 7}
    assert "cost" not in end
    assert "output" not in end
    summary = done.stderr.partition("Calls refused: 2")[2]
    assert "touch c" in summary
    assert "touch d" in summary


@pytest.mark.slow
def test_zero_and_empty_are_written_and_belong_to_one_turn(rig):
    run(rig, "--mode accept_edits", MADE, shell("touch b"))
    end = rig.events(flags="-c")[-1]
    assert (end["refused"], end["changed"]) == (0, [])


@pytest.mark.slow
def test_the_flags_that_the_summary_names_allow_the_call(rig):
    remedy = run(rig, "", shell("touch 'a b'")).stderr.partition("To allow it: ")[2].partition(", or --yes")[0]
    run(rig, remedy, shell("touch 'a b'"))
    assert (rig.project / "a b").exists()
    assert not (rig.home / "allow_rules.txt").exists()


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["run touch *", "deny run touch *", "Bash(touch:*)", "Bash"])
def test_a_deny_rule_wins_in_every_mode_and_holds_for_sub_agents(rig, rule):
    script = [shell("touch a"), delegate(), shell("touch b"), say("No.")]
    done = run(rig, f"--yes --allow 'run touch a' --deny '{rule}' --deny 'read x'", *script)
    assert not [*rig.project.glob("[ab]")]
    assert "in --deny forbids" in done.stderr.partition("Calls refused: 2")[2]


@pytest.mark.slow
def test_allowing_the_whole_shell_allows_no_edit(rig):
    run(rig, "--allow Bash", shell("echo b > b.txt"), MADE)
    assert [file.name for file in rig.project.iterdir()] == ["b.txt"]


@pytest.mark.parametrize(
    ("given", "own"),
    [
        ("Bash(git diff:*)", "run git diff *"),
        ("Bash(npm test)", "run npm test"),
        ("Edit(./src/**)", "edit src/**"),
        ("Write", "edit **"),
        ("Read(//usr/include/**)", "read /usr/include/**"),
        ("WebFetch(domain:example.com)", "visit example.com"),
        ("mcp__docs", "tool mcp__docs__*"),
        ("RUN pytest *", "run pytest *"),
    ],
)
def test_an_allow_rule_may_be_in_either_form(given, own):
    assert as_allow_rules(given) == [own]


@pytest.mark.parametrize("rule", ["", "pytest", "deny run x", "Bsh(ls)", "Bash(ls) Edit(a)", "Agent(reviewer)"])
def test_an_allow_rule_that_cannot_be_honoured_is_refused(rule):
    with pytest.raises(GlasshoundError):
        as_allow_rules(rule)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["rm", "rm -rf *", "Bsh(rm:*)", "Bash(rm:*),Edit"])
def test_a_deny_rule_that_would_forbid_nothing_stops_the_run(rig, rule):
    done = run(rig, f"--deny '{rule}'")
    assert done.returncode == 1
    assert rule in done.stderr
    assert not rig.model.requests


@pytest.mark.slow
def test_a_fork_and_a_replay_keep_the_limits_but_not_the_allowances(rig):
    flags = "--json --allow 'run touch b' --deny 'run touch a' --append-system-prompt 'Be quince.'"
    session = lines(run(rig, flags).stdout)[0]["session"]
    assert rig.system().endswith("Be quince.")
    assert rig.cli("replay", session).returncode == 0
    rig.model.script[:] = [shell("touch b")]
    rig.cli("fork", session, "--step", "1")
    rig.model.script[:] = [shell("touch a")]
    rig.cli("fork", session, "--step", "1", "--yes")
    assert not [*rig.project.iterdir()]
    assert rig.system().endswith("Be quince.")


@pytest.mark.slow
def test_continuing_names_the_limits_and_the_mode_that_it_lacks(rig):
    run(rig, "--mode read_only --deny 'run touch *'")
    warned = run(rig, "-c").stderr
    assert "--deny 'run touch *'" in warned
    assert "last ran in read_only mode, and goes on in ask mode" in warned
    assert run(rig, "-c").stderr == ""


BUGS = {"type": "object", "properties": {"bugs": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}


def test_a_reply_is_held_to_the_output_schema(rig):
    rig.write("s.json", "\ufeff" + json.dumps(BUGS))
    fenced = say('Here:\n```json\n{"bugs": 2}\n```')
    done = run(rig, "--output-schema s.json", say("Two, I think."), say('{"bugs": "two"}'), fenced)
    assert (done.returncode, done.stdout) == (0, '{"bugs": 2}\n')
    assert '"bugs"' in json.dumps(rig.model.requests[0]["messages"]).replace("\\", "")
    assert "$.bugs: 'two' is not of type 'integer'" in rig.sent("user")[-1]


@pytest.mark.slow
@pytest.mark.parametrize("value", [None, 0, False, [], "森"])
def test_any_json_value_can_be_the_output(rig, value):
    rig.write("s.json", "{}")
    assert json.loads(run(rig, "--output-schema s.json", say(json.dumps(value))).stdout) == value
    assert rig.events(say(json.dumps(value)), flags="--output-schema s.json")[-1]["output"] == value


@pytest.mark.parametrize("place", ["$defs", "definitions", "components"])
def test_a_schema_may_refer_to_itself_under_any_key(place):
    tree = {"type": "array", "items": {"$ref": f"#/{place}/tree"}}
    schema = OutputSchema({"$ref": f"#/{place}/tree", place: {"tree": tree}})
    assert schema.value_of("[[], [[]]]") == [[], [[]]]
    with pytest.raises(ValueError, match="not of type 'array'"):
        schema.value_of("[[1]]")


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "requests", "status"), [("", 3, 1), ("--max-steps 1", 1, 3)])
def test_a_reply_that_never_fits_prints_nothing(rig, limit, requests, status):
    rig.write("s.json", '{"type": "number"}')
    done = run(rig, f"--output-schema s.json {limit}", *[say("NaN")] * 9)
    assert (done.returncode, done.stdout, len(rig.model.requests)) == (status, "", requests)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", '{"type": "int"}', '{"pattern": "("}', '{"$ref": "#"}', '{"items": {"$ref": "URL"}}'),
        *('{"$schema": 1}', '{"bugs": "integer"}', '{"name": "bugs", "schema": {"type": "object"}}'),
        '{"$ref": "#/components/A", "components": {"A": {"items": {"$ref": "#/components/B"}}}}',
        '{"items": {"$ref": "#/components/A"}, "components": {"A": {"type": "int"}}}',
        '{"items": {"$ref": "#/title"}, "title": "Bugs"}',
    ],
)
def test_a_bad_schema_is_refused_before_any_request(rig, text):
    rig.write("s.json", text.replace("URL", f"{rig.model.url}/models"))
    done = run(rig, "--output-schema s.json")
    assert (done.returncode, done.stdout, rig.model.requests) == (1, "", [])
    assert "schema" in done.stderr.lower()
    assert "crash" not in done.stderr


def test_tools_offers_exactly_those_and_no_other_runs(rig):
    run(rig, "--yes --tools Read,grep --tools Glob", MADE, shell("touch b"), call("find_tools", query="create_file"))
    assert all(tool_names(body) == ["read_file", "grep", "list_files"] for body in rig.model.requests)
    assert not [*rig.project.iterdir()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "offered"),
    [("Bash", ["agent_run_shell_command"]), ("shell", ["agent_run_shell_command", "shell_job"])],
)
def test_tools_takes_groups(rig, given, offered):
    run(rig, f"--tools {given}")
    assert tool_names(rig.model.requests[0]) == offered


@pytest.mark.slow
def test_a_sub_agent_gets_only_its_own_tools_among_those_named(rig):
    done = run(
        rig, "--yes --json --tools Agent,Read,Write", delegate("planner"), say("Planned."), delegate(), shell("touch a")
    )
    assert "create_file" not in tool_names(rig.model.requests[1])
    assert tool_names(rig.model.requests[3]) == ["invoke_agent", "read_file", "create_file"]
    assert not (rig.project / "a").exists()
    assert rig.cli("replay", lines(done.stdout)[0]["session"]).returncode == 0


@pytest.mark.slow
def test_a_plugin_does_not_widen_tools_but_its_tool_can_be_named(rig):
    plugin = """
from glasshound.callbacks import register_callback
from glasshound.plugins import tool
register_callback("register_agent_tools", lambda agent: ["calculator"])
@tool
def quince() -> str:
    "Say so."
    return "quince"
"""
    rig.write(rig.home / "plugins/mine/register_callbacks.py", plugin)
    run(rig, "--tools Read")
    run(rig, "--tools quince")
    assert list(map(tool_names, rig.model.requests)) == [["read_file"], ["quince"]]


@pytest.mark.slow
def test_an_unknown_tool_stops_the_run_and_names_the_nearest(rig):
    done = run(rig, "--json --tools Read,read_fiel")
    assert (done.returncode, done.stdout, rig.model.requests) == (1, "", [])
    assert "'read_fiel'" in done.stderr
    assert "nearest are: read_file" in done.stderr


@pytest.mark.slow
def test_tools_may_be_empty(rig):
    [request] = [event for event in lines(run(rig, "--json --tools ''").stdout) if event["type"] == "request"]
    assert tool_names(request["body"]) == []


@pytest.mark.slow
def test_a_server_adds_only_the_tools_that_are_named(rig):
    set_up(rig, moody=moody())
    run(rig, "--tools Read")
    run(rig, "--tools mcp__moody")
    first = tool_names(rig.model.requests[1])[0]
    run(rig, f"--tools Read,{first}")
    assert first.startswith("moody_")
    assert tool_names(rig.model.requests[0]) == ["read_file"]
    assert tool_names(rig.model.requests[2]) == ["read_file", first]


@pytest.mark.slow
def test_the_summary_says_how_to_leave_read_only_mode(rig):
    summary = run(rig, "--mode read_only", shell("touch a"), MADE).stderr.partition("Calls refused: 2")[2]
    assert summary.count("choose another with --mode") == 2


def test_tools_default_limits_nothing(rig):
    run(rig, "--tools default")
    assert "find_tools" in tool_names(rig.model.requests[0])
