"""The element tree, the cache of compiled templates, and Markdown."""

import stat
from types import SimpleNamespace

import pytest

from glasshound.core import events
from glasshound.ui.web.chat import ChatView
from glasshound.ui.web.dom import Patches
from glasshound.ui.web.templating import macros, markdown
from support.recorded import run_start


def test_text_cannot_take_the_place_of_an_elements_children(tmp_path):
    chat = ChatView("0123456789", "en", Patches())
    chat.draw(run_start(tmp_path, str(chat.root.inside)))
    chat.draw(events.Parsed("", "The answer.", ()))
    html = chat.root.__html__()
    assert "<!--" not in html and html.index("&lt;!--") < html.index('class="doings"') < html.index("The answer.")


def test_compiled_templates_are_cached_in_the_home_for_its_owner_alone(rig, tmp_path):
    assert rig.cli("guide", str(tmp_path / "guide")).returncode == 0
    cache = rig.home / "template_cache"
    assert any(cache.iterdir())
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_pages_are_rendered_where_templates_cannot_be_cached(rig, tmp_path):
    (rig.home / "template_cache").touch()
    assert rig.cli("guide", str(tmp_path / "guide")).returncode == 0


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


@pytest.mark.parametrize(
    ("command", "html"),
    [
        ("make <all>", 'The hook <code class="span">make &lt;all&gt;</code> answered'),
        ("echo `id`", "The hook `echo `id`` answered"),
    ],
)
def test_a_messages_backticks_become_code_unless_its_data_has_some(command, html):
    notice = events.Notice("built_in.hook_approves", {"command": command})
    assert html in macros("en", "chat.html").remark(SimpleNamespace(id="remark"), notice, notice.worded("en"))
