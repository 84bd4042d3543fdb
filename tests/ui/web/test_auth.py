"""Who can open the web UI: its own browser, and nobody who only hears from that browser."""

import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

from support.page import Served, send, settled
from support.rig import soon


@pytest.fixture
def neighbour():
    """Another server on 127.0.0.1, which keeps the headers that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.heard.append({name: value for name, value in self.headers.items() if name != "Host"})
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.chromium
def test_what_the_browser_tells_another_port_opens_nothing(served, page, neighbour):
    page.select_option("#theme", "dark")
    page.evaluate("url => location.assign(url)", neighbour.url)
    page.wait_for_url(f"{neighbour.url}/")
    assert page.evaluate("localStorage.length") == 0
    assert served.token not in str(neighbour.heard)
    for path in ("/", "/sessions", "/stream"):
        assert httpx2.get(served.origin + path, headers=neighbour.heard[0], trust_env=False).status_code == 403


@pytest.mark.chromium
def test_a_reload_a_second_tab_and_the_back_button_need_no_token_in_the_address(page):
    send(page, "Hello.")
    expect(page.locator(".answer")).to_be_visible()
    address = page.url
    assert "?" not in address
    page.reload()
    expect(page.locator(".answer")).to_be_visible()

    second = page.context.new_page()
    second.goto(f"{address}#step-1")
    expect(second.locator("#step-1")).to_contain_class("pointed")
    assert second.url == f"{address}#step-1"

    page.click(".new")
    expect(page.locator(".welcome")).to_be_visible()
    page.go_back()
    expect(page.locator(".answer")).to_be_visible()
    page.go_forward()
    expect(page.locator(".welcome")).to_be_visible()


@pytest.mark.chromium
def test_a_browser_without_the_token_is_told_where_to_get_it(served, tab):
    tab.goto(served.origin)
    expect(tab.locator("#locked")).to_be_visible()
    tab.evaluate("localStorage.setItem('token', 'of an earlier server')")
    tab.reload()
    expect(tab.get_by_text("Open the whole URL")).to_be_visible()


@pytest.mark.chromium
def test_a_wrong_link_does_not_cost_the_browser_its_token(served, page):
    page.goto(f"{served.origin}/?token=wrong")
    settled(page)


@pytest.mark.chromium
def test_an_open_tab_goes_on_when_the_server_is_started_again(rig, served, page, complaints):
    page.fill("#text", "A draft.")
    served.process.terminate()
    served.process.wait()
    again = Served(rig, "-m", "scripted", "--port", served.origin.rpartition(":")[2])
    with page.expect_navigation(url=re.compile(again.token)):
        page.context.new_page().goto(again.url)
    expect(page.locator("#text")).to_have_value("A draft.")
    page.press("#text", "Enter")
    expect(page.locator(".answer")).to_be_visible()
    complaints.clear()  # of the stream, while no server was there


def test_a_signed_address_reads_one_thing(rig, served):
    session = rig.events()[0]["session"]
    with httpx2.Client(base_url=served.origin, trust_env=False) as client:
        html = client.get(f"/s/{session}", params={"token": served.token}).text
        path, query = re.search(r'href="([^"]*/export/jsonl)(\?[^"]*)"', html).groups()
        assert client.get(path + query).status_code == 200
        assert client.get(path).status_code == 403
        assert client.get(f"/s/{session}{query}").status_code == 403
        assert client.post(f"/turns{query}", json={"text": "Hi."}).status_code == 403


@pytest.mark.chromium
def test_the_address_in_the_browsers_command_line_works_once(rig, tab):
    session = rig.events()[0]["session"]
    opener = rig.write("opener", f"#!{sys.executable}\nimport sys\nopen('opened', 'w').write(sys.argv[1])\n")
    opener.chmod(0o755)
    rig.env["BROWSER"] = str(opener)
    printed, opened = rig.start("-c", "web", "--port", "0").stdout.readline().strip(), Path(rig.project, "opened")
    assert f"/s/{session}?token=" in printed
    assert soon(lambda: opened.exists() and opened.read_text())
    assert printed.partition("token=")[2] not in opened.read_text()

    tab.goto(opened.read_text())
    expect(tab.locator(".answer")).to_be_visible()
    assert tab.url == printed.partition("?")[0]
    assert httpx2.get(opened.read_text(), trust_env=False).status_code == 403
