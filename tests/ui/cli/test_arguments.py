"""A first prompt, and mistakes on the command line."""

import re

import pytest

from glasshound.ui.cli.arguments import parse
from glasshound.ui.commands.parser import UsageError
from support.scripted import say

pytestmark = pytest.mark.usefixtures("in_project")


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mistake(*words, lang="en"):
    with pytest.raises(UsageError) as caught:
        parse(words, lang)
    return caught.value.worded(caught.value.lang)


@pytest.mark.parametrize(
    "words",
    [
        ["fix the bug", "-m", "x", "--yes"],
        ["--yes", "-m", "x", "fix the bug"],
        ["-m", "x", "fix the bug", "--yes"],
        ["--yes", "-m", "x", "--", "fix the bug"],
    ],
)
def test_a_first_prompt_may_stand_anywhere_among_the_flags(words):
    args = parse(words, "en")
    assert (args.first_prompt, args.model, args.yes) == ("fix the bug", "x", True)


def test_repeated_flags_on_both_sides_of_a_prompt_or_a_subcommand_all_count():
    assert parse(["--deny", "run a", "fix it", "--deny", "run b"], "en").run_deny == ["run a", "run b"]
    assert parse(["--deny", "run a", "fork", "s", "--step", "1", "--deny", "run b"], "en").run_deny == [
        "run a",
        "run b",
    ]


def test_chinese_needs_no_space_to_be_a_prompt():
    assert parse(["修好這個錯誤"], "en").first_prompt == "修好這個錯誤"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["sesions"], "Unknown command 'sesions'. Did you mean sessions?"),
        (["fix", "the", "bug"], "put it in quotes"),
        (["fix the", "bug"], "Give one prompt"),
        (["-p", "fix", "the bug"], "Give one prompt"),
        (["--modle", "x"], "Unknown flag --modle. Did you mean --model?"),
        (["--modle", "two words"], "Unknown flag --modle."),
        (["--modle=two words"], "Unknown flag --modle."),
        (["fix it", "--yse"], "Unknown flag --yse. Did you mean --yes?"),
        (["-p", "hi", "--append"], "Did you mean --append-system-prompt?"),
        (["--disallowedTools", "Bash"], "Unknown flag --disallowedTools. Did you mean --deny?"),
        (["--output-format", "json"], "Did you mean --json?"),
        (["-z"], "Unknown flag -z."),
        (["fork", "s", "--stpe", "1"], "fork: error: Unknown flag --stpe. Did you mean --step?"),
        (["sessions", "prune", "--older-than", "3", "--dryrun"], "Did you mean --dry-run?"),
        (["--deny", "run rm *", "batch", "tasks.jsonl"], "--deny cannot be used with batch."),
    ],
)
def test_a_mistake_is_named(words, said):
    assert said in mistake(*words)


@pytest.mark.parametrize(
    "line",
    [
        *("--nope", "nope", "-p", "--yes=1", "--harness x", "--max-steps x", "--set a", "-c -r x", "fork"),
        *("fork s --step x", "rewind s", "rewind s --turn 1 --redo", "events a b", "web --port x", "sessions nope"),
    ],
)
def test_a_mistake_is_told_in_the_users_language(line):
    cause = mistake(*line.split(), lang="zh-TW").split("\n")[0].partition("錯誤：")[2]
    assert re.search(r"[\u4e00-\u9fff]", cause)
    assert not re.search("argument|invalid|expected|required", cause)


def test_an_unknown_flag_exits_2_in_the_language_of_the_flag(rig):
    done = rig.cli("--lang", "zh-TW", "--jsno")
    assert (done.returncode, done.stdout) == (2, "")
    assert "不明的旗標 --jsno。你是指 --json 嗎？" in done.stderr


def test_with_no_terminal_a_first_prompt_is_one_headless_turn(rig):
    rig.model.script[:] = [say("Fixed.")]
    assert rig.cli("fix the bug", "-m", "scripted").stdout == "Fixed.\n"
    assert rig.sent("user") == ["fix the bug"]


@pytest.mark.slow
def test_a_plugin_keeps_its_flags_and_their_values(rig):
    plugin = """
from glasshound.callbacks import register_callback
register_callback("register_cli_args", lambda parser: parser.add_argument("--tools"))
register_callback("handle_cli_args", lambda args: print(args.tools) or {"handled": True})
"""
    rig.write(rig.home / "plugins/mine/register_callbacks.py", plugin)
    assert rig.cli("--tools", "a hammer").stdout == "a hammer\n"
