import json
import os

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.turn_commands import Decide
from glasshound.permissions.allow_rules import AllowRules
from glasshound.ui.render.events import collapse_padding
from support.driving import drive, of, outcomes
from support.scripted import call, edit, shell


def answering(allow, **how):
    return lambda event: event.type == "approval_request" and Decide(event.call_id, allow, **how)


def create(path):
    return call("create_file", file_path=path, content="x", overwrite=True)


@pytest.fixture
def outside(rig):
    for name in ("a.txt", ".env", ".env.example", ".git/config", "../outside/b.txt"):
        rig.write(name, "text\n")
    (rig.project / "door").symlink_to("../outside")
    (rig.project / "innocent").symlink_to(".env")
    (rig.project / "../outside/back").symlink_to("../project/a.txt")
    return (rig.project / "../outside").resolve()


@pytest.mark.parametrize(
    ("step", "by_default", "accepting_edits"),
    [
        (call("read_file", file_path="a.txt"), None, None),
        (call("read_file", file_path=".env.example"), None, None),
        (call("calculator", expression="1"), None, None),
        (call("read_file", file_path="../outside/b.txt"), "read_outside", "read_outside"),
        (call("read_file", file_path="door/b.txt"), "read_outside", "read_outside"),
        (call("grep", search_string="t", directory="door"), "read_outside", "read_outside"),
        (call("list_files", directory=".."), "read_outside", "read_outside"),
        (call("read_file", file_path=".env"), "read_secret", "read_secret"),
        (call("read_file", file_path="innocent"), "read_secret", "read_secret"),
        (call("grep", search_string="t", directory=".env"), "read_secret", "read_secret"),
        (call("read_file", file_path="../user/.glasshound/extra_models.json"), "read_secret", "read_secret"),
        (create("new/c.txt"), "edit", None),
        (call("edit_file", file_path="a.txt", delete_snippet="ex"), "edit", None),
        (create(".git/hooks/pre-commit"), "edit_protected", "edit_protected"),
        (create(".venv/bin/ty"), "edit_installed", "edit_installed"),
        (create("api/venv/bin/python"), "edit_installed", "edit_installed"),
        (create("web/node_modules/typescript/lib/tsserver.js"), "edit_installed", "edit_installed"),
        (create("src/sitecustomize.py"), "edit_installed", "edit_installed"),
        (create("sub/.GIT/config"), "edit_protected", "edit_protected"),
        (create(".Glaſſhound/hooks.json"), "edit_protected", "edit_protected"),
        (create(".MCP.json"), "edit_protected", "edit_protected"),
        (call("read_file", file_path=".ENV"), "read_secret", "read_secret"),
        (call("read_file", file_path=".ßh/work"), "read_secret", "read_secret"),
        (call("read_file", file_path="../user/.GLASSHOUND/allow_rules.txt"), "read_secret", "read_secret"),
        (create(".glasshound/AGENTS.md"), "edit_protected", "edit_protected"),
        (edit(".env", "miss", "x"), "edit_secret", "edit_secret"),
        (create("door/c.txt"), "edit_outside", "edit_outside"),
        (call("delete_file", file_path="door/back"), "edit_outside", "edit_outside"),
        (shell("touch b"), "command", "command"),
        (shell("ls"), None, None),
        (shell("true", cwd="door"), "command_outside", "command_outside"),
    ],
)
def test_what_asks(rig, outside, step, by_default, accepting_edits):
    for mode, why in (("ask", by_default), ("accept_edits", accepting_edits)):
        events = drive(rig, step, mode=mode, react=answering(False))
        assert [request.why for request in of(events, "approval_request")] == ([why] if why else [])
        assert outcomes(events) == ["refused" if why else "ok"]


@pytest.mark.parametrize("path", ["loop/../door/b.txt", "loop/../innocent"])
def test_a_loop_of_links_hides_nothing_from_the_gate(rig, outside, path):
    (rig.project / "loop").symlink_to("loop")
    events = drive(rig, call("read_file", file_path=path), edit(path, "text", "mine"), mode="accept_edits")
    assert "ok" not in outcomes(events) and (outside / "b.txt").read_text() == "text\n"


@pytest.mark.parametrize(
    "argument",
    [
        ".env",
        "innocent",
        ".e*",
        ".[^.]*",
        ".[[:alpha:]]nv",
        "door/b.txt",
        "../outside",
        "~/x",
        "/etc/hosts",
        "-o.git/config",
        "--out=.git/x",
        "HEAD:.env",
    ],
)
def test_a_star_covers_no_path_that_would_ask(rig, outside, argument):
    AllowRules(rig.project).add("run touch *")
    assert outcomes(drive(rig, shell(f"touch {argument}"), shell("touch a.txt *.txt 'two words'"))) == [
        "refused",
        "ok",
    ]


def test_a_command_that_spells_its_rule_is_judged_like_any_other(rig):
    rig.write("id_ed25519", "text\n")
    AllowRules(rig.project).add("run cat *")
    assert outcomes(drive(rig, shell("cat *"))) == ["refused"]


def test_a_pattern_with_too_many_matches_to_check_is_asked_about(rig):
    for number in range(1001):
        rig.write(f"{number}.txt", "")
    AllowRules(rig.project).add("run cat *")
    assert outcomes(drive(rig, shell("cat 9*.txt"), shell("cat *.txt"))) == ["ok", "refused"]


def test_brackets_in_a_path_are_no_pattern(rig):
    rig.write("site[1]/.env", "text\n")
    rig.project /= "site[1]"
    rules = AllowRules(rig.project)
    for rule in ("run cat *", "edit *", "edit app/[id]/*.ts"):
        rules.add(rule)
    paths = "a.txt", "app/[id]/a.ts", "app/i/a.ts", "../site1/a.txt"
    events = drive(rig, *map(create, paths), shell("cat .e*"))
    assert outcomes(events) == ["ok", "ok", "refused", "refused", "refused"]


def test_a_search_passes_over_secrets_and_the_home(rig, monkeypatch):
    for name in (".env-prod", ".env~", "id_ed25519_work", "home/keys.txt", "plain.txt"):
        rig.write(name, "needle\n")
    rig.write("home/extra_models.json", (rig.home / "extra_models.json").read_text())
    monkeypatch.setenv("GLASSHOUND_HOME", str(rig.project / "home"))
    drive(rig, call("grep", search_string="needle"))
    assert rig.sent("tool") == ["plain.txt:1:needle"]


def test_the_homes_are_guarded_in_any_letter_case(rig, monkeypatch):
    rig.write("home/extra_models.json", (rig.home / "extra_models.json").read_text())
    rig.write("HOME/notes.txt", "needle\n")
    rig.write("homework/notes.txt", "needle\n")
    monkeypatch.setenv("GLASSHOUND_HOME", str(rig.project / "home"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(rig.project / "claude"))
    steps = create("HOME/allow_rules.txt"), create("Claude/Settings.json"), shell("grep -r needle HOME")
    events = drive(rig, *steps, call("grep", search_string="needle"), mode="accept_edits", react=answering(False))
    assert [request.why for request in of(events, "approval_request")] == [*["edit_protected"] * 2, "command"]
    assert rig.sent("tool")[-1] == "homework/notes.txt:1:needle"


def test_the_sandbox_waives_no_approval_where_case_is_ignored(rig, monkeypatch):
    rig.write(".env", "hunter2")
    lexists, other_spelling = os.path.lexists, str(rig.project / ".ENV")
    monkeypatch.setattr(os.path, "lexists", lambda path: str(path) == other_spelling or lexists(path))
    events = drive(rig, shell("cat .ENV"), sandbox=True, mode="accept_edits", react=answering(False))
    assert [request.why for request in of(events, "approval_request")] == ["command"]
    assert outcomes(events) == ["refused"]


def test_an_edit_is_not_made_if_it_is_no_longer_the_one_approved(rig):
    file = rig.write("notes.md", "old\n")

    def type_then_allow(event):
        if event.type == "approval_request":
            file.write_text("old\nmine\n")
        return answering(True)(event)

    steps = call("read_file", file_path="notes.md"), create("notes.md")
    assert outcomes(drive(rig, *steps, react=type_then_allow)) == ["ok", "failed"]
    assert file.read_text() == "old\nmine\n"


def test_the_mask_never_lands_in_a_file_and_a_dummy_key_is_no_key(rig, monkeypatch):
    monkeypatch.setenv("MYAPP_API_KEY", "test-key")
    steps = [call("create_file", file_path="a", content=text) for text in ("[masked key]", "latest-keys")]
    assert outcomes(drive(rig, shell("echo '[masked key]' > b"), *steps, mode="yes")) == ["failed", "failed", "ok"]
    assert [file.read_text() for file in rig.project.iterdir()] == ["latest-keys"]


def test_padding_cannot_hide_part_of_a_command():
    assert collapse_padding("a" + "\n " * 60 + "\nb" + " " * 500 + "c\n\n  d") == "a\n⟨↵ ×61⟩\nb ⟨␣ ×500⟩ c\n\n  d"


def test_an_added_folder_is_part_of_the_project(rig, outside):
    steps = call("read_file", file_path="door/b.txt"), create("door/c.txt"), create("door/.git/config")
    assert outcomes(drive(rig, *steps, mode="accept_edits", add_dirs=[outside])) == ["ok", "ok", "refused"]


def test_read_only_refuses_without_asking_whatever_the_rules(rig):
    AllowRules(rig.project).add("run touch *")
    events = drive(rig, create("a"), shell("touch b"), call("list_files"), mode="read_only", react=answering(True))
    assert outcomes(events) == ["refused", "refused", "ok"] and not of(events, "approval_request")


def test_ask_all_asks_before_every_tool(rig):
    AllowRules(rig.project).add("run true")
    events = drive(rig, call("calculator", expression="1"), shell("true"), mode="ask_all", react=answering(True))
    assert len(of(events, "approval_request")) == 2 and outcomes(events) == ["ok", "ok"]


def test_an_approval_shows_the_diff_and_a_refusal_carries_its_reason(rig):
    file = rig.write("a.txt", "old\n")
    events = drive(rig, edit("a.txt", "old", "new"), react=answering(False, reason="Keep it as it is."))
    assert "-old\n+new" in of(events, "approval_request")[0].diff
    assert "Keep it as it is." in rig.sent("tool")[0] and file.read_text() == "old\n"


def test_nobody_is_asked_about_an_edit_that_would_fail(rig):
    rig.write("a.txt", "old\n")
    events = drive(rig, edit("a.txt", "absent", "new"), react=answering(True))
    assert outcomes(events) == ["failed"] and not of(events, "approval_request")


def test_an_unanswered_approval_ends_an_impatient_turn(rig):
    events = drive(rig, shell("touch a"), react=lambda event: None, use_approval_timeout=True, approval_timeout=1)
    assert of(events, "approval")[0].by == "timeout" and events[-1].stop_reason == "approval_timeout"
    assert outcomes(events) == ["stopped"] and not (rig.project / "a").exists()


def test_always_lasts_beyond_the_session_and_stays_in_its_folder(rig):
    drive(rig, shell("touch a"), create("src/x.py"), react=answering(True, always=True))
    assert AllowRules(rig.project).all() == ["run touch *", "edit src/**"]
    assert AllowRules(rig.home).all() == []
    later = drive(rig, shell("touch b"), create("src/deep/y.py"), create("src/.env"), create("top.py"))
    assert outcomes(later) == ["ok", "ok", "refused", "refused"]
    assert of(later, "tool_start")[0].waived_by == "run touch *"


def test_editing_rules_keeps_comments_and_a_bad_line_is_named(rig):
    file = rig.write(rig.home / "allow_rules.txt", "# keep me\nrun ls *\n[/elsewhere]\nrun ls *\n")
    AllowRules(rig.project).remove("run ls *")
    assert file.read_text() == "# keep me\n[/elsewhere]\nrun ls *\n"
    file.write_text("run ls *\nls -l\n")
    with pytest.raises(GlasshoundError, match=r"allow_rules\.txt:2"):
        AllowRules(rig.project).add("run pwd")
    assert file.read_text() == "run ls *\nls -l\n"


def test_a_key_reaches_neither_the_model_nor_the_journal(rig):
    rig.env["OTHER_API_KEY"] = "other-key-0123456789"
    rig.write("leak.txt", "sk-scripted-secret other-key-0123456789\n")
    rig.write("AGENTS.md", "The key is sk-scripted-secret.")
    steps = call("read_file", file_path="leak.txt"), shell("cat leak.txt; env")
    session = rig.events(*steps, prompt="Mind sk-scripted-secret.")[0]["session"]
    everything = json.dumps(rig.model.requests) + rig.cli("events", session).stdout + rig.cli("sessions").stdout
    assert "sk-scripted-secret" not in everything and "other-key-0123456789" not in everything
    assert "[masked key] [masked key]" in rig.sent("tool")[0]
