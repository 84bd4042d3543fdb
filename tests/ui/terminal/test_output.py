import json
import re

import pytest

from support.scripted import Reply, call, edit, say, shell, together
from support.terminal import ESC

CODE = "```python\ndef answer():\n    return 42\n```\n"


def test_a_reply_is_drawn_while_it_streams(launch, dripping):
    terminal = launch(flags="-m dripping")
    terminal.enter("go")
    dripping.drip("Let me think", "reasoning_content")
    terminal.see("Let me think")
    assert terminal.look_of("Let me think").italics and re.search(rb"\[[\d;]*\b2;[\d;]*mLet", terminal.raw)
    dripping.drip("It is **very** simple")
    terminal.see("It is very simple")
    assert terminal.look_of("very").bold and not terminal.look_of("simple").bold
    dripping.drip(":\n```python\ndef answer():")
    terminal.see("def answer():")
    assert terminal.look_of("def").fg != "default"
    dripping.drip("\n    return 42\n```\nThe end.")
    dripping.finish()
    terminal.see("The end.")
    terminal.see_gone("Esc stops")
    assert terminal.text.count("def answer") == terminal.text.count("simple") == 1 and "```" not in terminal.text


@pytest.mark.slow
def test_output_before_a_retry_is_void(launch, dripping):
    terminal = launch(flags="-m dripping")
    terminal.enter("go")
    dripping.drip("Printed part.\n\nOpen part")
    terminal.see("Open part")
    dripping.cut()
    terminal.see("output above is void", "Trying again")
    dripping.drip("Second try.")
    dripping.finish()
    terminal.see("Second try.")
    assert not terminal.shows("Open part")


@pytest.mark.slow
def test_a_stopped_reply_stays_once(launch, dripping):
    terminal = launch(flags="-m dripping")
    terminal.enter("go")
    dripping.drip("Half a repl")
    terminal.see("Half a repl")
    terminal.type(ESC)
    terminal.see("Stopped.")
    assert terminal.text.count("Half a repl") == 1


def test_text_from_outside_is_shown_and_never_obeyed(rig, launch):
    kept = ["Vec<T>", '<div class="a">b</div>', "[bold]x[/bold]", "__init__.py", "&lt;", ":smile:", "<!-- note -->"]
    rig.write("a.txt", "[/red] \x1b]0;title\x07")
    reply = "\n\n".join([*kept, "[ref]: gone", "\x1b[2J\u202eevil"])
    terminal = launch(call("read_file", file_path="a.txt"), say(reply))
    terminal.do("[/oops]", "› [/oops]", *kept, "[ref]: gone", r"\x1b[2J\u202eevil", r"[/red] \x1b]0;title\x07")
    assert b"\x1b[2J" not in terminal.raw and b"\x1b]0" not in terminal.raw


@pytest.mark.slow
def test_stars_in_globs_and_products_are_not_emphasis(launch):
    kept = ["2*3*4", "src/*.py and tests/*.py", "a**2 + b**2", "src/**/x/**/y"]
    terminal = launch(say("\n\n".join([*kept, "(**heavy**) and *slanted*"])))
    terminal.do("go", *kept, "(heavy) and slanted")
    assert terminal.look_of("heavy").bold and terminal.look_of("slanted").italics


@pytest.mark.slow
def test_a_table_loses_nothing_to_a_bar_in_a_cell(launch):
    rows = ["| a | b |", "|---|---|", "| `ls | wc` | counts |", r"| int \| str | one | more |", "bare | row | too"]
    terminal = launch(say("\n".join(rows)))
    terminal.do("go", "ls | wc counts", "int | str one | more", "bare row | too")


def test_calls_results_diffs_reasoning_and_todos(rig, launch):
    rig.write("a.txt", "one\ntwo\nthree\n")
    todos = [{"text": "Read it", "status": "done"}, {"text": "Test it", "status": "doing"}]
    terminal = launch(
        together(call("read_file", file_path="a.txt"), call("read_file", file_path="b.txt")),
        call("agent_share_your_reasoning", reasoning="Because of two.", next_steps=["change it"]),
        together(edit("a.txt", "two", "2"), call("update_todos", todos=todos)),
        shell("echo live-$((1+1)); until [ -e gate ]; do sleep 0.05; done; exit 4"),
        flags="-m scripted --yes",
    )
    terminal.enter("go")
    terminal.see("● read_file a.txt · 3 lines", "There is no file b.txt", "Because of two. → change it")
    terminal.see("live-2", "✓ Read it ◐ Test it")
    assert (terminal.look_of("-two").fg, terminal.look_of("+2").fg) == ("red", "green")
    rig.write("gate", "")
    terminal.see("Exit status 4", "All done. ✓ Read it ◐ Test it")
    terminal.see_gone("Esc stops")
    assert terminal.text.count("live-2") == 1


@pytest.mark.slow
def test_the_status_line_tells_an_unknown_cost_from_none(rig, launch):
    models = json.loads((rig.home / "extra_models.json").read_text())
    models["priced"] = {**models["scripted"], "price": {"input": 0, "output": 250_000}}
    rig.write(rig.home / "extra_models.json", json.dumps(models))
    terminal = launch(say("reply 1"), say("reply 2"), say("reply 3"), flags="-m priced")
    terminal.do("go", "reply 1", "coder · priced · ask · ~", "k/1M (0%) · $2.00")
    terminal.do("/model scripted", "coder · scripted")
    terminal.do("go", "reply 2", "$2.00 + unknown")
    terminal.do("/clear", "~0/1M")
    terminal.do("go", "reply 3", "· cost unknown")


@pytest.mark.slow
def test_no_color(rig, launch):
    rig.env["NO_COLOR"] = "1"
    rig.write("a.txt", "old\n")
    terminal = launch(edit("a.txt", "old", "new"), say(CODE))
    terminal.enter("go")
    terminal.see("Make this change?")
    terminal.do("y", "return 42")
    codes = {int(code) for found in re.findall(rb"\x1b\[([\d;]+)m", terminal.raw) for code in found.split(b";")}
    assert codes and max(codes) < 30


@pytest.mark.slow
def test_a_narrow_window_chinese_and_a_resize_lose_nothing(launch):
    sentence = "森林裡的獵犬什麼都不隱瞞，" * 6
    wide_table = "| a | b |\n|---|---|\n| x | " + "QW" * 40 + " |"
    terminal = launch(say(f"{sentence}\n\n{wide_table}"), say("w " * 39), flags="-m scripted --lang zh-TW", columns=30)
    terminal.type("你好")
    terminal.until(lambda: terminal.cursor == (6, "› 你好"))
    terminal.do("", sentence, "QW" * 40, "費用不明")
    terminal.resize(90, 30)
    terminal.do("more", "w " * 39)
    assert ("w " * 39).strip() in terminal.text and terminal.text.count("coder") == 1


@pytest.mark.slow
def test_a_resumed_session_shows_its_recent_turns(rig, launch):
    rig.write("a.txt", "one\ntwo\n")
    for n in range(5):
        rig.turn(
            call("read_file", file_path="a.txt"), say(f"**reply {n}**"), prompt=f"prompt {n}", flags="-c" * (n > 0)
        )
    terminal = launch(flags="-c")
    terminal.see("› prompt 2 ● read_file a.txt · 2 lines (Ctrl-O) reply 2", "reply 4", "Turns in all: 5")
    assert not terminal.shows("prompt 1")
    assert not terminal.shows("earlier steps")


@pytest.mark.slow
def test_a_long_turn_is_resumed_with_its_prompt(rig, launch):
    rig.turn(*(call("calculator", expression=f"{n} + 1000") for n in range(45)), say("The end."), prompt="add up")
    terminal = launch(flags="-c")
    terminal.see("› add up … this turn's earlier steps are not shown", "1044", "The end.")


@pytest.mark.slow
def test_a_failed_turn_says_why_and_the_next_one_works(launch):
    terminal = launch(Reply(status=401, error={"message": "bad key"}))
    terminal.do("go", "refused access (401)")
    terminal.do("again", "All done.")


@pytest.mark.slow
def test_a_long_line_of_a_diff_folds_under_its_sign(rig, launch):
    rig.write("a.txt", "old\n")
    terminal = launch(edit("a.txt", "old", "x" * 36 + "-not removed"), columns=40)
    terminal.enter("go")
    terminal.see("Make this change?")
    assert f"  +{'x' * 36}\n  ┆-not removed\n" in terminal.text


@pytest.mark.slow
def test_an_assumed_window_is_shown_as_assumed(rig, launch):
    rig.set_window(None)
    terminal = launch(say("reply 1"))
    terminal.see("· ~0 ·")  # the server has yet to be asked
    terminal.do("go", "reply 1", "window assumed")
    terminal.do("/context", "The window is assumed")
