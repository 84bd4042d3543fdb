"""A hosted model's request, drawn as messages with their sources."""

import asyncio
import base64
import json
import sys

import pytest
from playwright.sync_api import expect

from glasshound.core import events
from glasshound.core.messages import PromptSection, ToolCallRequest
from glasshound.insight.explain.analysis import explain_stored
from glasshound.insight.explain.request_blocks import blocks_of, settings_of
from glasshound.journal.store import Journal
from glasshound.ui.web.context_tab import context_view, sent_picture
from glasshound.ui.web.export_html import session_html
from glasshound.ui.web.static_page import StaticPage
from glasshound.ui.web.templating import macros
from support import ROOT
from support.driving import drive, of, open_session, play
from support.media import picture
from support.page import assert_accessible_and_worded, expect_refusals, send
from support.pi import lend_pi
from support.providers import Anthropic, Chat, Gemini, Responses, Said, failure
from support.recorded import record, run_start
from support.scripted import Reply, call, say


def view_of(session, seq=None, part=None):
    with Journal() as journal:
        return context_view(journal, session, seq, part)


def history(view):
    return [part for page in view.request.pages for part in page.parts]


def outline(view):
    return [(part.label, part.detail, part.age) for part in history(view)]


def names(view):
    return [macros("en", "context.html").name_of(entry).strip() for entry in view.entries]


@pytest.mark.parametrize("provider", [Chat, Anthropic, Responses, Gemini])
def test_each_part_of_a_request_has_its_source_on_every_protocol(rig, provider):
    rig.write("AGENTS.md", "Use tabs.\n")
    rig.write("web/AGENTS.md", "No frameworks.\n")
    rig.write("web/app.js", "let a = 1\n")
    rig.write("notes.txt", "zorblat\n")
    cat, dog = rig.write("cat.png", picture(1)), rig.write("dog.png", picture(2))
    with provider() as mock:
        rig.write(rig.home / "extra_models.json", json.dumps({"scripted": mock.entry(supports_vision=True)}))
        mock.script[:] = [
            Said("Reading.", [("read_file", {"file_path": "web/app.js"})], thinking="Hmm.", signature="c2ln"),
            Said(calls=[("read_file", {"file_path": "dog.png"})], signature="c2lnMg=="),
            Said("Done."),
        ]
        happened = drive(rig, prompt="Look.", attach=[cat, rig.project / "notes.txt"])
    view = view_of(happened[0].session)
    system = {part.source: part.block.text for part in view.request.system}
    assert [*system] == [section.source for section in of(happened, "instructions")[0].system]
    assert "Use tabs." in next(text for source, text in system.items() if source.endswith("AGENTS.md"))
    assert {part.age for part in (*view.request.system, *view.request.tools)} == {"old"}
    assert [part.detail for part in view.request.tools] == [t.name for t in of(happened, "instructions")[0].tools]
    parts = [part for part in history(view) if part.label != "template" and (part.block.text or part.block.file)]
    assert [(part.label, part.detail, part.age) for part in parts] == [
        ("orientation", "", "old"),
        ("user", "", "old"),
        ("user", "notes.txt", "old"),
        ("media", "cat.png", "old"),
        ("thinking", "", "old"),
        ("model", "", "old"),
        ("call", "read_file", "old"),
        ("result", "read_file", "old"),
        ("rules", "web/AGENTS.md", "old"),
        ("call", "read_file", "own"),
        ("result", "read_file", "new"),
        ("media", "dog.png", "new"),
    ]
    assert [parts[n].block.text.strip() for n in (1, 4, 6)] == ["Look.", "Hmm.", "file_path: web/app.js"]
    assert parts[-1].block.file.data == dog.read_bytes()
    assert view.shares.total() == view.reported == 100
    assert view.shown.body == mock.last


def test_the_step_after_a_compaction_is_compared_with_the_step_before_it(rig):
    rig.write("big.txt", "word\n" * 900)

    async def turns():
        async with open_session(rig) as session:
            await play(rig, session, call("read_file", file_path="big.txt"), say("Read."))
            await play(rig, session, say("Fine."), prompt="Go on.")
            rig.model.script[:] = [say("We read big.txt.")]
            assert await session.compact()
            busy = Reply(status=429, headers={"Retry-After": "0"}, error={"message": "Busy."})
            return await play(rig, session, busy, say("Done."), prompt="Finish.")

    view = view_of(session := asyncio.run(turns())[0].session)
    assert {part.age for part in (*view.request.system, *view.request.tools)} == {"old"}
    assert outline(view)[0] == ("summary", "", "new")
    assert outline(view)[-1] == ("user", "", "new")
    assert view.groups["summary"] > view.groups["user"]
    assert names(view)[3:] == ["Compaction after step 3", "Step 4", "Step 4 · attempt 2"]
    assert outline(view_of(session, view.entries[3].event.seq)) == [("transcript", "", "new")]
    with Journal() as journal:
        assert StaticPage(journal, session, "en").loop.__html__().count("as it was sent · attempt 2") == 1
        assert "summary" in explain_stored(journal, session).steps[-1].sources


def test_a_refused_picture_gives_way_to_a_note_that_is_not_the_users(rig):
    with Chat() as mock:
        rig.write(rig.home / "extra_models.json", json.dumps({"scripted": mock.entry(supports_vision=True)}))
        mock.script[:] = [failure(400, "The image is not valid.")] * 2
        session = drive(rig, attach=[rig.write("cat.png", picture())])[0].session
    assert [part.label for part in history(view_of(session))] == ["orientation", "user", "reminder"]
    with Journal() as journal:
        assert "media:cat.png" not in explain_stored(journal, session).steps[0].sources


@pytest.mark.slow
@pytest.mark.parametrize("provider", [Chat, Anthropic, Responses])
def test_a_watched_programs_request_has_its_sources(rig, provider):
    clients = (ROOT / "tests/support/clients.py").read_text()
    program = rig.write("agent.py", f"import os\nMODEL = 'any'\n{clients}")
    with provider() as mock:
        rig.write(rig.home / "extra_models.json", json.dumps({"scripted": mock.entry()}))
        mock.script[:] = [Said(calls=[("weather", {"city": "Oslo"})]), Said("It rains."), Said("Yes.")]
        done = rig.cli("watch", "-m", "scripted", "--", sys.executable, str(program), provider.__name__.lower())
    assert done.returncode == 0, done.stderr
    view = view_of(json.loads(rig.cli("sessions", "--json").stdout)["session"])
    assert [part.source for part in view.request.system] == ["client:system"]
    assert outline(view) == [
        *(("user", "", "old"), ("call", "weather", "old"), ("result", "weather", "old")),
        *(("model", "", "own"), ("user", "", "new")),
    ]


def test_a_local_prompt_is_not_compared_with_a_request_for_a_summary(rig):
    first = [run_start(rig.project), events.StepStart(), events.Context("System. One.", 3, 0)]
    summary = [events.RunEnd("no_tool_call", ""), events.Context("Summarise.", 2, 0)]
    second = [run_start(rig.project), events.StepStart(), events.Context("System. Two.", 3, 0)]
    spans = view_of(record(rig.project, [*first, *summary, *second])).spans
    assert [(span.text, span.age) for span in spans] == [("System. ", "old"), ("Two.", "new")]


def test_what_was_sent_is_drawn_even_where_the_events_say_otherwise(rig):
    texts = ["Count.", "A plugin put this here. Count.", "Keep going.\n\nFaster."]
    messages = [{"role": "system", "content": "Extra.\nBe brief."}, *({"role": "user", "content": t} for t in texts)]
    told = [events.Reminder("jobs", "Keep going."), events.Steering("Faster."), events.Steering("Never sent.")]
    system = events.Instructions((PromptSection("agent:mini", "Be brief."),), ())
    step = [events.StepStart(), events.Request({"messages": messages})]
    view = view_of(record(rig.project, [run_start(rig.project), system, *told, *step]))
    assert [(part.source, part.block.text.strip()) for part in (*view.request.system, *history(view))] == [
        *(("unknown", "Extra."), ("agent:mini", "Be brief."), ("user", "Count."), ("unknown", texts[1])),
        *(("reminder", "Keep going."), ("user", "Faster.")),
    ]


def test_a_history_that_the_provider_holds_is_not_shared_out(rig):
    request = events.Request({"previous_response_id": "resp_1", "input": "Count."})
    step = [events.StepStart(), request, events.ModelEnd("stop", 1, usage=events.Usage(5000, 1))]
    assert view_of(record(rig.project, [run_start(rig.project), *step])).groups == {"user": 5, "unknown": 4995}


@pytest.mark.pi
def test_a_request_of_pi_has_its_sources(rig, monkeypatch):
    lend_pi(rig, monkeypatch)
    rig.write("notes.txt", "zorblat\n")
    view = view_of(drive(rig, call("read", path="notes.txt"), say("Done."), harness="pi")[0].session)
    assert [part.source for part in view.request.system] == ["harness:pi"]
    assert outline(view)[-3:] == [("user", "", "old"), ("call", "read", "own"), ("result", "read", "new")]


def test_bedrock_and_a_plugins_model_are_read_too():
    use = {"toolUse": {"toolUseId": "1", "name": "add", "input": {"a": 1}}}
    result = {"toolResult": {"toolUseId": "1", "content": [{"text": "2"}]}}
    bedrock = {
        "system": [{"text": "Be brief."}, {"cachePoint": {}}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "add"}}], "toolChoice": {"auto": {}}},
        "messages": [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}],
    }
    asked = {"part_kind": "tool-call", "tool_name": "add", "args": {"a": 1}, "tool_call_id": "1"}
    answered = {"part_kind": "tool-return", "content": "2", "tool_call_id": "1"}
    messages = [{"kind": "response", "parts": [asked]}, {"kind": "request", "parts": [answered]}]
    plugin = {"instructions": "Be brief.", "tools": [{"name": "add"}], "messages": messages}
    assert blocks_of(bedrock) == blocks_of(plugin)
    assert [block.kind for block in blocks_of(plugin)] == ["text", "tool", "call", "result"]
    assert settings_of(bedrock) == {"toolConfig": {"toolChoice": {"auto": {}}}}


@pytest.mark.parametrize(
    "odd",
    [7, {"role": 3, "content": [7]}, {"type": "item_reference", "id": 7}, {"image_url": "data:image/png;base64,é7"}],
)
def test_what_is_not_understood_stays_as_json(odd):
    [block] = blocks_of({"tools": 1, "toolConfig": [], "messages": [odd]})
    assert block.kind == "json" and "7" in block.text


def test_only_a_picture_that_cannot_hold_a_script_is_served():
    def served(media_type):
        body = {"input": [{"image_url": f"data:{media_type};base64,{base64.b64encode(b'<svg/>').decode()}"}]}
        return sent_picture([events.Request(body)], blocks_of(body)[0].file.digest)

    assert served("image/png").data == b"<svg/>"
    assert served("image/svg+xml") is None


def long_session(folder, steps):
    messages = [{"role": "user", "content": "Count."}]
    yield run_start(folder)
    for step in map(str, range(steps)):
        yield from (events.StepStart(), events.Request({"model": "m", "messages": messages}))
        yield events.Parsed("", "", (ToolCallRequest(step, "add", {}),))
        yield events.ToolResult(step, "add", "ok", f"Sum {step}.")
        asked = {"role": "assistant", "tool_calls": [{"id": step, "function": {"name": "add", "arguments": "{}"}}]}
        messages = [*messages, asked, {"role": "tool", "tool_call_id": step, "content": f"Sum {step}."}]
    yield events.RunEnd("max_steps", "")


@pytest.mark.chromium
def test_the_tab_shows_what_is_new_pictures_the_exact_request_and_earlier_pages(rig, served, page):
    entries = json.loads((rig.home / "extra_models.json").read_text())
    rig.write(rig.home / "extra_models.json", json.dumps({"scripted": entries["scripted"] | {"supports_vision": True}}))
    rig.write("cat.png", picture())
    rig.write("notes.txt", "<b>zorblat</b>\n")
    rig.model.script[:] = [call("read_file", file_path="notes.txt")]
    page.click("#context-tab")
    send(page, "What is the word? @cat.png")
    expect(page.locator(".part.age-new")).to_contain_text(["<b>zorblat</b>"])
    expect(page.locator(".part.age-new .code")).to_be_in_viewport()
    expect(page.locator(".part.age-own")).to_contain_text(["file_path: notes.txt"])
    expect(page.locator("#context-chosen :checked")).to_contain_text("Step 2")
    expect(page.locator(".sources li.from-result")).to_contain_text("≈")
    page.click("#context-earlier")
    expect(page.locator("#context-chosen :checked")).to_contain_text("Step 1")
    page.locator(".part figure img").scroll_into_view_if_needed()
    expect(page.get_by_alt_text("cat.png").last).to_have_js_property("naturalWidth", 96)
    raw = page.get_attribute(".pager a", "href")
    assert page.evaluate("async path => (await fetch(path)).json()", raw) == rig.model.requests[0]
    assert_accessible_and_worded(page)

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{served.origin}/s/{record(rig.project, long_session(rig.project, 60))}#context")
    expect(page.locator(".part.age-new")).to_contain_text(["Sum 58."])
    expect(page.locator(".part[id^=part]")).to_have_count(19)
    page.get_by_role("link", name="Show parts 51 to 100").press("Enter")
    expect(page.locator(".asked-for summary").first).to_be_focused()
    expect(page.locator(".asked-for summary").first).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator(".asked-for [open] .code")).to_have_text("Sum 24.")
    assert page.locator(".parts").evaluate("parts => parts.scrollWidth <= parts.clientWidth")


@pytest.mark.chromium
@pytest.mark.parametrize("is_local", [True, False])
def test_an_export_compares_an_input_with_the_step_before(rig, tab, complaints, tmp_path, is_local):
    def given(*texts):
        messages = [{"role": "user", "content": text} for text in texts]
        return events.Context("".join(texts), 9, 0) if is_local else events.Request({"messages": messages})

    first = [run_start(rig.project), events.StepStart(), given("🐕 Rules. ", "One."), events.RunEnd("no_tool_call", "")]
    summary = [events.CompactionStart("user", 9), given("Sum up."), events.Compaction("summarization", (), "Short.")]
    retried = [given("🐕 Rules. ", "Short."), given("🐕 Rules. ", "Short.")]
    session = record(rig.project, [*first, *summary, run_start(rig.project), events.StepStart(), *retried])
    with Journal() as journal:
        (export := tmp_path / "export.html").write_text(session_html(journal, session, "en"))
    tab.goto(f"{export.as_uri()}#context")
    expect(tab.locator("#whole .age-new")).to_contain_text("Short.")
    expect(tab.locator("#whole .age-new")).not_to_contain_text("Rules.")
    expect(tab.locator("#whole .age-old", has_text="🐕 Rules.")).to_have_count(1)
    expect_refusals(complaints, export.as_uri())
