"""`glasshound guide`, and its pages in a real Chromium, opened from the disk."""

import re
import shutil
import subprocess
import tomllib
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import glasshound
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LOCALES, translate
from glasshound.ui.guide.build import pages
from glasshound.ui.guide.chapters import CHAPTERS
from glasshound.ui.guide.recording import RECORDING, RecordedTurn
from support.rig import Rig, lines

PACKAGE = Path(glasshound.__file__).parent
PAGES = ["en/index.html", "index.html", "zh/index.html"]
HOSTILE = "</script><img src=x onerror=alert(1)> **{steps}** `"


def recorded(kind):
    return [event for event in lines(RECORDING.read_text()) if event["type"] == kind]


def held(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_refused(result, *words):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Rig(tmp_path_factory.mktemp("guide"))) as rig:
        built = rig.cli("guide", "new/my site")
    assert (built.returncode, built.stdout, built.stderr) == (0, "new/my site/index.html\n", "")
    return rig.project / "new/my site"


@pytest.fixture
def visit(browser, site, complaints):
    """Opens one of the pages in a new profile. Asking for any other file is a complaint."""
    own = [(site / name).as_uri() for name in PAGES]
    with ExitStack() as contexts:

        def visit(name, **options):
            page = contexts.enter_context(browser.new_context(**{"locale": "en-US", **options})).new_page()
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", lambda error: complaints.append(f"thrown: {error}"))
            page.on("request", lambda request: request.url in own or complaints.append(request.url))
            page.goto(f"{site.as_uri()}/{name}")
            return page

        yield visit


@pytest.fixture
def copy(rig, tmp_path):
    """The package's source, which the rig's command then runs."""
    rig.add_python_path(tmp_path / "source")
    return shutil.copytree(PACKAGE, tmp_path / "source/glasshound")


# The command


def test_it_writes_its_three_pages_and_touches_nothing_else(rig, site):
    for name in ("CNAME", "en/notes.txt", "mine.html", "zh/index.html"):
        rig.write(f"out/{name}", "mine")
    (rig.project / "out/index.html").symlink_to("mine.html")
    assert "kept as out/zh/index.html.~1~" in rig.cli("guide", "out").stderr
    assert rig.cli("guide", "out").returncode == 0
    assert sorted(held(site)) == PAGES
    mine = ("CNAME", "en/notes.txt", "mine.html", "zh/index.html.~1~")
    assert held(rig.project / "out") == held(site) | dict.fromkeys(mine, b"mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "folder", "message"),
    [
        ("out", "out", "out is a file"),
        ("out", "out/deeper", "out is a file"),
        ("out/zh", "out", "out/zh is a file"),
        ("out/zh/index.html/mine", "out", "out/zh/index.html is not an ordinary file"),
        ("index.html", "", "Name the folder"),
        ("out", "x" * 300, "File name too long"),
    ],
)
def test_a_place_that_cannot_hold_it_is_named_and_left_as_it_was(rig, file, folder, message):
    rig.write(file, "mine")
    assert_refused(rig.cli("guide", folder), message)
    assert held(rig.project) == {file: b"mine"}


@pytest.mark.slow
def test_a_write_that_fails_half_way_leaves_the_old_pages(rig, site):
    for name in PAGES:
        rig.write(f"out/{name}", "old")
    blocks = (site / "index.html").stat().st_size // 512 + 1  # room for the index alone
    command = ["sh", "-c", f'ulimit -f {blocks}; exec "$0" guide out', rig.command]
    env = rig.env | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(command, cwd=rig.project, env=env, capture_output=True, text=True)
    assert_refused(result, "Cannot write the guide in out: File too large")
    assert held(rig.project / "out") == dict.fromkeys(PAGES, b"old")


@pytest.mark.slow
def test_it_imports_no_extra(rig):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = set(re.findall(r"(?m)\| +(\w+)", rig.cli("guide", "out").stderr))
    assert "jinja2" in imported and not imported & {"torch", "numpy", "transformers", "tokenizers", "huggingface_hub"}


# The code


@pytest.mark.chromium
def test_each_listing_is_the_lines_that_it_names(visit):
    listings = visit("en/index.html").locator(".listing").all()
    assert len(listings) == sum(len(chapter.code) for chapter in CHAPTERS)
    for listing in listings:
        file, first, last = re.split("[:–]", listing.locator("summary span").text_content())
        source = (PACKAGE / file).read_text().splitlines()
        shown = listing.locator("[data-line]").evaluate_all("all => all.map(l => [+l.dataset.line, l.textContent])")
        numbers = range(int(first), int(last) + 1)
        assert [(n, text.strip()) for n, text in shown] == [(n, source[n - 1].strip()) for n in numbers]
        name = listing.locator("summary code").text_content().rpartition(".")[2]
        assert re.match(rf"(@.*\n)*(async def|def|class) {name}\b", listing.locator("pre").text_content())


def test_a_listing_follows_its_code(rig, copy):
    source = "class InProcess:\n    def generate(self):\n        self.prefill()\n        return\n"
    file = copy / "models/local/backends/decoding.py"  # another chapter quotes its other code
    real = file.read_text()
    file.write_text(real + "\n" * (900 - real.count("\n")) + source)
    assert rig.cli("guide", "out").returncode == 0
    page = (rig.project / "out/en/index.html").read_text()
    assert "decoding.py:902–904" in page and re.findall(r'<mark data-line="(9\d\d)"', page) == ["903"]


@pytest.mark.slow
def test_a_stale_reference_fails_the_build(rig, copy):
    file = copy / "models/local/backends/decoding.py"
    file.write_text("class InProcess:\n    def generate(self): ...\n")
    assert_refused(rig.cli("guide", "out"), "InProcess.generate", "`self.prefill`", "there is none")
    file.write_text("class InProcess: ...\ndef generate(): ...\n")
    assert_refused(rig.cli("guide", "out"), "InProcess.generate", "decoding.py does not define")
    file.unlink()
    assert_refused(rig.cli("guide", "out"), "decoding.py", "no such file")
    assert not (rig.project / "out").exists()


# The recording and the prose


def test_the_recording_is_whole_and_names_no_machine():
    text = RECORDING.read_text()
    assert [event["seq"] for event in lines(text)] == list(range(1, len(lines(text)) + 1))
    assert recorded("run_start")[0]["folder"] == "." and not re.search(r'["\s]/\w+/', text)
    assert recorded("tool_result")[0]["observation"].strip() in recorded("run_end")[0]["reply"]
    # The prose says that the likeliest token was always taken, and the legend has no mark for any other kind.
    assert all(token["rank"] == 1 and not token.keys() & {"forced", "draft"} for token in recorded("token"))


def test_a_recording_that_the_prose_does_not_fit_is_refused():
    unasked = [line for line in RECORDING.read_bytes().splitlines() if b'"type":"approval' not in line]
    with pytest.raises(GlasshoundError, match="tool_call tool_start"):
        RecordedTurn(b"\n".join(unasked))


def test_no_number_is_typed_into_the_prose():
    entries = tomllib.loads((LOCALES / "guide.toml").read_text())
    assert not [text for entry in entries.values() for text in entry.values() if re.search(r"\d", text)]


@pytest.mark.chromium
@pytest.mark.parametrize("folder", ["en", "zh"])
def test_the_prose_quotes_the_recording(visit, folder):
    page = visit(f"{folder}/index.html")
    (first, second), warm = recorded("context"), recorded("prefill")[1]
    quoted = {"prompt": [first["tokens"]], "round": [second["tokens"], warm["cached"], warm["tokens"]]}
    for chapter, counts in quoted.items():
        assert set(counts) <= set(map(int, re.findall(r"\d+", page.inner_text(f"#{chapter} > .markdown"))))
    for event in (first, second):
        assert page.text_content(f"#context-{event['seq']} .whole") == event["text"]
    assert page.locator("#turn-1 .token").all_text_contents() == [token["text"] for token in recorded("token")]
    for text in page.locator("h2, .markdown").all_inner_texts():
        assert not re.search(r"guide\.\w|\*\*|[{}]", text), text
    assert all(exhibit.strip() for exhibit in page.locator(".exhibit > *").all_inner_texts())


@pytest.mark.chromium
def test_recorded_text_stays_text(tab, tmp_path, monkeypatch):
    word = recorded("tool_result")[0]["observation"].strip()
    (tmp_path / "turn.jsonl").write_text(RECORDING.read_text().replace(word, HOSTILE))
    monkeypatch.setattr("glasshound.ui.guide.build.RECORDING", tmp_path / "turn.jsonl")
    tab.set_content(pages()["en/index.html"])
    for place in ("#answer > .markdown", "#tool .observation", "#round .whole"):
        expect(tab.locator(place)).to_contain_text(HOSTILE)
    assert not tab.locator("main img").count()


# The pages


@pytest.mark.chromium
@pytest.mark.parametrize(("locale", "lang"), [("en-GB", "en"), ("fr", "en"), ("zh-TW", "zh-TW"), ("zh-CN", "zh-TW")])
def test_the_index_picks_the_browsers_language_and_keeps_the_place(visit, locale, lang):
    page = visit("index.html#gate", locale=locale)
    page.wait_for_url(f"**/{lang[:2]}/index.html#gate")
    expect(page.locator("html")).to_have_attribute("lang", lang)
    expect(page.locator("#gate h2")).to_be_in_viewport()


@pytest.mark.chromium
def test_the_other_language_opens_at_the_chapter_being_read(visit):
    page = visit("en/index.html")
    page.click(".contents [href='#gate']")
    expect(page.locator("#gate h2")).to_be_in_viewport()
    page.evaluate("scrollTo({ top: 0, behavior: 'instant' })")
    expect(page.locator(".contents [aria-current]")).to_have_count(0)
    page.get_by_role("link", name="繁體中文").click()
    page.wait_for_url("**/zh/index.html#gate")
    expect(page.locator("#gate h2")).to_be_in_viewport()


@pytest.mark.chromium
def test_the_language_last_chosen_comes_first(visit, site):
    page = visit("en/index.html")
    for link, title in (("繁體中文", "運作原理"), ("English", "How it works")):
        page.get_by_role("link", name=link).click()
        expect(page.locator("h1")).to_have_text(title)
        page.goto((site / "index.html").as_uri())
        expect(page.locator("h1")).to_have_text(title)


@pytest.mark.chromium
def test_it_works_where_the_browser_allows_no_storage(visit, site):
    page = visit("en/index.html", locale="zh-TW")
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new DOMException('No') } })")
    page.goto((site / "index.html").as_uri())
    expect(page.locator("h1")).to_have_text("運作原理")


@pytest.mark.chromium
def test_it_works_without_scripts(visit):
    page = visit("index.html", java_script_enabled=False)
    expect(page.get_by_role("link")).to_contain_text(["English", "繁體中文"])
    page.get_by_role("link", name="繁體中文").click()
    expect(page.locator("#writing .token").first).to_be_visible()
    expect(page.locator("#agent pre")).to_be_visible()
    expect(page.locator("#theme")).to_be_hidden()


@pytest.mark.chromium
def test_the_theme_is_kept(visit):
    page = visit("en/index.html", color_scheme="light")
    page.select_option("#theme", "dark")
    page.get_by_role("link", name="繁體中文").click()
    page.wait_for_url("**/zh/index.html")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    expect(page.locator("#theme")).to_have_value("dark")


@pytest.mark.chromium
def test_no_link_is_dead(visit):
    page = visit("en/index.html")
    ids = page.locator("[id]").evaluate_all("all => all.map(one => one.id)")
    links = set(page.locator("a").evaluate_all("all => all.map(one => one.getAttribute('href'))"))
    assert len(ids) == len(set(ids))
    assert {link.removeprefix("../zh/index.html") for link in links} - {f"#{id}" for id in ids} <= {""}
    assert any(link.startswith("../zh/index.html") for link in links)


@pytest.mark.chromium
def test_the_diagram_and_the_contents_follow_the_reader(visit):
    page = visit("en/index.html")
    for chapter in CHAPTERS:
        page.click(f".contents [href='#{chapter.key}']")
        expect(page.locator(".contents [aria-current]")).to_have_attribute("href", f"#{chapter.key}")
        lit = [translate(f"loop.{chapter.stage}", "en")] if chapter.stage else []
        expect(page.locator(".stage[aria-current] b")).to_have_text(lit)
        expect(page.locator("#diagram")).to_be_in_viewport()


@pytest.mark.chromium
def test_a_tokens_popover_opens_by_pointer_and_by_keyboard(visit):
    page, tokens = visit("en/index.html"), recorded("token")
    page.locator("#answer .token").last.click()
    expect(page.locator("#popover .facts")).to_contain_text(f"Id {tokens[-1]['id']} ")
    expect(page.locator("#popover .token-note")).to_be_visible()
    page.focus("#writing h2 a")
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#popover .facts")).to_contain_text(f"Id {tokens[1]['id']} ")
    expect(page.locator("#popover .top li")).to_have_count(len(tokens[1]["top"]))
    page.keyboard.press("Escape")
    expect(page.locator("#popover")).to_be_hidden()


@pytest.mark.chromium
@pytest.mark.parametrize(
    ("folder", "theme", "width"),
    [("en", "light", 1280), ("zh", "dark", 1280), ("en", "dark", 320), ("zh", "light", 320)],
)
def test_it_fits_and_has_no_serious_axe_finding(visit, folder, theme, width):
    page = visit(f"{folder}/index.html", color_scheme=theme, viewport={"width": width, "height": 800})
    page.locator("details").evaluate_all("all => all.forEach(one => { one.open = true })")
    page.locator("#writing .token").first.click()
    expect(page.locator("#popover")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    # Axe is slow on thousands of coloured words. The marked lines, and a few others, have their colours.
    page.locator("span[data-line]:nth-child(n + 4)").evaluate_all("all => all.forEach(one => one.remove())")
    found = Axe().run(page).response["violations"]
    assert not [(one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")]
