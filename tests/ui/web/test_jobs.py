import pytest
from playwright.sync_api import expect

from support.page import button, send
from support.rig import soon
from support.scripted import say, shell

pytestmark = pytest.mark.chromium


def test_a_commands_lines_its_diff_and_a_jobs_end_are_shown(rig, page):
    loop, job = "for n in 1 2; do\n  echo $n >> a.txt\ndone", "until [ -e go ]; do sleep .02; done; exit 3"
    rig.model.script[:] = [shell(loop), shell(job, background=True), say("Started.")]
    send(page, "Build.")
    button(page, "Allow").click()
    expect(page.locator(".row .diff .added")).to_have_text(["+1", "+2"])
    assert page.locator(".row .command").text_content() == loop
    button(page, "Allow").click()
    expect(page.locator(".answer")).to_have_text("Started.")
    rig.write("go", "")
    expect(page.locator(".remark.is-job").first).to_contain_text("has ended with exit status 3")


def test_what_a_job_changed_between_calls_is_shown(rig, page):
    def let_it_end(_):
        rig.write("../go", "")
        assert soon((rig.project / "built").exists)
        return say("Built.")

    rig.model.script[:] = [shell("until [ -e ../go ]; do sleep .02; done; echo 42 > built", timeout=1), let_it_end]
    send(page, "Build.")
    button(page, "Allow").click()
    expect(page.locator(".diff .added")).to_have_text(["+42"])
