"""Parts, and the templates' bytecode."""

import os
import sys

import pytest
from jinja2 import DictLoader, Environment

from glasshound.core import events
from glasshound.ui.web.chat import Chat
from glasshound.ui.web.parts import Patches
from glasshound.ui.web.templating import Compiled, markdown
from support.recorded import run_start


def test_text_cannot_take_the_place_of_a_parts_children(tmp_path):
    chat = Chat("0123456789", "en", Patches())
    chat.draw(run_start(tmp_path, str(chat.root.inside)))
    chat.draw(events.Parsed("", "The answer.", ()))
    html = chat.root.__html__()
    assert "<!--" not in html and html.index("&lt;!--") < html.index('class="doings"') < html.index("The answer.")


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    (file := tmp_path / "markup.py").touch()
    return file


def drawn(module, source, **options):
    environment = Environment(loader=DictLoader({"page": source}), bytecode_cache=Compiled(str(module)), **options)
    return environment.get_template("page").render(text="<")


def test_bytecode_lasts_until_the_template_or_the_set_up_changes(module):
    module.with_name("__pycache__").mkdir()
    assert drawn(module, "{{ text }}") == "<"
    assert drawn(module, "{{ text }}", autoescape=True) == "<"  # not compiled again
    os.utime(module, (1, 1))
    assert drawn(module, "{{ text }}", autoescape=True) == "&lt;"
    assert drawn(module, "{{ text }}!", autoescape=True) == "&lt;!"


@pytest.mark.parametrize("obstacle", ["no folder", "a file"])
def test_a_page_is_drawn_where_bytecode_cannot_be_kept(module, obstacle):
    if obstacle == "a file":
        module.with_name("__pycache__").touch()
    assert drawn(module, "{{ text }}") == "<"


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("__init__.py, src/*.py or a*b", "<p>__init__.py, src/*.py or a*b</p>"),
        ("**a 2*3*4 b** API**重要**", "<p><strong>a 2*3*4 b</strong> API<strong>重要</strong></p>"),
        ("a|b\n-|-\n|`int | None`|x\\|y|more|", "<td><code>int | None</code></td><td>x|y|more</td>"),
        ("> a|b\n> -|-\n> x<br>`<br>`|", "<td>x<br /><code>&lt;br&gt;</code></td><td></td>"),
        ("".join("  " * depth + f"- {depth}\n" for depth in range(16)), "<li>15</li>"),
    ],
)
def test_a_reply_loses_no_text_to_markdown(text, html):
    assert html in markdown(text).replace("\n", "")
