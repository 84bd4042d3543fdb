"""The Agent Client Protocol's own client, against `glasshound acp`."""

import asyncio
import json
import sys
from base64 import b64encode
from contextlib import asynccontextmanager
from io import BytesIO

import acp
import pytest
from acp import schema
from PIL import Image

from glasshound.tools.files.diff import unified_diff
from glasshound.ui.acp import agent
from glasshound.ui.acp.updates import diff_content
from support import ROOT
from support.mcp_rig import on_the_sdk, set_up
from support.recorded import long_turn, record
from support.rig import lines
from support.scripted import Reply, call, edit, say, shell
from support.shell import sh
from support.terminal import Terminal

MCP_SERVER = str(ROOT / "tests/support/mcp_server.py")


class Editor:
    def __init__(self):
        self.updates, self.asked, self.choice = [], [], "allow_once"

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, [option.kind for option in options]))
        if self.choice is None:
            await self.agent.cancel(session_id=session_id)
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=self.choice)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_elicitation(self, message, mode, **_):
        content = dict(zip(mode.requested_schema.properties, self.form, strict=False))
        return schema.AcceptElicitationResponse(action="accept", content=content)

    async def begin(self, rig, servers=()):
        opened = await self.agent.new_session(cwd=str(rig.project), mcp_servers=list(servers))
        self.session = opened.session_id
        return opened

    async def send(self, *blocks):
        blocks = [schema.TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks]
        return (await self.agent.prompt(session_id=self.session, prompt=blocks)).stop_reason

    def told(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.told(kind))


@asynccontextmanager
async def connected(rig, flags=("-m", "scripted"), **can):
    editor, can = Editor(), schema.ClientCapabilities.model_validate(can)
    process = acp.spawn_agent_process(editor, rig.command, "acp", *flags, env=rig.env, use_unstable_protocol=True)
    async with asyncio.timeout(40), process as (editor.agent, _):
        editor.about = await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_capabilities=can)
        yield editor


@pytest.fixture
def anyio_backend():
    return "asyncio"


pytestmark = pytest.mark.anyio


async def test_a_turn_streams_and_an_edit_is_asked_for_with_its_diff(rig):
    file = rig.write("a.py", "x = 1\n")
    rig.model.script[:] = [
        edit("a.py", "1", "2"),
        Reply([{"reasoning_content": "Hm."}, {"content": "It is "}, {"content": "two."}]),
    ]
    async with connected(rig) as editor:
        await editor.begin(rig)
        assert await editor.send("Make it two.") == "end_turn"
    [(asked, kinds)], [begun] = editor.asked, editor.told("tool_call")
    [diff] = asked.content
    assert (diff.path, diff.old_text, diff.new_text) == (str(file), "x = 1\n", "x = 2\n")
    assert {"allow_once", "reject_once"} <= set(kinds) and asked.tool_call_id == begun.tool_call_id
    assert begun.kind == "edit" and begun.locations[0].path == str(file)
    assert editor.told("tool_call_update")[-1].status == "completed" and file.read_text() == "x = 2\n"
    assert (editor.text(), editor.text("agent_thought_chunk")) == ("It is two.", "Hm.")
    assert editor.told("usage_update")[-1].size == 1_000_000


async def test_a_refused_command_does_not_run_and_always_is_remembered(rig):
    async with connected(rig) as editor:
        await editor.begin(rig)
        editor.choice, rig.model.script[:] = "reject_once", [shell("touch no")]
        await editor.send("Go.")
        assert editor.told("tool_call_update")[-1].status == "failed" and not (rig.project / "no").exists()
        editor.choice, rig.model.script[:] = "allow_always", [shell("touch yes"), shell("touch yes")]
        await editor.send("Go.")
    assert len(editor.asked) == 2 and (rig.project / "yes").exists()


@pytest.mark.slow
@pytest.mark.parametrize("during", ["a request", "a permission request", "a command"])
async def test_cancel_ends_the_turn_and_the_session_goes_on(rig, during):
    rig.model.script[:] = [Reply(wait=60) if during == "a request" else shell("touch began; sleep 60")]
    async with connected(rig) as editor:
        await editor.begin(rig)
        editor.choice = "allow_once" if during == "a command" else None
        turn = asyncio.create_task(editor.send("Go."))
        if during != "a permission request":
            while not (rig.model.requests if during == "a request" else (rig.project / "began").exists()):
                await asyncio.sleep(0.02)
            await editor.agent.cancel(session_id=editor.session)
        assert await turn == "cancelled"
        assert await editor.send("And now?") == "end_turn"
    assert not rig.model.rejected and (rig.project / "began").exists() == (during == "a command")


@pytest.mark.slow
async def test_a_session_from_the_terminal_is_listed_retold_and_continued(rig):
    rig.turn(call("list_files"), say("It is empty."), prompt="What is here?")
    async with connected(rig) as editor:
        [listed] = (await editor.agent.list_sessions(cwd=str(rig.project))).sessions
        editor.session = listed.session_id
        await editor.agent.load_session(cwd=str(rig.project), session_id=editor.session, mcp_servers=[])
        assert (editor.text("user_message_chunk"), editor.text()) == ("What is here?", "It is empty.")
        assert len(editor.told("tool_call")) == 1 and editor.about.agent_capabilities.load_session
        await editor.send("Sure?")
    assert rig.sent("user") == ["What is here?", "Sure?"]
    assert len(lines(rig.cli("sessions", "--json").stdout)) == 1


@pytest.mark.slow
async def test_a_mode_changes_what_is_asked(rig):
    rig.model.script[:] = [call("create_file", file_path="b.txt", content="b")]
    async with connected(rig) as editor:
        assert (await editor.begin(rig)).modes.current_mode_id == "ask"
        await editor.agent.set_session_mode(session_id=editor.session, mode_id="accept_edits")
        await editor.send("Go.")
        with pytest.raises(acp.RequestError, match="sideways"):
            await editor.agent.set_session_mode(session_id=editor.session, mode_id="sideways")
    assert not editor.asked and (rig.project / "b.txt").exists()


@pytest.mark.slow
async def test_the_editors_mcp_server_gives_tools_that_pass_the_gate(rig):
    server = schema.McpServerStdio(name="notes", command=sys.executable, args=[MCP_SERVER, "$HOME", "jot"], env=[])
    rig.model.script[:] = [
        lambda body: call(next(t["function"]["name"] for t in body["tools"] if "jot" in t["function"]["name"]))
    ]
    async with connected(rig) as editor:
        await editor.begin(rig, [server])
        await editor.send("Go.")
    assert len(editor.asked) == 1 and "$HOME ran jot" in rig.sent("tool")[0]


@pytest.mark.slow
async def test_an_unsaved_buffer_reaches_the_model(rig):
    unsaved = schema.TextResourceContents(uri=(rig.project / "new.py").as_uri(), text="y = 'unsaved'")
    buffer = schema.EmbeddedResourceContentBlock(resource=unsaved)
    async with connected(rig) as editor:
        await editor.begin(rig)
        await editor.send("Explain ", buffer)
    assert "Explain new.py" in rig.sent("user")[0] and "y = 'unsaved'" in rig.sent("user")[0]


@pytest.mark.slow
async def test_slash_commands_answer_in_the_chat(rig):
    async with connected(rig) as editor:
        await editor.begin(rig)
        rig.model.script[:] = [call("create_file", file_path="b.txt", content="b")]
        await editor.send("Go.")
        await editor.send("/explain")
        assert "create_file" in editor.text()
        editor.choice = "0"
        await editor.send("/undo")
    assert not (rig.project / "b.txt").exists() and len(rig.model.requests) == 2


@pytest.mark.slow
async def test_a_markdown_commands_own_command_is_put_to_the_editor(rig):
    rig.write(".claude/commands/plan.md", "---\nargument-hint: [file]\n---\nMade: !`touch $1; ls $1`")
    async with connected(rig) as editor:
        await editor.begin(rig)
        editor.choice = "allow_once"
        await editor.send("/command:plan quince")
    offered = {one.name: one for one in editor.told("available_commands_update")[0].available_commands}
    assert offered["command:plan"].input.root.hint == "[file]"
    assert len(editor.asked) == 1
    assert rig.sent("user")[0].startswith("Made: quince")


@pytest.mark.slow
async def test_a_review_is_one_turn_of_the_reviewer(rig):
    sh(rig.project, "git init -q; echo quince > a.txt")
    async with connected(rig) as editor:
        await editor.begin(rig)
        await editor.send("/review")
        await editor.send("Fix it.")
    assert "+quince" in rig.sent("user")[0]
    assert ["You review code" in str(request) for request in rig.model.requests] == [True, False]


@pytest.mark.slow
async def test_a_failure_is_a_plain_error_and_a_plugins_printing_breaks_nothing(rig):
    rig.write(rig.home / "plugins/loud/register_callbacks.py", "import os\nprint('hello')\nos.system('echo there')\n")
    rig.model.script[:] = [Reply(status=401, error={"message": "Not today."})]
    async with connected(rig) as editor:
        with pytest.raises(acp.RequestError, match="nosuch"):
            await editor.agent.load_session(cwd=str(rig.project), session_id="nosuch", mcp_servers=[])
        await editor.begin(rig)
        with pytest.raises(acp.RequestError, match="Not today"):
            await editor.send("Go.")
        assert await editor.send("Again.") == "end_turn"


@pytest.mark.slow
async def test_a_diff_names_its_file_where_the_root_has_a_folder_of_that_name(rig, tmp_path):
    paths = ["usr/new.py", "../outside.py"]
    rig.model.script[:] = [call("create_file", file_path=path, content="no newline") for path in paths]
    async with connected(rig) as editor:
        await editor.begin(rig)
        await editor.send("Go.")
    expected = [(str((rig.project / path).resolve()), None, "no newline") for path in paths]
    done = [update for update in editor.told("tool_call_update") if update.status == "completed"]
    for told in ([asked for asked, _ in editor.asked], done):
        assert [(diff.path, diff.old_text, diff.new_text) for one in told for diff in one.content] == expected


def test_a_diff_that_was_cut_is_not_shown_as_the_whole_change(tmp_path):
    [shown] = diff_content(unified_diff(b"", b"one\n", "/dev/null", "b/a") + "[9 more characters]\n", tmp_path, "a")
    assert "9 more characters" in shown.content.text


@pytest.mark.slow
async def test_blocks_with_nothing_between_them_do_not_run_together(rig):
    a, b = (schema.ResourceContentBlock(uri=(rig.project / name).as_uri(), name=name) for name in ("a.py", ".env"))
    async with connected(rig) as editor:
        await editor.begin(rig)
        await editor.send("Any faults?", a, b, "And (", a, "), or ", a, ".")
    assert rig.sent("user") == ["Any faults? a.py .env And (a.py), or a.py."]


@pytest.mark.slow
async def test_a_prompt_straight_after_a_cancel_waits_its_turn(rig):
    rig.model.script[:] = [shell("touch began; sleep 60")]
    async with connected(rig) as editor:
        await editor.begin(rig)
        turn = asyncio.create_task(editor.send("Go."))
        while not (rig.project / "began").exists():
            await asyncio.sleep(0.02)
        await editor.agent.cancel(session_id=editor.session)
        assert (await editor.send("No, this."), await turn) == ("end_turn", "cancelled")


@pytest.mark.slow
async def test_a_sub_agents_rejected_call_is_not_shown_as_done(rig):
    rig.model.script[:] = [call("invoke_agent", agent_name="coder", prompt="Do it."), shell("touch no")]
    async with connected(rig) as editor:
        await editor.begin(rig)
        editor.choice = "reject_once"
        await editor.send("Go.")
    [(asked, _)] = editor.asked
    assert [one.status for one in editor.told("tool_call_update") if one.tool_call_id == asked.tool_call_id] == [
        "failed"
    ]


@pytest.mark.slow
async def test_a_long_list_of_sessions_comes_in_pages(rig):
    made = {record(rig.project, long_turn(rig.project, 1, 0)) for _ in range(agent.PAGE_SIZE + 1)}
    async with connected(rig) as editor:
        first = await editor.agent.list_sessions()
        last = await editor.agent.list_sessions(cursor=first.next_cursor)
        with pytest.raises(acp.RequestError, match="sideways"):
            await editor.agent.list_sessions(cursor="sideways")
    assert {one.session_id for one in first.sessions + last.sessions} == made
    assert (len(last.sessions), last.next_cursor) == (1, None)


@pytest.mark.slow
async def test_a_loaded_session_is_retold_with_its_pictures(rig):
    Image.new("RGB", (8, 8)).save(png := BytesIO(), "PNG")
    picture = schema.ImageContentBlock(data=b64encode(png.getvalue()).decode(), mime_type="image/png")
    async with connected(rig) as editor:
        await editor.begin(rig)
        await editor.send("See.", picture)
        await editor.agent.load_session(cwd=str(rig.project), session_id=editor.session, mcp_servers=[])
    text, shown = editor.told("user_message_chunk")
    assert (text.content.text, shown.content.data, shown.message_id) == ("See.", picture.data, text.message_id)


@pytest.mark.slow
async def test_a_bad_server_is_named_and_a_relative_folder_is_refused(rig):
    async with connected(rig) as editor:
        await editor.begin(rig, [schema.McpServerStdio(name="blank", command="", args=[], env=[])])
        assert await editor.send("Go.") == "end_turn" and "blank" in editor.text()
        with pytest.raises(acp.RequestError, match="absolute"):
            await editor.agent.new_session(cwd=str(rig.project), additional_directories=["."], mcp_servers=[])


@pytest.mark.slow
async def test_a_plugins_commands_are_offered_once_the_project_is_trusted(rig):
    plugin = "register_callback('custom_command_help', lambda: [('ship', 'Ship it.')])"
    rig.write(
        ".glasshound/plugins/p/register_callbacks.py", f"from glasshound.callbacks import register_callback\n{plugin}"
    )
    async with connected(rig) as editor:
        await editor.begin(rig)
        while not editor.told("available_commands_update"):
            await asyncio.sleep(0.02)
        editor.choice = "1"
        await editor.send("/trust")
    offers = editor.told("available_commands_update")
    assert ["ship" in [command.name for command in one.available_commands] for one in offers] == [False, True]


@pytest.mark.slow
async def test_retry_replaces_the_last_turn(rig):
    async with connected(rig) as editor:
        await editor.begin(rig)
        await editor.send("Answer.")
        await editor.send("/retry")
    assert len(rig.model.requests) == 2
    assert rig.sent("user", "assistant") == ["Answer."]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("can", "result"),
    [({"elicitation": {"form": {}}}, '{"name":"Ada","seats":2,"room":"garden","dog":false}'), ({}, "decline")],
)
async def test_a_servers_form_needs_an_editor_that_shows_forms(rig, can, result):
    set_up(rig, inn=on_the_sdk("curious"))
    rig.model.script[:] = [call("inn_book"), say("ok")]
    async with connected(rig, ("-m", "scripted", "--mode", "yes"), **can) as editor:
        await editor.begin(rig)
        editor.choice, editor.form = "0", ["Ada", "2", "garden"]
        await editor.send("Book it.")
        await editor.send("/mcp")
    assert "Book a table?" in editor.asked[0][0].title
    assert rig.sent("tool") == [result]
    assert ("cannot ask for typed answers" in editor.text()) == (not can)
    assert "running, tools: 3" in editor.text()


@pytest.mark.slow
@pytest.mark.parametrize("can", [{"auth": {"terminal": True}}, {"_meta": {"terminal-auth": True}}, {}])
async def test_signing_in_saves_the_key_that_a_prompt_lacked(rig, can):
    models = json.loads((rig.home / "extra_models.json").read_text())
    models["scripted"]["custom_endpoint"]["api_key"] = "$SHELF_API_KEY"
    rig.write(rig.home / "extra_models.json", json.dumps(models))
    rig.write(rig.home / "glasshound.cfg", "model = scripted")
    rig.model.script[:] = [say("Hello.")]
    async with connected(rig, (), **can) as editor:
        [method] = editor.about.auth_methods
        assert method.args == (["--login"] if can else None)
        await editor.begin(rig)
        for refused in (editor.send("Hi."), editor.agent.authenticate(method_id=method.id)):
            with pytest.raises(acp.RequestError) as error:
                await refused
            assert error.value.code == -32000
        terminal = Terminal(rig, *(["acp", *method.args] if "auth" in can else ["--login"]))
        terminal.see("SHELF_API_KEY")
        terminal.enter("")
        terminal.see("Paste the key")
        terminal.enter("typed-secret-123")
        assert terminal.exit_status() == 0
        await editor.agent.authenticate(method_id=method.id)
        assert await editor.send("Hi.") == "end_turn"


async def test_a_prompt_with_no_model_asks_the_editor_to_sign_in(rig):
    (rig.home / "extra_models.json").unlink()
    async with connected(rig, ()) as editor:
        await editor.begin(rig)
        for refused in (editor.send("Hi."), editor.agent.authenticate(method_id="login")):
            with pytest.raises(acp.RequestError) as error:
                await refused
            assert error.value.code == -32000
