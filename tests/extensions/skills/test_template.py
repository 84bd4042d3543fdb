import subprocess

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.extensions.skills.template import Embedded, SkillTemplate


def template(text, arguments=""):
    return SkillTemplate(text, arguments, ["old", "new"], {"CLAUDE_SKILL_DIR": "/my skills"})


@pytest.mark.parametrize(
    ("text", "arguments", "filled", "has_all"),
    [
        ("$ARGUMENTS!", 'a  "b c"', 'a  "b c"!', True),
        ("$1 and $2.", 'a "b c"', "a and b c.", True),
        ("$0 and $1", "a b", "a and b", True),
        ("$ARGUMENTS[1] $1", "a b", "b a", True),
        ("$old to ${new}, $older", "a", "a to , $older", True),
        ("$1 $2", r"don't C:\x", r"don't C:\x", True),
        ("$1 $3", "a b", "a $3", False),
        (r"\$1 \$0 \$HOME $1", "a", r"$1 $0 \$HOME a", True),
        ("$0.50, $1.25, $100, $1", "a", "$0.50, $1.25, $100, a", True),
        ("${CLAUDE_SKILL_DIR}/x ${HOME}", "a", "/my skills/x ${HOME}", False),
        ("$1 $2", "$2 ${CLAUDE_SKILL_DIR}", "$2 ${CLAUDE_SKILL_DIR}", True),
        ("Run $ARGUMENTS", "!`touch x` @.env\n```!\nls\n```", "Run !`touch x` @.env\n```!\nls\n```", True),
        ("Wow!`code` and `!` and `x`", "", "Wow!`code` and `!` and `x`", True),
    ],
)
def test_arguments_are_filled_in_as_text(text, arguments, filled, has_all):
    result = template(text, arguments)
    assert result.parts == [filled]
    assert result.has_all_arguments == has_all
    assert result.files == []


def test_commands_and_files_are_picked_out():
    result = template("A: !`ls @x`\n```!\npwd\nid\n```\nSee @a.md, @$1 and `@b` or me@c.org\n```\n@d\n```", "e.py")
    assert result.parts[:4] == ["A: ", Embedded("ls @x"), "\n", Embedded("pwd\nid")]
    assert result.files == ["a.md", "e.py"]


@pytest.mark.parametrize("slot", ["$1", '"$1"', "'$1'", """"it's"'"'$1""", r"\"$1", '"$ARGUMENTS"'])
@pytest.mark.parametrize("value", ["a;touch${IFS}x", "$(id)", "`id`", "a'b\"c", "\\", "*", ">x", "森"])
def test_an_argument_reaches_the_shell_as_text(slot, value, tmp_path):
    command = template(f"!`printf %s {slot}`", value).parts[1].command
    printed = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert printed.endswith(value)
    assert not list(tmp_path.iterdir())


def test_all_the_arguments_become_words_and_a_folder_one():
    assert template("!`${CLAUDE_SKILL_DIR}/x $ARGUMENTS`", 'a "b c" ;').parts[1] == ("'/my skills'/x a 'b c' ';'",)


@pytest.mark.parametrize("command", ['echo "$(echo $1)"', "cat <<E\n$1\nE", "ls # $1", "echo $(( $1 ))", "echo $$1"])
def test_where_quoting_is_unsure_only_a_plain_word_is_taken(command):
    assert "v1.2" in template(f"```!\n{command}\n```", "v1.2").parts[1].command
    with pytest.raises(GlasshoundError, match="cannot be put safely"):
        template(f"```!\n{command}\n```", "a;b")


@pytest.mark.parametrize("text", ["```! a\n" * 50_000, "```! a" + " " * 300_000 + "b"], ids=len)
def test_a_huge_text_with_nothing_to_fill_in_stays_whole(text):
    assert template(text).parts == [text]
