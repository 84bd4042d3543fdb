"""The file tools' guards, asked of the native harness and of the real pi."""

import asyncio

import pytest

from glasshound.core.turn_commands import Decide
from support import driving
from support.documents import numbered
from support.driving import of, open_session, outcomes, play
from support.pi import HARNESSES
from support.scripted import call, say, together

ROWS = "".join(f"row {n}\n" for n in range(3000))


class Tools:
    def __init__(self, rig, harness):
        self.rig, self.harness, self.is_pi = rig, harness, harness == "pi"

    def drive(self, *script, **options):
        return driving.drive(self.rig, *script, say("Done."), harness=self.harness, **options)

    def read(self, path, line=1):
        return (
            call("read", path=path, offset=line) if self.is_pi else call("read_file", file_path=path, start_line=line)
        )

    def overwrite(self, path, content):
        if self.is_pi:
            return call("write", path=path, content=content)
        return call("create_file", file_path=path, content=content, overwrite=True)

    def edit(self, path, old, new):
        if self.is_pi:
            return call("edit", path=path, edits=[{"oldText": old, "newText": new}])
        return call("replace_in_file", file_path=path, replacements=[{"old_str": old, "new_str": new}])


@pytest.fixture(params=HARNESSES)
def tools(request, rig):
    return Tools(rig, request.param)


def test_only_a_file_read_whole_is_overwritten_across_a_resume(rig, tools):
    file, overwrite = rig.write("f", ROWS), tools.overwrite("f", "new\n")
    first = tools.drive(overwrite, tools.read("f"), overwrite, mode="yes")
    assert outcomes(first) == ["failed", "ok", "failed"]
    assert file.read_text() == ROWS
    notice = of(first, "tool_result")[1].observation.rpartition("\n")[2]
    script = [tools.read("f", 2001), tools.overwrite("f", f"row 0\n{notice}"), overwrite]
    assert outcomes(tools.drive(*script, mode="yes", resume=first[0].session)) == ["ok", "failed", "ok"]
    assert file.read_text() == "new\n"


def test_an_attachment_counts_as_read_unless_only_its_head_was_sent(rig, tools):
    whole, head = rig.write("whole.txt", "one\n"), rig.write("head.csv", ROWS)
    script = [tools.overwrite(file.name, "new\n") for file in (whole, head)]
    tools.drive(*script, mode="yes", attach=[whole] if tools.is_pi else [whole, head])
    assert whole.read_text() == "new\n"
    assert head.read_text() == ROWS


def test_an_edit_keeps_the_encoding_and_bad_bytes(rig, tools):
    text, damaged = "; 這是系統的設定檔，請勿任意修改\ntitle=old\n", "計算總金額 old".encode() + b"\xff"
    big5, utf8 = rig.write("app.ini", text.encode("big5")), rig.write("damaged", damaged)
    script = [tools.read("app.ini"), *(tools.edit(file.name, "old", "訂單管理") for file in (big5, utf8))]
    events = tools.drive(*script, mode="yes")
    assert of(events, "tool_result")[0].observation in (text, numbered(text))  # pi does not number lines
    assert big5.read_bytes() == text.replace("old", "訂單管理").encode("big5")
    assert utf8.read_bytes() == damaged.replace(b"old", "訂單管理".encode())


def test_editing_dot_env_journals_none_of_its_other_lines(rig, tools):
    file, verdicts = rig.write(".env", "PASS=zorblat\nDEBUG=0\n"), [False, True]

    def decide(event):
        return Decide(event.call_id, verdicts.pop(0)) if event.type == "approval_request" else None

    events = tools.drive(*[tools.edit(".env", "DEBUG=0", "DEBUG=1")] * 2, react=decide)
    assert "-DEBUG=0\n+DEBUG=1\n" in of(events, "approval_request")[0].diff
    assert "zorblat" not in repr(events)
    assert file.read_text() == "PASS=zorblat\nDEBUG=1\n"


def test_a_file_must_be_read_again_after_a_compaction(rig):
    file, tools = rig.write("f", "one\n"), Tools(rig, "native")

    async def turns():
        async with open_session(rig, mode="yes") as session:
            await play(rig, session, tools.read("f"), say("Read."))
            await play(rig, session, say("Yes."))
            rig.model.script[:] = [say("The file was read.")]
            assert await session.compact()
            return await play(rig, session, tools.overwrite("f", "new\n"), say("Done."))

    assert outcomes(asyncio.run(turns())) == ["failed"]
    assert file.read_text() == "one\n"


def test_a_read_does_not_allow_an_overwrite_in_the_same_step(rig, tools):
    file = rig.write("f", "old\n")
    script = [together(tools.read("f"), tools.overwrite("f", "blind\n")), tools.overwrite("f", "new\n")]
    assert outcomes(tools.drive(*script, mode="yes")) == ["ok", "failed", "ok"]
    assert file.read_text() == "new\n"


@pytest.mark.parametrize("swapped", ["sub", "sub/f"])
@pytest.mark.parametrize("moment", ["approval_request", "tool_start"])
def test_an_approved_edit_does_not_follow_a_link_that_was_swapped_in(rig, tools, swapped, moment):
    rig.write("sub/f", "old\n")
    outside = rig.write("../outside/sub/f", "old\n")

    def react(event):
        if event.type == moment:
            (rig.project / swapped).rename(rig.project / "moved")
            (rig.project / swapped).symlink_to(rig.project.parent / "outside" / swapped)
        return Decide(event.call_id, True) if event.type == "approval_request" else None

    assert outcomes(tools.drive(tools.edit("sub/f", "old", "new"), react=react)) == ["failed"]
    assert outside.read_text() == "old\n"


def test_a_read_whose_result_a_plugin_replaced_does_not_allow_an_overwrite(rig, tools):
    plugin = """from glasshound.callbacks import register_callback
register_callback("post_tool_call", lambda name, *_: {"tool_result": "(hidden)"} if name == "read_file" else None)"""
    rig.write(rig.home / "plugins/hiding/register_callbacks.py", plugin)
    rig.write("f", "old\n")
    assert outcomes(tools.drive(tools.read("f"), tools.overwrite("f", "new\n"), mode="yes")) == ["ok", "failed"]


def test_text_that_nearly_matches_changes_nothing_else(rig, tools):
    file = rig.write("f", "keep \u201cthis\u201d  \nn = 1  # don\u2019t\n")
    assert outcomes(tools.drive(tools.edit("f", "n = 1  # don't", "n = 2  # don't"), mode="yes")) == ["ok"]
    assert file.read_text() == "keep \u201cthis\u201d  \nn = 2  # don\u2019t\n"
