"""The prompt box: files, the microphone, examples and slash commands."""

import base64
import io
import json
import wave

import pytest
from PIL import Image
from playwright.sync_api import expect

from support.page import Served, button, expect_refusals, send, settled

pytestmark = pytest.mark.chromium


def picture():
    Image.new("RGB", (40, 30), "teal").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pick(page, name, data):
    page.set_input_files("#files", {"name": name, "mimeType": "application/octet-stream", "buffer": data})


def give_modalities(rig, **modalities):
    file = rig.home / "extra_models.json"
    file.write_text(json.dumps({"scripted": json.loads(file.read_text())["scripted"] | modalities}))


def parts_sent(rig, kind):
    return [part[kind] for part in rig.model.requests[-1]["messages"][-1]["content"] if part["type"] == kind]


def test_uploads_reach_the_model_and_show_in_the_chat(rig, page):
    pick(page, "筆記 <b>.txt", "\ufeffzorblat\r\n".encode())
    pick(page, "unwanted.txt", b"never sent")
    pick(page, "Shot at 9.41\u202fAM\u3000.PNG", picture())
    page.locator(".chip", has_text="unwanted").get_by_role("button").click()
    send(page, "Look.")
    expect(page.locator(".answer")).to_be_visible()
    assert "zorblat" in rig.sent("user")[0] and "never sent" not in rig.sent("user")[0]
    assert len(parts_sent(rig, "image_url")) == 1
    expect(page.locator(".prompt .chip")).to_have_text("筆記 <b>.txt")
    expect(page.locator(".prompt img")).to_have_js_property("naturalWidth", 40)
    expect(page.locator("#attached li")).to_have_count(0)


def test_a_file_that_cannot_be_used_is_named_and_nothing_is_lost(rig, page, complaints):
    with rig.write("huge.txt", "").open("w") as huge:
        huge.truncate(50_000_001)
    page.set_input_files("#files", huge.name)
    expect(page.locator("#problem")).to_contain_text("huge.txt is larger than the 50,000,000 bytes")
    pick(page, "cut.png", picture()[:40])
    send(page, "Keep me.")
    expect(page.locator("#problem")).to_contain_text("cut.png")
    expect(page.locator("#attached li")).to_have_text(["cut.png"])
    assert page.input_value("#text") == "Keep me." and not rig.model.requests
    expect_refusals(complaints, "status of 400")


def test_the_microphone_is_offered_to_a_model_that_hears(rig, page):
    assert page.is_hidden("#record")
    give_modalities(rig, audio=True)
    page.context.grant_permissions(["microphone"])
    page.reload()
    page.click("#record")
    expect(page.locator("#record")).to_have_attribute("aria-pressed", "true")
    page.wait_for_timeout(1500)
    page.click("#record")
    expect(page.locator("#attached li")).to_have_text("recording.wav")
    send(page, "Listen.")
    expect(page.locator(".answer")).to_be_visible()
    (sound,) = parts_sent(rig, "input_audio")
    with wave.open(io.BytesIO(base64.b64decode(sound["data"]))) as heard:
        assert heard.getframerate() == 16_000 and any(heard.readframes(heard.getnframes()))


def test_examples_show_only_where_they_can_work(rig, page):
    def expect_examples(*keys):
        expect(page.locator("[data-example]:visible")).to_have_count(len(keys))
        assert all(page.is_visible(f"[data-example={key}]") for key in keys)

    expect_examples("arithmetic", "time", "project", "sales", "chart", "receipt", "primes")
    page.select_option("#agent", "researcher")
    expect_examples("arithmetic", "time", "wikipedia", "sales", "receipt")
    give_modalities(rig, vision=False, video=True)
    page.select_option("#agent", "reviewer")
    expect_examples("project", "sales", "ball")
    page.click("[data-example=ball]")
    expect(page.locator("#attached li")).to_have_text("ball.mp4")
    button(page, "Send").click()
    expect(page.locator(".answer")).to_be_visible()
    assert len(parts_sent(rig, "video_url")) == 1


def test_a_command_is_completed_and_answers_without_a_session(rig, page):
    page.fill("#text", "/too")
    expect(page.get_by_role("option", name="/tools")).to_be_visible()
    page.press("#text", "Tab")
    page.press("#text", "Enter")
    expect(page.locator("#said")).to_contain_text("read_file")
    page.press("#text", "Escape")
    assert page.is_hidden("#said") and not rig.cli("sessions", "--json").stdout


def test_a_command_asks_in_a_dialog_and_the_sidebar_follows(rig, page):
    send(page, "/agent")
    expect(page.locator("#dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#dialog")).to_be_hidden()
    send(page, "/agent")
    page.get_by_role("radio", name="mini").check()
    page.click("#dialog [value=ok]")
    expect(page.locator("#agent")).to_have_value("mini")
    send(page, "Hello.")
    expect(page.locator("#turn-1 .byline")).to_contain_text("mini")


def test_a_command_works_on_the_session_shown(rig, tab):
    tab.goto(Served(rig, "-m", "scripted").url)
    send(tab, "Hello.")
    expect(tab.locator(".how")).to_be_visible()
    settled(tab)
    send(tab, "/pop")
    expect(tab.locator(".turns .is-history_edit")).to_be_visible()
    send(tab, "/clear")
    expect(tab.locator(".welcome")).to_be_visible()


def test_the_wait_for_a_keys_command_is_shown_and_can_be_stopped(rig, page, complaints):
    rig.write(rig.home / "keys.json", json.dumps({"WORK_KEY": {"command": "exec sleep 600"}}))
    entry = json.loads((file := rig.home / "extra_models.json").read_text())["scripted"]
    entry["custom_endpoint"]["api_key"] = "$WORK_KEY"
    file.write_text(json.dumps({"scripted": entry}))
    send(page, "Keep me.")
    expect(page.locator("#working")).to_contain_text("Running the command for WORK_KEY")
    page.locator("#working button").click()
    expect(page.locator("#problem")).to_contain_text("The command for WORK_KEY was stopped")
    assert page.input_value("#text") == "Keep me."
    expect_refusals(complaints, "status of 400")
