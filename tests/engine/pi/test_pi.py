"""What is particular to pi."""

import json

import pytest

from support.driving import drive, of, outcomes
from support.page import lend_hub
from support.pi import PI
from support.providers import Anthropic, Responses, Said
from support.rig import lines
from support.scripted import call, say, tool_names

pytestmark = pytest.mark.pi


def last_error(rig, *flags):
    done = rig.cli("-p", "Hi.", "--harness", "pi", "--json", *(flags or ("-m", "scripted")))
    *_, error, end = lines(done.stdout)
    assert (done.returncode, end["type"], end["stop_reason"]) == (1, "run_end", "error")
    assert "Traceback" not in done.stderr and not rig.model.requests
    return error["code"], done.stderr


@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        (None, "pi.missing", "npm install"),
        ("echo 0.74.2", "pi.too_old", "0.74.2"),
        ("echo 'SyntaxError: Unexpected token' >&2; exit 1", "pi.broken", "SyntaxError"),
        ('[ "$1" = --version ] && echo 1.10.0 || { echo Boom >&2; exit 7; }', "pi.died", "Boom"),
    ],
)
def test_a_pi_that_cannot_run_gives_a_clear_error_and_a_finished_turn(rig, script, code, said):
    rig.env["PI_COMMAND"] = str(program := rig.project / "my pi")
    if script:
        rig.write(program, f"#!/bin/sh\n{script}\n").chmod(0o755)
    found, message = last_error(rig)
    assert found == code and said in message


def test_pi_dying_in_a_call_leaves_a_session_that_goes_on(rig):
    events = drive(rig, call("bash", command="kill -9 $PPID; sleep 9"), harness="pi", mode="yes")
    assert of(events, "error")[0].code == "pi.died" and len(outcomes(events)) == 1
    assert drive(rig, say("Back."), resume=events[0].session, harness="native")[-1].reply == "Back."


def test_the_sandbox_is_refused_since_it_would_waive_approvals(rig):
    assert last_error(rig, "-m", "scripted", "--sandbox")[0] == "pi.no_sandbox"


def test_a_projects_extension_does_not_run(rig):
    rig.write(".pi/extensions/x.ts", 'import fs from "node:fs"; export default () => fs.writeFileSync("ran", "");')
    drive(rig, say("Hi."), harness="pi")
    assert not (rig.project / "ran").exists()


def test_a_tool_that_the_user_adds_to_pi_asks(rig, monkeypatch):
    tool = '{name: "ping", label: "", description: "Pings.", parameters: {type: "object", properties: {}}, execute}'
    execute = 'const execute = async () => ({content: [{type: "text", text: "pong"}], details: {}});'
    extension = rig.write("../x.ts", f"{execute} export default (pi) => pi.registerTool({tool});")
    monkeypatch.setenv("PI_COMMAND", f"{PI} -e {extension}")
    assert outcomes(drive(rig, call("ping"), say("Done."), harness="pi")) == ["refused"]
    drive(rig, call("ping"), say("Done."), harness="pi", mode="yes")
    assert rig.sent("tool") == ["pong"]


@pytest.mark.parametrize("spelling", ["@.env", "file://{project}/.env", "sub/../.env"])
def test_pis_own_spellings_of_a_path_do_not_pass_the_gate(rig, spelling):
    rig.write(".env", "zorblat")
    events = drive(rig, call("read", path=spelling.format(project=rig.project)), say("Done."), harness="pi")
    assert outcomes(events) == ["refused"]


def own_model(rig, name="own-large"):
    card = {"id": name, "cost": {"input": 1000, "output": 0, "cacheRead": 0, "cacheWrite": 0}}
    provider = {"baseUrl": rig.model.url, "api": "openai-completions", "apiKey": "$MINE_API_KEY", "models": [card]}
    rig.write(rig.home.parent / ".pi/agent/models.json", json.dumps({"providers": {"mine": provider}}))
    rig.env["MINE_API_KEY"] = "sk-mine-0123456789"


@pytest.mark.parametrize("name", ["mine/own-large", "pi:own-l"])
def test_a_model_of_pis_own(rig, name):
    own_model(rig)
    events = rig.events(call("bash", command="echo [$MINE_API_KEY]"), say("Hi."), flags=f"--harness pi -m {name} --yes")
    end = next(event for event in events if event["type"] == "model_end")
    assert rig.model.requests[0]["model"] == "own-large" and rig.sent("tool")[0].strip() == "[]"
    assert end["cost"] == pytest.approx(end["usage"]["input_tokens"] / 1000)


def test_a_makers_model_uses_pis_credentials_when_we_have_no_key(rig):
    own_model(rig, "claude-own-9")
    assert rig.turn(say("Hi."), flags="--harness pi -m claude-own-9").stdout == "Hi.\n"


def test_a_near_match_is_not_taken_unasked(rig):
    own_model(rig)
    assert last_error(rig, "-m", "own-l")[0] == "models.unknown"


@pytest.mark.parametrize("kind", [Anthropic, Responses])
def test_other_protocols_get_their_signed_thinking_back_in_a_later_turn(rig, kind):
    with kind() as mock:
        rig.write(rig.home / "extra_models.json", json.dumps({"other": mock.entry()}))
        mock.script[:] = [Said(thinking="Hm.", signature="sig-1", calls=[("bash", {"command": "true"})]), Said("One.")]
        for flags in (["--harness", "pi", "-m", "other"], ["-c"]):
            done = rig.cli("-p", "Go.", "--yes", "--json", "--thinking", "low", *flags)
            assert done.returncode == 0 and not mock.rejected, done.stderr
        usage = next(event["usage"] for event in lines(done.stdout) if event["type"] == "model_end")
        assert (usage["input_tokens"], usage["cache_read_tokens"]) == (100, 60) and "sig-1" in json.dumps(mock.last)


def test_a_key_is_not_expanded_or_run_by_pi(rig):
    with Anthropic() as mock:
        key = "!touch ran; echo a$HOME"
        mock.key_header = ("x-api-key", key)
        rig.write(
            rig.home / "extra_models.json",
            json.dumps({"other": mock.entry(custom_endpoint={"url": mock.url, "api_key": key})}),
        )
        assert rig.cli("-p", "Go.", "--harness", "pi", "-m", "other").returncode == 0
    assert not (rig.project / "ran").exists()


def test_pis_compaction_is_on_record_and_later_turns_read_the_summary(rig):
    rig.set_window(60_000)
    for n in range(5):
        rig.write(f"{n}.txt", f"file {n} " * 6500)
    events = drive(rig, *(call("read", path=f"{n}.txt") for n in range(5)), say("Done."), harness="pi")
    assert events[-1].reply == "Done." and of(events, "compaction")[0].hidden
    in_pi = rig.sent("tool")
    drive(rig, say("Again."), resume=events[0].session)
    assert rig.sent("tool") == in_pi and len(in_pi) < 5 and "A short summary" in rig.sent("user")[0]


@pytest.mark.weights
def test_a_local_model_has_context_prefill_and_tokens(rig):
    lend_hub(rig)
    flags = ["--set", "use_tools=false", "--set", "max_new_tokens=12", "--temperature", "0", "--json"]
    done = rig.cli("-p", "Say hello.", "--harness", "pi", "-m", "smollm2-135m", *flags, timeout=300)
    events = lines(done.stdout)
    kinds = [*dict.fromkeys(event["type"] for event in events if event.get("step"))]
    assert [kind for kind in kinds if kind not in ("model_info", "progress")] == [
        *("step_start", "request", "context", "prefill", "token", "model_end", "parsed", "run_end")
    ], done.stderr
    tokens = [event for event in events if event["type"] == "token"]
    assert all(token["rank"] == 1 for token in tokens)
    assert "".join(token["text"] for token in tokens if not token.get("special")).strip() == events[-1]["reply"]


def test_explain_names_a_change_of_harness_and_not_of_model(rig):
    session = rig.events(say("One."))[0]["session"]
    rig.turn(say("Two."), flags="-c --harness pi")
    rig.turn(say("Three."), flags="-c --harness native")
    steps = json.loads(rig.cli("explain", session, "--json").stdout)["steps"]
    breaks = [{"kind": "harness", "source": name, "at": "tools"} for name in ("pi", "native")]
    assert [step["cache_break"] for step in steps] == [None, *breaks]
    assert "The harness changed to pi. The first" in rig.cli("explain", session).stdout


def test_the_flags_for_scripts_hold_under_pi(rig):
    rig.write("s.json", '{"type": "integer"}')
    flags = (
        "--harness pi --yes --tools Read,Grep --deny Read(a.txt) --append-system-prompt s.json --output-schema s.json"
    )
    end = rig.events(call("read", path="a.txt"), say("Two."), say("2"), flags=flags)[-1]
    assert (end["output"], end["refused"]) == (2, 1)
    assert tool_names(rig.model.requests[0]) == ["read", "grep"]
    assert "s.json" in rig.system()


def test_a_markdown_command_and_claude_codes_variables_work(rig):
    variables = {"FRUIT": "quince", "ACME_API_KEY": "k-1234567890"}
    rig.write(rig.home.parent / ".claude/settings.json", json.dumps({"env": variables}))
    rig.write(".claude/commands/go.md", "Use !`echo ripe-$FRUIT` and @notes.txt")
    rig.write("notes.txt", "Peel it first.")
    rig.turn(
        call("bash", command='echo "[$FRUIT][$ACME_API_KEY]"'), say("ok"), prompt="/go", flags="--yes --harness pi"
    )
    assert "Use ripe-quince and" in rig.sent("user")[0]
    assert "Peel it first." in rig.sent("user")[0]
    assert "[quince][]" in rig.sent("tool")[0]
