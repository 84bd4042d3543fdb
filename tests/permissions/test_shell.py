"""The parser, held to bash itself."""

import random
import subprocess

import pytest

from glasshound.permissions.shell import parse, plain_commands

PIECES = [
    *("p", "q", "x", "-a", "a=b", "1", "2", "=", "==", "!", "#", "%", "^", ",", "é", "中", "]"),
    *(" ", " ", " ", " ", " ", "\t", "\n", "\r", "\v", "\u00a0", "\\", "\\\n", "\\ "),
    *("'", '"', "'a b'", '"a;b"', "''", '"\\""', '"\\a"', "'\n'", "`", "$", "(", ")", "{", "}"),
    *(" && p ", " || q ", "; q ", ";", " | p ", "&", " 2>&1", " >/dev/null ", "2>&1", '"a$"'),
]
# bash finds no program on this PATH, and reports each command in place of running it. `cat` outlasts any job.
REPORTER = r"""
command_not_found_handle() { printf '%s\0' "$@" $'\1' >&3; return $status; }
exec 3>&1 >/dev/null 2>&1; PATH=/nowhere
while IFS= read -r -d '' line; do
    for status in 0 1; do (eval "$line") </dev/null 3>&1 >/dev/null | /bin/cat >&3; done
    printf '\2' >&3
done
"""


def lines(seed, count, pieces=PIECES):
    draw = random.Random(seed)
    return ["p " + "".join(draw.choices(pieces, k=draw.randint(1, 7))) for _ in range(count)]


def run_by_bash(texts, folder):
    """For each line, the set of commands that bash runs when they all succeed and when they all fail."""
    given = "".join(f"{text}\0" for text in texts).encode()
    said = subprocess.run(["bash", "-c", REPORTER], input=given, capture_output=True, cwd=folder, check=True).stdout
    reports = said.decode().split("\2")[:-1]
    return [{tuple(one.split("\0")[:-1]) for one in report.split("\1\0")[:-1]} for report in reports]


@pytest.mark.linux
def test_a_plain_line_runs_just_the_commands_that_were_parsed(tmp_path):
    plain = [line for line in lines(1, 1500) if plain_commands(line)]
    assert len(plain) > 100
    for line, ran in zip(plain, run_by_bash(plain, tmp_path), strict=True):
        parsed = {tuple(command.texts) for command in plain_commands(line)}
        assert ran, line
        assert ran <= parsed, line


@pytest.mark.linux
def test_no_program_that_bash_runs_is_missed(tmp_path):
    pieces = [piece for piece in PIECES if "$" not in piece] + ["\nq", "\\q", "$(q)", "`q`", "<(q)", "(q)", '"`q`"']
    texts = lines(2, 400, pieces)
    found = 0
    for line, ran in zip(texts, run_by_bash(texts, tmp_path), strict=True):
        if any(words[0] == "q" for words in ran):
            found += 1
            assert any(one.texts[0] == "q" or one.words[0].is_dynamic for one in parse(line).commands), line
    assert found > 50


def test_a_deeply_nested_line_is_read_to_its_end_or_marked_as_cut():
    assert parse("$(" * 600 + "rm x" + ")" * 600).commands[-1].texts == ["rm", "x"]
    assert parse("$(" * 3000 + "rm x" + ")" * 3000).is_cut
