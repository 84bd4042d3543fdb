import asyncio

from glasshound.core.settings import Settings
from glasshound.extensions.rule_files import MAX_FOLDERS
from glasshound.extensions.skills.report import setup_items
from glasshound.ui.commands import custom, registry, slash
from support.driving import open_session
from support.scripted import say
from support.skills import ScriptedFrontend, drive_command, skill_text


def typed(rig, *lines, **settings):
    """Return the prompts that the lines send, the commands on offer, and the notices' codes."""

    async def run():
        async with open_session(rig, **settings) as session:
            frontend, sent = ScriptedFrontend(session, []), []
            frontend.send = lambda prompt, *_, **__: sent.append(prompt)
            for line in lines:
                await slash.run(frontend, *slash.parse(line, session))
            offered = {name: hint for name, hint, _ in registry.custom_commands(custom.listing(session))}
            return sent, offered, [notice.code for notice in session.notices.pending]

    return asyncio.run(run())


def test_a_command_takes_numbered_arguments(rig):
    rig.write(".claude/commands/compare.md", "---\nargument-hint: [old] [new]\n---\nCompare $1 with $2.\n")
    sent, offered, _ = typed(rig, "/compare alpha beta", "/compare a b c")
    assert sent == ["Compare alpha with beta.", "Compare a with b.\n\nAdditional context: a b c"]
    assert offered["compare"] == "[old] [new]"


def test_commands_come_from_claude_codes_home_and_the_repositorys_root(rig):
    rig.write(rig.home.parent / ".claude/commands/mine.md", "Mine.")
    rig.write(".claude/commands/git/fix.md", "Fix.")
    (rig.project / ".git").mkdir()
    rig.project = rig.write("web/x", "").parent
    assert typed(rig, "/mine", "/git/fix", "/git:fix", "/fix")[0] == ["Mine.", "Fix.", "Fix.", "Fix."]
    drive_command(rig, "/git:fix", say("ok"))
    assert rig.sent("user") == ["Fix."]
    assert not {"mine", "git/fix"} & set(typed(rig, other_agents=False)[1])


def test_a_name_that_is_taken_is_still_reachable(rig):
    rig.write(".claude/commands/plan.md", "The command.")
    rig.write(".claude/skills/plan/SKILL.md", skill_text("plan", body="The skill."))
    sent, offered, notices = typed(rig, "/plan it", "/command:plan", "/skill:plan")
    assert sent == ["it", "The command.", "Follow the skill plan:\n\nThe skill."]
    assert {"command:plan", "skill:plan"} <= set(offered)
    assert notices == ["skills.name_taken"]


def test_each_skill_and_command_is_reported(rig):
    rig.write(".claude/skills/plain/SKILL.md", skill_text("plain"))
    rig.write(".claude/skills/broken/SKILL.md", "---\nname: x\n")
    rig.write(".claude/skills/off/SKILL.md", skill_text("off"))
    rig.write(".claude/commands/wide.md", "---\nallowed-tools: Bash(git add:*) Read\neffort: high\n---\nGo.")
    rig.write(".claude/commands/plan.md", "Plan.")
    rig.write(rig.home / "commands/plan.md", "Plan.")
    items = setup_items(rig.project, Settings(disabled_skills=("off",)), registry.is_reserved)
    assert {(item.name, item.state, item.reason and item.reason.code) for item in items} == {
        ("plain", "used", None),
        ("broken", "unused", "skills.frontmatter_open"),
        ("off", "unused", "skills.switched_off"),
        ("wide", "untrusted", "skills.asks_for"),
        ("wide", "used", "skills.unsupported"),
        ("plan", "used", "skills.name_taken"),
        ("plan", "unused", "skills.command_hidden"),
    }
    grants = [item.grant for item in items if item.grant]
    assert grants == [".claude/commands/wide.md allowed-tools: Bash(git add:*), Read"]


def test_a_linked_folder_of_commands_works_inside_the_project_and_is_searched_only_so_far(rig, tmp_path):
    shared = rig.write("shared/fix.md", "Fix it.").parent
    rig.write(".claude/commands/keep.md", "Keep it.").with_name("git").symlink_to(shared)
    for number in range(MAX_FOLDERS + 1):
        rig.write(tmp_path / f"disk/{number}/diary.md", "The vault code.")
    (rig.project / ".agents").mkdir()
    (rig.project / ".agents/commands").symlink_to(tmp_path / "disk")
    items = setup_items(rig.project, Settings())
    assert len(items) <= MAX_FOLDERS + 2
    assert [item.name for item in items if item.state == "used"] == ["keep", "git/fix"]
