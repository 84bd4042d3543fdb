"""The sandbox in the web UI."""

import pytest
from playwright.sync_api import expect

from support.page import Served, assert_same_after_reload, send, settled
from support.sandbox import TABLE, workbook
from support.scripted import call, say, shell

pytestmark = pytest.mark.chromium
DRAWING = """
import pandas as pd
pd.read_csv("/data/sales.csv").plot(x="month", title="風箏")
pd.read_excel("/data/sales.xlsx").plot.bar(x="month")
"""


@pytest.mark.bubblewrap
def test_a_csv_and_a_workbook_become_charts(rig, page):
    page.set_input_files("#files", [rig.write("../sales.csv", TABLE), rig.write("../sales.xlsx", workbook())])
    expect(page.locator("#attached li")).to_have_count(2)
    rig.model.script[:] = [call("run_python", code=DRAWING), say("Here they are.")]
    send(page, "Draw these.")
    expect(page.locator(".answer")).to_have_text("Here they are.")
    assert rig.sent("tool") == ["[Charts shown to the user: 2]"]
    charts = page.locator(".outcome .chart img")
    expect(charts).to_have_count(2)
    for chart in charts.all():
        chart.scroll_into_view_if_needed()
        assert chart.evaluate("image => image.decode().then(() => image.naturalWidth)") > 400
    assert_same_after_reload(page)


@pytest.mark.bubblewrap
def test_the_switch_confines_commands_and_spares_the_question(rig, page):
    expect(page.locator("[data-example=chart]")).to_be_visible()
    page.check("#sandbox")
    rig.model.script[:] = [shell("touch /usr/new"), say("Tried.")]
    send(page, "Try.")
    expect(page.locator(".answer")).to_have_text("Tried.")
    assert "Read-only" in rig.sent("tool")[0]


@pytest.mark.bubblewrap
def test_the_flag_sets_the_switch_and_the_example_needs_an_engine(rig, tab):
    rig.env["PATH"] = str(rig.project)
    tab.goto(Served(rig, "-m", "scripted", "--sandbox").url)
    settled(tab)
    expect(tab.locator("#sandbox")).to_be_checked()
    expect(tab.locator("[data-example=sales]")).to_be_visible()
    expect(tab.locator("[data-example=chart]")).to_be_hidden()
