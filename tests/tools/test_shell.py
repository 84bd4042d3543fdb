import asyncio
import re
import shlex
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.secrets import MASK, Secrets
from glasshound.tools.files.ripgrep import ripgrep_path
from glasshound.tools.output import MAX_SPILL_BYTES, OutputCleaner
from glasshound.tools.shell import environment, tools
from glasshound.tools.shell.command import run_command
from support.rig import is_running, soon

SHELL = "agent_run_shell_command"
DETACHED = shlex.join([sys.executable, "-c", "import os, time; os.setsid(); time.sleep(60)"])
# One child shrugs off SIGTERM. Where /proc can show it, another leaves the process group.
FAMILY = "(trap '' TERM; exec sleep 60) & a=$!; " + (DETACHED if sys.platform == "linux" else "sleep 60")
FAMILY += " & echo $a $! > new; mv new pids"


def living(bench):
    return sum(is_running(int(pid)) for pid in (bench.folder / "pids").read_text().split())


def test_output_status_and_folder(bench):
    bench.write("sub/f", "")
    result = bench(SHELL, command="ls; echo err >&2; exit 3", cwd="sub")
    assert (result.text, result.ok) == ("f\nerr\n[Exit status 3]", False)
    assert "".join(bench.live) == "f\nerr\n"
    assert bench(SHELL, command="kill -9 0").text == "[Exit status 137]"
    assert "not a folder" in bench.refusal(SHELL, command="true", cwd="no")
    assert "could not start" in bench.refusal(SHELL, command="a\0")


def test_no_keyboard_and_no_keys(bench, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "abc")
    monkeypatch.setenv("COPY", bench.key)
    result = bench(SHELL, command='cat; (: < /dev/tty) 2> /dev/null || echo "none$SOME_API_KEY$COPY"')
    assert result.text.startswith("none\n[Kept out of this command's environment")


def test_a_checks_time_out_keeps_the_output_and_ends_the_family(bench):
    result = bench.run(run_command(bench.ctx, f"{FAMILY}; echo so far; wait", timeout=1))
    assert not result.ok and result.text.startswith("so far\n[Timed out")
    assert soon(lambda: not living(bench))


def test_cancelling_ends_the_family(bench):
    async def cancel():
        call = asyncio.create_task(bench.start(SHELL, command=f"{FAMILY}; wait"))
        await asyncio.to_thread(soon, (bench.folder / "pids").exists)
        call.cancel()
        await call

    with pytest.raises(asyncio.CancelledError):
        bench.run(cancel())
    assert soon(lambda: not living(bench))


def test_what_is_left_behind_lives_until_the_session_closes(bench):
    assert bench(SHELL, command=f"{FAMILY}; echo hi").text == "hi\n[Exit status 0]"
    bench.run(asyncio.sleep(1.3))
    assert living(bench) == 2
    bench.close()
    assert soon(lambda: not living(bench))


DOOMED = """
import asyncio, pathlib, sys
from glasshound.tools.shell.command import run_command
from glasshound.tools.context import ToolContext
asyncio.run(run_command(ToolContext(pathlib.Path.cwd(), pathlib.Path("spill")), sys.argv[1]))
"""


def test_no_orphans_after_sigkill(bench):
    with subprocess.Popen([sys.executable, "-c", DOOMED, f"{FAMILY}; wait"], cwd=bench.folder) as glasshound:
        started = soon((bench.folder / "pids").exists) and living(bench)
        glasshound.kill()
    assert started == 2
    assert soon(lambda: not living(bench))


def test_long_output_is_cut_and_spilled_with_keys_masked(bench):
    bench.write("key", bench.key)
    text = bench(SHELL, command="seq 100000; cat key; echo; seq 100000").text
    assert text.startswith("1\n2\n") and text.endswith("100000\n[Exit status 0]") and len(text) < 25_000
    spill = re.search(r"output: (.*) …", text)[1]
    assert bench("read_file", file_path=spill, start_line=100_000).text.startswith(
        f"100000\t100000\n100001\t{MASK}\n100002\t1\n"
    )
    assert bench("read_file", file_path=spill, start_line=200_001).text == "200001\t100000\n"


def test_a_flood_is_capped_on_disk_and_on_screen(bench):
    start = time.monotonic()
    flood = shlex.join([sys.executable, "-c", f"print('y\\n' * {MAX_SPILL_BYTES // 2 + 50_000})"])
    text = bench(SHELL, command=f"{flood}; echo last").text
    assert f"first {MAX_SPILL_BYTES:,} bytes" in text and "last\n" in text
    assert [file.stat().st_size for file in bench.ctx.spill.iterdir()] == [MAX_SPILL_BYTES]
    assert len(bench.live) <= 10 * (time.monotonic() - start) + 1
    assert max(map(len, bench.live)) <= 2000


def test_output_survives_a_spill_that_fails(bench):
    bench.ctx.spill.write_text("a file in the way")
    result = bench(SHELL, command="seq 100000")
    assert result.ok and "could not be saved" in result.text and "100000" in result.text


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=40, max_size=40))
def test_cleaning_does_not_depend_on_where_chunks_end(sizes):
    secrets = Secrets()
    secrets.add(["sk-1234567s", "sk-1234567s-more9"])
    stream = "森\x1b[31msk-12\x1b[0m34567s sk-1234567s-more9\r\n\x1b]0;title\x07a\rb\0".encode() + b"\xffsk-"
    cleaner, text = OutputCleaner(secrets), ""
    for size in sizes:
        text, stream = text + cleaner.feed(stream[:size]), stream[size:]
    assert text + cleaner.feed(stream, final=True) == f"森{MASK} {MASK}\na\nb\ufffdsk-"


def test_a_background_job_is_read_in_parts_and_stopped(bench):
    texts = [bench(SHELL, command=f"echo one; {FAMILY}; wait", background=True).text]
    assert soon((bench.folder / "pids").exists)
    texts += [bench("shell_job", job=1, action=action).text for action in ("read", "read", "stop")]
    assert "".join(texts).count("one\n") == 1
    assert "running" in texts[2] and "stopped" in texts[3]
    assert soon(lambda: not living(bench))
    bench(SHELL, command="exit 4", background=True)
    assert soon(lambda: "exit status 4" in bench("shell_job", job=2).text)
    assert "[1, 2]" in bench.refusal("shell_job", job=9)


def test_a_slow_command_becomes_a_job_that_can_be_waited_for(bench):
    moved = bench(SHELL, command="echo early; until [ -e go ]; do sleep .02; done; echo late; exit 2", timeout=1)
    assert moved.text.startswith("early\n[Job 1: still running after 1 s")
    bench.write("go", "")
    ended = bench("shell_job", job=1, action="wait")
    assert (ended.text, ended.ok) == ("late\n[Job 1 has ended with exit status 2]", False)


def test_a_wait_is_bounded_and_stopping_it_spares_the_job(bench, monkeypatch):
    monkeypatch.setattr(tools, "MAX_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(tools, "QUIET_SECONDS", 0)
    assert "moved to the background" in bench(SHELL, command="sleep 60", timeout=9999).text
    assert "has written nothing for" in bench("shell_job", job=1, action="wait", timeout=9999).text
    with pytest.raises(TimeoutError):
        bench.run(asyncio.wait_for(bench.start("shell_job", job=1, action="wait"), 0.01))
    assert "is running" in bench("shell_job", job=1).text


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ('echo "${SOME_API_KEY}"', True),
        ("printenv SOME_API_KEY", True),
        ("SOME_API_KEY=$SOME_API_KEY true", True),
        ("echo set SOME_API''_KEY first; exit 1", True),
        ("echo set SOME_API''_KEY first", False),
        ("SOME_API_KEY=fake true", False),
        ("echo $UNSET_API_KEY", False),
    ],
)
def test_the_model_is_told_of_a_variable_that_was_kept_out(bench, monkeypatch, command, told):
    monkeypatch.setenv("SOME_API_KEY", bench.key)
    text = bench(SHELL, command=command).text
    assert ("/set pass_env SOME_API_KEY" in text) == told
    assert bench.key not in text


def test_a_passed_key_reaches_the_command_and_stays_masked(bench, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", bench.key)
    bench.set(pass_env=("SOME_API_KEY",))
    assert bench(SHELL, command="echo $SOME_API_KEY").text == f"{MASK}\n[Exit status 0]"


def test_ripgrep_is_added_last_and_alone(bench, monkeypatch, tmp_path):
    program, own = ripgrep_path(), tmp_path / "own"
    monkeypatch.setattr(environment, "ripgrep_path", lambda: program)
    monkeypatch.setenv("GLASSHOUND_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(own))
    assert bench(SHELL, command="rg --version").text.startswith("ripgrep")
    assert bench(SHELL, command='echo "$PATH"').text.startswith(f"{own}:{tmp_path}/home/bin\n")
    assert [path.name for path in (tmp_path / "home/bin").iterdir()] == ["rg"]
