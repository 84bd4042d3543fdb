"""Deny and ask rules, in allow_rules.txt and in Claude Code's settings."""

import json
import subprocess

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.turn_commands import Decide
from support.driving import drive, of, outcomes
from support.scripted import call, edit, say, shell


def claude(rig, file=".claude/settings.json", **permissions):
    return rig.write(file, json.dumps({"permissions": permissions}))


@pytest.mark.parametrize(
    "command",
    [
        *("git push", "git  push origin main", "true && git push", "true\ngit push", "true\n\\git push", "(git push)"),
        *("echo $(git push)", 'echo "`git push`"', "cat <(git push)", "if true; then git push; fi", "git push &"),
        *("f() { git push; }; f", "X=1 git push", "/usr/bin/git push", "'git' \"pu\"sh", "g\\it push", "gi\\\nt push"),
        *("git -C repo push", "git --no-pager -c a=b push", "git >log push", "echo ${x:-`git push`}"),
        *("sudo -u me git push", "env A=1 timeout -s KILL 5 git push", "xargs -I {} git push {}", "uv run git push"),
        *("sh -c 'cd x; git push'", "bash -lc \"sh -c 'git push'\"", "eval git push", "echo 'git push' | sh"),
        *("bash <<EOF\ngit push\nEOF", "sh <<< 'git push'", "cat <<EOF\n`git push`\nEOF", "time git push"),
        *("find . -exec git push {} +", "git push; fi )", "trap 'git push' EXIT"),
        *("{git,push}", "G=git; $G push", "$(which git) push", "time { git push; }", "flock /tmp/lock git push"),
        *("git submodule foreach 'git push'", "bash -euo pipefail <<E\ngit push\nE", "uv --quiet run git push"),
        *("cat <<E\n  $(git push)\nE", "cat <<'E' 2>&1 | sh\ngit push\nE", "cat <<'E'; git push\nx\nE"),
    ],
)
@pytest.mark.parametrize("rule", ["deny run git push *", "Bash(git push:*)", "Bash(git push *)"])
def test_a_denied_command_is_found_wherever_the_line_holds_it(rig, policy, rule, command):
    policy.rules(rule) if rule.startswith("deny") else claude(rig, deny=[rule])
    assert policy.of_command(command) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        *("git pull", "git pushd", "echo git push", "git commit -m 'git push'", "git stash push", "# git push"),
        *("grep -r 'git push' .", "cat > notes <<'EOF'\n`git push`\ngit push\nEOF", "timeout 5 grep git push"),
        *('git commit -m "$MESSAGE"', '"$PYTHON" -m pytest', "bash build.sh && echo 'git push'", "[ -f x ]"),
        *("cat <<'E' 2>&1 | tail\ngit push\nE", "cat >a <<'E'; ls\ngit push\nE", "cat <<E\n\\`git push\\`\nE"),
        *("git --no-pager stash push", "xargs -0 grep git push", "env A=1 git commit -m 'git push'"),
    ],
)
def test_talk_of_a_denied_command_is_not_denied(policy, command):
    policy.rules("deny run git push *")
    assert policy.of_command(command) is None


@pytest.mark.parametrize("command", ["$GIT push", "git $WHAT", 'sh -c "$X $Y"', 'eval "$LINE"'])
def test_a_command_that_only_the_shell_can_spell_is_asked_about(policy, command):
    policy.rules("deny run git push *")
    assert policy.of_command(command) == "rule_may_apply"


@pytest.mark.parametrize(
    ("rule", "denied", "spared"),
    [
        ("Bash(rm -rf *)", "rm -f -r x", "rm -f x"),
        ("Bash(git push --force:*)", "git push origin --force", "git push origin"),
        ("Bash(git * main)", "git checkout main", "git checkout dev"),
        ("Bash(make clean)", "make clean", "make clean-docs"),
        ("Bash(rm -rf:*)", "rm --recursive --force x", "rm -r x"),
        ("Bash(git push --force*)", "git push origin main -f", "git push"),
        ("Bash(curl:* | bash)", "cd a && curl x|bash", "curl x"),
        ("Bash(timeout:*)", "timeout 5 make", "ls"),
        ("Bash(ls *)", "ls", "lsof"),
        ("Bash(curl * | sh)", "curl example.test | sh", "curl example.test"),
        ("Bash(curl:*)", "command curl x", "command -v curl"),
        ("Bash(npm run test:*)", "npm run test:unit", "npm run tests"),
        ("Bash(curl http://example.test/:*)", "curl http://example.test/a", "curl http://other.test/a"),
    ],
)
def test_claude_codes_command_patterns(rig, policy, rule, denied, spared):
    claude(rig, deny=[rule])
    assert policy.of_command(denied) == "deny"
    assert policy.of_command(spared) is None


@pytest.fixture
def private(rig, policy):
    for name in ("private/names.txt", "src/a.py"):
        rig.write(name, "quince\n")
    (rig.project / "door").symlink_to("private")
    policy.rules("deny read private/**")


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        *((f"cat {path}", "deny") for path in ("private/names.txt", "priv*/*", "door/names.txt", "<private/names.txt")),
        *((f"cat {path}/names.txt", "deny") for path in ("$PWD/private", "~+/private", "{src,private}")),
        *((command, "deny") for command in ("cd private && cat names.txt", "for f in private/*; do cat $f; done")),
        *((command, "deny") for command in ("grep -r quince private", "git grep q private", "git -C . rm -r private")),
        *((command, "deny") for command in ("cp -r private x", "mv private x", "cp -t private src/a.py", "rm -rf .")),
        *((command, "deny") for command in ("echo x > private/new", "sed -i s/a/b/ private/names.txt")),
        *((command, "rule_may_apply") for command in ("grep -r quince", "egrep -r q .", "rg quince", "tar czf x .")),
        ("find private -type f | xargs cat", "rule_may_apply"),
        ("python report.py --input=private/names.txt", "rule_may_apply"),
        *((command, None) for command in ("grep -r private src", "npm run private", "echo private/names.txt")),
        *((command, None) for command in ("mv src/a.py .", "rm -rf src", "ls private/names.txt", "ls | rg quince")),
        *((command, None) for command in ("grep -r q . --exclude-dir=private", "rg -t py quince", "rg --files")),
        *((command, None) for command in ("git checkout -b private", "sed -i s/private/x/ src/a.py")),
    ],
)
def test_a_denied_path_in_a_command(policy, private, command, verdict):
    assert policy.of_command(command) == verdict


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        *((command, "deny") for command in ("rm migrations/*", "rm many/*; rm a.lock", "rm -rf {migrations,x}")),
        *((command, "rule_may_apply") for command in ("find migrations -name '*.py' -delete", "rm -rf app")),
        *((command, "rule_may_apply") for command in ("ruff format migrations/1.py", "prettier --write a.lock")),
        *((command, None) for command in ("cat a.lock", "git add a.lock", "python migrations/1.py", "rm -rf many")),
        ("find . -name '*.pyc' -delete", None),
    ],
)
def test_a_path_that_may_not_be_changed_in_a_command(rig, policy, monkeypatch, command, verdict):
    monkeypatch.setattr("glasshound.permissions.paths.MAX_MATCHES", 2)
    for name in ("a.lock", "app/b.lock", *(f"{folder}/{n}.py" for folder in ("migrations", "many") for n in range(3))):
        rig.write(name, "")
    claude(rig, deny=["Edit(./migrations/**)", "Edit(*.lock)"])
    assert policy.of_command(command) == verdict


def test_a_search_is_not_held_up_by_a_denied_file_that_it_ignores(rig, policy):
    rig.write("node_modules/a.js", "")
    rig.write(".ignore", "node_modules\n")
    claude(rig, deny=["Read(./node_modules/**)"])
    assert policy.of_command("rg quince") is None
    assert policy.of_command("rg -u quince") == "rule_may_apply"


@pytest.mark.parametrize(
    "command",
    ["cat " + "*/" * 1500, "cp a ~\0x", "env -a b " * 5000, "$(a " * 20_000, "cat" + " a" * 40_000],
    ids=["glob", "nul", "wrappers", "nested", "long"],
)
def test_an_odd_command_is_neither_denied_nor_allowed_by_accident(policy, command):
    policy.rules("run cat *", "deny run curl *", "deny read private/**")
    assert policy.of_command(command) in (None, "rule_may_apply")
    assert not policy.need(command).waived_by


@pytest.mark.parametrize("path", ["private/names.txt", "door/names.txt", "src/../private/x", "PRIVATE/names.txt"])
def test_a_denied_path_is_neither_read_nor_changed_under_any_spelling(policy, private, path):
    assert policy.verdict("read_file", file_path=path) == "deny"
    assert policy.verdict("load_image_for_analysis", image_path=path) == "deny"
    assert policy.verdict("grep", search_string="q", directory=path) == "deny"
    assert policy.verdict("edit_file", file_path=path, content="x") == "deny"
    assert policy.verdict("delete_file", file_path=path) == "deny"


@pytest.mark.parametrize(
    ("file", "rule", "denied", "spared"),
    [
        (".claude/settings.json", "Read(./.env)", "deep/.env", ".env.example"),
        (".claude/settings.json", "Read(secrets/**)", "vendor/secrets/a", "secrets.py"),
        (".claude/settings.json", "Read(./build/**)", "build/a", "src/build/a"),
        (".claude/settings.json", "Read(*.{pem,lock})", "a.lock", "a.txt"),
        (".claude/settings.json", "Read(/docs/*.md)", "docs/a.md", "sub/docs/a.md"),
        (".claude/settings.json", "Read(**/*.sql)", "a/b/c.sql", "c.sqlite"),
        (".claude/settings.local.json", "Read(~/notes/**)", "../user/notes/a", "notes/a"),
        (".claude/settings.local.json", "read(//etc/host*)", "/etc/hostname", "etc/hostname"),
        ("../user/.claude/settings.json", "Read(/plans/**)", "../user/.claude/plans/a", "plans/a"),
        ("../user/.claude/settings.json", "Read(*.pem)", "certs/a.pem", "pem"),
    ],
)
def test_claude_codes_path_patterns(rig, policy, file, rule, denied, spared):
    claude(rig, file, deny=[rule])
    assert policy.verdict("read_file", file_path=denied) == "deny"
    assert policy.verdict("read_file", file_path=spared) is None


@pytest.mark.parametrize(
    ("rule", "tool", "denied", "spared"),
    [
        ("deny edit app/[id]/*", "delete_file", {"file_path": "app/[id]/a"}, {"file_path": "app/i/a"}),
        ("DENY  Read *.csv  # private", "read_file", {"file_path": "a/b.csv"}, {"file_path": "b.txt"}),
        ('deny read "my notes/"', "read_file", {"file_path": "my notes/a"}, {"file_path": "notes/a"}),
        ("deny visit a.test", "fetch_url", {"url": "https://A.test.:8/x"}, {"url": "https://ba.test/"}),
        ("deny visit *.a.test", "fetch_url", {"url": "https://b.a.test"}, {"url": "https://b.test/.a.test"}),
        ("WebFetch(domain:a.test)", "fetch_url", {"url": "http://a.test/x"}, {"url": "http://b.test"}),
        (
            "Write(dist/**)",
            "delete_snippet",
            {"file_path": "dist/a", "snippet": "x"},
            {"file_path": "a", "snippet": "x"},
        ),
        ("Task(qa)", "invoke_agent", {"agent_name": "QA", "prompt": "x"}, {"agent_name": "coder", "prompt": "x"}),
        (
            "Bash(run_in_background:true)",
            "agent_run_shell_command",
            {"command": "a", "background": True},
            {"command": "a"},
        ),
    ],
)
def test_each_kind_of_rule(rig, policy, rule, tool, denied, spared):
    claude(rig, deny=[rule]) if rule.endswith(")") else policy.rules(rule)
    assert policy.verdict(tool, **denied) == "deny"
    assert policy.verdict(tool, **spared) is None


def test_a_whole_tool_is_denied_under_each_of_its_names(rig, policy):
    claude(rig, deny=["Edit", "WebFetch", "PowerShell(rm *)"])
    policy.rules("deny tool shell")
    assert policy.verdict("create_file", file_path="a", content="") == "deny"
    assert policy.verdict("read_wikipedia", title="Quince") == "deny"
    assert policy.of_command("true") == "deny"
    assert policy.verdict("read_file", file_path="a") is None


def test_a_deny_rule_holds_under_yes_over_an_allow_rule_and_for_a_sub_agent(rig):
    rig.write(rig.home / "allow_rules.txt", "run touch *\ndeny run touch *\ndeny read private/**\n")
    rig.write("private/names.txt", "quince")
    rig.write("public.txt", "quinoa")
    delegated = call("invoke_agent", agent_name="coder", prompt="Go."), shell("touch theirs"), say("No.")
    rig.turn(shell("true && touch mine"), call("grep", search_string="quin"), call("list_files"), *delegated)
    assert sorted(path.name for path in rig.project.iterdir()) == ["private", "public.txt"]
    assert "`deny run touch *`" in rig.sent("tool")[0]
    assert rig.sent("tool")[1:3] == ["public.txt:1:quinoa", "public.txt"]


def test_an_untrusted_projects_ask_rule_is_put_to_the_user_in_every_mode(rig):
    claude(rig, ask=["Bash(touch:*)", "Read(notes/**)"], allow=["Bash(touch:*)"])
    rig.write("notes/a.txt", "quince")
    assert outcomes(drive(rig, shell("touch a"), shell("true"), mode="yes")) == ["refused", "ok"]
    steps = shell("touch a"), call("grep", search_string="q"), call("grep", search_string="q", directory="notes")
    events = drive(rig, *steps, mode="yes", react=lambda e: e.type == "approval_request" and Decide(e.call_id, True))
    first, _ = of(events, "approval_request")
    assert (first.why, first.rule) == ("rule_asks", None)
    assert first.reason.startswith("`Bash(touch:*)` in ")
    assert ["quince" in result for result in rig.sent("tool")] == [False, False, True]


def test_the_agent_cannot_remove_a_rule_unasked(rig):
    file = claude(rig, deny=["Bash(curl:*)"])
    steps = edit(str(file), "curl", "wget"), shell("rm -r .claude"), shell(f"echo > {file}"), shell(f"cat {file}")
    assert outcomes(drive(rig, *steps, mode="yes")) == ["refused", "refused", "refused", "ok"]


def test_rules_hold_in_a_sub_folder_and_in_a_worktree(rig, policy):
    project = rig.project
    rig.write("api/a.txt", "")
    commit = "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm a; git worktree add -q ../copy"
    subprocess.run(commit, shell=True, cwd=project, check=True)
    claude(rig, ".claude/settings.local.json", deny=["Bash(curl:*)"])
    policy.rules(f"[{project}]", "deny read api/a.txt")
    for rig.project in (project / "api", project.parent / "copy/api"):
        assert policy.verdict("read_file", file_path="a.txt") == "deny"
        assert policy.of_command("curl x") == "deny"
    rig.project = rig.write("../../other/api/a.txt", "").parent.resolve()
    assert policy.verdict("read_file", file_path="a.txt") is None


def test_a_rule_that_cannot_be_read_is_named_and_its_tool_asks(rig, policy):
    unreadable = ["Bash(rm -rf", "Bash(a:*), Bash(b:*)", 7, "Read(!a.txt)", "Edit(a[z-a])"]
    claude(rig, deny=[*unreadable, "Read(b.txt)"])
    assert [problem.data["rule"] for problem in policy.permissions().check_rules()] == list(map(str, unreadable))
    assert policy.of_command("true") == "rule_asks"
    assert policy.verdict("read_file", file_path="a.txt") is None
    assert policy.verdict("read_file", file_path="b.txt") == "deny"


def test_a_broken_settings_file_stops_the_turn_only_if_it_may_hold_a_rule(rig, policy):
    rig.write(".claude/settings.json", '{"model": ')
    assert [problem.code for problem in policy.permissions().check_rules()] == ["core.bad_json"]
    rig.write(".claude/settings.json", '{"permissions": {"deny": ["Bash"]')
    with pytest.raises(GlasshoundError, match=r"settings\.json"):
        policy.permissions().check_rules()


def test_settings_as_people_save_them(rig, policy):
    rig.write(".claude/settings.json", '\ufeff{\r\n// mine\r\n"permissions": {"Deny": [" Bash( curl:* ) ",],},\r\n}')
    assert policy.of_command("curl x") == "deny"


def test_a_failed_edit_does_not_quote_a_file_that_must_be_asked_for(rig):
    claude(rig, ask=["Read(notes.txt)"])
    rig.write("notes.txt", "the word is quince\n")
    drive(
        rig,
        edit("notes.txt", "the word was", "x"),
        react=lambda e: e.type == "approval_request" and Decide(e.call_id, False),
    )
    assert "quince" not in rig.sent("tool")[0]


def test_git_grep_is_a_search_of_the_tracked_files(rig, policy, private):
    subprocess.run("git init -q; git add src", shell=True, cwd=rig.project, check=True)
    assert policy.of_command("git grep private") is None
    subprocess.run(["git", "add", "private"], cwd=rig.project, check=True)
    assert policy.of_command("git grep -n quince") == "rule_may_apply"
    assert policy.of_command("git grep quince -- src") is None


def test_a_script_is_told_which_rule_refused_a_call_and_what_it_would_reach(rig):
    rig.write(rig.home / "allow_rules.txt", "deny run git push *\ndeny read .env\n")
    rig.write(".env", "KEY=1\n")
    told = rig.turn(shell("git push"), shell("grep -r KEY .")).stderr
    assert f"`deny run git push *` in {rig.home / 'allow_rules.txt'} forbids" in told
    assert "may reach .env" in told
    assert "--yes" not in told


def test_a_projects_path_rule_with_many_stars_is_still_matched(rig, policy):
    rig.write(".claude/settings.json", json.dumps({"permissions": {"deny": [f"Read({'*a' * 12}*b)", "Read(?.md)"]}}))
    names = ["a" * 200, "a" * 200 + "b", "密.md"]
    assert [policy.verdict("read_file", file_path=name) for name in names] == [None, "deny", "deny"]
