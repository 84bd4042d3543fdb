import base64
import io
import signal
import stat

import pytest
from PIL import Image

from support.rig import is_running, soon
from support.scripted import Reply, say, shell
from support.terminal import BACKSPACE, ENTER, ESC, SHIFT_TAB, TAB, UP, ctrl

SLEEPER = "echo $$ > pid; echo begun-$((1+1)); exec sleep 600"
GATED = "echo waiting-$((1+1)); until [ -e gate ]; do sleep 0.05; done"


def png():
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(buffer, "PNG")
    return buffer.getvalue()


def images_sent(rig):
    content = [m for m in rig.model.requests[-1]["messages"] if m["role"] == "user"][-1]["content"]
    urls = [part["image_url"]["url"] for part in content if isinstance(part, dict) and "image_url" in part]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size for url in urls]


def program(rig, name, script):
    path = rig.write(rig.home.parent / "bin" / name, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    rig.env["PATH"] = f"{path.parent}:{rig.env['PATH']}"


def test_three_ways_to_a_new_line(rig, launch):
    terminal = launch()
    terminal.do(f"one{ESC}{ENTER}two{ctrl('j')}three\\{ENTER}four", "All done.")
    assert rig.sent("user") == ["one\ntwo\nthree\nfour"]


@pytest.mark.slow
def test_a_long_paste_waits_for_enter_and_goes_as_one_message(rig, launch):
    lines = [f"{' ' * (n % 4)}\tline {n}" for n in range(40)]
    lines[7], lines[20] = "", "/exit"
    terminal = launch()
    terminal.paste("\r".join(lines))
    terminal.see("line 39")
    assert not rig.model.requests and terminal.process.poll() is None
    terminal.do("", "All done.")
    assert [rig.sent("user")] == [["\n".join(lines)]] and len(rig.model.requests) == 1


@pytest.mark.slow
def test_what_only_looks_like_a_command_is_a_prompt(rig, launch):
    texts = ["/exit\nis in my notes", "!touch ran\nis too", "/usr/bin/x crashes", "/tmp is full"]
    terminal = launch(*(say(f"reply {n}") for n in range(4)))
    for n, text in enumerate(texts):
        terminal.paste(text)
        terminal.do("", f"reply {n}")
    assert rig.sent("user") == texts and not (rig.project / "ran").exists()


@pytest.mark.slow
def test_history_is_private_masked_and_searchable_in_the_next_run(rig, launch):
    first = launch(say("reply 1"), say("reply 2"))
    first.do("the walrus prompt", "reply 1")
    first.do("my key is sk-scripted-secret", "reply 2")
    first.type(ctrl("d"))
    assert first.exit_status() == 0
    file = rig.home / "prompt_history"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and "sk-scripted-secret" not in file.read_text()

    second = launch()
    second.type("x" + BACKSPACE)
    second.do("/cd", "The project's folder")
    second.type(UP + UP)
    second.see_draft("my key is [masked key]")
    second.type(ctrl("c"))
    second.see_draft("")
    second.type(ctrl("r") + "walr")
    second.see("search history: walr", "the walrus prompt")
    second.type(ENTER)
    second.see_draft("the walrus prompt")


def test_completion_of_commands_and_their_arguments(launch):
    terminal = launch()
    for typed, offered, completed in [
        ("/comp", "Shorten the history", "/compact"),
        ("/model scr", "scripted", "/model scripted"),
        ("/agent m", "mini", "/agent mini"),
        ("/set compaction_s", "compaction_strategy", "/set compaction_strategy"),
        ("/set compaction_strategy tr", "truncation", "/set compaction_strategy truncation"),
    ]:
        terminal.type(typed)
        terminal.see_draft(typed)
        terminal.see_gone("coder ·")
        terminal.see(offered)
        terminal.type(TAB)
        terminal.see_draft(completed)
        terminal.type(ctrl("c"))
        terminal.see_draft("")


@pytest.mark.slow
def test_files_are_completed_by_the_ignore_rules_and_attached(rig, launch):
    rig.write(".gitignore", "build/\n")
    rig.write("build/notes built.txt", "no")
    rig.write("docs/notes for you.txt", "SPACED")
    rig.write("app.py", "PLAIN")
    terminal = launch()
    terminal.type("see @notes")
    terminal.see("docs/notes for you.txt")
    assert not terminal.shows("built")
    terminal.type(TAB + ENTER)
    terminal.see_draft('see @"docs/notes for you.txt"')
    terminal.do("and 看@app.py, ask @alice or me@app.py", "All done.", "+ app.py")
    (sent,) = rig.sent("user")
    assert sent.startswith('see @"docs/notes for you.txt" and 看@app.py, ask @alice or me@app.py\n')
    assert sent.count("<file") == 2 and "SPACED" in sent and "PLAIN" in sent


@pytest.mark.slow
def test_a_refused_prompt_goes_back_in_the_box(rig, launch):
    rig.write("data.bin", b"\0\1")
    terminal = launch()
    terminal.enter("read @data.bin now")
    terminal.see("cannot be attached")
    terminal.see_draft("read @data.bin now")
    assert not rig.model.requests


@pytest.mark.slow
def test_attach_goes_with_the_first_prompt_only(rig, launch):
    rig.write("a.txt", "ATTACHED")
    terminal = launch(say("reply 1"), say("reply 2"), flags="-m scripted --attach a.txt --attach missing.txt")
    terminal.see("+ missing.txt")
    terminal.type(BACKSPACE)
    terminal.see_gone("missing.txt")
    terminal.do("first", "reply 1")
    terminal.do("second", "reply 2")
    assert ["ATTACHED" in text for text in rig.sent("user")] == [True, False]


@pytest.mark.slow
def test_a_users_command_is_live_can_be_stopped_and_reaches_the_model_once(rig, launch):
    terminal = launch(say("reply 1"), say("reply 2"))
    terminal.do("!echo made-$((2+3)); exit 3", "made-5", "Exit status 3")
    terminal.enter(f"!{SLEEPER}")
    terminal.see("begun-2")
    terminal.type(ESC)
    terminal.see("Stopped by the user")
    assert not is_running(int((rig.project / "pid").read_text())) and not rig.model.requests
    terminal.do("why?", "reply 1")
    terminal.do("and?", "reply 2")
    first, second = rig.sent("user")
    assert first.startswith("why?") and "made-5" in first and "begun-2" in first and second == "and?"


@pytest.mark.slow
def test_a_flood_from_a_users_command_shows_its_end(launch):
    terminal = launch()
    terminal.do("!seq 1000000", "Exit status 0")
    assert terminal.shows("too much output") and terminal.shows("999999 1000000")


@pytest.mark.slow
@pytest.mark.parametrize("keys", [ctrl("g"), ctrl("x") + ctrl("e")], ids=["ctrl-g", "ctrl-x ctrl-e"])
def test_the_external_editor(rig, launch, keys):
    program(rig, "scribe", 'echo " and edited" >> "$1"')
    rig.env["EDITOR"] = "scribe"
    terminal = launch()
    terminal.type("typed" + keys)
    terminal.see_draft("typed and edited")
    terminal.do("", "All done.")
    assert rig.sent("user") == ["typed and edited"]


@pytest.mark.slow
@pytest.mark.parametrize("keys", [ctrl("v"), "/paste\r"], ids=["ctrl-v", "command"])
def test_an_image_from_the_clipboard(rig, launch, keys):
    picture = rig.write(rig.home.parent / "held.png", png())
    program(rig, "xclip", f"cat '{picture}'")
    program(rig, "osascript", f"echo '«data PNGf{png().hex()}»'")
    rig.env["DISPLAY"] = ":nothing"
    terminal = launch()
    terminal.type(keys)
    terminal.see("+ clipboard.png")
    terminal.do("what is this?", "All done.")
    assert images_sent(rig) == [(4, 4)]


@pytest.mark.slow
def test_an_empty_clipboard_is_named(rig, launch):
    program(rig, "xclip", "echo 'target image/png not available' >&2; exit 1")
    program(rig, "osascript", "exit 1")
    rig.env["DISPLAY"] = ":nothing"
    launch().do("/paste", "The clipboard holds no image")


@pytest.mark.slow
def test_a_dropped_image_is_attached_however_the_terminal_writes_it(rig, launch):
    path = str(rig.write(rig.home.parent / "my shot.png", png()))
    forms = [path, f"'{path}' ", path.replace(" ", "\\ "), "file://" + path.replace(" ", "%20")]
    terminal = launch(*(say(f"reply {n}") for n in range(4)))
    for n, form in enumerate(forms):
        terminal.paste(form)
        terminal.do("look", f"reply {n}")
        assert images_sent(rig) == [(4, 4)]


@pytest.mark.slow
@pytest.mark.parametrize("key", [ESC, ctrl("c")], ids=["esc", "ctrl-c"])
def test_a_stop_ends_the_turn_and_keeps_the_session_and_the_draft(rig, launch, key):
    terminal = launch(shell(SLEEPER), flags="-m scripted --yes")
    terminal.enter("first")
    terminal.see("begun-2")
    terminal.type("half")
    terminal.see_draft("half")
    terminal.type(key)
    terminal.see("Stopped. The session is kept.")
    assert not is_running(int((rig.project / "pid").read_text()))
    terminal.do(" typed", "All done.")
    assert rig.sent("user") == ["first", "half typed"]


@pytest.mark.slow
def test_ctrl_c_clears_the_line_and_twice_exits_saying_how_to_resume(rig, launch):
    terminal = launch()
    terminal.do("hello", "All done.")
    terminal.type("never mind")
    terminal.see_draft("never mind")
    terminal.type(ctrl("c"))
    terminal.see_draft("")
    terminal.type(ctrl("c") * 2)
    assert terminal.exit_status() == 0
    session = terminal.text.rpartition("glasshound -r ")[2]
    launch(flags=f"-r {session}").see("› hello", "All done.")
    assert "never mind" not in (rig.home / "prompt_history").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_closes_the_session_properly(rig, launch, number):
    terminal = launch(shell(SLEEPER), flags="-m scripted --yes")
    terminal.enter("go")
    terminal.see("begun-2")
    terminal.process.send_signal(number)
    assert terminal.exit_status() == 128 + number
    assert soon(lambda: not is_running(int((rig.project / "pid").read_text())))
    session = terminal.text.rpartition("glasshound -r ")[2]
    assert '"stop_reason":"user_stopped"' in rig.cli("events", session).stdout.splitlines()[-1]


def test_text_during_a_turn_is_queued_and_then_steers_it(rig, launch):
    rig.write("a.txt", "ATTACHED")
    terminal = launch(shell(GATED), say("reply 1"), say("reply 2"), flags="-m scripted --yes")
    terminal.enter("go")
    terminal.see("waiting-2")
    terminal.enter("use tabs")
    terminal.enter("then @a.txt please")
    terminal.see("queued: use tabs", "after this turn: then @a.txt")
    rig.write("gate", "")
    terminal.see("› use tabs", "reply 1", "reply 2")
    terminal.see_gone("queued:")
    assert rig.model.requests[1]["messages"][-1]["content"] == "use tabs"
    assert "ATTACHED" in rig.sent("user")[-1]


@pytest.mark.slow
def test_steering_outlives_a_turn_that_ends_first(rig, launch):
    terminal = launch(Reply(wait=600))
    terminal.enter("go")
    terminal.until(lambda: rig.model.requests)
    terminal.enter("use tabs")
    terminal.see("queued: use tabs")
    terminal.type(ESC)
    terminal.see("Stopped.")
    terminal.do("again", "All done.")
    assert "use tabs" in "".join(rig.sent("user"))


@pytest.mark.slow
def test_shift_tab_cycles_the_modes_but_never_into_yes(launch):
    terminal = launch(flags="-m scripted --yes")
    for mode in ["ask", "accept_edits", "read_only", "ask_all", "ask"]:
        terminal.type(SHIFT_TAB)
        terminal.see(f"scripted · {mode} ·")
