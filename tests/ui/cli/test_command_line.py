import json
import resource
import socket
import subprocess
import sys

import pytest

from glasshound.ui.cli.arguments import parse
from glasshound.ui.commands.options import options_from
from support.rig import lines, soon
from support.scripted import call, say, shell, text_of


def one_message(done, status=1):
    assert (done.returncode, done.stdout) == (status, "") and "Traceback" not in done.stderr
    assert status == 2 or len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-p Hi", ["No model", "-m"]),
        ("-p Hi -m scriptd", ["scripted"]),
        ("-p Hi -m openai:any", ["OPENAI_API_KEY"]),
        ("-p Hi -m scripted -a nobody", ["nobody", "coder"]),
        ("-p Hi -m scripted -c", ["no session to continue"]),
        ("-p Hi -m scripted -r ffff", ["ffff", "glasshound sessions"]),
        ("-p Hi -m scripted --attach absent.txt", ["absent.txt"]),
        ("-p Hi -m scripted --add-dir absent", ["absent"]),
        ("-m scripted", ["prompt is empty"]),
        ("--lang zh-tw -p Hi", ["尚未選擇模型"]),
        ("-p Hi -m scripted --attach ~nobody-here/a --add-dir ~nobody-here/b", ["nobody-here"]),
        ("events ffff", ["ffff"]),
    ],
)
def test_each_error_is_one_message_with_the_cause(rig, arguments, words):
    message = one_message(rig.cli(*arguments.split()))
    assert all(word in message for word in words), message


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "--max-steps 0",
        "--temperature hot",
        "--mode wild",
        "--set modle=x",
        "--set model",
        "-c -r x",
        "web --port 70000",
    ],
)
def test_wrong_usage_exits_with_2(rig, arguments):
    assert "error:" in one_message(rig.cli(*arguments.split()), 2)


def test_a_dead_endpoint_is_one_message(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        entry = {"type": "custom_openai", "name": "x", "custom_endpoint": {"url": url}}
        rig.write(rig.home / "extra_models.json", json.dumps({"dead": entry}))
        assert url in one_message(rig.cli("-p", "Hi", "-m", "dead"))


def piping(rig, text, *arguments, **how):
    command = [rig.command, "-m", "scripted", *arguments]
    return subprocess.run(command, input=text, cwd=rig.project, env=rig.env, capture_output=True, text=True, **how)


@pytest.mark.slow
def test_piped_input_joins_the_prompt_up_to_a_limit(rig):
    piping(rig, "\ufeffa log line", "-p", "Explain:")
    piping(rig, "on its own")
    assert [text_of(body["messages"][-1]) for body in rig.model.requests] == ["Explain:\n\na log line", "on its own"]
    assert "2,000,000" in one_message(piping(rig, "x" * 2_000_001))


def test_a_hosted_turn_loads_nothing_that_it_does_not_use(rig):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    log = rig.turn(call("list_files"), say("ok")).stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    heavy = {"torch", "numpy", "transformers", "pydantic", "pydantic_ai", "starlette", "jinja2", "PIL", "keyring"}
    assert "httpx2" in loaded and not loaded & {*heavy, "prompt_toolkit", "rich"}


def test_a_running_session_says_so_and_can_be_stopped_from_another_process(rig):
    process = rig.begin(shell("touch started; sleep 60"))
    assert soon((rig.project / "started").exists)
    assert "running in another process" in one_message(rig.cli("-p", "Hi", "-c"))
    (info,) = lines(rig.cli("sessions", "--json").stdout)
    assert rig.cli("stop", info["session"]).returncode == 0
    assert process.wait(30) == 130
    assert "not running" in one_message(rig.cli("stop", info["session"]))


@pytest.mark.slow
def test_many_processes_share_a_new_home(rig):
    processes = [rig.start("-p", f"task {n}", "-m", "scripted") for n in range(8)]
    assert [process.communicate(timeout=120) for process in processes] == [("All done.\n", "")] * 8
    assert len(lines(rig.cli("sessions", "--json").stdout)) == 8


@pytest.mark.slow
def test_a_full_disk_under_the_journal_is_a_plain_message_and_the_session_resumes(rig):
    rig.model.script[:] = [call("calculator", expression=f"{n} + 1000") for n in range(200)]
    done = piping(rig, "Mind the quince.", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000,) * 2))
    assert done.returncode == 1 and "Cannot write the journal" in done.stderr and "Traceback" not in done.stderr
    finished = len(rig.sent("tool"))
    rig.turn(say("ok"), flags="-c")
    assert rig.sent("user")[0] == "Mind the quince." and len(rig.sent("tool")) >= finished > 0


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_output_with_no_room_is_one_message(rig, flags):
    with rig.write("out", "").open("rb") as unwritable:
        command = [rig.command, "-m", "scripted", "-p", "Hi", *flags]
        done = subprocess.run(command, env=rig.env, input="", stdout=unwritable, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.startswith("The system reported") and done.stderr.count("\n") == 1


def test_the_pages_mode_flag_is_not_taken_for_its_model_flag():
    options = options_from(parse(["--max-steps", "3", "web", "--mode", "read_only"], "en"))
    assert (options.model, options.settings) == (None, {"max_steps": "3", "mode": "read_only"})


def test_it_also_runs_as_a_module():
    assert subprocess.check_output([sys.executable, "-m", "glasshound", "--version"], text=True).startswith(
        "glasshound"
    )


def test_a_bare_prompt_is_pointed_to_its_flag(rig):
    assert "use -p" in one_message(rig.cli("fix", "the", "test"), status=2)


@pytest.mark.slow
@pytest.mark.parametrize("flag", [["--lang", "zh-TW"], ["--lang=zh-TW"]])
def test_the_help_is_in_the_language_asked_for(rig, flag):
    assert "請加上引號" in rig.cli(*flag, "--help").stdout
