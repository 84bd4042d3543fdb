"""The Loop, Context and Model tabs."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from glasshound.core import events
from glasshound.core.messages import ToolCallRequest
from support.page import (
    Served,
    assert_accessible_and_worded,
    assert_same_after_reload,
    button,
    expect_refusals,
    lend_hub,
    send,
    settled,
)
from support.recorded import long_turn, record, run_start
from support.rig import lines, soon
from support.scripted import call, edit, say, shell

pytestmark = pytest.mark.chromium


def tour(page):
    """Every tab, in each language with one of the themes."""
    for lang, theme in (("en", "light"), ("zh-TW", "dark")):
        page.context.add_cookies([{"name": "glasshound_lang", "value": lang, "domain": "127.0.0.1", "path": "/"}])
        page.emulate_media(color_scheme=theme, reduced_motion="reduce")
        page.reload()
        settled(page)
        for name, inside in (("context", ".panel"), ("model", ".panel"), ("loop", ".step")):
            page.click(f"#{name}-tab")
            expect(page.locator(f"#{name}-pane {inside}").first).to_be_visible()
            assert_accessible_and_worded(page)


def test_no_view_of_a_hosted_model_has_a_serious_finding(rig, page):
    assert_accessible_and_worded(page)
    rig.write("a.py", "old\n")
    code = say("See [this](https://example.com):\n\n```python\ndef f(): return 'x'  # y\n```\n\n| a |\n|-|\n| b |")
    rig.model.script[:] = [call("read_file", file_path="a.py"), code, edit("a.py", "old", "new")]
    send(page, "Read it.")
    expect(page.locator(".how")).to_be_visible()
    send(page, "Edit it.")
    expect(button(page, "Allow")).to_be_visible()
    tour(page)


def test_the_diagram_lights_the_present_stage(rig, page):
    lit = page.locator(".diagram [aria-current] b")
    rig.model.script[:] = [shell("until [ -e go ]; do sleep 0.05; done")]
    send(page, "Wait.")
    expect(button(page, "Allow")).to_be_visible()
    expect(lit).to_have_text("Harness")
    button(page, "Allow").click()
    expect(lit).to_have_text("Environment")
    rig.write("go", "")
    expect(lit).to_have_text("End")


def test_the_model_tab_says_that_a_window_is_assumed(rig, page):
    rig.set_window(None)
    rig.model.script[:] = [say("Hi.")]
    send(page, "Hello.")
    expect(page.locator(".how")).to_be_visible()
    page.click("#model-tab")
    expect(page.locator("#model-pane .tiles")).to_contain_text("Window (assumed)")


def test_the_tabs_are_worked_by_keyboard(rig, page):
    send(page, "Hello.")
    expect(page.locator(".how")).to_be_visible()
    settled(page)
    page.focus("#loop-tab")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#explain-pane")).to_contain_text("Input by source")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#model-pane")).to_contain_text("A hosted model tells nothing")
    expect(page.locator(".tools summary code").first).to_have_text("read_file")
    expect(page.locator(".speeds tr")).to_have_count(2)
    expect(page.locator(".tiles dd:not(.means)")).to_have_text(["1,000,000"])  # the window, and nothing of the weights
    assert page.url.endswith("#model") and not page.locator(".special-tokens").count()


def test_early_steps_unfold_as_they_come_into_view(rig, served, page):
    session = record(rig.project, long_turn(rig.project, steps=90, tokens=100))
    page.goto(f"{served.origin}/s/{session}")
    expect(page.locator("#step-90 .token").last).to_be_in_viewport()
    assert page.locator(".step").count() == 90 and not page.locator("#step-7 .token").count()
    page.goto(f"{served.origin}/s/{session}#step-7")
    expect(page.locator("#step-7 .token")).to_have_count(100)
    expect(page.locator("#step-7 .observation")).to_have_text("14")
    expect(page.locator("#step-7 h3")).to_be_in_viewport()
    assert page.locator(".fold").count() == 2
    assert soon(lambda: not page.locator(".fold").evaluate_all("folds => folds.map(f => f.scrollIntoView()).length"))
    assert page.locator(".said p").all_text_contents() == [f"Step {step} is done." for step in range(1, 91)]


def test_guesses_forced_tokens_cuts_and_media_are_marked(rig, served, page):
    top = (events.Candidate(1, "a", 0.7), events.Candidate(2, "\n", 0.01, cut=True))
    run = events.MediaRun("image", "cat.png", 5, 14, 3)
    step = [
        *(events.StepStart(), events.Context("Look <i><i><i> here", 5, 3, media=(run,))),
        events.Token(1, "a", "reply", 0.7, 1, top, draft=events.Guess(1, "a", kept=True)),
        events.Token(1, "b", "reply", 0.7, 1, top, draft=events.Guess(9, "z z", kept=False)),
        events.Token(1, "c", "tool_call", forced=True),
        *(events.Token(1, text, "tool_call") for text in "de"),
        events.ModelEnd("stop", 1.0, drafted=4, drafts_kept=2, kept_at=(3,), turned_down_at=(4,)),
    ]
    session = record(rig.project, [run_start(rig.project), *step, events.RunEnd("no_tool_call", "")])
    page.goto(f"{served.origin}/s/{session}")
    for mark, texts in (("kept", ["a", "d"]), ("turned_down", ["b", "e"]), ("forced", ["c"])):
        expect(page.locator(f".token.{mark}")).to_have_text(texts)
    page.click(".token.turned_down")
    expect(page.locator("#popover .guess")).to_have_text("The drafter guessed z·z and the model turned it down.")
    expect(page.locator("#popover .cut")).to_contain_text("↵ cut")
    page.keyboard.press("Escape")
    page.click(".token.forced")
    expect(page.locator("#popover")).to_contain_text("the grammar barred it")
    assert "Probability" not in page.inner_text("#popover")
    page.click("#context-tab")
    expect(page.locator(".whole")).to_have_text("Look cat.png · 3 tokens here")


def test_a_chart_is_shown_but_no_other_file_is_served(rig, served, page, complaints):
    Image.new("RGB", (40, 30)).save(chart := rig.project / "chart.png")
    paths, drawing = (str(chart), str(rig.write("run.svg", "<svg/>"))), ToolCallRequest("1", "draw", {})
    step = [events.StepStart(), events.Parsed("", "", (drawing,)), events.ToolCall("1", "draw", {})]
    result = events.ToolResult("1", "draw", "ok", "Drawn.", images=paths)
    session = record(rig.project, [run_start(rig.project), *step, result, events.RunEnd("max_steps", "")])
    page.goto(f"{served.origin}/s/{session}")
    expect(page.locator(".chart img").first).to_have_js_property("naturalWidth", 40)
    assert page.request.get(served.origin + page.locator(".chart img").last.get_attribute("src")).status == 404
    page.close()
    expect_refusals(complaints, "status of 404")


@pytest.mark.weights
def test_a_real_model_shows_its_tokens_its_prompt_and_its_checkpoint(rig, tab):
    lend_hub(rig)
    rig.write(rig.home / "glasshound.cfg", "max_new_tokens = 12\ntemperature = 0\nmax_steps = 1\n")
    tab.goto(Served(rig, "-m", "smollm2-135m", "-a", "mini").url)
    send(tab, "Tell me about dogs.")
    expect(tab.locator(".ending")).to_be_visible(timeout=300_000)
    stored = lines(rig.cli("events", tab.url.rpartition("/")[2]).stdout)
    tokens = [event for event in stored if event["type"] == "token"]
    spans, popover = tab.locator(".token"), tab.locator("#popover")
    assert len(tokens) > 3 and spans.all_text_contents() == [token["text"] for token in tokens]
    for span, token in zip(spans.all(), tokens, strict=True):
        shade = next(n for n, least in enumerate([0.9, 0.6, 0.3, 0.1, 0]) if token["probability"] >= least)
        expect(span).to_contain_class(f"heat-{shade}")
    expect(tab.locator("#legend")).to_be_visible()
    expect(tab.locator("#backend")).to_have_value("local")

    def expect_popover(token):
        expect(popover).to_be_visible()
        expect(popover.locator(".facts b")).to_have_text([str(token["id"]), f"{token['probability']:.2%}", "1"])
        expect(popover.locator(".top li")).to_have_count(5)

    spans.nth(2).hover()
    expect_popover(tokens[2])
    spans.nth(1).click()
    tab.mouse.move(0, 0)
    expect_popover(tokens[1])
    assert_accessible_and_worded(tab)
    tab.keyboard.press("Escape")
    expect(popover).to_be_hidden()
    tab.focus(".input a")
    tab.keyboard.press("Tab")
    expect_popover(tokens[0])
    tab.keyboard.press("ArrowRight")
    expect_popover(tokens[1])
    tab.keyboard.press("Escape")
    assert_same_after_reload(tab)

    tab.click(".input a")
    context = next(event for event in stored if event["type"] == "context")
    assert tab.text_content(".whole") == context["text"]
    expect(tab.locator(".sources h2")).to_contain_text(f"{context['tokens']:,} tokens")
    tab.click("#model-tab")
    expect(tab.locator(".tiles")).to_contain_text("134,515,008")
    expect(tab.locator(".special-tokens tr", has_text="<|im_end|>").locator("td").last).not_to_be_empty()
    expect(tab.locator(".files tr", has_text="model.safetensors")).to_contain_text("269.1 MB")
    tour(tab)
