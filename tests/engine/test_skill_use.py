import asyncio
import json

import pytest

from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.core.turn_commands import Decide, Stop
from glasshound.extensions.skills.report import setup_items
from glasshound.ui.commands import retry
from support.driving import drive, of, open_session, outcomes, play
from support.scripted import call, say, shell
from support.skills import ScriptedFrontend, drive_command, play_command


def command(rig, body, fields="", name="go"):
    return rig.write(f".claude/commands/{name}.md", f"---\n{fields}\n---\n{body}\n")


def skill(rig, body, fields="", place=".claude"):
    return rig.write(f"{place}/skills/go/SKILL.md", f"---\ndescription: Goes\n{fields}\n---\n{body}\n")


def trust(rig):
    Trust(rig.project).add_grants(item.grant for item in setup_items(rig.project, Settings()) if item.grant)


def codes(events):
    return [event.code for event in events if event.type in ("notice", "error")]


def activate(**arguments):
    return call("activate_skill", skill_name="go", **arguments)


def test_a_commands_output_and_files_reach_the_model_and_are_not_expanded(rig):
    rig.write("notes.txt", "!`touch ran` @other.txt $1")
    rig.write("other.txt", "Unasked.")
    rig.write("style.md", "Be brief.")
    command(rig, "Notes: !`cat $1`\nFollow @style.md, @nobody.")
    events = drive_command(rig, "/go notes.txt", say("ok"), mode="ask")
    (sent,) = rig.sent("user")
    assert sent.startswith('Notes: !`touch ran` @other.txt $1\nFollow @style.md, @nobody.\n\n<file path="style.md">')
    assert "Be brief." in sent
    assert "Unasked." not in sent
    assert [(one.name, one.embedded_in) for one in of(events, "tool_call")] == [
        ("agent_run_shell_command", "go"),
        ("read_file", "go"),
    ]
    assert rig.sent("tool") == []


@pytest.mark.parametrize("allow", [True, False])
def test_the_user_is_asked_about_a_command(rig, allow):
    command(rig, "Made: !`touch made`")

    def react(event):
        return Decide(event.call_id, allow) if event.type == "approval_request" else None

    events = drive_command(rig, "/go", say("ok"), react=react, mode="ask")
    assert of(events, "approval_request")[0].subject == "touch made"
    assert (rig.project / "made").exists() == allow
    assert len(rig.model.requests) == allow


def test_a_stop_or_a_failure_asks_no_model_and_the_session_goes_on(rig):
    command(rig, "Take $1: !`touch a; exit 3`")

    async def turns():
        async with open_session(rig, interactive=True, mode="ask") as session:
            events = await play_command(
                rig, session, "/go", react=lambda one: one.type == "approval_request" and Stop()
            )
            assert outcomes(events) == ["stopped"]
            session.set("mode", "yes")
            assert "skills.command_failed" in codes(await play_command(rig, session, "/go quince"))
            await play(rig, session, say("ok"))

    asyncio.run(turns())
    assert "quince" not in json.dumps(rig.model.requests)
    assert not rig.model.rejected


def test_a_text_may_repeat_a_command(rig):
    command(rig, "!`echo a` " * 12)
    drive_command(rig, "/go", say("ok"))
    assert rig.sent("user")[0].split() == ["a"] * 12


def test_a_mention_of_a_private_file_needs_approval(rig, tmp_path):
    rig.write(".env", "The vault code.")
    command(rig, f"Read @.env and @{rig.write(tmp_path / 'diary.md', 'The vault code.')}")
    assert outcomes(drive_command(rig, "/go", say("ok"), mode="ask")) == ["refused", "refused"]
    assert "vault" not in json.dumps(rig.model.requests)


def test_a_projects_allowed_tools_wait_for_trust_and_last_one_turn(rig):
    command(rig, "!`touch a`", "allowed-tools: Bash(touch:*), Skill(x)")
    assert {"skills.untrusted", "skills.command_failed"} <= set(codes(drive_command(rig, "/go", mode="ask")))
    trust(rig)

    async def turns():
        async with open_session(rig, mode="ask") as session:
            events = await play_command(rig, session, "/go", shell("touch b"), shell("mkdir c"), say("ok"))
            return outcomes(events + await play(rig, session, shell("touch d"), say("ok")))

    assert asyncio.run(turns()) == ["ok", "ok", "refused", "refused"]
    command(rig, "!`touch a`", "allowed-tools: Bash")
    assert "skills.untrusted" in codes(drive_command(rig, "/go", mode="ask"))


def test_allowed_tools_mean_what_they_do_in_claude_codes_settings(rig):
    skill(rig, "Go.", "allowed-tools: Bash(sh *) Bash(cp:*) Write(b)", rig.home)
    rig.write(".env", "")
    calls = [shell("sh -c true"), shell("cp .env a"), call("create_file", file_path="b", content=""), say("ok")]
    assert outcomes(drive_command(rig, "/go", *calls, mode="ask")) == ["ok", "refused", "refused"]


def test_a_skill_of_the_home_widens_only_when_the_user_starts_it(rig):
    skill(rig, "Go.", "allowed-tools: Bash(touch *)", rig.home)
    assert outcomes(drive_command(rig, "/go", shell("touch a"), say("ok"), mode="ask")) == ["ok"]
    events = drive(rig, activate(), shell("touch a"), say("ok"), mode="ask")
    assert outcomes(events) == ["ok", "refused"]
    assert "skills.allowed_needs_user" in codes(events)


def test_a_skill_whose_hooks_do_not_run_says_so_and_widens_nothing(rig):
    skill(rig, "Go.", "allowed-tools: Bash\nhooks:\n  PreToolUse: []", rig.home)
    events = drive_command(rig, "/go", shell("touch a"), say("ok"), mode="ask")
    assert outcomes(events) == ["refused"]
    assert "skills.unsupported" in codes(events)


def test_disallowed_tools_hold_in_every_mode_without_trust(rig):
    skill(rig, "Go.", "disallowed-tools: Bash(touch *) Write")
    calls = [shell("touch a"), call("create_file", file_path="b", content=""), shell("mkdir -p c"), say("ok")]
    assert outcomes(drive_command(rig, "/go", *calls, mode="yes")) == ["refused", "refused", "ok"]
    assert outcomes(drive(rig, activate(), *calls, mode="yes")) == ["ok", "refused", "refused", "ok"]
    skill(rig, "Go.", "disallowed-tools: Read(!x)")
    assert "skills.bad_rule" in codes(drive_command(rig, "/go"))


def test_the_model_gets_a_skill_with_its_arguments_and_output(rig):
    skill(rig, "In ${CLAUDE_PROJECT_DIR}: !`echo $1`")
    drive(rig, call("Skill", skill="go", args="quince"), say("ok"))
    assert rig.sent("tool") == [f"In {rig.project}: quince"]
    assert not rig.model.rejected


def test_a_forked_skill_runs_in_its_agent(rig):
    skill(rig, "Count the quinces.", "context: fork\nagent: Explore")
    events = drive_command(rig, "/go", say("Seven."), say("ok"))
    assert of(events, "sub_agent_start")[0].agent == "explorer"
    assert "Seven." in rig.sent("user")[0]
    assert "Count the" not in rig.sent("user")[0]
    drive(rig, activate(), say("Eight."), say("ok"))
    assert "Eight." in rig.sent("tool")[0]
    skill(rig, "Count the quinces.", "context: fork\nagent: nobody")
    assert "skills.sub_agent_failed" in codes(drive_command(rig, "/go"))


def test_a_commands_model_takes_one_turn_once_trusted(rig):
    models = json.loads((file := rig.home / "extra_models.json").read_text())
    file.write_text(json.dumps({**models, "other": models["scripted"]}))
    command(rig, "Go.", "model: other")
    assert drive_command(rig, "/go", say("ok"))[0].model == "scripted"
    trust(rig)
    start = drive_command(rig, "/go", say("ok"))[0]
    assert (start.model, start.returns_to) == ("other", ("coder", "scripted"))
    command(rig, "Go.", "model: haiku")
    trust(rig)
    assert "skills.no_model" in codes(drive_command(rig, "/go", say("ok")))


def test_a_retry_invokes_the_command_again(rig):
    command(rig, "Say !`echo $1`", "disallowed-tools: Write")

    async def turns():
        async with open_session(rig) as session:
            await play_command(rig, session, "/go quince", say("ok"))
            frontend, sent = ScriptedFrontend(session, []), []
            frontend.send = lambda *request: sent.extend(request)
            await retry.run_slash(frontend, "")
            return await play(rig, session, say("ok"), prompt=sent[0], handover=sent[2])

    assert asyncio.run(turns())[0].invoked.deny == ("Write",)
    assert rig.sent("user") == ["Say quince"]


@pytest.mark.slow
def test_a_turn_with_embedded_calls_is_exported_replayed_and_forked(rig):
    skill(rig, "Say !`echo quince`", "disallowed-tools: Bash(touch *)")
    session = rig.events(activate(), say("ok"), prompt="/go")[0]["session"]
    for form in ("jsonl", "atif", "otel", "html"):
        done = rig.cli("export", session, "--format", form)
        assert "quince" in done.stdout or form == "otel"
        assert done.returncode == 0, done.stderr
        rig.write(f"out.{form}", done.stdout)
    for arguments in (("import", "out.jsonl"), ("explain", session), ("replay", session)):
        done = rig.cli(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
    rig.model.script[:] = [shell("touch a"), say("ok")]
    rig.cli("fork", session, "--step", "1", "--yes")
    assert "Say quince" in rig.sent("user")[0]
    assert "Bash(touch *)" in rig.sent("tool")[0]
