import asyncio
import gzip
import itertools
import re
import subprocess
import sys
import time
from collections import defaultdict

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.turn_commands import Decide
from glasshound.permissions.allow_rules import AllowRules, rule_for_url
from glasshound.tools.registry import BUILT_IN_TOOLS
from glasshound.tools.web import download, wikipedia
from glasshound.tools.web import fetch as pages
from glasshound.tools.web.to_markdown import markdown_of
from support.documents import pdf
from support.driving import drive, of, outcomes
from support.scripted import call, say, tool_names
from support.sites import ARTICLES, Answer, Site, Wikipedia, api_error, moved


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def other():
    with Site() as site:
        yield site


@pytest.fixture
def wiki(bench, monkeypatch):
    monkeypatch.setattr(wikipedia, "_not_before", defaultdict(float))
    with Wikipedia() as wiki:
        bench.set(wikipedia_url=wiki.address)
        yield wiki


def use(bench, name, **arguments):
    return bench.run(BUILT_IN_TOOLS[name].run(bench.ctx, BUILT_IN_TOOLS[name].validate(arguments)))


def fetch(bench, url, **more):
    return use(bench, "fetch_url", url=url, **more).text.removeprefix(f"{url}\n\n")


def answering(*answers, **how):
    answers = iter(answers)
    return lambda event: event.type == "approval_request" and Decide(event.call_id, next(answers), **how)


def observations(events):
    return [result.observation for result in of(events, "tool_result")]


def test_a_page_is_read_as_markdown(bench, site):
    html = """<!doctype html><title> The
    guide </title><style>p {}</style><nav>Menu</nav><main><h2>Set_up</h2><script>alert(1)</script>
    <p>See <a href="../b c?x=1&amp;y=2" title="t">this</a> &amp; <a href="javascript:go()">that</a>.
    <img src="data:image/png;base64,AAAA" alt="Logo"><pre>a  *b*\n  c<button>Copy</button></pre></main>"""
    assert fetch(bench, site.serve(Answer(html), "/docs/a/page")) == (
        f"The guide\n\n## Set_up\n\nSee [this]({site.url}/docs/b%20c?x=1&y=2) & that.\n"
        "![Logo]()\n\n```\na  *b*\n  c\n```"
    )


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("<ol><li>a<li>b<ul><li>c<li>d</ul><li>e</ol>", "1. a\n2. b\n   - c\n   - d\n3. e"),
        ("<table><tr><th>k<th>v<tr><td>a<td>1</table>", "| k | v |\n| --- | --- |\n| a | 1 |"),
        ("<p>one" * 1500, "\n\n".join(["one"] * 1500)),
        ("<span>" * 1500 + "deep", "deep"),
        ('<base href="/v2/"><a href="x">y</a> <a href="http://[">z</a>', "[y](http://site.test/v2/x) z"),
        ("<main></main><p>Outside", "Outside"),
    ],
    ids=["lists", "table", "paragraphs", "deep", "links", "empty main"],
)
def test_careless_html(html, markdown):
    assert markdown_of(html, "http://site.test/a") == markdown


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (b'{"a": "<b>_x_</b>"}', "application/json", '{"a": "<b>_x_</b>"}'),
        (b"\xef\xbb\xbfa\r\n\x1b[31mb", "text/plain; charset=big5", "a\nb"),
        ("森".encode("utf-16"), "text/plain", "森"),
        ("恒碁".encode("cp950"), 'TEXT/Plain; Charset="Big5"', "恒碁"),
        ('<meta charset="gb2312">镕'.encode("gbk"), "text/html", "镕"),
        (b"\x93caf\xe9\x94", "text/plain; charset=ISO-8859-1", "“café”"),
        ("森".encode(), "text/plain; charset=nonsense", "森"),
        ("森".encode(), "text/plain; charset=ISO-8859-1", "森"),
        ("<p>這是系統的說明</p>".encode("big5"), "text/html", "這是系統的說明"),
        (b"\\x41", "text/plain; charset=unicode_escape", "\\x41"),
        (b"41", "text/plain; charset=hex", "41"),
        (b"<svg/>", "image/svg+xml", "<svg/>"),
        (b"print(1)", "application/octet-stream", "print(1)"),
        (b"<html><h1>Hi", None, "# Hi"),
        (
            b"a\xffb",
            "text/plain; charset=utf-8",
            "a\ufffdb\n\n[Bytes that do not fit the page's encoding appear as U+FFFD.]",
        ),
    ],
)
def test_kinds_of_text(bench, site, body, kind, text):
    assert fetch(bench, site.serve(Answer(body, kind))) == text


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer(itertools.repeat(b"PNG" * 1000), "image/png"), "not text: its type is image/png"),
        (Answer(itertools.repeat(b"%PDF-" * 1000), "application/pdf"), "a PDF of over"),
        (Answer(b"\x7fELF\0\0", "application/octet-stream"), "not text"),
        (Answer(b"plain", "text/plain", headers={"Content-Encoding": "gzip"}), "could not be fetched"),
        (Answer(b"half", "text/plain", headers={"Content-Length": "99"}), "could not be fetched"),
        (moved("/page"), "10 redirects"),
        (moved("file:///nothing"), "not a web address"),
    ],
)
def test_answers_that_cannot_be_read(bench, site, answer, cause):
    with pytest.raises(GlasshoundError, match=cause):
        fetch(bench, site.serve(answer))


def test_an_error_page_and_an_empty_one(bench, site):
    missing = use(bench, "fetch_url", url=f"{site.url}/gone")
    assert not missing.ok and missing.text == f"{site.url}/gone answered with HTTP 404.\n# Not here"
    assert "needs a browser" in fetch(bench, site.serve(Answer("<div id=app></div><script>draw()</script>")))


def test_a_page_that_has_changed_is_read_anew(bench, site):
    assert [fetch(bench, site.serve(Answer(f"<b>{word}</b>"))) for word in "aab"] == ["**a**", "**a**", "**b**"]


def test_reading_on_loses_nothing_and_splits_no_key(bench, site):
    text = "x" * (pages.PAGE_CHARACTERS - 12) + bench.key + "".join(f"line {n}\n" for n in range(5000))
    url, parts, start = site.serve(Answer(text, "text/plain")), [], 0
    while more := re.search(r"\n\[.*start=(\d+)\.\]\Z", part := fetch(bench, url, start=start)):
        parts.append(part[: more.start()])
        start = int(more[1])
    assert len(parts) == 3 and "".join([*parts, part]) == text.replace(bench.key, "[masked key]")
    with pytest.raises(GlasshoundError, match="smaller start"):
        fetch(bench, url, start=len(text))


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (itertools.repeat(b"a" * 9999), {}),
        (gzip.compress(b"a" * 10_000_000) * 100, {"Content-Encoding": "gzip"}),
        (itertools.chain([gzip.compress(b"a")], itertools.repeat(bytes(9999))), {"Content-Encoding": "gzip"}),
    ],
    ids=["endless", "a gigabyte when unpacked", "endless padding"],
)
def test_size_is_capped(bench, site, body, headers):
    text = fetch(bench, site.serve(Answer(body, "text/plain", headers=headers)))
    assert text.endswith("[Only the first 5,000,000 bytes were read.]") and len(text) < pages.PAGE_CHARACTERS + 200


def test_time_is_capped(bench, site, monkeypatch):
    monkeypatch.setattr(pages, "CONVERSION_SECONDS", 1)
    with pytest.raises(GlasshoundError, match="Markdown within 1 s"):
        fetch(bench, site.serve(Answer("<ol>" + "<li>a</li>" * 200_000)))
    monkeypatch.setattr(download, "MAX_SECONDS", 0.3)
    with pytest.raises(GlasshoundError, match=r"within 0\.3 s"):
        fetch(bench, site.serve(Answer(time.sleep(0.02) or b"a" for _ in itertools.count())))


def test_bad_addresses_are_refused_before_anyone_is_asked(rig, site):
    urls = [
        "file:///nothing",
        f"ftp://{site.host}/",
        site.host,
        "http://",
        f"http://me:pw@{site.host}/",
        "http://[",
        "",
    ]
    events = drive(rig, *(call("fetch_url", url=url) for url in [*urls, f"{site.url}/{'a' * 9000}"]), react=answering())
    assert outcomes(events) == ["failed"] * 8 and not of(events, "approval_request") and not site.asked
    assert all("address" in text for text in observations(events))


def test_the_network_asks_and_always_covers_one_host(rig, site, other):
    here, there = (call("fetch_url", url=one.serve(Answer("Hi", "text/plain"))) for one in (site, other))
    for mode in ("ask", "accept_edits", "read_only"):
        assert outcomes(drive(rig, here, mode=mode)) == ["refused"] and not site.asked
    (request,) = of(drive(rig, here, react=answering(True, always=True)), "approval_request")
    assert (request.why, request.subject, request.rule) == ("network", f"{site.url}/page", f"visit {site.host}")
    assert outcomes(drive(rig, here, there)) == ["ok", "refused"] and not other.asked


def test_each_redirect_to_another_origin_needs_approval(rig, site, other):
    site.serve(Answer("Arrived", "text/plain"), "/end")
    site.serve(moved(other.serve(moved(f"{site.url}/end"), "/hop")), "/same")
    step = call("fetch_url", url=site.serve(moved("/same")))
    refused = drive(rig, step, react=answering(True, False))
    assert f"redirect to {other.url}/hop was not followed" in observations(refused)[0] and not other.asked
    first, second = of(refused, "approval_request")
    assert (second.subject, second.rule) == (f"{other.url}/hop", f"visit {other.host}")
    assert first.call_id != second.call_id
    assert observations(drive(rig, step, react=answering(True, True))) == [f"{site.url}/end\n\nArrived"]


def test_the_wait_at_a_redirect_can_run_out(rig, site, other):
    AllowRules(rig.project).add(f"visit {site.host}")
    step = call("fetch_url", url=site.serve(moved(other.url)))
    events = drive(rig, step, react=lambda event: None, use_approval_timeout=True, approval_timeout=1)
    assert events[-1].stop_reason == "approval_timeout" and outcomes(events) == ["stopped"] and not other.asked


@pytest.mark.parametrize(
    ("url", "covered"),
    [
        ("https://docs.test/a", True),
        ("HTTP://Docs.Test:80?q", True),
        ("https://a.b.wide.test/", True),
        ("http://pasted.test:8000/other", True),
        ("https://docs.test:8443/", False),
        ("https://docs.test.else.test/", False),
        ("https://notwide.test/", False),
        ("https://docs.test@else.test/", False),
        ("https://else.test\\@docs.test/", False),
        ("file://docs.test/a", False),
    ],
)
def test_what_a_visit_rule_covers(rig, url, covered):
    rig.write(
        rig.home / "allow_rules.txt", "\ufeff Visit  DOCS.test \r\nvisit *.wide.test\nvisit http://pasted.test:8000/a"
    )
    assert bool(AllowRules(rig.project).for_url(url)) == covered
    assert (rule_for_url(url) is None) == bool(re.search("@|^file", url))


def test_searching_wikipedia(bench, wiki):
    assert use(bench, "search_wikipedia", query="highest mountain").text == (
        "- Yushan: Yushan is the highest mountain in Taiwan.\n- Snow Mountain: The second highest mountain in Taiwan."
    )
    assert use(bench, "search_wikipedia", query="程式", lang="zh").text == "- 軟體: 軟體是程式。"
    assert "No article matches" in use(bench, "search_wikipedia", query="a&titles=b").text


def test_reading_wikipedia(bench, wiki):
    def read(title, **more):
        return use(bench, "read_wikipedia", title=title, **more).text

    first = read("Jade Mountain")
    assert first.startswith(f"Yushan\n{wiki.url}/wiki/Yushan\n[Redirected from Jade Mountain.]\n\nYushan is the")
    start = int(re.search(r"start=(\d+)", first)[1])
    assert read("Yushan", start=start).partition("\n\n")[2] == ARTICLES["en"]["Yushan"][start:]
    assert read("軟體", lang="zh") == f"軟體\n{wiki.url}/wiki/软件\n\n軟體是程式。"
    assert "several meanings" in read("Mercury") and read(" C++ & you? ").endswith("A language.")
    for title in ("Nothing", "a[b]", "fr:Paris", "Yushan|Mercury"):
        with pytest.raises(GlasshoundError, match="no article"):
            read(title)


def test_wikipedia_is_asked_one_thing_at_a_time(bench, wiki):
    async def at_once():
        return await asyncio.gather(*(wikipedia.search(bench.ctx, "language", "en") for _ in range(4)))

    assert bench.run(at_once()) == ["- C++ & you?: A language."] * 4


def test_wikipedia_is_left_alone_for_as_long_as_it_asks(bench, wiki):
    wiki.first = [api_error("maxlag", headers={"Retry-After": "1"}), Answer(status=503, headers={"Retry-After": "0"})]
    assert "A language" in use(bench, "search_wikipedia", query="language").text
    assert len(wiki.asked) == 3 and wiki.times[1] - wiki.times[0] >= 1
    wiki.first = [Answer(status=429, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})]
    for _ in range(2):
        with pytest.raises(GlasshoundError, match="busy"):
            use(bench, "search_wikipedia", query="language")
    assert len(wiki.asked) == 4


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([api_error("ratelimited", headers={"Retry-After": "0"})] * 3, "busy"),
        ([api_error("toolong")], r"About toolong\. \(toolong\)"),
        ([Answer("<html>Sign in")], "wikipedia_url"),
        ([Answer(status=403)], "HTTP 403"),
    ],
)
def test_wikipedia_fails_plainly(bench, wiki, answers, cause):
    wiki.first = list(answers)
    with pytest.raises(GlasshoundError, match=cause):
        use(bench, "read_wikipedia", title="Yushan")
    assert len(wiki.asked) == len(answers)


def test_the_researcher_reads_wikipedia_with_approval(rig):
    with Wikipedia() as wiki:
        rig.write(rig.home / "glasshound.cfg", f"wikipedia_url = {wiki.address}\ndefault_agent = researcher")
        steps = call("search_wikipedia", query="second"), call("read_wikipedia", title="Snow Mountain"), say("Done.")
        events = drive(rig, *steps, react=answering(True, always=True))
    assert [request.subject for request in of(events, "approval_request")] == [f"{wiki.url}/en/w/api.php"]
    assert outcomes(events) == ["ok", "ok"] and "second highest" in rig.sent("tool")[1]
    assert tool_names(rig.model.requests[-1])[:3] == ["search_wikipedia", "read_wikipedia", "fetch_url"]


def test_start_up_imports_none_of_it():
    code = "import sys, glasshound.engine.session; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "glasshound.tools.web.tools" in loaded
    assert not {"bs4", "markdownify", "glasshound.tools.web.download"} & set(loaded)


@pytest.mark.parametrize("kind", ["application/pdf", "application/octet-stream"])
def test_a_pdf_is_fetched_as_text(bench, site, kind):
    assert fetch(bench, site.serve(Answer(pdf("The port is 8421."), kind))).startswith(
        "[Page 1 of 1]\nThe port is 8421."
    )
