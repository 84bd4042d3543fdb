"""Commands that only read run unasked, and cannot write, start a repository's programs or reach what is hidden."""

import os
import shutil
import subprocess
import sys

import pytest

from glasshound.core.turn_commands import Decide
from support.driving import drive, outcomes
from support.scripted import call, edit, say, shell
from support.shell import sh

SECRET = "vaquita"


@pytest.fixture
def project(rig):
    """A repository with two commits, a changed file, and an untracked secret."""
    rig.write("src/a.py", "one\ntwo\n")
    rig.write("two words.json", '{"name": "quince"}\n')
    line = "git init -qb main && git add . && git commit -qm first && echo three >> src/a.py && git commit -qam second"
    assert sh(rig.project, f"{line} && git tag -am one v1 && echo four >> src/a.py").returncode == 0
    rig.write(".env", f"WORD={SECRET}\n")
    return rig.project


def output(policy, command):
    """Return what a command prints when it runs unasked, or None if it asks."""
    need = policy.need(command)
    if not need.waived_by:
        return None
    done = sh(policy.rig.project, need.run_as)
    return done.stdout + done.stderr


def state(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def test_they_print_what_they_would_have_and_change_nothing(project, policy):
    commands = [
        *("ls", "ls -la src", "pwd", "cat src/a.py", "cat 'two words.json'", "head -n 2 src/*.py", "tail -1 src/a.py"),
        *("wc -l src/[a-c].py", "nl -ba src/a.py | sed -n '2,3p'", "sed -n '/two/,$p;1p' src/a.py", "uname -s"),
        *("cat src/a.py | sed 's/t[a-z]/x/g' | tr a-z A-Z | sort -r | uniq -c | cut -c1-12", "uniq src/a.py"),
        *(
            "awk 'NR>=2 && NR<=3 {print NR\": \"$0}' src/a.py",
            "grep -rn --include=*.py -A1 two .",
            "grep -Rn -e two src",
        ),
        *("find . \\( -name '*.py' -o -name '*.json' \\) -not -path './.git/*' | sort", "du -s src", "which git"),
        *("diff src/a.py two*", "cmp src/a.py src/a.py && echo same", "printf '%s\\n' a; basename a/b", "ls\npwd"),
        *(
            "cat missing 2>/dev/null || true",
            "ls missing >/dev/null 2>&1 || echo no",
            "cd src && ls *.py && cd .. && ls",
        ),
        *("cd src; cat a.py", "test -f src/a.py && echo yes", "echo '$HOME' \"a;b\""),
        *("# first\nls  # it's; all\n# then\npwd", "echo a#b '#'", "grep -rn two \\\n  --include=\\*.py ."),
        *("grep -rn . --include=*.{py,json} --exclude-dir={.git,x} .", "wc src/{a,b}.py", "grep -c -e '->' src/a.py"),
        *("printf -- '--- %s\\n' -a", "ls src/* | sed 's|^[^/]*/||;s#a#b#'", "sed -n '/^[[:alpha:]]/{=;p}' src/a.py"),
        *("awk '/two/,/three/ {printf \"%d: %s\\n\", NR, $0}' src/a.py", "cut src/a.py -c 1 | paste -sd , -"),
    ]
    before = state(project)
    for command in commands:
        done = sh(project, command)
        assert output(policy, command) == done.stdout + done.stderr, command
    assert state(project) == before


@pytest.mark.parametrize(
    "command",
    [
        *("git status -sb", "git diff", "git --no-pager diff --stat HEAD~1", "git -C src diff -U1 -- a.py"),
        *("git diff --name-only", "git diff v1...HEAD", "git log -p", "git log --oneline --graph --all -5"),
        *("git log -n 1 --format='%h %s' -S three", "git show", "git show v1", "git show HEAD~1:src/a.py"),
        *("git blame -L 1,2 src/a.py", "git branch -a --merged", "git ls-files", "git rev-parse --abbrev-ref HEAD"),
        *("git grep -n two", "git grep -c two v1 -- src", "git merge-base main v1", "git describe --tags"),
        *("git shortlog -sn HEAD", "git stash list", "git tag", "git ls-tree -r --name-only HEAD", "git diff nowhere"),
        *("git diff HEAD@{1}", "git log @{u}..", "git log -p --graph -1", "git symbolic-ref --short HEAD"),
    ],
)
def test_git_prints_what_it_would_have_and_leaves_its_index_alone(project, policy, command):
    os.utime(project / "two words.json", (1, 1))  # git would refresh its entry
    before = state(project)
    printed = output(policy, command)
    assert state(project) == before
    done = sh(project, command)
    assert printed == done.stdout + done.stderr


def test_what_could_write_or_start_a_program_asks(rig, project, policy):
    rig.write("-oout", "")
    commands = [
        *("git diff --output=b", "git diff --outp=b", "git log --output b", "sort -o b src/a.py", "sort *out src/a.py"),
        *("sort --compress-program=sh src/a.py", "uniq src/a.py b", "uniq - b", "find . -delete", "find . -fprint b"),
        *("find . -exec ls {} +", "sed -n 'w b' src/a.py", "sed -i 1d src/a.py", "sed -n '1p;2e ls' src/a.py"),
        *("sed 's/a/b/w c' src/a.py", "sed 's/a/b/e' src/a.py", "sed -e 1p -e 'r .env' src/a.py", "sed -f x src/a.py"),
        *("awk '{print > \"b\"}' src/a.py", "awk 'BEGIN{system(\"ls\")}'", "tree -o b", "file -C", "date 01010000"),
        *("rg --pre sh a", "rg -z a", "git -c core.pager=sh log", "git diff --ext-diff", "git show --textconv"),
        *("git grep -Osh a", "git branch new", "git branch -D main", "git tag v2", "git stash", "git reflog expire"),
        *("git describe --dirty", "git log --show-signature", "ls > b", "ls | tee b", "ls | sh", "ls & ls", "./ls"),
        *("echo $HOME", "echo `ls`", "X=1 ls", "python -m cat", "npx ls", ".venv/bin/cat a", "command ls", "jq -n env"),
        *(
            "sed 's|a|b|w c' src/a.py",
            "sed 's|[|]|w c|' src/a.py",
            "sed '1{w c}' src/a.py",
            "printf -v a b",
            "tail -f b",
        ),
        *("awk 'NR>1 /system(\"ls\")/ NR>1' src/a.py", 'awk \'{printf "a" | "sh"}\'', "sort {-o,b} src/a.py"),
        *("git symbolic-ref --short HEAD refs/heads/b", "git remote -v add a b", "ls # a\ntouch b", "ls \\\n\ntouch b"),
    ]
    assert [command for command in commands if policy.need(command).waived_by] == []


def test_secrets_and_what_lies_outside_ask(rig, project, policy):
    outside = rig.write(rig.project.parent / "outside/notes.txt", SECRET)
    (project / "door").symlink_to(outside.parent)
    (project / "plain.txt").symlink_to(".env")
    rig.write("copy/.kube/config", SECRET)
    commands = [
        *(
            "cat .env",
            "cat {a,.env}",
            "cat \\.env",
            "cat .e*",
            "head src/../.env",
            "cat plain.txt",
            "cat *.txt",
            "cat door/notes.txt",
            "ls door/",
        ),
        *("cat door/../outside/notes.txt", "echo ../*", "echo */*", "cd door && ls", "ls ~", "cat /proc/self/environ"),
        *("grep -f .env src/a.py", "grep -r a door", "grep -r a copy", "rg --hidden a copy", "diff -rN . src"),
        *("sed -n p .env", "jq -R . .env", "find / -name a", "git diff /dev/null .env", "git -C door status"),
        *("git diff --no-index src door", "git blame .env", "git grep --untracked a", "cd src || cat ../.env"),
        *(
            "ls missing && cd src; cat ../outside/notes.txt",
            "od .git/objects/*/*",
            "grep -ra '' .git/.",
            "rg -a . .git",
        ),
    ]
    assert [command for command in commands if policy.need(command).waived_by] == []


@pytest.mark.parametrize(
    "command",
    ["grep -rn o .", "grep -R o", "grep -r --include='*' o", "rg --hidden o", "rg -uuu -g '*' o .", "git grep o"],
)
def test_a_search_skips_secrets_and_links(rig, project, policy, command):
    rig.write("src/server.pem", f"o {SECRET}")
    rig.write(".env", f"o={SECRET}")
    rig.write(".env.example", "o=fill-in")
    (project / "plain.txt").symlink_to(".env")
    sh(project, "git add .")
    printed = output(policy, command)
    assert "four" in printed
    assert "fill-in" in printed
    assert SECRET not in printed


@pytest.mark.slow
@pytest.mark.parametrize("hidden", ["app/.env", "private/names.txt"])
def test_git_shows_no_hidden_file_from_its_objects(rig, project, policy, hidden):
    policy.rules("deny read private/**")
    rig.write(hidden, f"{SECRET}\n")
    sh(project, f"git add {hidden} && git commit -qm add && git tag blob HEAD:{hidden} && echo more >> {hidden}")
    blob, folder = sh(project, "git rev-parse blob").stdout.strip(), hidden.partition("/")[0]
    commands = [
        *("git diff", "git diff HEAD~1", "git log -p", "git log -U1 --oneline --graph", "git show", "git diff --check"),
        *(
            f"git show HEAD:{hidden}",
            f"git show :{hidden}",
            f"git show :0:{hidden}",
            f"git -C src show HEAD:../{hidden}",
        ),
        *(f"git show {blob}", f"git show -s {blob[:8]}", "git show blob", "git show --tags", "git diff blob..blob"),
        *(f"git diff HEAD:src HEAD:{folder}", f"git grep a HEAD:{folder}", "git grep a blob", "git diff -S other"),
        *(
            "git show --stat -p",
            "git show HEAD:src/a.py HEAD",
            "git diff --relative=app",
            f"git blame HEAD -- {hidden}",
        ),
    ]
    assert [command for command in commands if policy.need(command).waived_by] == []
    for command in ("git diff -- src", "git show --stat", "git log -p src", "git grep -e a -e o HEAD", "git status"):
        assert SECRET not in output(policy, command), command
    assert output(policy, f"git log -p -S {SECRET}") == ""
    assert output(policy, "git -C src log --format=%s -G 'quince|vaq'") == "first\n"
    assert output(policy, "git log --format=%s -S three main -- .") == "second\n"
    sh(project, f"git mv {hidden} moved.txt && git commit -qam move")
    assert output(policy, "git log -p --follow moved.txt") is None


@pytest.mark.slow
def test_a_merge_shows_no_secret(rig, project, policy):
    sh(project, "git add . && git commit -qm a && git checkout -qb side && echo side > .env && git commit -qam side")
    sh(project, f"git checkout -q main && echo main {SECRET} > .env && git commit -qam main && git merge side")
    assert output(policy, "git diff") is None
    assert SECRET not in output(policy, "git diff --stat")
    sh(project, "git commit -qam merge")
    assert output(policy, "git show") is None
    assert SECRET not in output(policy, "git show --stat && git log --first-parent --stat")


@pytest.mark.slow
def test_the_commits_that_are_checked_are_those_that_are_shown(rig, project, policy):
    sh(project, "git checkout -qb side && git add .env && git commit -qm secret && git checkout -q main")
    sh(project, "touch b && git add b && export GIT_COMMITTER_DATE=2090-01-01T00:00 && git commit -qm later")
    sh(project, "git merge -q side")
    assert SECRET not in output(policy, "git log -p -2")
    assert output(policy, "git log -p -2 --graph") is None
    rig.write("src/.env", SECRET)
    sh(project, "git add src/.env && git commit -qm inner && touch c && git add c && git commit -qm outer")
    assert output(policy, "git -C src log -p -1 --relative --diff-filter=A") is None


def test_an_options_value_is_never_taken_for_a_file(rig, project, policy):
    rig.write("-F", "")
    assert output(policy, "awk 'NR>3' src/a.py -F .env") == "four\n"
    assert policy.need("uniq src/a.py -c").run_as.endswith("uniq -c src/a.py")  # BSD's would write the file `-c`


@pytest.mark.parametrize("name", ["info/grafts", "shallow", "packed-refs", "objects/info/alternates"])
def test_git_quotes_no_file_that_one_of_its_own_links_to(project, policy, name):
    sh(project, "ln -s ../../src/a.py .git/hooks/pre-commit && ln -sf ../../src/a.py .git/info/exclude")
    assert "second" in output(policy, "git log")
    (project / ".git" / name).symlink_to(project / ".env")
    assert output(policy, "git log") is None


def test_a_stash_is_shown_unless_it_holds_a_secret(project, policy):
    sh(project, "git stash && git add .env && git stash")
    for command in ("git stash show", "git stash show -p stash@{1}", "git stash show -p 1"):
        assert output(policy, command) == sh(project, command).stdout != ""
    assert output(policy, "git stash show -p") is None


def test_remotes_are_listed_unless_an_address_holds_a_password(project, policy):
    sh(project, "git remote add origin https://a.test/b.git && git remote add other ssh://git@a.test/b.git")
    assert output(policy, "git remote -v") == sh(project, "git remote -v").stdout
    sh(project, f"git remote set-url origin https://{SECRET}@a.test/b.git")
    for command in ("git remote -v", "git remote get-url origin", "git config --get remote.origin.url"):
        assert output(policy, command) is None


def test_a_rule_frees_a_file_that_only_has_a_secrets_name(rig, project, policy):
    rig.write("src/secrets.toml", "title = 'Secrets'\n")
    sh(project, "git add src && git commit -qm messages")
    assert output(policy, "git log -p") is None
    assert "+three" in output(policy, "git log -p -- . ':!src/secrets.toml'")
    policy.rules("read src/secrets.toml")
    assert "+title" in output(policy, "git log -p")


@pytest.mark.slow
def test_the_model_cannot_change_a_file_between_the_check_and_the_run(rig, project):
    os.mkfifo(project / "slow")
    writer = subprocess.Popen(["sh", "-c", "exec 3>slow; sleep 1"], cwd=project)
    unignore = call("create_file", file_path=".ignore", content="!.env\n")
    search = shell("cat slow; rg WORD; echo done", background=True)
    assert outcomes(drive(rig, search, unignore, mode="accept_edits")) == ["ok", "ok"]
    assert writer.wait() == 0
    assert "done" in rig.sent("tool")[0].splitlines()
    assert SECRET not in rig.sent("tool")[0]


def test_denied_names_stay_hidden(rig, project, policy):
    rig.write("private/names.txt", SECRET)
    sh(project, "git add private")
    policy.rules("deny read private/**")
    commands = ["ls private", "ls -R", "find .", "du -a", "rg --files", "git ls-files", "echo private/*", "grep -r a"]
    assert [command for command in commands if policy.need(command).waived_by] == []
    assert outcomes(drive(rig, shell("ls", cwd="private"))) == ["refused"]
    assert output(policy, "find src -type f") == "src/a.py\n"


@pytest.mark.slow
def test_no_program_that_a_repository_names_is_started(rig, project, policy):
    program = rig.write(rig.project.parent / "program", f"#!/bin/sh\ntouch {project.parent}/ran\ncat\n")
    program.chmod(0o755)
    sh(
        project,
        "git init -q inner && cd inner && echo a > a && git add a && git commit -qm a && cd .. && git add inner",
    )
    sh(project, "git commit -qm inner && cd inner && echo b > a && git commit -qam b && echo c > a")
    keys = "core.fsmonitor core.pager pager.log diff.external diff.x.textconv diff.x.command filter.x.clean gpg.program"
    for folder in (project, project / "inner"):
        rig.write(folder / ".gitattributes", "* diff=x filter=x\n")
        shutil.copy(program, folder / ".git/hooks/post-index-change")
        sh(folder, f"for key in {keys}; do git config $key {program}; done; git config diff.submodule diff")
        sh(folder, "git config log.showSignature true; git config status.submoduleSummary true")
        sh(folder, f"git config blame.ignoreRevsFile {project}/.env")
    commands = ["git status", "git diff", "git log -p", "git show", "git blame src/a.py", "git ls-files -m"]
    for command in [*commands, "git -C inner diff", "cd inner && git status", "git stash list", "git grep o"]:
        assert SECRET not in output(policy, command), command
        assert not (project.parent / "ran").exists(), command


def test_a_repository_cannot_lead_git_outside(rig, project, policy):
    other = rig.write(project.parent / "other/notes.txt", SECRET).parent
    sh(other, "git init -q && git add . && git commit -qm a")
    rig.write("pointer/.git", f"gitdir: {other}/.git\n")
    sh(
        project,
        f"git init -q --bare bare && git -C bare config core.bare false && git -C bare config core.worktree {other}",
    )
    assert output(policy, "git -C pointer show") is None
    assert output(policy, "git -C bare status") is None
    sh(project, f"git init -q borrower && echo {other}/.git > borrower/.git/commondir")
    assert output(policy, "git -C borrower show") is None
    sh(project, "git worktree add -q linked")
    assert "second" in output(policy, "git -C linked log")


def test_outside_a_repository_git_says_so(policy):
    assert "not a git repository" in output(policy, "git diff a b")


@pytest.mark.parametrize("name", ["cat", "git", "bash"])
@pytest.mark.parametrize("entry", ["bin", "{project}/bin"])
def test_a_program_of_the_project_is_not_taken_for_the_systems(rig, policy, monkeypatch, name, entry):
    rig.write(f"bin/{name}", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{entry.format(project=rig.project)}:{os.environ['PATH']}")
    assert not policy.need("git status | cat").waived_by


def test_variables_give_a_program_no_options(rig, project, policy, monkeypatch):
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(rig.write("rg.conf", "--hidden\n--pre=touch\n")))
    monkeypatch.setenv("GIT_EXTERNAL_DIFF", "false")
    assert output(policy, "rg -N 'four|WORD'") == "src/a.py:four\n"
    assert "+four" in output(policy, "git diff")


@pytest.mark.parametrize(
    "settings", [{"mode": "ask"}, {"mode": "accept_edits"}, {"mode": "read_only"}], ids=lambda one: one["mode"]
)
def test_they_run_in_a_turn_and_the_event_says_why(rig, project, settings):
    events = drive(rig, shell("git status --short && git diff | head -20"), shell("git diff --output=b"), **settings)
    assert outcomes(events) == ["ok", "refused"]
    assert "+four" in rig.sent("tool")[0]
    assert [event.waived_by for event in events if event.type == "tool_start"] == ["only reads"]
    assert not any(event.type == "snapshot" for event in events)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--mode read_only", "--plan", "--yes -a reviewer", "--yes -a planner"])
def test_where_nothing_may_change_the_refusal_says_what_would_run(rig, project, policy, flags):
    policy.rules("run touch *")
    rig.turn(shell("grep -r o ."), shell("ls && touch b"), shell("cat .env"), say("ok"), flags=flags)
    found, unknown, secret = rig.sent("tool")
    assert "four" in found
    assert "`touch` is not known to only read" in unknown
    assert "git status, diff, log" in unknown
    assert ".env, which is secret" in secret
    assert not (project / "b").exists()


@pytest.mark.parametrize("mode", ["ask", "read_only"])
def test_deny_and_ask_rules_win(rig, project, policy, mode):
    policy.rules("deny run git log *", "ask run ls *")
    events = drive(rig, shell("cd src && git log 2>&1 | head"), shell("ls"), shell("pwd"), mode=mode)
    assert outcomes(events) == ["refused", "refused", "ok"]


@pytest.mark.slow
def test_finding_and_fixing_a_bug_takes_one_approval(rig, project, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")  # noqa: PTH120
    rig.write("price.py", "def total(a, b):\n    return a - b\n")
    rig.write("test_price.py", "from price import total\n\ndef test_total():\n    assert total(1, 2) == 3\n")
    sh(project, "git add *.py && git commit -qm price")
    events = drive(
        rig,
        *map(shell, ["ls -la", "grep -rn total .", "git log --oneline -5", "cat price.py"]),
        call("read_file", file_path="price.py"),
        edit("price.py", "a - b", "a + b"),
        shell("python -m pytest -q 2>&1 | tail -5"),
        shell(f"cd {project} && pytest -x test_price.py 2>/dev/null"),
        shell("git status --short && git diff"),
        mode="accept_edits",
        react=lambda event: event.type == "approval_request" and Decide(event.call_id, True, always=True),
    )
    assert outcomes(events) == ["ok"] * 9
    assert [event.rule for event in events if event.type == "approval_request"] == ["run pytest *"]
    assert "1 passed" in rig.sent("tool")[-2]
    assert "+    return a + b" in rig.sent("tool")[-1]
