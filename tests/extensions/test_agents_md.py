import json

import pytest

from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.extensions.agents_md import Rulebook, setup_items
from glasshound.extensions.rule_files import imports_in, matches, without_comments
from support.driving import drive, of
from support.scripted import call, say


def texts(rig, **settings):
    return [section.text for section in Rulebook(rig.project, Settings(**settings)).sections]


def fates(rig):
    return {one.name: (one.state, one.reason and one.reason.code) for one in setup_items(rig.project, Settings())}


def read(path):
    return call("read_file", file_path=path)


def test_an_import_reaches_the_model_as_a_section_of_its_own(rig):
    main = rig.write("CLAUDE.md", "# Rules\n@./docs/style.md\n")
    style = rig.write("docs/style.md", b"\xef\xbb\xbfName tests after quinces.\r\n")
    (instructions,) = of(drive(rig), "instructions")
    assert [one.source for one in instructions.system if "rules" in one.source[:5]] == [
        f"rules:{main}",
        f"rules:{style}",
    ]
    assert "Name tests after quinces." in rig.system()


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("See @README.md, and @docs/a.md.", ["README.md", "docs/a.md"]),
        ("- **@a.md** (@b.md) [@c.md](c.md) @d.md#usage", ["a.md", "b.md", "c.md", "d.md"]),
        ("@my\\ notes.md\n參考 @規則.md。", ["my notes.md", "規則.md"]),
        ("me@example.com `@a.md` ``x ` @b.md`` <!-- @c.md -->", []),
        ("```py\n@a.md\n```\n@b.md\n~~~\n@c.md\n~~~\n````\n```\n@d.md\n````", ["b.md"]),
        ("A stray ` tick\n\n@a.md `x`\n```\n@b.md", ["a.md"]),
    ],
)
def test_imports_are_found_outside_code_and_comments(text, paths):
    assert imports_in(text) == paths


def test_only_whole_block_comments_are_dropped():
    kept = "```\n<!-- code -->\n```\nUse <!-- inline --> tags.\n<!-- open"
    assert without_comments(f"<!-- a\nnote -->\n{kept}") == kept


def test_imports_stop_at_a_cycle_and_at_the_depth_limit(rig):
    rig.write("CLAUDE.md", "Top. @d/1.md @gone.md @alice")
    for number in range(1, 6):
        rig.write(f"d/{number}.md", f"Level {number}. @{number + 1}.md @../CLAUDE.md")
    rules = Rulebook(rig.project, Settings())
    assert [one.text.split(".")[0] for one in rules.sections] == ["Top", *(f"Level {n}" for n in range(1, 5))]
    assert [warning.code for warning in rules.warnings] == ["rules.too_deep", "rules.missing"]


@pytest.mark.parametrize("name", ["../team.md", "link.md"])
def test_an_import_from_outside_waits_for_trust(rig, name):
    (rig.project / "link.md").symlink_to(rig.write("../team.md", "Use quinces."))
    rig.write("CLAUDE.md", f"See @{name}")
    assert "glasshound trust" in of(drive(rig), "notice")[0].worded("en")
    assert "quinces" not in rig.system()
    Trust(rig.project).add_grants([one.grant for one in setup_items(rig.project, Settings()) if one.grant])
    assert texts(rig)[-1] == "Use quinces."


@pytest.mark.parametrize("name", [".env", "env.md", ".git/config", "private/a.md", "~/.ssh/a.md", "~/.claude/a.json"])
def test_a_secret_or_denied_file_is_never_imported(rig, name):
    for path in (".env", ".git/config", "private/a.md", rig.home / "../.ssh/a.md", rig.home / "../.claude/a.json"):
        rig.write(path, "The vault code.")
    (rig.project / "env.md").symlink_to(".env")
    rig.write(rig.home / "allow_rules.txt", "deny read private/**\n")
    rig.write("CLAUDE.md", f"See @{name}")
    rules = Rulebook(rig.project, Settings())
    assert len(rules.sections) == 1
    assert [warning.code for warning in rules.warnings] == ["rules.denied" if "private" in name else "rules.secret"]


def test_claude_codes_files_come_in_its_order_and_one_setting_turns_them_off(rig):
    rig.write(rig.home / "../.claude/CLAUDE.md", "@~/.claude/mine.md")
    rig.write(rig.home / "../.claude/mine.md", "Mine.")
    rig.write(rig.home / "../.claude/rules/a.md", "My rule.")
    names = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/deep/a.md", "CLAUDE.local.md"]
    for name in names:
        rig.write(name, f"Of {name}")
    assert texts(rig) == ["Mine.", "My rule.", *(f"Of {name}" for name in names)]
    assert texts(rig, other_agents=False) == ["Of AGENTS.md"]


@pytest.mark.parametrize("twin", ["link", "Use tabs.\r\n", "@AGENTS.md\n"])
def test_the_same_text_is_sent_once(rig, twin):
    rig.write("AGENTS.md", "Use tabs.\n")
    if twin == "link":
        (rig.project / "CLAUDE.md").symlink_to("AGENTS.md")
    else:
        rig.write("CLAUDE.md", twin)
    assert texts(rig) == ["Use tabs."]
    assert {state for state, _ in fates(rig).values()} == {"used"}


def test_of_a_near_copy_only_the_new_sections_are_sent(rig):
    shared = "## Build\nRun make.\n```sh\n# all\nmake\n```\n## Style\nUse tabs.\nBe brief."
    rig.write("AGENTS.md", f"# For Codex\nHello.\n{shared}")
    rig.write("CLAUDE.md", f"{shared}\n## Plans\nPlan first.")
    assert texts(rig)[1] == "## Plans\nPlan first."


def test_other_agents_files_stand_in_only_where_there_is_no_better_one(rig):
    rig.write(rig.home / "../.codex/AGENTS.md", "Of Codex.")
    rig.write(".cursorrules", "Of Cursor.")
    assert texts(rig) == ["Of Codex.", "Of Cursor."]
    rig.write("AGENTS.md", "Shared.")
    rig.write("AGENTS.override.md", "Override.")
    rig.write("../CLAUDE.md", "Above.")
    assert texts(rig) == ["Of Codex.", "Override."]
    unused = [code for state, code in fates(rig).values() if state == "unused"]
    assert unused == ["rules.replaced", "rules.replaced", "rules.above"]


def test_cursors_rules_keep_their_kinds(rig):
    rig.write(".cursor/rules/a.mdc", "---\ndescription:\nglobs:\nalwaysApply: true\n---\nAlways.")
    rig.write(".cursor/rules/b.mdc", "---\nglobs: *.ts,*.tsx\nalwaysApply: false\n---\nTyped.")
    rig.write(".cursor/rules/c.mdc", "---\ndescription: Releases\nglobs:\n---\nOn request.")
    assert texts(rig) == ["Always."]
    assert [code for _, code in fates(rig).values()] == [None, "rules.scoped", "rules.on_request"]
    rig.write("CLAUDE.md", "The same in other words.")
    assert texts(rig) == ["The same in other words."]


def test_excludes_skip_files_but_a_project_cannot_exclude_the_users(rig):
    rig.write(rig.home / "../.claude/CLAUDE.md", "Mine.")
    rig.write("CLAUDE.md", "Theirs.")
    rig.write(".claude/rules/old/a.md", "Old.")
    excludes = ["**/CLAUDE.md", f"{rig.project}/.claude/rules/old/**"]
    rig.write(".claude/settings.local.json", json.dumps({"claudeMdExcludes": excludes}))
    assert texts(rig) == ["Mine."]


@pytest.mark.parametrize(
    ("glob", "fits"),
    [("src/**/*.{ts,tsx}", True), ("*.tsx", True), ("./src/**", True), ("src/ui", True), ("src/*.tsx", False)],
)
def test_globs(glob, fits):
    assert matches([glob], "src/ui/a.tsx") is fits


def test_a_rule_with_paths_follows_the_first_matching_file_once(rig):
    rig.write(".claude/rules/api.md", '---\npaths:\n  - "src/**/*.{ts,tsx}"\n---\nUse quinces. @../../more.md')
    rig.write("more.md", "And damsons.")
    for name in ("src/a.py", "src/a.ts", "src/b.tsx"):
        rig.write(name, "plain")
    drive(rig, read("src/a.py"), read("src/a.ts"), read("src/b.tsx"), say("ok"))
    assert "quinces" not in rig.system()
    assert ["quinces" in text and "damsons" in text for text in rig.sent("tool")] == [False, True, False]


def test_text_that_two_folders_share_is_sent_once(rig):
    rig.write("AGENTS.md", "Be brief.")
    for folder in ("a", "b"):
        rig.write(f"{folder}/CLAUDE.md", "Use quinces. @../AGENTS.md")
        rig.write(f"{folder}/x", "plain")
    events = drive(rig, read("a/x"), read("b/x"), read("b/x"), read("a/x"), say("ok"))
    assert [one.path for one in of(events, "folder_rules")] == ["a/CLAUDE.md", "b/CLAUDE.md"]
    assert "the same as those from a/CLAUDE.md" in rig.sent("tool")[1]
    assert json.dumps(rig.model.requests[-1]).count("Use quinces.") == 1


def test_rules_beyond_a_share_of_the_window_are_only_named(rig):
    rig.set_window(16_000)
    rig.write("CLAUDE.md", "Read @big.md and @small.md")
    rig.write("big.md", "Use quinces. " * 2000)
    rig.write("small.md", "Use damsons.")
    (notice,) = [one for one in of(drive(rig), "notice") if one.code == "rules.no_room"]
    assert notice.data["files"] == "big.md"
    assert "damsons" in rig.system() and "quinces" not in rig.system()
    assert "bear on the task: big.md" in rig.system()


def test_a_repository_of_dotfiles_does_not_open_the_home_to_a_download(rig):
    user = rig.home.parent
    (user / ".git").mkdir(parents=True)
    rig.write(user / "AGENTS.md", "Be brief. @habits.md")
    rig.write(user / "habits.md", "Use tabs.")
    diary = rig.write(user / "diary.md", "The vault code.")
    download = rig.write(user / "download/CLAUDE.md", "@~/diary.md").parent
    (download / "CLAUDE.local.md").symlink_to(diary)
    rules = Rulebook(download, Settings())
    assert [section.text for section in rules.sections] == ["Be brief. @habits.md", "Use tabs."]
    assert [warning.code for warning in rules.warnings] == ["rules.outside", "turn.rules_link"]
