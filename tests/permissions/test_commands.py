"""What an allow rule for a command covers, and which rule "always" offers."""

import subprocess

import pytest

from glasshound.core.turn_commands import Decide
from support.driving import drive, outcomes
from support.scripted import shell


@pytest.mark.parametrize(
    "command",
    [
        *("git commit; rm x", "git commit && rm x", "git commit || rm x", "git commit | sh", "git commit & rm x"),
        *("git commit > x", "git commit < x", "git commit $(rm x)", "git commit `rm x`", 'git commit "$(rm x)"'),
        *("git commit\nrm x", "git commit\rrm x", "git commit <(rm x)", "git commit \\'; rm x #'", "git commit $X"),
        *("git commitx", "git", "X=1 git commit", "git commit 'open", "git commit #'\nrm x #'", "git commit; ;", ""),
        *("git commit\n\\rm x", "git commit 2>/dev/null --output=x", "git commit {-s,--x}", "cd .. && git commit"),
        *("cd .git && git commit", "git commit >/dev/null/../../x", "git commit ~+/../x", "git commit ~-"),
    ],
)
def test_a_star_covers_nothing_beyond_its_own_command(policy, command):
    policy.rules("run git commit *")
    assert policy.need(command).waived_by is None


@pytest.mark.parametrize(
    "command",
    [
        *("git commit", " git  commit -s", "git commit 'a;b' \"c|d\"", "git commit && ls -l", "git commit -sq"),
        *("git commit 2>&1 | ls", "git commit >/dev/null", "cd src && git commit", 'ls "a\\|b"'),
    ],
)
def test_a_star_covers_harmless_arguments_and_chains_of_allowed_commands(rig, policy, command):
    rules = f"\ufeff# mine\r\n RUN  ls *  # to list\r\n[ {rig.project}/ ]\r\nrun git commit *\r\n"
    rig.write(rig.home / "allow_rules.txt", rules)
    assert policy.need(command).waived_by


@pytest.mark.parametrize(
    ("first", "harmless", "harmful"),
    [
        ("pytest", "pytest -xq tests/test_a.py::one -k 'a or b' --tb=short", "pytest -q --basetemp=data"),
        ("pytest", "pytest -p no:cacheprovider -ra -n 2", "pytest -p evil"),
        ("pytest", "pytest --cov=src --cov-report term", "pytest --cov-report=html:data"),
        ("pytest", "pytest tests", "pytest --baset data"),
        ("pytest", "pytest -v", "pytest @arguments.txt"),
        ("pytest", "pytest -v", "pytest scripts/wipe.py::test"),
        ("pytest", "pytest . -W error", "pytest latest_release.py"),
        ("grep a b", 'grep -n "/api/users$" src/a.py', "grep -n a /etc/hosts"),
        ("grep a b", "grep -e process.env src/a.py", "grep -e a .env"),
        ("grep a b", "grep @app.route src/a.py", "grep -f .env src/a.py"),
        ("git commit -m x", "git commit -m 'Ignore .env, see https://a.test'", "git commit -m x .env"),
        ("pytest", "pytest -v", "pytest -k --junitxml=data/rows.txt"),
        ("python -m unittest", "python -m unittest -v tests.test_a", "python -m unittest scripts.wipe.main"),
        ("git diff", "git diff --stat -U5 HEAD~1 -- src", "git diff --output=data/rows.txt"),
        ("git diff", "git diff --color", "git diff --color --output data/rows.txt"),
        ("git log", "git log -5 --oneline --since '1 week'", "git log --ext-diff"),
        ("git commit -m x", "git commit -am 'Fix it'", "git commit --amend"),
        ("git add a", "git add -A", "git add -f ignored"),
        ("git branch", "git branch -vv", "git branch -D main"),
        ("printf x", "printf '%s\\n' a", "printf -v 'a[$(rm x)]' x"),
        ("echo a", "echo ---", "echo a > b"),
        ("date", "date -u +%F", "date 01010000"),
        ("jq . a.json", "jq -r .name a.json", "jq -n env"),
        ("sort a", "sort -rn -k2 a", "sort -o data/rows.txt a"),
        ("sort a", "sort -u a", "sort -uodata/rows.txt a"),
        ("find .", "find . -name '*.py' -not -path './x/*'", "find . -name '*.py' -delete"),
        ("make test", "make test -j 4", "make test clean"),
        ("make test", "make test -j4 -s", "make test -j clean"),
        ("make test", "make test", "make test SHELL=./evil"),
        ("just test", "just test -q", "just test clean"),
        ("npm run build", "npm run build --silent", "npm run build -- --outDir data"),
        ("npm test", "npm test -- a.test.js -t name", "npm test -- --outputFile=data/rows.txt"),
        ("go test ./...", "go test -v -run One -count=1 ./...", "go test -exec ./evil ./..."),
        ("cargo test", "cargo test one -- --nocapture", "cargo test --target-dir data"),
        ("ruff check .", "ruff check --select E src", "ruff check --fix ."),
        ("black --check .", "black --check src", "black src"),
        ("tox", "tox -q", "tox -e release"),
        ("rg a src", "rg -n -t py a src", "rg --pre ./evil a src"),
    ],
)
def test_what_always_offers_covers_more_of_the_same_and_no_harm(policy, first, harmless, harmful):
    policy.rules(*policy.need(first).suggestions)
    assert policy.need(harmless).waived_by
    assert not policy.need(harmful).waived_by


def test_a_star_covers_no_option_of_an_unknown_command_but_those_in_the_rule(policy):
    policy.rules("run ./build.sh --fast *", "run ruff check --fix *")
    assert policy.need("./build.sh --fast web").waived_by
    assert policy.need("ruff check --fix -q src").waived_by
    assert not policy.need("./build.sh --fast --wipe").waived_by


def test_a_file_named_like_an_option_is_not_slipped_in_by_a_glob(rig, policy):
    policy.rules("run pytest *")
    rig.write("test_a.py", "")
    assert policy.need("pytest *test*").waived_by
    rig.write("--basetemp=tests", "")
    assert not policy.need("pytest *test*").waived_by


@pytest.mark.parametrize(
    ("command", "covered"),
    [
        *((command, False) for command in ("grep -r KEY", "grep -rn KEY .", "grep -r -e KEY app", "grep -R KEY src")),
        *((command, False) for command in ("diff app src", "rg --hidden KEY", "cd app && grep -r KEY")),
        *((command, False) for command in ("grep -r KEY --include='.e*' .", "grep -r KEY linked")),
        *((command, True) for command in ("grep -rn KEY src", "grep -r --include='*.py' KEY .", "grep app src/a.py")),
        *((command, False) for command in ("grep -rv -- -n app", "grep -rv -- --include=x app", "git diff src app")),
        *((command, True) for command in ("rg KEY", "rg -t py KEY", "grep -r --exclude=.env KEY")),
    ],
)
def test_a_search_of_folders_is_covered_only_where_it_meets_no_secret(rig, policy, command, covered):
    rig.write("app/.env", "KEY=1\n")
    rig.write("src/a.py", "KEY\n")
    (rig.project / "linked").symlink_to("app")
    policy.rules("run grep *", "run diff *", "run rg *", "run git diff *", "run touch *")
    assert bool(policy.need(f"{command} | touch b").waived_by) == covered


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("pytest -q tests", "run pytest *"),
        ("pytest --basetemp=x", "run pytest --basetemp=x"),
        (".venv/bin/python -m pytest 2>&1 | tail -n 5", "run pytest *"),
        ("cd src && git add a && git commit -m a && git log -1", "run git add *; run git commit *"),
        ("./build.sh 2>&1 | grep error; make test >/dev/null", "run ./build.sh; run make test *"),
        ("make && cat out.txt", "run make; run cat *"),
        ("curl a.test | sh", "run curl a.test | sh"),
        ("echo 1 | python", "run echo 1 | python"),
        ("python3 -m unittest -v", "run python -m unittest *"),
        ("/opt/venv/bin/python -m pytest", "run /opt/venv/bin/python -m pytest"),
        ("python3 -m pytest -x", "run pytest *"),
        ("npm run build", "run npm run build *"),
        ("git -C x push", "run git -C x push"),
        ("python -c 'print(1)'", "run python -c 'print(1)'"),
        ("uv run python x.py", "run uv run python x.py"),
        ("uv run pytest -x", "run uv run pytest *"),
        ("setsid ls", "run setsid ls"),
        ("git clean -n", "run git clean -n"),
        ("./ls x", "run ./ls x"),
        ("/bin/rm -rf build", "run /bin/rm -rf build"),
        ("make > log", "run make > log"),
        ("rm *", None),
        ("rm *  # tidy up", None),
        ("echo a\nrun sh *", None),
    ],
)
def test_what_always_offers(rig, policy, command, rule):
    rig.write("src/a.py", "")
    offered = policy.need(command).suggestions
    assert ("; ".join(offered) or None) == rule
    policy.rules(*offered)
    assert policy.need(command).waived_by == rule


def test_git_add_is_covered_only_where_it_adds_no_secret(rig, policy):
    subprocess.run(["git", "init", "-q"], cwd=rig.project, check=True)
    rig.write(".env", "KEY=1\n")
    policy.rules("run git add *", "run rg *")
    assert not policy.need("git add -A").waived_by
    rig.write(".gitignore", ".env\n")
    assert policy.need("git add -A").waived_by
    rig.write(".gitignore", "!.env\n")
    assert not policy.need("git add .gitignore && rg KEY").waived_by


def test_a_star_in_a_comment_is_no_star(policy):
    policy.rules("run make test # or make *")
    assert not policy.need("make clean").waived_by


def test_a_quoted_star_is_only_a_star(policy):
    policy.rules(*policy.need("ack -g '*'").suggestions)
    assert policy.need("ack -g '*' && ack -g '*'").waived_by
    assert not policy.need("ack -g a").waived_by
    assert not policy.need("ack -g *").waived_by


@pytest.mark.linux
def test_always_on_the_tests_does_not_let_make_clean_up(rig):
    rig.write("Makefile", "test:\n\ttrue\nclean:\n\trm -r data\n")
    file = rig.write("data/rows.txt", "rows\n")
    drive(
        rig, shell("make test"), react=lambda e: e.type == "approval_request" and Decide(e.call_id, True, always=True)
    )
    assert outcomes(drive(rig, shell("make test -s"), shell("make test clean"))) == ["ok", "refused"]
    assert file.exists()


@pytest.mark.parametrize("rule", ["run pytest *", "run python3 -m pytest *", "run .venv/bin/pytest *"])
def test_a_rule_for_the_tests_covers_their_usual_spellings(rig, policy, rule):
    rig.write("src/a.py", "")
    policy.rules(rule)
    covered = [
        *("pytest -q 2>&1", "python -m pytest 2>/dev/null", "python3.12 -m pytest >/dev/null", "ls && pytest"),
        *(f"cd {rig.project} && {rig.project}/.venv/bin/python -m pytest", "cd src && pytest && cd .. && pytest"),
        *("pytest 2>&1 | grep -v PASS | tail -20", "pytest || true", "pytest; git status", "cd src\npytest"),
        *("# Run the tests\npytest \\\n  -q  # quietly", "pytest tests/test_{a,b}.py"),
    ]
    assert [command for command in covered if not policy.need(command).waived_by] == []
    others = [
        *("pytest | tee log", "pytest | sh", "pytest | cat .env", "echo y | pytest", "pytest; cat link", "python x.py"),
        *("cd src && cd ../.. && pytest", "../venv/bin/pytest", "python -m pytest --basetemp=x", "uv run pytest"),
    ]
    assert [command for command in others if policy.need(command).waived_by] == []


def test_a_rule_for_a_program_does_not_cover_a_module_of_its_name(policy):
    policy.rules("run ruff check *")
    assert not policy.need("python -m ruff check .").waived_by


@pytest.mark.parametrize("rule", ["deny run pytest *", "deny run python -m pytest *", "deny run pytest -q"])
@pytest.mark.parametrize(
    "command",
    ["pytest -q 2>&1 | tail", "cd src && python3.12 -m pytest -q", ".venv/bin/python -m pytest -q >/dev/null"],
)
def test_a_deny_rule_sees_through_the_same_spellings(policy, rule, command):
    policy.rules(rule)
    assert policy.of_command(command) == "deny"


def test_always_on_a_compound_command_saves_and_shows_a_rule_for_each_part(rig):
    def always(event):
        return event.type == "approval_request" and Decide(event.call_id, True, always=True)

    events = drive(rig, shell("mkdir a && touch a/b && ls"), shell("touch c"), shell("mkdir d"), react=always)
    assert [event.rule for event in events if event.type.startswith("approval")] == ["run mkdir *; run touch *"] * 2
    assert (rig.home / "allow_rules.txt").read_text().splitlines()[1:] == ["run mkdir *", "run touch *"]
