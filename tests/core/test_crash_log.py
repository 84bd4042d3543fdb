"""A bug is put into the real program at each catch-all boundary, and must end up in the log, masked."""

import stat
import sys

import acp
import httpx2
import pytest
from acp import schema

from glasshound.core import crash_log
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Error
from glasshound.core.secrets import MASK, Secrets
from glasshound.ui.cli.arguments import all_parsers
from support.rig import lines, soon
from support.scripted import call, say
from support.terminal import Terminal

KEY = "zq81-not-a-real-key-77xw"
LIST_SESSIONS = "glasshound.journal.store:Journal.sessions"
SLASH_SHOW = "glasshound.ui.commands.status:settings_file"
LAUNCHER = """#!{python}
import asyncio, os, pkgutil, threading

def planted_bug(*_, **__):
    raise {error}

def bug_in_task(*_, **__):
    async def work():
        planted_bug()
    asyncio.ensure_future(work())
    return ""

def bug_in_thread(*_, **__):
    (thread := threading.Thread(target=planted_bug)).start()
    thread.join()
    return ""

setattr(pkgutil.resolve_name({owner!r}), {name!r}, {bug})
from glasshound.ui.cli.main import main
main()
"""


def plant(rig, target, bug="planted_bug", error='ValueError("bad " + os.environ["ACME_API_KEY"])'):
    """Make the rig run Glasshound with the function `module:name` or `module:Class.name` replaced."""
    owner, _, name = target.replace(":", ".").rpartition(".")
    script = LAUNCHER.format(python=sys.executable, owner=owner, name=name, bug=bug, error=error)
    launcher = rig.write(rig.home.parent / "launcher", script)
    launcher.chmod(0o700)
    rig.command, rig.env["ACME_API_KEY"] = str(launcher), KEY


def assert_reported(rig, shown):
    log = rig.home / "crash.log"
    assert str(log) in shown
    assert KEY not in shown
    text = log.read_text()
    assert text.count("Traceback") == 1
    assert "in planted_bug" in text
    assert f"ValueError: bad {MASK}" in text
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


@pytest.mark.parametrize(("lang", "words"), [("en", "The traceback is in"), ("zh-TW", "traceback 記錄在")])
def test_a_crash_in_a_subcommand(rig, lang, words):
    plant(rig, LIST_SESSIONS)
    done = rig.cli("--lang", lang, "sessions")
    assert done.returncode == 1
    assert words in done.stderr
    assert "planted_bug" not in done.stderr
    assert_reported(rig, done.stderr)


@pytest.mark.parametrize("argv", ["--debug sessions", "sessions --debug", "sessions prune --older-than 1 --debug"])
def test_debug_prints_the_traceback_too(rig, argv):
    plant(rig, LIST_SESSIONS)
    done = rig.cli(*argv.split())
    assert "in planted_bug" in done.stderr
    assert_reported(rig, done.stderr)


def test_every_subcommand_takes_debug():
    assert [parser.prog for parser in all_parsers("en") if "[--debug]" not in parser.format_usage()] == []


def test_a_plugin_keeps_its_own_debug_flag(rig):
    plugin = """from glasshound.callbacks import register_callback
register_callback("register_cli_args", lambda parser: parser.add_argument("--debug", type=int))
register_callback("handle_cli_args", lambda args: {"handled": True, "exit_code": args.debug})
"""
    rig.write(rig.home / "plugins/mine/register_callbacks.py", plugin)
    assert rig.cli("--debug", "7").returncode == 7


@pytest.mark.parametrize(
    ("error", "status"), [("KeyboardInterrupt", 130), ("BrokenPipeError", 1), ("PermissionError(13, 'No')", 1)]
)
def test_an_interruption_or_a_system_error_is_no_crash(rig, error, status):
    plant(rig, LIST_SESSIONS, error=error)
    assert rig.cli("sessions").returncode == status
    assert not (rig.home / "crash.log").exists()


@pytest.mark.parametrize("obstacle", ["folder", "link"])
def test_the_message_still_shows_if_the_log_cannot_be_written(rig, obstacle):
    plant(rig, LIST_SESSIONS)
    log, other = rig.home / "crash.log", rig.write("other.txt", "mine")
    log.mkdir() if obstacle == "folder" else log.symlink_to(other)
    done = rig.cli("sessions")
    assert done.stderr == f"Glasshound met a fault of its own (ValueError: bad {MASK}).\n"
    assert other.read_text() == "mine"


def test_a_crash_in_a_turn_is_stored_with_the_path(rig):
    plant(rig, "glasshound.models.hosted.model:HostedModel.stream")
    done = rig.cli("-p", "Hi.", "-m", "scripted", "--json")
    (error,) = [event for event in lines(done.stdout) if event["type"] == "error"]
    assert error["code"] == "turn.unexpected"
    assert_reported(rig, Error(error["code"], error["data"]).worded("en"))


def test_an_error_that_was_stored_without_a_path_still_shows():
    text = Error("turn.unexpected", {"kind": "KeyError", "cause": "'a'"}).worded("en")
    assert text.endswith("(KeyError: 'a'). The session is kept, and -c goes on with it.")


def test_a_crash_in_a_tool_tells_the_user_the_path_and_the_model_only_the_cause(rig):
    plant(rig, "glasshound.tools.base:Tool.run")
    done = rig.turn(call("list_files"), say("Done."))
    assert_reported(rig, done.stderr)
    assert rig.sent("tool")[0].startswith("list_files failed with ValueError")
    assert "crash.log" not in rig.sent("tool")[0]


def test_a_crash_in_a_slash_command_in_the_terminal(rig):
    plant(rig, SLASH_SHOW)
    terminal = Terminal(rig, "-m", "scripted", columns=400)
    terminal.see("›")
    terminal.enter("/show")
    terminal.see("crash.log")
    assert_reported(rig, terminal.text)


def post_to_web_ui(rig, text):
    server = rig.start("web", "--no-open", "--port", "0", "-m", "scripted")
    origin, _, token = server.stdout.readline().strip().partition("/?token=")
    headers = {"Authorization": f"Bearer {token}"}
    response = httpx2.post(f"{origin}/turns", json={"text": text}, headers=headers, trust_env=False, timeout=30)
    assert soon((rig.home / "crash.log").exists)
    server.terminate()
    return response, server.communicate(timeout=30)[1]


def test_a_crash_in_a_slash_command_in_the_web_ui(rig):
    plant(rig, SLASH_SHOW)
    response, stderr = post_to_web_ui(rig, "/show")
    assert response.status_code == 500
    assert_reported(rig, response.text)
    assert KEY not in stderr


@pytest.mark.parametrize("bug", ["bug_in_task", "bug_in_thread"])
def test_a_crash_in_the_background(rig, bug):
    plant(rig, SLASH_SHOW, bug)
    response, stderr = post_to_web_ui(rig, "/show")
    assert response.status_code == 200
    assert_reported(rig, stderr)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_crash_in_a_slash_command_in_an_editor(rig, anyio_backend):
    class Editor:
        async def session_update(self, *_, **__):
            pass

    plant(rig, SLASH_SHOW)
    async with acp.spawn_agent_process(Editor(), rig.command, "acp", "-m", "scripted", env=rig.env) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        opened = await agent.new_session(cwd=str(rig.project), mcp_servers=[])
        with pytest.raises(acp.RequestError) as raised:
            await agent.prompt(session_id=opened.session_id, prompt=[schema.TextContentBlock(text="/show")])
    assert_reported(rig, str(raised.value))


def test_an_expected_error_is_not_logged(rig):
    error = GlasshoundError("turn.busy")
    assert crash_log.report_crash(error) is error
    assert not (rig.home / "crash.log").exists()


def test_a_sessions_keys_and_whatever_looks_like_a_secret_are_masked(rig):
    Secrets().add(["only-one-session-knows-4711"])
    token = "ghp_" + "a1" * 18
    crash_log.report_crash(ValueError(f"only-one-session-knows-4711 {token} https://me:hunter22@host \x1b[2J \ud800"))
    expected = f"ValueError: {MASK} {MASK} https://me:{MASK}@host \\x1b[2J \\ud800"
    assert expected in (rig.home / "crash.log").read_text()


def test_the_log_is_bounded_and_keeps_the_newest_entries_whole(rig):
    log = rig.write(rig.home / "crash.log", "")
    for number in range(45):
        crash_log.report_crash(ValueError(f"first {'x' * 60_000} last of {number}"))
        assert log.stat().st_size <= crash_log.MAX_LOG_BYTES
    text = log.read_text()
    assert text.startswith("=== ")
    assert "last of 43\n" in text
    assert text.endswith("last of 44\n\n")
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
