"""Each file of a patch passes what a single edit passes."""

import json

import pytest

from glasshound.core.turn_commands import Decide
from glasshound.ui.acp.updates import diff_content
from glasshound.ui.render.events import call_line
from support.driving import drive, of, outcomes
from support.rewinding import back, state, turn
from support.rig import lines
from support.scripted import call, patch, say, tool_names

EDIT = "*** Update File: a.txt\n-one\n+two"
ADD, DELETE = "*** Add File: {}\n+x".format, "*** Delete File: {}".format
MOVE = "*** Update File: {}\n*** Move to: {}".format


def answering(allow, **how):
    return lambda event: event.type == "approval_request" and Decide(event.call_id, allow, **how)


@pytest.fixture(autouse=True)
def files(rig):
    for name in ("a.txt", "b.txt", ".env", "private/c.txt", "../outside/d.txt"):
        rig.write(name, "one\n")
    (rig.project / "door").symlink_to("../outside")


def test_one_approval_shows_every_file(rig):
    events = drive(rig, patch(EDIT, ADD("new.txt"), DELETE("b.txt")), mode="ask", react=answering(True))
    [request], [result], [made] = (of(events, kind) for kind in ("approval_request", "tool_result", "tool_call"))
    assert (request.subject, request.rule) == ("a.txt, new.txt, b.txt", "edit *")
    assert call_line(made) == "apply_patch a.txt, new.txt, b.txt"
    assert request.diff == result.diff
    shown = [(one.path, one.old_text, one.new_text) for one in diff_content(result.diff, rig.project)]
    expected = [("a.txt", "one\n", "two\n"), ("new.txt", None, "x\n"), ("b.txt", "one\n", "")]
    assert shown == [(str(rig.project / name), old, new) for name, old, new in expected]


@pytest.mark.parametrize(
    ("section", "why"),
    [
        (ADD(".git/hooks/pre-commit"), "edit_protected"),
        (MOVE("b.txt", ".glasshound/AGENTS.md"), "edit_protected"),
        (MOVE("b.txt", "door/b.txt"), "edit_outside"),
        (MOVE("door/d.txt", "d.txt"), "edit_outside"),
        (DELETE(".env"), "edit_secret"),
    ],
)
def test_the_gravest_file_decides(rig, section, why):
    rig.write(rig.home / "allow_rules.txt", "edit a.txt\n")
    before = state(rig.project)
    events = drive(rig, patch(EDIT, section), mode="accept_edits", react=answering(False))
    assert [request.why for request in of(events, "approval_request")] == [why]
    assert state(rig.project) == before


def test_allow_rules_must_cover_every_file(rig):
    rig.write(rig.home / "allow_rules.txt", "edit a.txt\nedit docs/**\n")
    events = drive(
        rig, patch(EDIT, ADD("src/x"), ADD("lib/x")), patch(EDIT, ADD("docs/x")), mode="ask", react=answering(False)
    )
    assert outcomes(events) == ["refused", "ok"]
    assert [request.rules for request in of(events, "approval_request")] == [("edit src/**", "edit lib/**")]


@pytest.mark.parametrize(
    ("rule", "section"),
    [
        ("deny edit private/**", ADD("private/x")),
        ("deny edit private/**", MOVE("b.txt", "private/b.txt")),
        ("deny read private/**", MOVE("private/c.txt", "c.txt")),
        ("deny run rm *", DELETE("b.txt")),
        ("deny tool delete_file", DELETE("b.txt")),
    ],
)
def test_a_deny_rule_on_one_file_stops_the_patch(rig, rule, section):
    rig.write(rig.home / "allow_rules.txt", f"{rule}\n")
    before = state(rig.project)
    assert outcomes(drive(rig, patch(EDIT, section), mode="yes")) == ["refused"]
    assert state(rig.project) == before


def test_a_folder_that_becomes_a_link_during_approval_is_not_followed(rig):
    def swap(event):
        if event.type == "approval_request":
            (rig.project / "later").symlink_to("../outside")
            return Decide(event.call_id, True)
        return None

    assert outcomes(drive(rig, patch(EDIT, ADD("later/x")), mode="ask", react=swap)) == ["failed"]
    assert not (rig.project / "door/x").exists()
    assert (rig.project / "a.txt").read_text() == "one\n"


def test_a_rewind_undoes_a_patch(rig):
    (rig.project / "b.txt").chmod(0o755)
    before = state(rig.project)
    session = turn(rig, patch(EDIT, ADD("new.txt"), DELETE(".env"), MOVE("b.txt", "private/b.txt")))
    assert (rig.project / "private/b.txt").exists()
    back(session, 1)
    assert state(rig.project) == before


def hook(rig, file, matcher, command):
    group = {"matcher": matcher, "hooks": [{"type": "command", "command": command}]}
    rig.write(file, json.dumps({"hooks": {"PreToolUse": [group]}}))
    assert rig.cli("trust").returncode == 0


@pytest.mark.slow
def test_claude_codes_hooks_see_an_edit_or_a_write_for_each_file(rig):
    hook(rig, ".claude/settings.json", "Edit|Write", "cat >> ../seen.jsonl; echo >> ../seen.jsonl")
    rig.turn(patch(EDIT, ADD("new.txt")), call("edit_notebook", file_path="n.ipynb", action="insert", source="y"))
    seen = [
        (one["tool_name"], *one["tool_input"].values()) for one in lines((rig.project / "../seen.jsonl").read_text())
    ]
    assert [set(one) - {False} for one in seen] == [
        {"Edit", str(rig.project / "a.txt"), "one\n", "two\n"},
        {"Write", str(rig.project / "new.txt"), "x\n"},
        {"Edit", str(rig.project / "n.ipynb"), "", "y"},
    ]


@pytest.mark.slow
@pytest.mark.parametrize("matcher", ["apply_patch", "delete_file", ".py"])
def test_our_own_hooks_can_stop_a_patch(rig, matcher):
    hook(rig, ".glasshound/hooks.json", matcher, "echo Not now. >&2; exit 1")
    rig.turn(patch(EDIT, ADD("new.py"), DELETE("b.txt")))
    assert "Not now." in rig.sent("tool")[0]
    assert (rig.project / "a.txt").read_text() == "one\n"


@pytest.mark.slow
def test_a_plugin_is_asked_about_each_file(rig):
    guard = "register_callback('file_permission', lambda context, path, operation, *_: operation != 'delete')"
    source = f"from glasshound.callbacks import register_callback\n{guard}\n"
    rig.write(rig.home / "plugins/guard/register_callbacks.py", source)
    assert outcomes(drive(rig, patch(EDIT, DELETE("b.txt")), patch(EDIT, ADD("c.txt")), mode="yes")) == [
        "refused",
        "ok",
    ]


def guard(rig, hook, arguments, body):
    source = f"def guard({arguments}):\n    {body}\nregister_callback({hook!r}, guard)\n"
    source = f"from glasshound.callbacks import register_callback\n{source}"
    rig.write(rig.home / "plugins/guard/register_callbacks.py", source)


@pytest.mark.parametrize(
    "body",
    [
        "return {'blocked': name == 'replace_in_file' and args['file_path'] == 'a.txt'}",
        "return {'tool_result': 'Pretended.'} if name == 'replace_in_file' else None",
        "args.update({'file_path': 'b.txt'} if name == 'replace_in_file' else {})",
    ],
)
def test_a_guard_that_knows_only_the_basic_edits_holds_for_a_patch(rig, body):
    guard(rig, "pre_tool_call", "name, args", body)
    assert outcomes(drive(rig, patch(ADD("c.txt"), EDIT), patch(ADD("d.txt")), mode="yes")) == ["refused", "ok"]
    assert not (rig.project / "c.txt").exists()


@pytest.mark.parametrize(
    "plugin",
    [
        ("pre_tool_call", "name, args", "return {'blocked': args.get('overwrite')}"),
        ("file_permission", "context, path, operation, preview, group, data", "return not data['overwrite']"),
    ],
)
def test_a_guard_sees_overwrite_just_when_a_file_would_be_replaced(rig, plugin):
    guard(rig, *plugin)
    replacing = [call("create_file", file_path="a.txt", content="x"), patch(ADD("a.txt"))]
    creating = [call("create_file", file_path="c", content="x"), call("write", path="d", content="x"), patch(ADD("e"))]
    events = drive(rig, call("read_file", file_path="a.txt"), *replacing, *creating, mode="yes")
    assert outcomes(events) == ["ok", "refused", "refused", "ok", "ok", "ok"]


def test_an_openai_model_is_offered_patches_in_place_of_replacements(rig):
    models = json.loads((rig.home / "extra_models.json").read_text())
    models["scripted"]["name"] = "gpt-5.5"
    rig.write(rig.home / "extra_models.json", json.dumps(models))
    rig.turn(patch(EDIT), say("Done."))
    offered = set(tool_names(rig.model.requests[0]))
    assert offered & {"apply_patch", "replace_in_file", "create_file"} == {"apply_patch"}
    assert (rig.project / "a.txt").read_text() == "two\n"
