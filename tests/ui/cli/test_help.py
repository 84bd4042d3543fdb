"""Every command and flag has help in both languages."""

import argparse
import re

import pytest

from glasshound.ui.cli.arguments import all_parsers


def help_texts(parser):
    yield parser.prog, parser.description
    for action in parser._actions:
        if not isinstance(action, argparse._SubParsersAction | argparse._HelpAction):
            yield f"{parser.prog} {'/'.join(action.option_strings) or action.dest}", action.help


@pytest.mark.parametrize("lang", ["en", "zh-TW"])
def test_every_command_and_flag_has_help(lang):
    parsers = list(all_parsers(lang))
    assert {"glasshound web", "glasshound sessions prune"} < {parser.prog for parser in parsers}
    for parser in parsers:
        assert parser.prog in parser.format_help()  # which raises at a stray % in any text
        for name, text in help_texts(parser):
            assert text, name
            assert not re.match(r"\w+\.\w+ \{", text), name  # how a code with no text is shown
            assert lang == "en" or re.search(r"[\u4e00-\u9fff]", text), name


def test_a_nested_command_prints_its_help(rig):
    done = rig.cli("sessions", "prune", "--help")
    assert done.returncode == 0
    assert done.stdout.startswith("usage: glasshound sessions prune")
