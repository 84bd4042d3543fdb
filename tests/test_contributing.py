"""The examples in CONTRIBUTING.md work when they are applied to a copy of the source."""

import json
import re
import shutil

from support import ROOT
from support.scripted import call, say


def examples(page):
    return re.findall(r"```\w+\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_both_languages_show_the_same_examples():
    assert examples("CONTRIBUTING.md") == examples("CONTRIBUTING.zh-TW.md")


def test_the_tool_the_setting_and_the_command_work(rig, tmp_path):
    tool, _, setting, description, last_line, module, row, messages, _ = examples("CONTRIBUTING.md")
    package = shutil.copytree(ROOT / "src/glasshound", tmp_path / "source/glasshound")
    rig.add_python_path(package.parent)

    def add(path, text, after=None):
        old = (package / path).read_text("utf-8") if (package / path).exists() else ""
        assert after is None or after in old
        (package / path).write_text(old.replace(after, after + text, 1) if after else old + text, "utf-8")

    add("tools/files/read.py", tool[: tool.rindex("return")] + last_line)
    add("tools/registry.py", "read.count_lines,", after="read.read_file,")
    add("core/settings.py", f"    {setting}", after="    bell: bool = True\n")
    add("core/locales/settings.toml", description)
    add("ui/commands/count.py", module)
    add("ui/commands/registry.py", row.partition("...,\n")[2].removesuffix(")\n"), after="\nCOMMANDS = (\n")
    add("core/locales/count.toml", messages)

    agent = {"name": "counter", "description": "Counts.", "system_prompt": "Count.", "tools": ["count_lines"]}
    rig.write(rig.home / "agents/counter.json", json.dumps(agent))
    rig.write("a.txt", "one\n\ntwo\n")
    for value, lines in (("true", "3"), ("false", "2")):
        rig.turn(
            call("count_lines", file_path="a.txt"), say("Done."), flags=f"-a counter --set count_blank_lines={value}"
        )
        assert rig.sent("tool") == [lines]
    assert rig.cli("count").stdout == "Sessions: 2\n"
