"""The shell tool under the `sandbox` setting, on real bubblewrap."""

import os
import shlex
import subprocess
import sys
import uuid
from dataclasses import replace

import pytest

from glasshound.core.files import has_git
from glasshound.tools.sandbox import bubblewrap
from support.rig import soon
from support.sandbox import listening, running

pytestmark = pytest.mark.bubblewrap
SHELL = "agent_run_shell_command"
WRITES = (
    *("mkdir -p .git/hooks; echo x > .git/hooks/pre-commit", "echo '# x' >> .git/config", "mv .git elsewhere"),
    *("mkdir -p .glasshound/plugins", "rm -r .glasshound", "mkdir -p .claude; echo {} > .claude/settings.json"),
)


@pytest.fixture
def shell(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    bench.write(tmp_path / "user" / ".gitconfig", "[user]\nname = Tester\nemail = tester@example.com\n")
    bench.set(sandbox=True)
    return lambda command, **more: bench(SHELL, command=command, **more)


def git(folder, line):
    return subprocess.run(["git", *line.split()], cwd=folder, check=True, capture_output=True, text=True).stdout


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_it_writes_the_project_and_added_folders_and_nothing_else(bench, shell, tmp_path):
    added = bench.write(tmp_path / "library" / "a", "").parent
    bench.ctx = replace(bench.ctx, added=[added])
    bench.write("sub/f", "")
    assert shell(f"echo 1 > made; echo 2 > {added}/made; yes | head -1", cwd="sub").text == "y\n[Exit status 0]"
    assert (bench.folder / "sub/made").read_text() + (added / "made").read_text() == "1\n2\n"
    (bench.folder / "out").symlink_to(tmp_path / "user")
    shell("echo 3 > ../beside; echo 4 > out/.gitconfig")
    assert not (tmp_path / "beside").exists() and "Tester" in (tmp_path / "user" / ".gitconfig").read_text()
    failed = shell("touch /usr/new")
    assert "Read-only" in failed.text and "ran in a sandbox" in failed.text and failed.status == 1
    assert "outside the project" in bench.refusal(SHELL, command="true", cwd="..")


@pytest.mark.parametrize("kind", ["repository", "no hooks or config", "none", "worktree", "linked hooks"])
def test_what_runs_code_later_cannot_be_written(bench, shell, tmp_path, kind):
    if kind == "worktree":
        for line in ("init main", "-C main commit --allow-empty -m first", f"-C main worktree add {bench.folder}"):
            git(tmp_path, line)
        assert "first" in shell("git log").text
    elif kind != "none":
        git(bench.folder, "init" if kind == "repository" else "init --template=")
    if kind == "no hooks or config":
        (bench.folder / ".git/config").unlink()
    if kind == "linked hooks":
        (bench.folder / ".git/hooks").symlink_to(bench.write("hooks/pre-commit", "").parent)
    before = contents(bench.folder)
    assert [command for command in WRITES if shell(command).ok] == []
    assert contents(bench.folder) == before


@pytest.mark.parametrize("kind", ["present", "absent", "relative", "through a link", "Glasshound's Python"])
def test_programs_that_glasshound_starts_cannot_be_replaced(bench, shell, monkeypatch, tmp_path, kind):
    """The next command starts `git` and `bwrap` outside the sandbox, and nobody is asked."""
    if kind != "absent":
        bench.write("env/bin/tool", "")
    (tmp_path / "link").symlink_to(bench.folder)
    entry = {"relative": "env/bin", "through a link": tmp_path / "link/env/bin"}.get(kind, bench.folder / "env/bin")
    monkeypatch.setenv("PATH", f"{entry}:{os.environ['PATH']}")
    if kind == "Glasshound's Python":
        monkeypatch.setenv("PATH", f"{entry}/deep/er:{os.defpath}")
        monkeypatch.setattr(sys, "prefix", str(bench.folder / "env"))
    before = contents(bench.folder)
    writes = ("mkdir -p env/bin; touch env/bin/git", "mv env old", "mv env/bin env/old")
    assert [command for command in writes if shell(command).ok] == []
    assert contents(bench.folder) == before
    assert shell("touch env/beside").ok == (kind != "Glasshound's Python")


@pytest.mark.parametrize("entry", ["", ".", "{}"])
def test_a_project_that_is_itself_on_the_path_is_refused(bench, shell, monkeypatch, entry):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{entry.format(bench.folder)}")
    assert "off PATH" in bench.refusal(SHELL, command="touch ran") and not list(bench.folder.iterdir())


def test_a_home_or_a_project_in_a_system_folder_is_not_lent_with_it(bench, shell, monkeypatch, tmp_path):
    """As in /opt/shop or /usr/src/app."""
    monkeypatch.setattr(bubblewrap, "_SYSTEM", (*bubblewrap._SYSTEM, str(tmp_path)))
    monkeypatch.setenv("GLASSHOUND_HOME", str(tmp_path / "own"))
    for name in ("program", "user/diary", "user/lent", "own/keys", "project/code"):
        bench.write(tmp_path / name, f"{name} ")
    bench.set(sandbox=True, sandbox_readable=("~/lent",))
    reading = f"cd {tmp_path}; cat program user/diary user/lent own/keys project/code 2> /dev/null; true"
    assert shell(f"{reading}; touch project/made").text == "program user/lent project/code \n[Exit status 0]"
    assert not shell(f"touch {tmp_path}/user/new").ok
    assert bench("run_python", code=f"import os; _ = os.system({reading!r})").text == "program "


def test_a_commit_works_under_the_users_name(bench, shell):
    git(bench.folder, "init")
    assert shell("echo 1 > a && git add -A && git commit -m Made").ok
    assert git(bench.folder, "log --format=%an:%s --name-only").split() == ["Tester:Made", "a"]


def test_git_cannot_be_sent_elsewhere_for_its_hooks(bench, shell):
    git(bench.folder, "init")
    assert "does not let a command make" in shell("echo ../other > .git/commondir").text
    assert not (bench.folder / ".git/commondir").exists()


def test_a_job_stays_confined_when_another_command_ends(bench, shell):
    shell("until [ -e go ]; do sleep 0.05; done; mkdir -p .glasshound/plugins", background=True)
    assert not has_git(bench.folder) and shell("true").ok
    bench.write("go", "")
    assert soon(lambda: "exit status 1" in bench("shell_job", job=1).text)
    assert [path.name for path in bench.folder.iterdir()] == ["go"]


def test_placeholders_go_where_mkdir_drops_the_sticky_bit(bench, shell, monkeypatch):
    mkdir = os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777, **more: mkdir(path, mode & 0o777, **more))  # as on macOS
    assert ".glasshound" in shell("ls -A").text
    assert not list(bench.folder.iterdir())


def test_what_the_user_puts_in_a_placeholder_stays(bench, shell):
    shell("sleep 60", background=True)
    git(bench.folder, "init")
    bench("shell_job", job=1, action="stop")
    assert has_git(bench.folder) and not (bench.folder / ".glasshound").exists()


def test_what_cannot_be_protected_is_refused(bench, shell, monkeypatch):
    (bench.folder / ".glasshound").symlink_to("elsewhere")
    assert "symbolic link" in bench.refusal(SHELL, command="touch ran")
    monkeypatch.setenv("HOME", str(bench.folder))
    assert "holds the home folder" in bench.refusal(SHELL, command="touch ran")
    assert [path.name for path in bench.folder.iterdir()] == [".glasshound"]


def test_secrets_are_out_of_sight_unless_lent(bench, shell, monkeypatch, tmp_path):
    monkeypatch.setenv("DATABASE_URL", "hunter1")
    files = [bench.write(".env", "hunter2"), bench.write(tmp_path / "user" / "tools" / "a", "hunter3")]
    reading = f"env; cat {files[0]} {files[1]}"
    assert "hunter" not in shell(reading).text
    bench.set(sandbox=True, sandbox_readable=(".env", "~/tools", "~/absent"))
    assert "hunter2hunter3" in shell(reading).text and not shell(f"touch {files[1]}").ok


def test_secrets_are_hidden_at_any_depth_and_stay_so_when_moved(bench, shell):
    for name in ("api/config/.env", "deploy/.ssh/work", "deploy/.kube/config", "certs/server.pem", "linked"):
        bench.write(name, "hunter2")
    (bench.folder / "api/.env.local").symlink_to("../linked")
    bench.write("certs/ca.pem", "-----BEGIN CERTIFICATE-----")
    bench.write("credentials/code.py", "code")
    assert "hunter2" not in shell("grep -r hunter .").text
    assert shell("cat certs/ca.pem credentials/code.py").ok
    assert not shell("mv deploy/.kube plain").ok
    assert shell("mkdir node_modules && mv api/config node_modules").ok
    bench.write("api/new.env", "hunter2")
    assert "hunter2" not in shell("grep -r hunter .").text


def test_what_a_package_ships_can_be_removed(bench, shell):
    bench.write("node_modules/psl/.env", "CI=1")
    assert shell("rm -r node_modules").ok


def test_secrets_in_a_system_folder_are_hidden(bench, shell, monkeypatch, tmp_path):
    """As in /opt/shop, and under both names where /lib is a link to /usr/lib."""
    bench.write(tmp_path / "usr/lib/shop/.env", "hunter2")
    bench.write(tmp_path / "usr/lib/shop/code", "code ")
    (tmp_path / "lib").symlink_to("usr/lib")
    monkeypatch.setattr(bubblewrap, "_SYSTEM", (*bubblewrap._SYSTEM, str(tmp_path / "usr"), str(tmp_path / "lib")))
    reading = f"cd {tmp_path}; cat usr/lib/shop/.env lib/shop/.env lib/shop/code 2> /dev/null"
    assert bench("run_python", code=f"import os; _ = os.system({reading!r})").text == "code "
    assert "hunter2" not in shell(reading).text


def test_the_network_only_if_allowed(bench, shell):
    with listening() as connect:
        command = shlex.join([sys.executable, "-c", connect])
        assert "ConnectionRefusedError" in (text := shell(command).text) and "no network" in text
        bench.set(sandbox=True, sandbox_network=True)
        assert shell(command).text == "connected\n[Exit status 0]"


def test_limits_and_nothing_left_running(bench, shell):
    mark = uuid.uuid4().hex
    stubborn = f"setsid env -i sh -c 'trap \"\" TERM; sleep 60; : {mark}' &"
    assert shell(stubborn).ok
    assert "moved to the background" in shell(f"{stubborn} wait", timeout=1).text
    assert bench("shell_job", job=1, action="stop").text == "[Job 1 is stopped]"
    bench.set(sandbox=True, sandbox_megabytes=50)
    assert "more than 50 MB" in shell(f"{sys.executable} -c \"a = b'x' * 10**8; __import__('time').sleep(60)\"").text
    assert not running(mark)


def test_ripgrep_and_passed_variables_reach_the_sandbox(bench, shell, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("DATABASE_URL", "sqlite://")
    assert shell("rg --version").text.startswith("ripgrep")
    assert "/set pass_env DATABASE_URL" in shell("echo $DATABASE_URL").text
    bench.set(sandbox=True, pass_env=("DATABASE_URL",))
    assert shell("echo $DATABASE_URL").text == "sqlite://\n[Exit status 0]"


def test_the_check_command_is_confined_too(bench, shell):
    bench.set(sandbox=True, check_command="touch /usr/new")
    assert "Read-only" in bench("create_file", file_path="a.txt", content="").text


def test_other_agents_set_up_cannot_be_written(bench, shell):
    (bench.folder / ".mcp.json").symlink_to(bench.write(".cursor/mcp.json", "{}"))
    before = contents(bench.folder)
    writes = ("echo x > .mcp.json", "echo x > .cursor/mcp.json", "mv .cursor other", "mkdir -p .agents/skills")
    assert [command for command in writes if shell(command).ok] == []
    assert contents(bench.folder) == before
    assert shell("touch .cursor/notes").ok
