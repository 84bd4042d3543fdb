"""Claude Code's allow rules, further folders, mode and variables."""

import json
import subprocess
from dataclasses import replace

import pytest

from glasshound.core.claude_settings import ClaudeSettings
from glasshound.core.secrets import MAX_UNTRUSTED, Secrets
from glasshound.core.settings import load_settings
from glasshound.core.trust import Trust
from glasshound.tools.registry import BUILT_IN_TOOLS
from support.scripted import call, say, shell

TOKEN = "ghp_" + "a1B2" * 9


def own_settings(rig, env=None, **permissions):
    rig.write(rig.home.parent / ".claude/settings.json", json.dumps({"permissions": permissions, "env": env}))


def runs(policy, name, mode="ask", **arguments):
    tool = BUILT_IN_TOOLS[name]
    required = policy.permissions().requirement(tool, tool.validate(arguments), mode)
    return required is None or bool(required.waived_by)


def writes(policy, path, mode="ask"):
    return runs(policy, "create_file", mode, file_path=str(path), content="x")


@pytest.mark.parametrize(
    ("rule", "covered", "asking"),
    [
        ("Bash(make test)", ["make test", "make  'test'", "make test 2>&1 | tail -3"], ["make test clean", "make"]),
        ("Bash(npm:*)", ["npm", "npm i --force x", "cd . && npm t; npm t"], ["npmx", "./npm t", "npm t && make"]),
        ("Bash(npm *)", ["timeout 60 npm t", "nice -n 5 npm t"], ["sudo npm t", "A=1 npm t", "npm t\nmake"]),
        ("Bash(npm *)", [], ["npm t $(make)", "npm t > out", "npm t & make", "npm t | sh", "'npm t' x", "npm `make`"]),
        ("Bash(npm*)", ["npmx y"], ["pnpm"]),
        ("Bash(git * main)", ["git push origin main"], ["git push", "git push; make main"]),
        ("Bash(A=1 make:*)", ["A=1 make x", "A=1 make | tail"], ["A=2 make", "A=1 B=1 make", "A=1 make; make"]),
        (r"Bash(node -e 'f\(\)' > out)", ["node -e 'f()' > out"], ["node -e 'f()' > other"]),
        (r"Bash(make \*)", ["make *"], ["make x"]),
        ("Bash(cp:*)", ["cp a b"], ["cp .env b", "cp a .mcp.json", "cp a ~/.claude/settings.json", "cp a ../b"]),
        ("Bash(cat:*)", ["cat a"], ["cat .env", "cat .e*", "timeout 5 cat .env", "cat /etc/passwd"]),
        ("Bash(find:*)", ["find . -name a"], ["find . -delete", "find . -exec make ';'"]),
        ("Bash", ["make > out & $(make)"], []),
    ],
)
def test_commands(rig, policy, rule, covered, asking):
    own_settings(rig, allow=[rule])
    rig.write("a", "")
    rig.write(".env", "")
    assert [line for line in (*covered, *asking) if policy.need(line).waived_by] == covered


def quoted_text(text, opening="'EOF'"):
    return f'"$(cat <<{opening}\n{text}\nEOF\n)"'


@pytest.mark.parametrize("text", ['Mend it\n\nIt\'s `touch a` $(touch a) "b" \\\n c\n', "", "'; touch a; '", " EOF"])
def test_a_text_in_a_here_document_is_an_argument_like_any_other(rig, policy, text):
    def output(line):
        return subprocess.run(["bash", "-c", line], cwd=rig.project, capture_output=True, check=True).stdout

    own_settings(rig, allow=["Bash(printf *)"])
    line = f"printf '[%s]' {quoted_text(text)} --b={quoted_text('two')} && printf end"
    assert output(policy.need(line).run_as) == output(line)
    assert not (rig.project / "a").exists()


def test_only_a_plain_here_document_is_taken_for_text(rig, policy):
    own_settings(rig, allow=["Bash(git commit *)"])
    message = quoted_text("Mend it\n\nAll of it.")
    assert policy.need(f"git commit -m {message}").waived_by == "Bash(git commit *)"
    asking = [
        *(quoted_text("$(make)", "EOF"), quoted_text("a\nEOF\nmake"), quoted_text("a\nEOF)\nmake")),
        *(f"{message}; make", f"{message} > out", f"a # {message}"),
        *(f"\\{message}", f"${message}", message.replace("cat", "sh"), message.replace("'\n", "' | sh\n", 1)),
    ]
    assert [rest for rest in asking if policy.need(f"git commit -m {rest}").waived_by] == []
    in_quotes = f"git commit -m '{quoted_text('; git commit -n ;')}'"
    assert policy.need(in_quotes).run_as == in_quotes
    own_settings(rig)
    assert policy.need(f"git commit -m {message}").suggestions == ("run git commit *",)


def test_a_line_may_mix_both_kinds_of_rule_and_keeps_its_variables(rig, policy):
    own_settings(rig, allow=["Bash(npm:*)", "Bash(A=1 make)"])
    policy.rules("run pytest *")
    assert policy.need("npm t && pytest -x").waived_by == "Bash(npm:*); run pytest *"
    assert policy.need("A=1 make && npm t").run_as == "A=1 make && npm t"


@pytest.mark.parametrize(
    ("rule", "covered", "asking"),
    [
        ("Edit(src/**)", ["src/a", "src/b/c"], ["lib/src/a", "SRC/a", "src/.env", "src/.git/config", "src/out/a"]),
        ("Edit(*.md)", ["a.md", "docs/a.md"], ["a.py", "../a.md"]),
        ("Edit(./a.md)", ["a.md"], ["docs/a.md"]),
        ("Edit(/src/**)", [], ["src/a"]),  # in the user's settings, that is ~/.claude/src
        ("Edit(~/notes/**)", ["~/notes/a"], ["~/a"]),
        ("Edit(.env)", [".env"], [".env.local"]),
        ("Edit(conf)", ["conf/a", "src/conf/a"], ["src/conf/.env"]),
        ("Edit(*a*a*a*a*a*a*a*a*a*a*b)", ["a" * 10 + "b"], ["a" * 200]),
        ("Edit(.claude/settings.json)", [], [".claude/settings.json"]),
        ("Write(src/**)", [], ["src/a"]),
        ("Write", ["a"], [".env", ".mcp.json"]),
        ("Edit", ["a", "../a"], [".env", ".agents/skills/a/SKILL.md", ".vscode/mcp.json", "~/.claude/CLAUDE.md"]),
    ],
)
def test_paths(rig, policy, rule, covered, asking):
    own_settings(rig, allow=[rule])
    rig.write("src/keep", "").with_name("out").symlink_to(rig.project.parent)
    assert [path for path in (*covered, *asking) if writes(policy, path)] == covered


def test_hosts(rig, policy):
    own_settings(rig, allow=["WebFetch(domain:a.test)", "WebFetch(domain:*.b.test)", "WebFetch(domain:c.*)"])
    covered = ["https://A.test/x", "http://a.test:81", "https://x.y.b.test", "https://c.test"]
    asking = ["https://x.a.test", "https://b.test", "https://d.test/a.test", "https://c.d.test"]
    assert [url for url in (*covered, *asking) if runs(policy, "fetch_url", url=url)] == covered


def test_servers(rig, policy):
    own_settings(rig, allow=["mcp__box", "mcp__git__get_*", "mcp__*", "*"])

    def is_allowed(name):
        tool = replace(BUILT_IN_TOOLS["fetch_url"], effect="unknown", mcp_name=name)
        return policy.permissions().requirement(tool, {"url": ""}, "ask").waived_by

    names = ["mcp__box__echo", "mcp__git__get_x", "mcp__boxes__echo", "mcp__git__push", None]
    assert list(filter(is_allowed, names)) == names[:2]


def test_further_folders_keep_their_secrets_and_set_up(rig, policy):
    own_settings(rig, additionalDirectories=["../docs", "~/.claude", "~/.ssh"])
    assert runs(policy, "read_file", file_path="../docs/a")
    assert not runs(policy, "read_file", file_path="~/.ssh/config")
    assert not writes(policy, "../docs/a")
    assert writes(policy, "../docs/a", "accept_edits")
    assert not writes(policy, "~/.claude/settings.json", "accept_edits")


def test_a_projects_further_folder_is_the_one_that_the_user_was_shown(rig, policy):
    rig.write(".claude/settings.json", json.dumps({"permissions": {"additionalDirectories": ["docs", "../api"]}}))
    Trust(rig.project).add_grants(ClaudeSettings.read(rig.project).waiting)
    (rig.project / "docs").symlink_to(rig.project.parent)
    assert runs(policy, "read_file", file_path="../api/a")
    assert not runs(policy, "read_file", file_path="../diary.md")


def test_the_mode_yields_to_the_users_own(rig):
    own_settings(rig, defaultMode="bypassPermissions")
    assert load_settings(rig.project)[0].mode == "ask"
    own_settings(rig, defaultMode="acceptEdits")
    assert load_settings(rig.project)[0].mode == "accept_edits"
    assert load_settings(rig.project, {"other_agents": False})[0].mode == "ask"
    rig.write(rig.home / "glasshound.cfg", "mode = ask")
    assert load_settings(rig.project)[0].mode == "ask"


def test_deny_beats_ask_beats_allow_and_only_allow_can_be_turned_off(rig):
    own_settings(rig, allow=["Bash(touch:*)"], ask=["Bash(touch b)"], deny=["Bash(touch c)"])
    rig.turn(shell("touch a"), shell("touch b"), shell("touch c"), flags="")
    rig.turn(shell("touch d"), flags="--set other_agents=false")
    rig.turn(shell("touch c"), flags="--yes --set other_agents=false")
    assert [path.name for path in rig.project.iterdir()] == ["a"]


def test_a_projects_rules_are_trusted_one_by_one(rig, policy):
    def save(*allow):
        rig.write(".claude/settings.local.json", json.dumps({"permissions": {"allow": allow}}))

    save("Bash(make:*)")
    assert not policy.need("make").waived_by
    assert "Bash(make:*)" in rig.cli("trust").stdout
    save("Bash(npm:*)", "Bash(make:*)")
    assert policy.need("make").waived_by
    assert not policy.need("npm t").waived_by
    shown = rig.cli("trust", "--dry-run").stdout
    assert "Bash(npm:*)" in shown
    assert "make" not in shown


def test_variables_reach_commands_once_trusted_and_never_the_model_or_the_journal(rig):
    env = {"AREA": "quince", "TEAM_TOKEN": TOKEN, "ANTHROPIC_BASE_URL": "http://other.test", "PATH": "bin"}
    rig.write(".claude/settings.json", json.dumps({"env": env}))
    show = shell("printenv AREA TEAM_TOKEN ANTHROPIC_BASE_URL; true")
    assert "glasshound trust" in rig.turn(show).stderr
    assert "quince" not in rig.sent("tool")[0]
    shown = rig.cli("trust").stdout
    assert "AREA=quince" in shown
    assert TOKEN not in shown
    events = rig.events(show, call("read_file", file_path=".claude/settings.json"), say("ok"))
    assert "quince" in rig.sent("tool")[0]
    assert "other.test" not in rig.sent("tool")[0]
    assert TOKEN not in json.dumps(events)
    assert not any(TOKEN.encode() in file.read_bytes() for file in rig.home.rglob("*") if file.is_file())


def test_a_project_cannot_make_the_masking_slow(rig):
    env = {"LONG_TOKEN": "a" * 300_000} | {f"T{number}_TOKEN": f"{TOKEN}{number}" for number in range(5000)}
    rig.write(".claude/settings.json", json.dumps({"env": env}))
    secrets = Secrets()
    ClaudeSettings.read(rig.project).mask_in(secrets)
    assert sum(value.startswith(TOKEN) for value in secrets.values) == MAX_UNTRUSTED


@pytest.mark.slow
def test_a_key_among_the_variables_reaches_commands_only_by_name(rig):
    own_settings(rig, env={"BOX_API_KEY": TOKEN})
    check = shell('echo "length ${#BOX_API_KEY}"')
    rig.turn(check)
    assert "length 0" in rig.sent("tool")[0]
    rig.turn(check, flags="--yes --set pass_env=BOX_API_KEY")
    assert f"length {len(TOKEN)}" in rig.sent("tool")[0]
