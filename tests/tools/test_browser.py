"""Real Chromium, against sites that the test serves on loopback."""

import asyncio
import json
import os
import re
import signal
import threading
from contextlib import suppress
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import psutil
import pytest
from PIL import Image
from playwright.async_api import Error

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.turn_commands import Decide, Stop
from glasshound.extensions.code_puppy.importer.run import import_everything
from glasshound.tools.browser.session import Browsers
from glasshound.tools.browser.tools import TOOLS
from support import ROOT
from support.driving import drive, of, open_session, outcomes, play
from support.rig import is_running, soon
from support.scripted import call, say, together, tool_names

pytestmark = pytest.mark.chromium
FORM = """<title>Order</title><h1>Order tea</h1>
<form action="/thanks"><div><div>
<label>Name <input name="name"></label> <input id="note" name="note" placeholder="Any wishes">
<select name="tea"><option>Green</option><option value="oo">Oolong</option></select>
<label><input id="gift" name="gift" type="checkbox"> Gift</label> <button>Send</button>
</div></div></form>
<p data-testid="log" id="log">Nothing yet</p>
<p id="pad" onmouseover="log.innerText = 'hovered'" ondblclick="log.innerText = 'doubled'"
   onclick="log.innerText = `clicked ${event.shiftKey}`">Pad</p>
<button onclick="log.innerText = confirm('Sure?')">Empty</button>
<button onclick="log.innerText = prompt('Who?')">Rename</button>
<a href="/thanks?popup" target="_blank">Help</a> <a href="/menu.csv">Menu</a>
<p id="end" style="margin-top: 3000px">End</p>"""

LOGIN = """<input aria-label="User" value="Ada"><label>Plain <input id="plain" type="password" value="quince"></label>
<input type="PASSWORD" aria-label="Hinted" placeholder="8 or more" value="a  pear: #2">
<table><tr><th>Old</th><td>Was: <input type="password" value="it's a &quot;plum&quot;"></td></tr></table>
<iframe srcdoc="<input type=password value=damson>"></iframe>"""


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = unquote(self.path).partition("?")
        self.server.paths.append(self.path)
        self.send_response(302 if path == "/to" else 200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        if path == "/to":
            self.send_header("Location", query)
        if path == "/menu.csv":
            self.send_header("Content-Disposition", 'attachment; filename="../the menu.csv"')
        self.end_headers()
        pages = {"/": FORM, "/login": LOGIN, "/menu.csv": "tea,3"}
        self.wfile.write(pages.get(path, f"<h1>Thanks: {escape(query)}</h1>").encode())

    def log_message(self, *_):
        pass


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.url, server.paths = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


site = pytest.fixture(serve, name="site")
other_site = pytest.fixture(serve, name="other_site")


@pytest.fixture
def use(bench):
    """Calls a tool by the rest of its name, and gives the text of an observation that is `ok`, or is not."""

    def use(tool, /, ok=True, **arguments):
        use.names.add(name := f"browser_{tool}")
        try:
            use.last = bench.run(TOOLS[name].run(bench.ctx, TOOLS[name].validate(arguments)))
        except GlasshoundError as error:
            assert not ok, error
            return str(error)
        assert use.last.ok == ok, use.last.text
        return use.last.text

    use.names = set()
    bench.set(browser_headless=True)
    return use


def hears(use, text, wanted):
    """What a page does by itself may be told by a later call."""
    told = [text]
    assert soon(lambda: wanted in "\n".join(told) or told.append(use("list_pages"))), told[:3]
    return "\n".join(told)


def browser(tool, /, **arguments):
    return call(f"browser_{tool}", **arguments)


def started_by(root):
    """The command line of each process below one, by its id."""
    found = {}
    for child in psutil.Process(root).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found[child.pid] = " ".join(child.cmdline())
    return {pid: args for pid, args in found.items() if re.search("(?i)chrom|playwright", args)}


def all_end(processes):
    return len(processes) > 2 and all(soon(lambda pid=pid: not is_running(pid)) for pid in processes)


def test_every_tool(use, site):
    assert use("status") == "The browser is closed."
    assert "without a window. Tabs: 1" in use("initialize") and not site.paths
    assert use("navigate", url=site.url) == f"HTTP 200\nThe current tab is at {site.url}/"
    use("wait_for_load", state="load")
    assert use("get_page_info") == f"Order\n{site.url}/"

    assert '"Order tea"' in use("find_by_role", role="heading")
    assert '#pad | p "Pad"' in use("find_by_text", text="Pad", exact=True)
    assert "#gift | input" in use("find_by_label", text="gift")
    assert "#note | input" in use("find_by_placeholder", text="wishes")
    assert '"Nothing yet"' in use("find_by_test_id", test_id="log")
    assert "Matches: 2." in use("xpath_query", xpath="//option")
    assert "Matches: 3." in use("find_buttons")
    selector, element = use("find_links", text_filter="menu").split("\n")[1].split(" | ")
    assert element == f'a "Menu" {site.url}/menu.csv' and use("get_text", selector=selector) == "Menu"
    assert "Left out" not in (tree := use("page_snapshot")) and "- generic [" not in tree
    assert "button (2)" in (short := use("page_snapshot", limit=1)) and "menu.csv" not in short
    assert use("get_text", selector="aria-ref=" + re.search(r"heading.*ref=(\w+)", short)[1]) == "Order tea"

    use("set_text", selector="#note", text="No ")
    use("set_text", selector="#note", text="糖", clear_first=False)
    assert use("get_value", selector="#note") == "No 糖"
    use("set_text_by_label", label="Name", text="Mei")
    assert (
        use("execute_js", script="return document.forms[0].name.value") == f'"Mei"\nThe current tab is at {site.url}/'
    )
    for choice, value in [({"label": "Oolong"}, "oo"), ({"index": 0}, "Green"), ({"value": "oo"}, "oo")]:
        use("select_option", selector="select", **choice)
        assert use("get_value", selector="select") == value
    for tool, state in [("check", "true"), ("uncheck", "false")]:
        use(tool, selector="#gift")
        assert use("execute_js", script="gift.checked").startswith(state)
    for tool, arguments, logged in [
        ("hover", {"selector": "#pad"}, "hovered"),
        ("click", {"selector": "#pad", "modifiers": ["Shift"]}, "clicked true"),
        ("double_click", {"selector": "#pad"}, "doubled"),
        ("click_by_text", {"text": "Pad"}, "clicked false"),
    ]:
        use(tool, **arguments)
        assert use("get_text", selector="#log") == logged

    def screenshot(**arguments):
        use("screenshot_analyze", **arguments)
        return Image.open(*use.last.images).convert("RGB")

    def has_lime():
        return (0, 255, 0) in {colour for _, colour in screenshot().getcolors(1 << 24)}

    use("set_viewport", width=500, height=400)
    assert screenshot().size == (500, 400) and screenshot(full_page=True).height > 3000
    assert screenshot(element_selector="h1").height < 100
    use("highlight_element", selector="h1", color="lime")
    assert soon(has_lime)
    use("clear_highlights")
    assert not has_lime()
    assert "y=300" in use("scroll") and "y=200" in use("scroll", direction="up", amount=1)
    use("scroll_to_element", selector="#end")
    assert use("execute_js", script="scrollY > 2000").startswith("true")

    use("click_by_role", role="button", name="Send")
    use("wait_for_element", selector="text=Thanks")
    assert use("go_back").endswith(f"{site.url}/") and "/thanks?name=Mei" in use("go_forward")
    site.paths.clear()
    use("reload")
    assert any(path.startswith("/thanks") for path in site.paths)
    assert "Tab 2 opened" in use("new_page", url=site.url)
    use("select_page", number=1)
    assert re.fullmatch(r"1\* \S+thanks\S+\n2 \S+", use("list_pages"))

    assert use("list_workflows") == "No workflows are saved."
    use("save_workflow", name=" Order Tea.md", content="1. Send")
    assert (use("list_workflows"), use("read_workflow", name="order tea")) == ("order-tea", "1. Send")

    processes = started_by(os.getpid())
    assert use("close") == "The browser is closed." and all_end(processes)
    assert use.names == set(TOOLS)
    for page in ("browser.md", "browser.zh-TW.md"):
        text = (ROOT / "docs" / page).read_text()
        assert not [name for name in TOOLS if f"`{name.removeprefix('browser_')}`" not in text]


def test_what_a_page_does_unbidden_is_observed(use, bench, site):
    use("navigate", url=site.url)
    assert "(confirm) said 'Sure?', and was dismissed" in use("click_by_text", text="Empty")
    assert use("get_text", selector="#log") == "false"
    assert "was accepted" in use("click_by_text", text="Rename", dialog_answer="Mei")
    assert use("get_text", selector="#log") == "Mei"
    assert use("execute_js", script="for (let i = 0; i < 30; i++) alert(i)").count("A dialog") == 20

    for text in (use("click_by_text", text="Menu"), None):
        text = hears(use, text or use("navigate", url=f"{site.url}/menu.csv"), "Downloaded 5 bytes")
        saved = Path(re.search("bytes to (.*)", text)[1])
        assert saved.read_text() == "tea,3" and saved.resolve().is_relative_to(bench.ctx.spill)

    assert "time ran out" in use("click", selector="#absent", timeout=50, ok=False)
    assert "resolved to 3 elements" in use("click", selector="button", ok=False)
    assert "Oops" in use("execute_js", script="throw Error('Oops')", ok=False)
    assert len(use("execute_js", script="'x'.repeat(1e6) + '\\ud800'").encode()) < 30_000
    hears(use, use("click_by_text", text="Help"), "Tab 2 opened")
    assert use("get_text", selector="h1") == "Thanks: popup"
    assert "its tab was closed" in use("execute_js", script="while (true);", timeout=200, ok=False)
    assert use("get_text", selector="h1") == "Order tea"

    with pytest.raises(Error):
        bench.run(Browsers.of(bench.ctx).tabs[bench.ctx.caller].page.goto("chrome://crash"))
    hears(use, "", "crashed")
    for mark in ("--remote-debugging-pipe", "run-driver"):
        use("navigate", url=site.url)
        processes = started_by(os.getpid())
        os.kill(next(pid for pid, line in processes.items() if mark in line and "--type=" not in line), signal.SIGKILL)
        assert "crashed or was closed" in use("get_page_info", ok=False) and all_end(processes)
    use("navigate", url=site.url)
    bench.set(language="zh-TW", browser_headless=True)
    assert "已取消" in use("click_by_text", text="Empty")


def test_bad_input_starts_no_browser(use, bench, tmp_path, monkeypatch):
    private = bench.write(".env", "KEY=1").as_uri()
    for url in (private, f" {private.upper()}", f"view-source:{private}", "javascript:1", "data:,x", "http:///", "x"):
        for tool, argument in [("navigate", "url"), ("new_page", "url"), ("initialize", "homepage")]:
            assert "opens only addresses" in use(tool, ok=False, **{argument: url})
    for name in ("../up", "a/b", ".hidden", " ", "x" * 61, "a\0"):
        assert "cannot name a workflow" in use("save_workflow", name=name, content="x", ok=False)
    assert "no workflow" in use("read_workflow", name="../allow_rules.txt", ok=False)
    assert "color" in use("highlight_element", selector="p", color="red; background: url(/x)", ok=False)
    assert "No page is open" in use("click", selector="p", ok=False)
    bench.set(browser_executable=str(tmp_path / "absent"))
    assert "not a program" in use("initialize", ok=False)
    bench.set(browser_executable="false")
    assert "did not start" in use("initialize", ok=False)
    bench.set()
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "")
        bare.setenv("PLAYWRIGHT_BROWSERS_PATH", str(tmp_path))
        assert "-m playwright install chromium" in use("initialize", ok=False)
    assert not started_by(os.getpid())


def test_a_turn_fills_in_a_form_and_checks_the_result(rig, site):
    events = rig.events(
        together(
            browser("navigate", url=site.url),
            browser("set_text_by_label", label="Name", text="美玲"),
            browser("select_option", selector="select", label="Oolong"),
            browser("check", selector="#gift"),
            browser("click_by_role", role="button", name="Send"),
            browser("page_snapshot"),
            browser("screenshot_analyze"),
        ),
        say("Ordered."),
        flags="--yes -a qa-kitten --set browser_headless=true",
    )
    *_, snapshot, screenshot = results = [event for event in events if event["type"] == "tool_result"]
    assert {result["outcome"] for result in results} == {"ok"}
    assert 'heading "Thanks: name=美玲&note=&tea=oo&gift=on"' in snapshot["observation"]
    assert Path(*screenshot["images"]).is_file() and "data:image/png" in json.dumps(rig.model.requests[-1])


def test_only_agents_that_list_the_tools_pay_for_them(rig):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    assert not re.search(r"playwright|tools\.browser", rig.turn(say("Hello.")).stderr)
    assert not [name for name in tool_names(rig.model.requests[-1]) if "browser" in name]
    agent = {"name": "one", "description": "One", "system_prompt": "Browse.", "tools": ["browser_initialize"]}
    rig.write(rig.home / "agents/one.json", json.dumps(agent))
    rig.add_python_path(rig.write("bare/playwright.py", "").parent)  # as where the extra is not installed
    rig.turn(browser("initialize"), say("No."), flags="--yes -a one")
    assert tool_names(rig.model.requests[-1]) == ["browser_initialize"] and '".[browser]"' in rig.sent("tool")[0]


def test_the_gate_asks_for_each_host_and_once_for_all_actions(rig, site, other_site):
    private = rig.write(".env", "KEY=hush").as_uri()
    peek = f"location = '{private}'; return fetch('{private}').then(r => r.text(), () => 'barred')"

    models = json.loads((rig.home / "extra_models.json").read_text())
    rig.write(rig.home / "extra_models.json", json.dumps({"scripted": {**models["scripted"], "vision": False}}))

    def decide(event):
        if event.type == "approval_request":
            return Decide(event.call_id, not event.subject.startswith(other_site.url), always=True)
        return None

    events = drive(
        rig,
        together(
            browser("navigate", url=private),
            browser("initialize"),
            browser("execute_js", script=peek),
            browser("page_snapshot"),
            browser("navigate", url=site.url),
            browser("check", selector="#gift"),
            browser("hover", selector="#pad"),
            browser("screenshot_analyze"),
            browser("navigate", url=f"{site.url}/to?{other_site.url}/thanks?hush"),
            browser("get_text", selector="h1"),
            browser("execute_js", script="document.body.innerText"),
            browser("go_back"),
            browser("get_text", selector="h1"),
        ),
        say("Done."),
        react=decide,
        default_agent="browser",
        browser_headless=True,
    )
    here, there = (f"visit 127.0.0.1:{server.server_port}" for server in (site, other_site))
    asked = [request.rule for request in of(events, "approval_request")]
    assert asked == ["tool browser_execute_js", here, "tool browser_actions", there, there, there]
    assert outcomes(events) == ["failed", *["ok"] * 7, *["failed"] * 3, "ok", "ok"]
    assert "You cannot see it" in (unseen := of(events, "tool_result")[7]).observation and unseen.images
    assert not re.search("KEY=|Thanks", "".join(rig.sent("tool"))) and rig.sent("tool")[-1] == "Order tea"


def test_each_agent_has_its_own_cookies_until_a_stop_or_the_end(rig, site):
    go, cookie = browser("navigate", url=site.url), browser("execute_js", script="document.cookie")
    seen = []

    def stop(event):
        if event.type == "tool_start":
            seen.append(started_by(os.getpid()))
            asyncio.get_running_loop().call_later(0.2, session.send, Stop())

    async def turns():
        async with session:
            await play(rig, session, together(go, browser("execute_js", script="document.cookie = 'a=1'")), say("Set."))
            delegate = call("invoke_agent", agent_name="web-retriever", prompt="Look.")
            session.use_agent("coder")
            await play(rig, session, delegate, together(go, cookie), say("None."), say("Asked."))
            assert rig.model.requests[-2]["messages"][-1]["content"].startswith('""')
            session.use_agent("browser")
            await play(rig, session, cookie, say("Kept."))
            assert rig.sent("tool")[-1].startswith('"a=1"')
            events = await play(rig, session, browser("click", selector="#absent", timeout=300_000), react=stop)
            assert outcomes(events) == ["stopped"] and all_end(seen[0])
            await play(rig, session, browser("navigate", url=site.url), say("Again."))
            seen.append(started_by(os.getpid()))

    session = open_session(rig, mode="yes", default_agent="browser", browser_headless=True)
    asyncio.run(turns())
    assert all_end(seen[1])


def test_a_kill_leaves_no_browser(rig, site):
    steps = browser("navigate", url=site.url), browser("click", selector="#absent", timeout=300_000)
    process = rig.begin(*steps, flags="--yes -a browser --set browser_headless=true")
    assert soon(lambda: not rig.model.script, 60)
    processes = started_by(process.pid)
    process.kill()
    assert all_end(processes)


def test_workflows_come_over_from_code_puppy(use, bench, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    for kind in ("CONFIG", "CACHE", "STATE"):
        monkeypatch.delenv(f"XDG_{kind}_HOME", raising=False)
    bench.write(tmp_path / "code_puppy/browser_workflows/Log In.MD", "\ufeff1. Open\r\n2. Send")
    assert [line.status for line in import_everything("en", dry_run=False).lines] == ["copied"]
    assert use("read_workflow", name="log-in") == "1. Open\n2. Send"
    assert "Replaced" in use("save_workflow", name="log in", content="1. Send") and use("list_workflows") == "log-in"


def test_what_is_read_back_is_what_the_page_holds(use, site):
    use("navigate", url=site.url)
    assert use("get_value", selector="#gift").startswith("Not checked")
    use("check", selector="#gift")
    assert use("get_value", selector="#gift").startswith("Checked")
    assert use("go_forward").startswith("No other page opened")
    expressions = ["await (await new Response('7')).json()", "await 7; ", "await 7 // seven", "async () => await 7"]
    for script in [*expressions, "const n = Number(await 7); return n", "async function f() { return await 7 }; f()"]:
        assert use("execute_js", script=script).startswith("7\n")
    for script in ["await (window.runs = 1, JSON.parse('{'))", "runs += 1; JSON.parse('{')"]:
        assert "JSON" in use("execute_js", script=script, ok=False)
    assert use("execute_js", script="runs").startswith("2\n")


def test_a_snapshots_reference_reaches_into_a_frame(use, site):
    use("navigate", url=site.url)
    use("execute_js", script="document.body.innerHTML = '<iframe srcdoc=\"<button>Inner</button>\"></iframe>'")
    assert soon(lambda: "Inner" in use("page_snapshot"))
    reference = re.search(r"Inner.*ref=(\w+)", use.last.text)[1]
    assert use("get_text", selector=f"aria-ref={reference}") == "Inner"


def test_a_field_that_does_not_keep_its_text_says_so(use, site):
    use("navigate", url=site.url)
    fields = "<label>Day <input type=date></label> <input id=code maxlength=3> <input id=once oninput=this.remove()>"
    use("execute_js", script=f"document.body.innerHTML = {fields!r}")
    assert "holds ''" in use("set_text_by_label", label="Day", text="2024/1/2")
    assert use("set_text_by_label", label="Day", text="2024-01-02").startswith("Done.")
    assert "holds '123'" in use("set_text", selector="#code", text="12345")
    assert use("set_text", selector="#once", text="1").startswith("Done.")


def test_a_replaced_workflow_is_kept_beside_the_new_one(use):
    for content in ("First.", "Second.", "Third."):
        use("save_workflow", name="order", content=content)
    kept = {file.name: file.read_text() for file in (home() / "browser_workflows").iterdir()}
    assert kept == {"order.md": "Third.", "order.md.~1~": "First.", "order.md.~2~": "Second."}


def test_a_password_in_a_field_is_not_read(use, site):
    use("navigate", url=f"{site.url}/login")
    snapshot = use("page_snapshot")
    assert not re.findall("quince|pear|plum|damson", snapshot)
    assert "Ada" in snapshot
    assert "[password hidden]" in snapshot
    assert use("get_value", selector="#plain") == "[password hidden]"
    assert use("get_value", selector="text=Plain") == "[password hidden]"
