import pytest
from playwright.sync_api import expect

from support.page import assert_same_after_reload, send
from support.scripted import call, say
from support.sites import Answer, Site, moved

pytestmark = pytest.mark.chromium


def test_a_redirect_is_a_second_approval_of_one_call(rig, page):
    with Site() as site, Site() as other:
        end = other.serve(Answer("Arrived", "text/plain"))
        rig.model.script[:] = [call("fetch_url", url=site.serve(moved(end))), say("Read.")]
        send(page, "Fetch it.")
        for one in (site, other):
            form = page.locator(".approval.alive:visible", has_text=f"visit {one.host}")
            expect(form).to_contain_text("Open this address?")
            assert not one.asked
            form.locator("button[value=allow]").click()
        expect(page.locator(".answer")).to_have_text("Read.")
    assert rig.sent("tool") == [f"{end}\n\nArrived"]
    assert_same_after_reload(page)
