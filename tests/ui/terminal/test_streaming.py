"""The drawing of events, on a real screen in this process."""

import asyncio
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment

from glasshound.core.events import Parsed, Progress, Token
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.ui.terminal.blocks import THEME
from glasshound.ui.terminal.markdown.layout import MarkdownBlock
from glasshound.ui.terminal.markdown.stream import BLOCK_CHARACTERS, BLOCK_LINES, STRETCH, MarkdownStream
from glasshound.ui.terminal.screen import Screen
from glasshound.ui.terminal.transcript import Transcript
from glasshound.ui.terminal.wrapping import wrapped


@pytest.fixture
def drawn(capfd, monkeypatch):
    """What is printed by a function of the screen."""

    def drawn(draw):
        async def run():
            screen = Screen()
            await draw(screen)
            screen.flush()

        asyncio.run(run())
        return re.sub(r"\r|\x1b\[\?\d+[hl]", "", capfd.readouterr().out)

    master, slave = os.openpty()
    with os.fdopen(master), os.fdopen(slave) as keyboard:
        monkeypatch.setattr("sys.stdin", keyboard)
        yield drawn


def streamed(text, size, look=lambda screen, stream: None):
    async def draw(screen):
        stream = MarkdownStream(screen)
        for start in range(0, len(text), size):
            stream.feed(text[start : start + size])
            look(screen, stream)
        stream.close()

    return draw


def bare(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def test_no_word_is_lost_or_repeated_however_a_reply_is_cut(drawn):
    starts = ["", "- ", "  - ", "1. ", "# ", "> ", "    ", "```\n", "  ```py\n", "~~~\n", "\n", "\r\n", "<p> ", "---\n"]

    @settings(derandomize=True, database=None, deadline=None, max_examples=60)
    @given(st.lists(st.sampled_from(starts), max_size=40), st.integers(1, 30))
    def check(lines, size):
        text = "".join(f"{start}w{n}w\n" for n, start in enumerate(lines))
        whole = drawn(streamed(text, len(text) + 1))
        assert re.findall(r"w(\d+)w", whole) == [str(n) for n in range(len(lines))]
        assert drawn(streamed(text, size)) == whole

    check()


@pytest.mark.parametrize(
    ("opening", "piece"),
    [("", "w{}w "), ("", "森w{}w"), ("```python\n", "w{}w = 1\n"), ('```python\n"""\n', "w{}w\n"), ("", "- w{}w\n"),
     ("| a |\n|---|\n", "| w{}w |\n")],
    ids=["paragraph", "no spaces", "code", "string", "list", "table"],
)  # fmt: skip
def test_the_open_block_stays_small(drawn, opening, piece):
    def look(screen, stream):
        rows = screen.lines(stream.open_block() or "")
        assert len(rows) <= STRETCH * BLOCK_LINES + 3 and len(bare("".join(rows))) <= 2 * BLOCK_CHARACTERS

    text = opening + "".join(piece.format(n) for n in range(1500))
    printed = "".join(bare(drawn(streamed(text, 400, look))).split())
    assert re.findall(r"w(\d+)w", printed) == [str(n) for n in range(1500)]


def test_a_string_is_highlighted_as_one_across_a_cut(drawn):
    code = "x = 1\n" * (BLOCK_LINES - 2) + 'y = """\nearly if\nlate if\n"""\n'
    printed = drawn(streamed(f"```python\n{code}```", 5))
    assert re.search(r"\x1b\[\d+mlate if", printed)


def test_code_inside_a_list_keeps_its_place(drawn):
    printed = bare(drawn(streamed("1. Do:\n\n    ```\n    a\n      b\n    ```\n\n    Then **this**.\n2. End", 3)))
    assert printed == " 1 Do:\n\n      a\n        b\n\n    Then this.\n 2 End\n"


def test_tokens_stream_without_the_special_ones_and_a_download_shows_its_progress(drawn, tmp_path):
    async def draw(screen):
        async with Session(SessionOptions(folder=tmp_path)) as session:
            transcript = Transcript(screen, session)
            transcript.show(Progress("download", 5_000_000, 20_000_000))
            assert transcript.progress == "Downloading the model: 25% (5 / 20 MB)"
            for text, channel in [("", "reply"), ("森", "reply"), (" ok", "reply"), ('{"name"', "tool_call")]:
                transcript.show(Token(1, text, channel))
            transcript.show(Token(2, "<|im_end|>", "reply", special=True))
            assert transcript.progress is None
            assert [screen.lines(block) for block in transcript.open_blocks(True)] == [["森 ok"]]
            transcript.show(Parsed("", "森 ok", ()))

    assert drawn(draw) == "森 ok\n"


def laid_out(text, width):
    console = Console(theme=THEME, width=width)
    return ["".join(part.text for part in row).rstrip() for row in console.render_lines(MarkdownBlock(text), pad=False)]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("one **two th**ree four", ["one two", "three four"]),
        ("a abcdefghijklmnop b", ["a", "abcdefghijkl", "mnop b"]),
        ("用 rg 搜尋整個專案。再讀「設定」", ["用 rg 搜尋整", "個專案。再讀", "「設定」"]),
        ("一二三四五六。", ["一二三四五", "六。"]),
        ("9. nine and more\n1. ten\n   - in\n1.", [" 9 nine and", "   more", "10 ten", "    • in", "11"]),
        ("So:\n> a b c d e f\n> - g", ["So:", "", "▌ a b c d e", "▌ f", "▌  • g"]),
        ("[a *b*](u)\n***", ["a b (u)", "", "------------"]),
        ("__init__ a*b*c *d* ~~e~~", ["__init__", "a*b*c d e"]),
        ("| a | b |\n|--:|:--|\n| 10 | `x` |", ["  a  b", " ─────", " 10  x"]),
        ("a|b\n-|:-:\nx<br>y|`<br>`", [" a   b", " ───────", " x  <br>", " y"]),
        ("|a|\n|-|\n|用 rg 找它。好嗎|", [" a", " ───────────", " 用 rg 找", " 它。好嗎"]),
        ("a|b|c\n-|-|-\n森森森|2222|3\n4|5|6", ["a: 森森森", "b: 2222", "c: 3", "", "a: 4", "b: 5", "c: 6"]),
        ("> a\n>\n> b", ["▌ a", "▌", "▌ b"]),
        ("一二三四五六……好", ["一二三四五", "六……好"]),
        ("[a.py](a.py) [`b`](b)\n[c](森&#x202e;)", ["a.py b", "c (森", "%E2%80%AE)"]),
        ("API**重要**", ["API重要"]),
    ],
)
def test_prose_is_laid_out_in_a_narrow_window(text, rows):
    assert laid_out(text, 12) == rows


@pytest.mark.parametrize(("before", "margin"), [("## So\n", ""), ("So:\n" * 15, ""), ("- So:\n", "  "), ("", "> ")])
def test_a_table_is_whole_wherever_it_begins(drawn, before, margin):
    rows = ["| a | b |", "|---|---|", *["| `x|y` | kept |"] * 20]
    printed = bare(drawn(streamed(before + "".join(f"{margin}{row}\n" for row in rows), 7)))
    assert printed.count(" x|y  kept\n") == 20


def test_a_deep_list_keeps_its_last_levels():
    assert laid_out("".join("  " * depth + f"- {depth}\n" for depth in range(16)), 80)[-1].strip() == "• 15"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("x森。 ", max_size=30), min_size=1, max_size=9), st.integers(10, 60))
def test_a_table_keeps_every_character(cells, width):
    rows = laid_out("|h" * len(cells) + "|\n" + "|-" * len(cells) + "|\n|" + "|".join(cells) + "|", width)
    assert sorted(re.findall("[x森。]", "".join(rows))) == sorted("".join(cells).replace(" ", ""))


def test_a_style_goes_on_across_a_wrap_and_ends_with_its_mark(drawn, monkeypatch):
    monkeypatch.setattr(Screen, "width", 10)
    assert drawn(streamed("**aaaa bbbb cccc** dd", 4)) == "\x1b[1maaaa bbbb\x1b[0m\n\x1b[1mcccc\x1b[0m dd\n"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("ab森。「😀 ", max_size=20)), st.integers(2, 15))
def test_wrapping_keeps_every_character_and_fits(texts, width):
    rows = ["".join(part.text for part in row) for row in wrapped([*map(Segment, texts)], width)]
    assert "".join(rows) == "".join(texts) and all(cell_len(row.rstrip()) <= width for row in rows)
