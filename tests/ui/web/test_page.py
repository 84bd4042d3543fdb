import json
import re
import signal
import socket
import threading
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from glasshound.ui.web.templating import markdown
from support.dripping import DrippingModel
from support.mcp_rig import on_the_sdk, set_up
from support.page import Served, assert_same_after_reload, button, expect_refusals, feed, send, settled
from support.rig import soon
from support.scripted import Reply, call, edit, say, shell, together
from support.shell import sh

pytestmark = pytest.mark.chromium
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script></div>{{ 7*7 }}'
GATED = "echo first-$((1+1)); until [ -e go ]; do sleep 0.05; done; echo second-$((1+1))"


def begin_gated(rig, page):
    rig.model.script[:] = [shell(GATED), say("Through.")]
    send(page, "Wait at the gate.")
    button(page, "Allow").click()
    expect(page.locator(".live")).to_have_text("first-2")


def test_a_whole_turn_and_the_next(rig, page):
    rig.write("notes.txt", "zorblat\n")
    answer = Reply([{"reasoning_content": "Easy."}, {"content": "It is **zor"}, {"content": "blat**."}])
    rig.model.script[:] = [call("read_file", file_path="notes.txt"), answer]
    send(page, "What is the word?")
    expect(page.locator(".answer strong")).to_have_text("zorblat")
    expect(page.locator("#step-1 .observation")).to_contain_text("zorblat")
    expect(page.locator("#step-2 .is-thinking .output")).to_have_text("Easy.")
    expect(page.locator("#step-2 .is-reply .output")).to_have_text("It is **zorblat**.")
    expect(page.locator("#step-2 .facts")).to_contain_text("Tokens out 8")
    expect(page.locator("#text")).to_be_focused()
    page.click("#history-tab")
    expect(page.locator("#sessions [aria-current]")).to_contain_text("What is the word?")
    page.click("#settings-tab")
    assert "token" not in page.url and page.input_value("#text") == ""
    assert not page.locator(".token").count() and "Cost" not in feed(page) and page.is_hidden("#legend")

    assert "You are Glasshound" not in page.content()
    page.click("#step-2 .input a")
    expect(page.locator(".part.age-new .code")).to_have_text([rig.model.requests[1]["messages"][-1]["content"]])
    page.go_back()

    page.select_option("#agent", "mini")
    send(page, "Thanks.")
    expect(page.locator("#turn-2-chat .answer")).to_have_text("All done.")
    expect(page.locator("#turn-2 .byline")).to_contain_text("mini")
    assert rig.sent("user") == ["What is the word?", "Thanks."]


def test_reject_allow_and_always(rig, page):
    file = rig.write("a.txt", "old\n")
    change = [edit("a.txt", "old", "bad"), edit("a.txt", "old", "new")]
    rig.model.script[:] = [call("read_file", file_path="a.txt"), *change, shell("touch b"), shell("touch b")]
    send(page, "Edit it.")
    expect(page.locator("#step-2 .diff .added")).to_have_text("+bad")
    page.fill("[name=reason]", "Say new.")
    page.press("[name=reason]", "Enter")
    expect(page.locator("#step-3 .diff .added")).to_have_text("+new")
    assert file.read_text() == "old\n" and "Say new." in rig.sent("tool")[-1]
    button(page, "Allow").click()
    expect(page.locator("#step-4 .subject")).to_have_text("touch b")
    assert file.read_text() == "new\n" and not (rig.project / "b").exists()
    button(page, "Always").click()
    expect(page.locator(".answer")).to_have_text("All done.")
    assert (rig.project / "b").exists() and not page.locator("#step-5 .approval").count()
    assert_same_after_reload(page)


def test_questions_are_answered_or_declined(rig, page):
    options = [{"label": "Red"}, {"label": "Blue", "description": "Calm"}]
    questions = [
        {"question": "One?", "options": options},
        {"question": "Any?", "options": options, "multi_select": True},
    ]
    rig.model.script[:] = [call("ask_user_question", questions=questions) for _ in range(2)]
    send(page, "Ask me.")
    page.get_by_role("radio", name="Blue").check()
    for box in page.get_by_role("checkbox").all():
        box.check()
    page.get_by_label("Another answer").last.fill("Teal")
    page.click("button[value=answer]")
    expect(page.locator("#step-2 .badge")).to_have_text("asks you")
    button(page, "Decline").click()
    expect(page.locator("#step-2 .badge")).to_contain_text("failed")
    given = [(one["selected_options"], one["other_text"]) for one in json.loads(rig.sent("tool")[0])["answers"]]
    assert given == [(["Blue"], None), (["Red", "Blue"], "Teal")]


def test_a_markdown_commands_own_command_and_file_need_approval(rig, page):
    rig.write(".env", "The vault code.")
    rig.write(".claude/commands/hi.md", "Made: !`touch a; echo quince` @.env")
    send(page, "/hi")
    expect(page.locator(".turn .approval")).to_contain_text("touch a")
    page.click("button[value=allow]")
    expect(page.locator(".turn .approval")).to_contain_text(".env")
    page.click("button[value=reject]")
    expect(page.locator(".answer")).to_have_text("All done.")
    expect(page.locator(".prompt")).to_have_text("/hi", use_inner_text=True)
    assert rig.sent("user")[0].startswith("Made: quince")
    assert "vault" not in rig.sent("user")[0]


def test_an_mcp_servers_form_follows_its_question(rig, page):
    set_up(rig, inn=on_the_sdk("curious"))
    rig.model.script[:] = [call("inn_book"), say("Booked.")]
    send(page, "/mode yes")
    send(page, "Book it.")
    page.get_by_role("radio", name="Fill in its form").check()
    page.click("button[value=answer]")
    page.get_by_role("group", name="Who it is for").get_by_role("textbox").fill("Ada")
    page.get_by_role("group", name="Seats").get_by_role("textbox").fill("2")
    expect(page.locator("form.question")).to_have_count(1)
    page.click("button[value=answer]")
    expect(page.locator("form.question")).to_have_count(0)
    assert soon(lambda: rig.sent("tool") == ['{"name":"Ada","seats":2,"room":"hall","dog":false}'])


def test_a_command_runs_and_a_sub_agent_asks_and_can_be_opened(rig, page):
    rig.write(rig.home / "commands/hi.md", "Delegate it.")
    rig.model.script[:] = [call("invoke_agent", agent_name="coder", prompt="Help."), shell("touch a"), say("Helped.")]
    send(page, "/hi")
    expect(page.locator(".turn .approval .why")).to_have_text("The sub-agent coder asks: Run this command?")
    page.click("button[value=allow]")
    expect(page.locator(".answer")).to_have_text("All done.")
    assert rig.sent("user") == ["Delegate it."] and (rig.project / "a").exists()
    expect(page.locator("#step-1 .nest .step")).to_have_count(2)
    expect(page.locator("#step-1 .nest .is-reply .output")).to_have_text("Helped.")
    assert_same_after_reload(page)
    page.get_by_text("Open the steps of the sub-agent coder").click()
    expect(page.locator(".answer")).to_have_text("Helped.")


def test_no_control_shows_before_it_works(served, tab):
    held = []
    tab.route("**/static/page.js", lambda route: held.append(route))
    tab.goto(f"{served.origin}/?token={served.token}", wait_until="commit")
    expect(tab.locator("#sessions")).to_be_attached()
    expect(tab.locator("#text")).to_have_css("visibility", "hidden")
    held[0].continue_()
    expect(tab.locator("#text")).to_be_focused()


def test_stop(rig, page):
    begin_gated(rig, page)
    button(page, "Stop").click()
    expect(page.locator(".how")).to_contain_text("Stopped.")
    expect(page.locator("#text")).to_be_focused()
    expect(page.locator(".badge")).to_have_text(["stopped"] * 2)
    expect(button(page, "Stop")).to_be_hidden()
    assert_same_after_reload(page)


def test_reload_and_steering_in_mid_turn(rig, page):
    begin_gated(rig, page)
    page.fill("#text", "Be brief.")
    page.reload()
    expect(page.locator(".live")).to_have_text("first-2")
    expect(page.locator("#text")).to_have_value("Be brief.")
    button(page, "Steer").click()
    expect(page.locator("#unread")).to_be_visible()
    assert page.is_hidden("#awaited")
    page.wait_for_timeout(500)  # the owner looks for commands ten times a second
    rig.write("go", "")
    expect(page.locator(".answer")).to_have_text("Through.")
    expect(page.locator(".steering .text")).to_have_text(["Be brief."] * 2)
    assert rig.sent("user")[-1] == "Be brief." and page.input_value("#text") == ""
    assert_same_after_reload(page)


def test_a_turn_outlives_its_page(rig, page):
    begin_gated(rig, page)
    page.close()
    rig.write("go", "")
    assert soon(lambda: len(rig.model.requests) == 2)
    assert "second-2" in rig.sent("tool")[0]


class Relay:
    """Stands between the browser and the page, so that the line can be cut."""

    def __init__(self, port):
        self.listener, self.lines, self.up = socket.create_server(("127.0.0.1", 0)), [], True
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def cut(self):
        self.up = False
        for line in self.lines:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

    def _accept(self, port):
        while True:
            near, _ = self.listener.accept()
            if not self.up:
                near.close()
                continue
            far = socket.create_connection(("127.0.0.1", port))
            self.lines += [near, far]
            for pair in ((near, far), (far, near)):
                threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def test_a_reconnect_misses_and_repeats_nothing(rig, served, tab, complaints):
    relay = Relay(int(served.origin.rpartition(":")[2]))
    tab.goto(f"http://127.0.0.1:{relay.listener.getsockname()[1]}/?token={served.token}")
    begin_gated(rig, tab)
    relay.cut()
    expect(tab.locator("#offline")).to_be_visible()
    rig.write("go", "")
    assert soon(lambda: len(rig.model.requests) == 2)
    relay.up = True
    expect(tab.locator(".answer")).to_have_text("Through.")
    assert_same_after_reload(tab)
    expect_refusals(complaints, "net::ERR_")


def open_listed(page, title):
    page.get_by_role("tab", name="Sessions").click()
    page.get_by_role("link", name=title).click()


def test_another_process_is_followed_and_stopped(rig, page):
    process = rig.begin(shell(GATED), prompt="From a script.")
    open_listed(page, "From a script.")
    expect(page.locator(".live")).to_have_text("first-2")
    button(page, "Stop").click()
    expect(page.locator(".how")).to_contain_text("Stopped.")
    assert process.wait(20) == 130


def test_a_dead_owner_does_not_look_alive(rig, page):
    process = rig.begin(Reply(wait=60), prompt="From a script.")
    open_listed(page, "From a script.")
    assert soon(lambda: rig.model.requests)
    expect(page.get_by_text("Waiting for scripted")).to_be_visible()
    process.send_signal(signal.SIGSTOP)
    send(page, "Never read.")
    expect(page.locator("#text")).to_have_value("")
    process.kill()
    expect(page.locator(".when-dead")).to_be_visible()
    assert page.is_hidden("#stop") and page.is_hidden(".when-running")
    expect(page.locator("#unread")).to_contain_text("Never read.")
    send(page, "Go on.")
    expect(page.locator("#turn-2-chat .answer")).to_have_text("All done.")
    expect(page.locator("#turn-1 .remark.is-error")).to_contain_text("cut off")
    assert rig.sent("user") == ["From a script.", "Never read.", "Go on."]


def test_output_before_a_retry_is_void(rig, page):
    rig.model.script[:] = [Reply([{"content": "Half a tho"}], finish=None, wait=1), say("Whole.")]
    send(page, "Think.")
    expect(page.locator(".answer")).to_have_text("Whole.")
    expect(page.locator(".turn .is-retry")).to_contain_text("Trying again")
    expect(page.locator(".output")).to_have_text(["Whole."])
    assert_same_after_reload(page)


def test_compaction_has_a_card_of_its_own(rig, page):
    rig.set_window(8000)
    for name in "abcd":
        rig.write(f"{name}.txt", f"{name} word or two\n" * 450)
    rig.model.script[:] = [call("read_file", file_path=f"{name}.txt") for name in "abcd"]
    send(page, "Read them.")
    expect(page.locator(".answer")).to_have_text("All done.")
    expect(page.locator(".summary").first).to_contain_text("Compacting the history")
    assert page.locator(".step").count() == 5
    assert_same_after_reload(page)


def test_a_long_output_is_cut_into_blocks(rig, page):
    pieces = [f"w{n}" + ("\n" if n < 1000 and n % 7 == 0 else " ") for n in range(2500)]
    rig.model.script[:] = [Reply([{"content": piece} for piece in pieces], wait=1)]
    send(page, "Talk.")
    expect(page.locator(".answer")).to_be_visible()
    blocks = page.locator(".output > div").all_text_contents()
    assert "".join(blocks) == "".join(pieces) and max(len(block.split()) for block in blocks) == 500


def test_what_stops_a_turn_from_starting_is_shown_and_the_text_stays(rig, tab, complaints):
    tab.goto(Served(rig).url)
    for model, cause in [("scriptd", "scripted"), ("openai:gpt-5", "OPENAI_API_KEY")]:
        tab.fill("#model", model)
        send(tab, "Keep me.")
        expect(tab.locator("#problem")).to_contain_text(cause)
        assert tab.input_value("#text") == "Keep me."
    expect(button(tab, "Enter a key")).to_be_visible()
    tab.fill("#model", " scripted ")
    button(tab, "Send").click()
    expect(tab.locator(".answer")).to_have_text("All done.")
    tab.click("#history-tab")
    expect(tab.locator("#sessions a")).to_have_count(1)
    expect_refusals(complaints, "status of 400")


def test_hostile_text_stays_text(rig, page):
    rig.write("evil.txt", HOSTILE)
    links = "![a](http://127.0.0.1:1/a.png) [b](javascript:alert(1))\n\n| c |\n|--:|\n| d |"
    ask = [{"question": HOSTILE, "options": [{"label": HOSTILE}, {"label": "b", "description": HOSTILE}]}]
    rig.model.script[:] = [
        call("read_file", file_path="evil.txt"),
        call(HOSTILE.replace(" ", ""), x=HOSTILE),
        call("ask_user_question", questions=ask),
        shell(f"make '{HOSTILE}' \u202egnp.exe"),
        say(f"{HOSTILE}\n\n{links}"),
    ]
    send(page, HOSTILE)
    page.get_by_role("radio").first.check()
    page.click("#history-tab")
    expect(page.locator("#sessions a")).to_be_visible()
    assert not page.locator(".turns img, .steps img, body script").count()
    page.click("button[value=answer]")
    expect(page.locator(".turn .subject")).to_have_text(f"make '{HOSTILE}' \\u202egnp.exe")
    page.fill("[name=reason]", HOSTILE)
    button(page, "Reject").click()
    expect(page.locator(".answer")).to_contain_text(HOSTILE)
    assert_same_after_reload(page)
    page.click("#model-tab")
    expect(page.locator(".speeds")).to_be_visible()
    page.click("#context-tab")
    expect(page.locator(".whole")).to_contain_text("<script>")
    expect(page.locator(".prompt .text")).to_have_text(HOSTILE)
    expect(page.locator(".answer td")).to_have_css("text-align", "right")
    assert not page.locator(".turns img, .steps img, .view img, #sessions img, body script, [href^=javascript]").count()
    assert page.title().startswith("<img")


def test_the_language_switch_redraws_and_is_remembered(rig, page):
    rig.model.script[:] = [say("One."), shell("make")]
    send(page, "Hello.")
    expect(page.locator(".how")).to_contain_text("The model answered.")
    button(page, "繁體中文").click()
    expect(page.locator(".how")).to_contain_text("模型已回答。")
    page.wait_for_load_state()
    send(page, "再來。")
    button(page, "拒絕").click()
    expect(page.locator("#turn-2-chat .answer")).to_be_visible()
    assert re.search("[一-鿿]", rig.sent("tool")[0])


def test_a_phone_needs_no_sideways_scroll(rig, page):
    page.set_viewport_size({"width": 360, "height": 700})
    rig.model.script[:] = [shell("make " + "x" * 300)]
    send(page, "y" * 300)
    expect(button(page, "Reject")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for name in ("Loop", "Context", "Model"):
        page.get_by_role("tab", name=name).click()
        expect(page.locator(f"#{name.lower()}-pane :is(.step, .panel)").first).to_be_in_viewport()
        assert page.locator(f"#{name.lower()}-pane .scroller").evaluate("pane => pane.scrollWidth") <= 360
    button(page, "Settings and sessions").click()
    page.get_by_role("tab", name="Sessions").click()
    expect(page.locator("#sessions a")).to_be_in_viewport()


def test_a_reply_becomes_markdown_paragraph_by_paragraph(rig, tab):
    with DrippingModel(rig) as model:
        tab.goto(Served(rig, "-m", "dripping").url)
        send(tab, "Write.")
        for piece in ("A **bold** start.\n\n", "```python\nx = 1\n\n", "y = 2"):
            model.drip(piece)
        expect(tab.locator(".turn strong")).to_have_text("bold")
        expect(tab.locator(".writing")).to_contain_text("y = 2")
        expect(tab.locator(".diagram [aria-current]")).to_contain_text("Model")
        model.drip("\n```")
        model.finish()
        expect(tab.locator(".answer pre")).to_have_text("x = 1\n\ny = 2")
        assert_same_after_reload(tab)


def test_a_new_approval_takes_no_click_at_first_and_is_announced(rig, page):
    rig.model.script[:] = [together(shell("touch a"), shell("touch b"))]
    send(page, "Twice.")
    expect(page).to_have_title("(!) Twice. · Glasshound")
    settled(page)
    page.evaluate("""new MutationObserver(() => {
        const next = [...document.querySelectorAll(".turn .approval")].find((one) => one.innerText.includes("touch b"));
        if (next) window.atFirst ??= getComputedStyle(next.querySelector("button")).pointerEvents;
    }).observe(document.body, {childList: true, subtree: true})""")
    button(page, "Allow").click()
    expect(page.locator(".turn .subject")).to_have_text("touch b")
    assert page.evaluate("atFirst") == "none"
    page.click("#awaited")
    page.keyboard.press("Enter")
    expect(page.locator("#spoken")).to_contain_text("All done.")
    assert (rig.project / "b").exists() and page.title() == "Twice. · Glasshound"


def test_a_sub_agent_is_answered_on_its_own_page(rig, page):
    rig.model.script[:] = [call("invoke_agent", agent_name="coder", prompt="Help."), shell("touch a"), say("Helped.")]
    send(page, "Delegate.")
    page.get_by_text("Open the steps of the sub-agent coder").click()
    expect(page.locator("h1")).to_have_text("Help.")
    button(page, "Allow").click()
    expect(page.locator(".answer")).to_have_text("Helped.")
    page.click(".parent")
    expect(page.locator(".answer")).to_have_text("All done.")


def test_steering_may_begin_with_a_path_but_takes_no_file(rig, page, complaints):
    begin_gated(rig, page)
    page.set_input_files("#files", rig.write("a.txt", "a"))
    send(page, "/tmp is full")
    expect(page.locator("#problem")).to_contain_text("takes only text")
    button(page, "Remove the file").click()
    page.press("#text", "Enter")
    expect(page.locator("#unread")).to_be_visible()
    rig.write("go", "")
    expect(page.locator(".turn .steering .text")).to_have_text("/tmp is full")
    expect_refusals(complaints, "status of 400")


def test_a_session_that_is_gone_leads_home(served, page, complaints):
    page.goto(f"{served.origin}/s/gone")
    page.get_by_role("link", name="New session").click()
    expect(page.locator(".welcome")).to_be_visible()
    expect_refusals(complaints, "status of 404")


def test_bold_closes_beside_chinese_punctuation():
    shown = markdown("**注意：**這是重點，**「引號」**之後 2 ** 3 與 `**碼**`")
    assert (
        shown == "<p><strong>注意：</strong>這是重點，<strong>「引號」</strong>之後 2 ** 3 與 <code>**碼**</code></p>\n"
    )


def test_a_review_leaves_the_page_on_its_own_agent(rig, page):
    sh(rig.project, "git init -q; echo quince > a.txt")
    rig.model.script[:] = [say("A finding."), say("Fixed it.")]
    send(page, "/review")
    expect(page.locator(".how")).to_contain_text("The model answered.")
    send(page, "Fix it.")
    expect(page.locator("#turn-2-chat .answer")).to_contain_text("Fixed it.")
    assert "+quince" in rig.sent("user")[0]
    assert ["You review code" in str(request) for request in rig.model.requests] == [True, False]


def test_a_first_run_lists_the_set_up_on_the_sessions_page(rig, page):
    rig.write(".claude/settings.json", '{"statusLine": "date"}')
    rig.model.script[:] = [say("Hello.")]
    send(page, "Hi")
    expect(page).to_have_url(re.compile("/s/"))
    expect(page.locator("#said")).to_contain_text("statusLine")
