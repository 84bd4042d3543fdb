import base64
import json
import os
import stat
import subprocess

import pytest

from glasshound.core.i18n import translate
from glasshound.core.trust import Trust
from glasshound.ui.commands.registry import SLASH_COMMANDS
from support.scripted import Reply, call, edit, say, shell, tool_names
from support.terminal import DOWN, ENTER, ESC, UP, Terminal, ctrl


def add_model(rig, name, **endpoint):
    entry = {"type": "custom_openai", "name": name, "custom_endpoint": {"url": rig.model.url, **endpoint}}
    file = rig.home / "extra_models.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), name: entry}))


def saved(rig):
    return (rig.home / "glasshound.cfg").read_text()


def after_turns(launch, count, **how):
    terminal = launch(*(say(f"reply {n}") for n in range(count)), **how)
    for n in range(count):
        terminal.do(f"prompt {n}", f"reply {n}")
    return terminal


@pytest.mark.parametrize("lang", ["en", "zh-TW"])
def test_help_lists_every_command(launch, lang):
    rows = [f"{command.usage} {translate(command.description, lang)}" for command in SLASH_COMMANDS]
    launch(flags=f"-m scripted --lang {lang}").do("/help", *rows, "Ctrl-R")
    assert not any("commands." in row for row in rows)


def test_mistakes_are_named_and_end_nothing(rig, launch):
    terminal = launch()
    terminal.do("/modle", "Did you mean /mode, /model?")
    terminal.do("/zzzz", "There is no command /zzzz")
    terminal.do("/truncate", "Write it as: /truncate N")
    terminal.do("/clear all", "Write it as: /clear")
    terminal.do("/pop -1", "'-1' is not a number of turns")
    terminal.do("/model scriptd", "Did you mean scripted?")
    terminal.do("/cd nowhere", "There is no folder nowhere")
    terminal.do("/load nothing", "There is no session 'nothing'")
    terminal.do("/copy", "no reply to copy")
    terminal.do("/save early", "still empty")
    terminal.paste("/cd a\0b")
    terminal.do("", "embedded null")
    terminal.do("hello", "All done.")
    terminal.enter("/quit")
    assert terminal.exit_status() == 0 and rig.sent("user") == ["hello"]


@pytest.mark.slow
def test_during_a_turn_harmless_commands_work_and_others_say_so(rig, launch):
    terminal = launch(Reply(wait=600))
    terminal.enter("go")
    terminal.until(lambda: rig.model.requests)
    terminal.enter(f"/clear{ENTER}/tools{ENTER}/mode read-only")
    terminal.see("/clear would disturb the running turn", "read_file", "scripted · read_only", "Esc stops")
    terminal.enter("/exit")
    assert terminal.exit_status() == 0 and terminal.shows("To resume")


@pytest.mark.slow
def test_model_changes_the_session_and_is_saved_as_the_default(rig, launch):
    add_model(rig, "second")
    terminal = launch(say("reply 1"), say("reply 2"))
    terminal.enter("/model")
    terminal.see("Which model?", "needs OPENAI_API_KEY")
    terminal.do("seco", "saved as your default")
    terminal.do("go", "reply 1")
    assert "model = second" in saved(rig)
    terminal.do("/model scripted", "now uses scripted")
    terminal.do("go", "reply 2")
    assert [body["model"] for body in rig.model.requests] == ["second", "scripted"]
    assert "model = scripted" in saved(rig)
    terminal.enter("/model")
    terminal.see("Which model?")
    terminal.type(ESC)
    terminal.see("Cancelled.")


@pytest.mark.slow
def test_agents_and_their_pins(rig, launch):
    add_model(rig, "second")
    rig.write(rig.home / "glasshound.cfg", "model = scripted\n")
    terminal = launch(say("reply 1"), say("reply 2"))
    terminal.enter("/agent")
    terminal.see("Which agent?")
    terminal.do(DOWN, "mini · scripted")
    terminal.do("/pin second", "mini · second")
    terminal.do("go", "reply 1")
    assert rig.model.requests[-1]["model"] == "second" and "grep" not in tool_names(rig.model.requests[-1])
    assert "agent_model_mini = second" in saved(rig)
    terminal.do("/agent coder", "coder · scripted")
    terminal.do("/unpin", "has no pin")
    terminal.do(f"/agent mini{ENTER}/unpin", "no longer pinned", "mini · scripted")
    assert "agent_model" not in saved(rig)


@pytest.mark.slow
def test_unpinning_with_no_default_keeps_the_model(rig):
    terminal = Terminal(rig, "-m", "scripted")
    terminal.see("coder · scripted")
    terminal.do(f"/pin scripted{ENTER}/unpin", "no longer pinned")
    terminal.do("go", "All done.")


def test_settings_are_shown_saved_and_reset(rig, launch):
    terminal = launch(say("reply 1"), say("reply 2"))
    terminal.do("/set Temperature=0.5", "Saved: temperature = 0.5")
    terminal.do("/set temperature", "temperature = 0.5 From 0")
    terminal.do("/set", "max_retries 4")
    terminal.do("/set temprature 1", "Did you mean temperature?")
    terminal.do("/set temperature 9", "temperature cannot be '9'")
    terminal.do("/set default_agent nobody", "no agent called 'nobody'")
    terminal.do("/thinking high", "thinking = high")
    terminal.do("go", "reply 1")
    assert saved(rig) == "[glasshound]\ntemperature = 0.5\n"
    assert rig.model.requests[-1]["reasoning_effort"] == "high"
    terminal.do("/thinking default", "thinking = default")
    terminal.do("go", "reply 2")
    assert rig.model.requests[-1]["temperature"] == 0.5 and "reasoning_effort" not in rig.model.requests[-1]
    terminal.do("/reset temperature", "Saved: temperature = -")
    terminal.do("/set language zh-TW", "已儲存")
    assert "temperature" not in saved(rig)


@pytest.mark.slow
def test_allow_rules_are_listed_added_removed_and_edited(rig, launch):
    rig.env["EDITOR"] = """sh -c 'printf "\\nrun make *\\n" >> "$0"'"""
    terminal = launch(shell("touch ran"))
    terminal.do("/allow", "has no allow rules")
    terminal.do("/allow add nonsense", "is not a rule")
    terminal.do("/allow add run touch *", "Always allowed in this folder: run touch *")
    terminal.do("/allow add deny read private/**", "Never allowed: read private/**")
    terminal.do("/allow remove deny read private/**")
    terminal.do("go", "All done.")
    assert (rig.project / "ran").exists()
    terminal.do("/allow edit", "run touch * run make *")
    terminal.do("/allow remove run touch *", "folder: run make *")
    terminal.enter("/allow remove")
    terminal.see("Remove which rules?")
    terminal.enter(" ")
    terminal.until(lambda: "run" not in (rig.home / "allow_rules.txt").read_text().replace(str(rig.project), ""))


@pytest.mark.slow
def test_cd_and_add_dir(rig, launch):
    rig.write("sub dir/inner.txt", "INNER")
    outside = rig.write(rig.project.parent / "other" / "far.txt", "FAR")
    terminal = launch(call("read_file", file_path="inner.txt"), call("read_file", file_path=str(outside)))
    terminal.do('/cd "sub dir"', "folder is", "project/sub dir")
    terminal.do("/add-dir ../../other", "count as the project", str(outside.parent))
    terminal.do("go", "All done.")
    assert [text.strip() for text in rig.sent("tool")] == ["INNER", "FAR"]


@pytest.mark.slow
def test_the_reports(rig, launch):
    rig.write("AGENTS.md", "Be brief.")
    rig.env["SSH_TTY"] = "/dev/pts/9"
    terminal = after_turns(launch, 2, columns=160)
    terminal.do("/show", "Agent coder", "Model scripted", "Mode ask", str(rig.project))
    terminal.do("/tools", *tool_names(rig.model.requests[-1]))
    terminal.do("/cost", "Requests 2 1", "Output tokens 16 8", "Cost cost unknown")
    terminal.do("/context", "agent:coder ~", "AGENTS.md ~", "tool:grep (built-in) ~", "steps: 2 ~", "of 1,000,000")
    terminal.do("/context", "orientation ~")
    terminal.do("/copy", "OSC 52")
    assert b"\x1b]52;c;" + base64.b64encode(b"reply 1") + b"\a" in terminal.raw


@pytest.mark.slow
def test_init_asks_for_an_agents_file(rig, launch):
    launch().do("/init", "All done.")
    assert "AGENTS.md" in rig.sent("user")[0]


@pytest.mark.slow
def test_pop_truncate_and_prune(rig, launch):
    terminal = after_turns(launch, 6)
    terminal.do("/pop", "Turns hidden from the model: 1.")
    terminal.do("/truncate 3", "Turns hidden from the model: 2.")
    terminal.do("/truncate 9", "Nothing was hidden")
    terminal.enter("/prune")
    terminal.see("Hide which exchanges", "[ ] you: prompt 2")
    terminal.type(f" {DOWN} {UP}{UP} ")
    terminal.see("[x] you: prompt 2", "[x] model: reply 2", "[x] model: reply 4")
    terminal.do("", "hidden from the model: 3.")
    terminal.do("last", "All done.")
    assert rig.sent("user", "assistant") == ["prompt 3", "reply 3", "prompt 4", "last"]


@pytest.mark.slow
def test_compact(rig, launch):
    terminal = after_turns(launch, 3)
    terminal.do(f"/compact{ENTER}next", "replaced by a summary", "All done.")
    assert "A short summary" in rig.sent("user")[0] and "prompt 0" not in rig.sent("user")


@pytest.mark.slow
def test_a_slow_compaction_can_be_stopped(launch, dripping):
    terminal = launch(flags="-m dripping")
    for n in range(2):
        dripping.drip(f"reply {n}")
        dripping.finish()
        terminal.do("go", f"reply {n}")
    terminal.enter(f"/compact{ENTER}waiting")
    terminal.see("Compacting", "queued: waiting")
    terminal.type(ESC)
    terminal.see("Cancelled.")
    terminal.see_draft("waiting")


def test_a_checkpoint_comes_back_without_the_later_turns(rig, launch):
    terminal = launch(*(say(f"reply {n}") for n in range(5)))
    terminal.do("one", "reply 0")
    terminal.do("/save a", "Checkpoint saved", "/load a")
    terminal.do("two", "reply 1")
    terminal.do("/save b", "/load b")
    terminal.do("/load a", "goes on from the checkpoint a")
    terminal.do("three", "reply 2")
    assert rig.sent("user") == ["one", "three"]
    terminal.do("/load b", "goes on from the checkpoint b")
    terminal.do("four", "reply 3")
    assert rig.sent("user") == ["one", "two", "four"]
    terminal.do("/save a", "Checkpoint replaced")
    terminal.do(f"/rename work{ENTER}/save work", "Give the checkpoint another name")
    terminal.enter("/resume")
    terminal.see("[a] (checkpoint) one", "[b] (checkpoint) one")


@pytest.mark.slow
def test_model_says_what_outranks_it_at_the_next_start(rig, launch):
    add_model(rig, "second")
    rig.write(rig.home / "glasshound.cfg", "agent_model_mini = scripted\n")
    rig.write(".glasshound/glasshound.cfg", "model = scripted\n")
    Trust(rig.project).grant([".glasshound/glasshound.cfg"])
    terminal = launch()
    terminal.do("/model second", "glasshound.cfg chooses scripted")
    terminal.do(f"/agent mini{ENTER}/model second", "mini uses its own model, scripted")


@pytest.mark.slow
def test_a_saved_model_that_has_gone_is_reported_and_replaced(rig, launch):
    rig.write(rig.home / "glasshound.cfg", "model = vanished\n")
    terminal = launch(flags="")
    terminal.see("There is no model called vanished", "Choose another with /model")
    terminal.do("/model scripted", "saved as your default")
    assert rig.cli("-p", "Hello.").returncode == 0


def test_clear_rename_load_and_resume(rig, launch):
    terminal = launch(*(say(f"reply {n}") for n in range(4)), flags="-m scripted -a mini")
    terminal.do("about walruses", "reply 0")
    terminal.do("/rename my work", "/load my work")
    terminal.do(f"/mode read_only{ENTER}/clear", "To resume", "mini · scripted · read_only · ~0")
    terminal.do("about otters", "reply 1")
    assert rig.sent("user") == ["about otters"]
    terminal.do("/load my work", "Turns in all: 1. › about walruses")
    terminal.do("more", "reply 2")
    assert rig.sent("user") == ["about walruses", "more"]
    terminal.do(f"/clear{ENTER}/resume zebra", "No sessions found")
    terminal.enter("/resume")
    terminal.see("Resume which session?", "[my work] about walruses")
    terminal.type("otter")
    terminal.see_gone("[my work]")
    terminal.do("", "Turns in all: 1. › about otters")
    terminal.do("again", "reply 3")
    assert rig.sent("user") == ["about otters", "again"]


@pytest.mark.slow
def test_diff_in_a_repository_has_untracked_files_and_leaves_the_index(rig, launch):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@t", *words], cwd=rig.project, env=rig.env)

    git("init", "-q")
    terminal = launch()
    terminal.do("/diff", "Nothing has changed")
    files = [rig.write(name, "old\n") for name in ("staged", "changed", "touched")]
    rig.write(".gitignore", "ignored\n")
    git("add", ".")
    terminal.do("/diff", "+old")
    git("commit", "-qm", "first")
    for name in ("staged", "changed", "新的 file", "ignored"):
        rig.write(name, f"{name} text\n")
    git("add", "staged")
    os.utime(files[2], (1, 1))
    index = (rig.project / ".git/index").read_bytes()
    terminal.do("/diff", "+staged text", "+changed text", "+新的 file text")
    assert not terminal.shows("ignored text") and "touched" not in terminal.text.rpartition("/diff")[2]
    assert (rig.project / ".git/index").read_bytes() == index


@pytest.mark.slow
def test_diff_elsewhere_has_the_sessions_edits(rig, launch):
    rig.write("a.txt", "old\n")
    terminal = launch(edit("a.txt", "old", "new"), flags="-m scripted --yes")
    terminal.do("go", "All done.")
    terminal.do("/diff", "+++ b/a.txt @@ -1,1 +1,1 @@ -old +new")


@pytest.mark.slow
def test_login_keeps_the_key_off_the_screen_and_out_of_the_history(rig, launch):
    add_model(rig, "locked", api_key="$LOCKED_KEY")
    terminal = launch(flags="-m locked")
    terminal.see("needs LOCKED_KEY")
    terminal.do("/login sk-typed-in-the-open", "the key is asked for next")
    terminal.enter("/login locked")
    terminal.see("Paste the key for LOCKED_KEY")
    terminal.paste("sk-very-private-1\n")
    terminal.see("•••")
    terminal.do("", "only you can read")
    terminal.do("go", "All done.")
    terminal.type(ctrl("d"))
    assert terminal.exit_status() == 0
    assert (
        b"very-private" not in terminal.raw and "sk-" not in terminal.text + (rig.home / "prompt_history").read_text()
    )
    keys = rig.home / "keys.json"
    assert json.loads(keys.read_text()) == {"LOCKED_KEY": "sk-very-private-1"}
    assert stat.S_IMODE(keys.stat().st_mode) == 0o600
